"""LLNet's way of making a dark, noisy twin of a picture. Each row gets its own draws."""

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
    if chain.numbers().kind != "f":
        raise chain.refuse("floats from 0 to 1", 'Put cast("float32") | div(255) first')


def _flat(values: Array) -> Array:
    return values.astype(np.float64, order="C").reshape(len(values), math.prod(values.shape[1:]))


@value_step
def gamma(chain: Chain, lo: float, hi: float | None = None) -> Chain:
    """Raise each row to its own power, uniform from `lo` up to `hi`; with no `hi`, to `lo`."""
    _require_floats(chain)
    spread = 0 if hi is None else hi - lo
    if not (0 < lo < math.inf and 0 <= spread < math.inf):
        raise StepError("gamma needs 0 < lo <= hi", hint="LLNet uses gamma(2, 5)")
    randomness = chain.context.next_randomness()

    def apply(values: Array, rows: Batch) -> Array:
        assert rows.origin is not None
        for negative in values[values < 0][:1]:
            raise StepValueError(f"gamma cannot take {negative!s}", hint="Put clip(0, 1) first")
        power = lo + spread * randomness.uniform(rows.origin, 1, _STRENGTH) if spread else lo
        darkened: Array = _flat(values) ** power
        return darkened.astype(values.dtype).reshape(values.shape)

    return chain.then(apply)


@value_step
def noise(chain: Chain, max_sigma: float) -> Chain:
    """Add normal noise. Each row has its own sigma, ``max_sigma * sqrt(u)`` for a uniform u."""
    _require_floats(chain)
    if not 0 <= max_sigma < math.inf:
        raise StepError(f"{max_sigma} is no standard deviation", hint="LLNet uses noise(0.1)")
    randomness = chain.context.next_randomness()

    def apply(values: Array, rows: Batch) -> Array:
        assert rows.origin is not None
        noisy = _flat(values)
        sigma = max_sigma * np.sqrt(randomness.uniform(rows.origin, 1, _STRENGTH))
        noisy += sigma * randomness.normal(rows.origin, noisy.shape[1], _ELEMENTS)
        return noisy.astype(values.dtype).reshape(values.shape)

    return chain.then(apply)
