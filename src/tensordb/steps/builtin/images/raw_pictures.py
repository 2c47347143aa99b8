"""``decode("raw")``: one dtype and number of channels for a column of pictures that may differ."""

from __future__ import annotations

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Array
from tensordb.core.errors import StepError, located, notify
from tensordb.core.schema import NUMERIC_DTYPES, VARIES
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import Chain


def decode_raw(chain: Chain, dtype: str | None, channels: int | None) -> Chain:
    """What is not given is taken from the first picture. One that does not fit is a bad row."""
    if dtype is not None and dtype not in NUMERIC_DTYPES:
        hint = f"Use one of {', '.join(NUMERIC_DTYPES)}"
        raise StepError(f"{dtype!r} is not a numeric dtype", hint=hint)
    if channels is not None and channels < 1 and channels != VARIES:
        hint = "Give a positive number, or -1 to allow any"
        raise StepError(f"a picture cannot have {channels} channels", hint=hint)
    if dtype is None or channels is None:
        first = _first_picture(chain)
        dtype, channels = dtype or first.dtype.name, channels or first.shape[2]

    def apply(values: Array, _: object) -> Array:
        samples = np.atleast_3d(pictures.decode_raw(bytes(values[0]), notify))
        if channels not in (VARIES, samples.shape[2]):
            raise StepValueError(
                f"the picture's number of channels is {samples.shape[2]}, "
                f"but the column's is {channels}",
                hint='Allow any number with decode("raw", channels=-1)',
                or_skip=True,
            )
        samples = _exactly_as(samples, dtype)
        return samples[None, ..., 0] if channels == 1 else samples[None]

    shape = (VARIES, VARIES) if channels == 1 else (VARIES, VARIES, channels)
    return chain.then(apply, dtype=dtype, shape=shape, by_row=True)


def _first_picture(chain: Chain) -> Array:
    """As HWC. Where there are no rows, any layout will do."""
    row = chain.context.first_row()
    if not len(row):
        return np.zeros((0, 0, 1), np.uint8)
    data = chain.run(row)[0]
    if data is None:
        raise StepError(
            "the first row has no picture from which to take the dtype and channels",
            hint='Give both, as in decode("raw", dtype="uint8", channels=1)',
        )
    with located(chain.source.place):
        return np.atleast_3d(pictures.decode_raw(bytes(data)))


def _exactly_as(samples: Array, dtype: str) -> Array:
    if samples.dtype == dtype:
        return samples
    converted = samples.astype(dtype)
    # Converting back alone would miss a wrap-around, which changes the sign.
    same_signs = np.array_equal(converted < 0, samples < 0)
    if same_signs and np.array_equal(converted.astype(samples.dtype), samples, equal_nan=True):
        return converted
    wider = np.promote_types(samples.dtype, dtype)
    raise StepValueError(
        f"the picture has {samples.dtype} values that the column's {dtype} cannot hold",
        hint=f'Use decode("raw", dtype="{wider}")',
    )
