"""Notes on figures that can be worked out, but are unlikely to be what was meant."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tensordb.core.arrays import Array
from tensordb.reports.metrics.base import Metric


def doubts(metrics: Iterable[Metric], result: Array, truth: Array) -> Iterator[str]:
    """Judge a few rows that the metrics have measured without an error."""
    # The bits of a small integer spell a subnormal float.
    if result.dtype == np.float32 and 0 < np.abs(result).max() < np.finfo(np.float32).tiny:
        yield "the results look like integers that are read as float32. Add --schema result=int32"
    yield from filter(None, (metric.doubt(result, truth) for metric in metrics))
