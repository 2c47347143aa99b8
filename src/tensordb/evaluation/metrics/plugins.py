"""The user's own metrics: ``@tensordb.metric``."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, overload

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, UsageError
from tensordb.evaluation.metrics.base import Mean, Measured, Metric, RowMetric
from tensordb.steps.language.arguments import signature_of
from tensordb.steps.user_code import describe_exception

_Function = TypeVar("_Function", bound=Callable[..., Any])

defined: dict[str, Callable[..., Metric]] = {}
"""For each metric of the user's, what makes one from the arguments in its text."""


@overload
def metric(function: _Function, /) -> _Function: ...
@overload
def metric(
    *, pooled: bool = False, lower_is_better: bool = False
) -> Callable[[_Function], _Function]: ...
def metric(function: Any = None, /, *, pooled: bool = False, lower_is_better: bool = False) -> Any:
    """Register a function as a metric for `score`, under its name. Use it as a decorator.

    The function takes one row's result and truth, and returns a number. The metric is the mean of
    those. Any further parameters take the arguments in the metric's text. It replaces a built-in
    metric of the same name.

    Args:
        function: The function, which is returned unchanged.
        pooled: Call it once, with the results and the truths of all rows, for a figure that is not
            a mean. They are stacked arrays, or lists if their shapes vary, and are held in memory.
        lower_is_better: List the rows with the highest figures as the worst.

    Example:
        >>> @tensordb.metric(lower_is_better=True)
        ... def worst_error(result, truth):
        ...     return np.abs(result - truth).max()
        >>> _ = tensordb.write({"y": [[1.0, 2.0]]}, "inputs", "bin")
        >>> np.array([1.5, 2.0], "float32").tofile("0000000_0.bin")  # The model's result.
        >>> tensordb.score(".", "inputs", "y", "worst_error")["worst_error"]
        0.5
    """
    if function is None:
        return partial(metric, pooled=pooled, lower_is_better=lower_is_better)
    is_named = inspect.isfunction(function) and function.__name__.isidentifier()
    if not is_named or len(inspect.signature(function).parameters) < 2:
        raise UsageError(
            f"@tensordb.metric needs a function of a result and a truth, not {function!r:.60}",
            hint="Write it above def name(result, truth)",
        )

    def make(*args: Any, **kwargs: Any) -> Metric:
        call = partial(_call, function, args, kwargs)
        return _Pooled(call) if pooled else _ByRow(call, lower_is_better)

    signature = make.__signature__ = signature_of(function, 2)  # type: ignore[attr-defined]
    make.__annotations__ = {name: p.annotation for name, p in signature.parameters.items()}
    defined[function.__name__] = make
    return function


def _call(function: Callable[..., Any], args: Any, kwargs: Any, result: Any, truth: Any) -> float:
    try:
        value = function(result, truth, *args, **kwargs)
    except Exception as error:
        place, what = describe_exception(error, function.__code__.co_filename)
        cause = f"the metric {function.__name__} raised {what}"
        raise RecordError(cause, place=place, hint="Correct the plugin", kind="usage") from error
    number = np.asarray(value)
    if number.size != 1 or number.dtype.kind not in "biuf":
        cause = f"the metric {function.__name__} returned {value!r:.60}"
        raise UsageError(cause, hint="Let it return one number")
    return float(number.item())


def _copies(batch: Batch) -> list[tuple[Any, Any]]:
    rows = zip(batch.columns["result"], batch.columns["truth"], strict=True)
    return [tuple(v.copy() if isinstance(v, np.ndarray) else v for v in row) for row in rows]


class _ByRow(RowMetric, Mean):
    def __init__(self, call: Callable[[Any, Any], float], lower_is_better: bool) -> None:
        super().__init__()
        self._call, self.best = call, -math.inf if lower_is_better else math.inf

    def measure_rows(self, batch: Batch) -> Measured:
        figures = np.array([self._call(*row) for row in _copies(batch)])
        return Measured(figures, self.part_of(figures))


class _Pooled(RowMetric):
    has_row_figure = False

    def __init__(self, call: Callable[[Any, Any], float]) -> None:
        self._call, self._rows = call, list[tuple[Any, Any]]()

    def measure_rows(self, batch: Batch) -> Measured:
        return Measured(np.full(len(batch), self.best), _copies(batch))

    def add(self, part: list[tuple[Any, Any]]) -> None:
        self._rows += part

    def value(self) -> float:
        return self._call(*map(_stacked, zip(*self._rows, strict=True)))


def _stacked(values: tuple[Any, ...]) -> Array | list[Any]:
    return np.array(values) if len(set(map(np.shape, values))) == 1 else list(values)
