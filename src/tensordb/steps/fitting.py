"""Putting values from elsewhere into a column that keeps its dtype, shape and class names."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from tensordb.codecs.text_cells import read_cells
from tensordb.core.errors import RecordError, did_you_mean
from tensordb.core.schema import VARIES, Column
from tensordb.core.text import listed
from tensordb.core.values import to_cell
from tensordb.steps.base import StepValueError

Labels = Literal["names", "numbers"]

_NO_LABEL = -1
_NUMBER = Column("label", "float64", optional=True)


def holds_one_value(column: Column) -> bool:
    """Whether a single number or text can be a row's value."""
    return column.fields is None and set(column.shape) <= {1, VARIES}


@dataclass(frozen=True)
class Fit:
    """Turns a value into a row's value of `column`, or raises `RecordError`. Floats are rounded."""

    column: Column
    given: Column | None = None
    """The column that the values come from. If both have class names, labels match by name."""
    from_text: bool = False
    """Whether the values were the cells of a text table, where 7 and "7" look the same."""
    labels: Labels | None = None
    """How to read a label that is both the name of one class and the number of another."""
    only_classes: bool = False
    """Whether to refuse a number that has no class name, other than -1."""

    def __call__(self, value: Any) -> Any:
        column = self.column
        if isinstance(value, np.generic | np.ndarray) and np.size(value) == 1:
            value = value.tolist()
        if column.classes:
            value = self._labels(np.asarray(value, object))
        elif self.from_text and isinstance(value, str) and column.dtype != "string":
            value = _read_cell(column if value.startswith("[") else self._element, value)
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and column.is_float:
            value = value if value.dtype == column.numpy else value.tolist()
        if isinstance(value, str | bytes | int | float | np.generic) and holds_one_value(column):
            value = to_cell(self._element, value)
            for _ in column.shape:
                value = [value]
        elif isinstance(value, list | np.ndarray) and not len(value) and column.shape:
            value = np.empty((0, *(max(size, 0) for size in column.shape[1:])), column.numpy)
        return to_cell(column, value)

    @cached_property
    def _element(self) -> Column:
        return self.column.replace(shape=(), optional=False)

    def _labels(self, values: Any) -> Any:
        items = values.ravel().tolist()
        labels = {item: self._label(item) for item in dict.fromkeys(items)}
        return np.array([labels[item] for item in items], object).reshape(values.shape).tolist()

    def _label(self, value: Any) -> Any:
        if self.given is not None and self.given.classes:
            name = self.given.class_name(value)
            if name is None or name == self.column.class_name(value):
                number, name = value, None
            else:
                number = None
        elif self.from_text:
            name = None if self.labels == "numbers" else str(value)
            number = None if self.labels == "names" else _number_in(value)
        else:
            name, number = (value, None) if isinstance(value, str) else (None, value)
        found = set() if name is None else self._named(name)
        is_number = isinstance(number, int | float)
        if is_number and (number == _NO_LABEL or self.column.class_name(number) is not None):
            found = found | {number}
        elif is_number and not self.only_classes:
            return number
        if len(found) != 1:
            raise self._no_single_class(value if name is None else name, name, found)
        return next(iter(found))

    def _named(self, name: str) -> set[Any]:
        return self._numbers.get(name) or self._numbers.get(name.strip()) or set()

    @cached_property
    def _numbers(self) -> dict[str, set[int]]:
        exact: dict[str, set[int]] = {}
        unpadded: dict[str, set[int]] = {}  # A spreadsheet saves the class 007 as 7.
        for number, name in enumerate(self.column.classes or ()):
            exact.setdefault(name, set()).add(number)
            if self.from_text and name.isdecimal():
                unpadded.setdefault(without_zeros(name), set()).add(number)
        return unpadded | exact

    def _no_single_class(self, value: Any, name: str | None, found: set[Any]) -> StepValueError:
        classes = self.column.classes or ()
        named = set() if name is None else self._named(name)
        if len(named) > 1:
            cause = f"the classes {listed(map(str, sorted(named)))} are all named {name!r}"
            hint = "Give the number of one"
        elif found:
            [number] = found - named
            cause = f"{value} is both the name of class {min(named)} and the label {number:g}"
            hint = 'Say which is meant, with labels="names" or labels="numbers"'
        else:
            cause = f"{value!r:.60} is not a class"
            hint = f"The classes are 0 to {len(classes) - 1}: {listed(classes, 10)}"
            hint = ". ".join(filter(None, [hint, name and did_you_mean(name, classes)]))
        return StepValueError(cause, place=self.column.place, hint=hint)


def without_zeros(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _read_cell(column: Column, text: str) -> Any:
    return read_cells(column, [text], quotes_matter=False, mark=".")[0]


def _number_in(value: Any) -> Any:
    with suppress(RecordError):
        return _read_cell(_NUMBER, value) if isinstance(value, str) else value
    return None
