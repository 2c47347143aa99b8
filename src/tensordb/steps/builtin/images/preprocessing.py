"""The step that prepares pictures as a model's publisher does."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.core.schema import Column, Schema
from tensordb.io.globs import as_path
from tensordb.steps.base import FileName
from tensordb.steps.builtin.images.publishers import read_preprocessing
from tensordb.steps.chain import Chain
from tensordb.steps.language.binding import call_with, extend, parse_call
from tensordb.steps.registry import value_step

_LEVELS = Column("levels", "uint8", (256, 1, 3))


@value_step
def preprocess(chain: Chain, file: FileName) -> Chain:
    """Prepare a picture as a Hugging Face preprocessor_config.json or a timm config.json says.

    It takes the bytes of a picture file, or RGB pixels, and puts the channels first. The result is
    identical to that of timm, or of transformers' PIL backend. A setting that is not known is an
    error. ``tensordb steps 'preprocess("FILE")'`` prints the plain steps that it stands for.

    Example: ``image |= preprocess("preprocessor_config.json")``
    """
    steps = read_preprocessing(chain.context.input_file(file))
    if chain.column.dtype == "bytes" or len(chain.column.shape) == 1:
        chain = extend(chain, [steps.decoding])
    if (chain.column.dtype, chain.column.shape[2:]) != ("uint8", (3,)):
        raise chain.refuse("encoded pictures, or RGB pictures as HWC uint8")
    chain = extend(chain, steps.geometry)
    return extend(_through_tables(chain, steps.arithmetic), steps.layout)


def plain_steps(call: str) -> list[str]:
    """Return the steps that the text of a call of `preprocess` stands for."""
    name, _, _ = parse_call(call)
    if name != preprocess.__name__:
        raise StepError(f"{name} does not stand for other steps", hint="Give just its name")

    def steps_in(file: FileName) -> list[str]:
        return read_preprocessing(as_path(file)).steps()

    return call_with(steps_in, call)


def _through_tables(chain: Chain, arithmetic: list[str]) -> Chain:
    """Run the arithmetic once on the 256 levels of each channel, and look the pixels up."""
    levels = np.arange(256, dtype=np.uint8).repeat(3).reshape(1, *_LEVELS.shape)
    batch = Batch.of(Schema([_LEVELS]), {_LEVELS.name: levels}, 1)
    on_levels = extend(Chain(replace(chain.context, schema=batch.schema), _LEVELS), arithmetic)
    tables = np.ascontiguousarray(np.asarray(on_levels.run(batch)).reshape(256, 3).T)

    def apply(values: Array, _: object) -> Array:
        planes = np.empty((3, *values.shape[:3]), tables.dtype)
        for channel, table in enumerate(tables):
            table.take(values[..., channel], out=planes[channel], mode="wrap")
        return np.moveaxis(planes, 0, 3)

    return chain.then(apply, dtype=tables.dtype.name)
