"""Steps that make a dark, noisy copy of a picture, as LLNet does for its training data."""

from __future__ import annotations

import math

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step

_STRENGTH, _ELEMENTS = 0, 1


def _require_floats(chain: Chain) -> None:
    if not chain.require_numbers().is_float:
        raise chain.refuse("floats from 0 to 1", 'Put cast("float32") | div(255) first')


def _flat(values: Array) -> Array:
    return values.astype(np.float64, order="C").reshape(len(values), math.prod(values.shape[1:]))


@value_step
def gamma(chain: Chain, lo: float, hi: float | None = None) -> Chain:
    """Raise floats to a power, which darkens values from 0 to 1 if the power is above 1.

    Each row gets its own random power, drawn uniformly from `lo` to `hi`. Without `hi`, the power
    is always `lo`.

    Example: ``dark = x | gamma(2, 5)``
    """
    _require_floats(chain)
    spread = 0 if hi is None else hi - lo
    if not (0 < lo < math.inf and 0 <= spread < math.inf):
        raise StepError("gamma needs 0 < lo <= hi", hint="LLNet uses gamma(2, 5)")
    randomness = chain.context.next_randomness()

    def apply(values: Array, rows: Batch) -> Array:
        assert rows.origin is not None
        if (negative := values[values < 0]).size:
            raise StepValueError(f"gamma cannot take {negative[0]!s}", hint="Put clip(0, 1) first")
        power = lo + spread * randomness.uniform(rows.origin, 1, _STRENGTH) if spread else lo
        darkened: Array = _flat(values) ** power
        return darkened.astype(values.dtype).reshape(values.shape)

    return chain.then(apply)


@value_step
def noise(chain: Chain, max_sigma: float) -> Chain:
    """Add Gaussian noise to floats, with a random strength for each row.

    The standard deviation for a row is ``max_sigma * sqrt(u)``, where u is drawn uniformly from 0
    to 1.

    Example: ``noisy = x | noise(0.1)``
    """
    _require_floats(chain)
    if not 0 <= max_sigma < math.inf:
        raise StepError(f"{max_sigma} is not a standard deviation", hint="LLNet uses noise(0.1)")
    randomness = chain.context.next_randomness()

    def apply(values: Array, rows: Batch) -> Array:
        assert rows.origin is not None
        noisy = _flat(values)
        sigma = float(max_sigma) * np.sqrt(randomness.uniform(rows.origin, 1, _STRENGTH))
        noisy += sigma * randomness.normal(rows.origin, noisy.shape[1], _ELEMENTS)
        return noisy.astype(values.dtype).reshape(values.shape)

    return chain.then(apply)
