"""Putting values from elsewhere into a column that keeps its dtype, shape and class names."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal
from unicodedata import normalize

import numpy as np

from tensordb.codecs.text_cells import read_cells
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError, did_you_mean
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column
from tensordb.core.text import listed
from tensordb.core.values import Values, misfit, to_cell, to_elements
from tensordb.steps.base import StepValueError

Labels = Literal["names", "numbers"]

_NO_LABEL = -1
_NUMBER = Column("label", "float64", optional=True)


def _holds_one_value(column: Column) -> bool:
    """Whether a single number or text can be a row's value."""
    return column.fields is None and set(column.shape) <= {1, VARIES}


@dataclass(frozen=True)
class Fit:
    """Turns a value into a row's value of `column`, or raises `RecordError`. Floats are rounded."""

    column: Column
    given: Column | None = None
    """The column that the values come from. If both have class names, labels match by name."""
    from_text: bool = False
    """Whether the values were the cells of a text table, so that text may stand for a number."""
    labels: Labels | Literal["either"] | None = None
    """How the labels in a user's file are meant. Each must then be a class, or -1. With None, text
    is a name, and any number is taken as it is."""

    @cached_property
    def changes_nothing(self) -> bool:
        column, given = self.column, self.given
        if given is None or given.replace(name=column.name, optional=column.optional) != column:
            return False
        return column.classes in (None, given.classes)

    def at_once(self, values: Values) -> Array | None:
        """The values of many rows, if they are plain numbers, which need no call for each."""
        column = self.column
        if isinstance(values, Ragged) or values.dtype == object or values.shape[1:] != column.shape:
            return None
        if column.classes or not column.numeric:
            return None
        return to_elements(column, self._rounded(values)).reshape(values.shape)

    def _rounded(self, values: Array) -> Any:
        """Python's floats are rounded to a column's dtype, while NumPy's must fit exactly."""
        narrows = values.dtype.kind == "f" and values.dtype != self.column.numpy
        return values.tolist() if narrows and self.column.is_float else values

    def __call__(self, value: Any) -> Any:
        if self.changes_nothing:
            return value
        column = self.column
        if isinstance(value, np.generic | np.ndarray) and np.size(value) == 1:
            value = value.tolist()
        if column.classes:
            value = self._labels(np.asarray(value, object))
        elif self.from_text and isinstance(value, str) and column.dtype != "string":
            value = _read_cell(column if value.startswith("[") else self._element, value)
        elif isinstance(value, np.ndarray):
            value = self._rounded(value)
        if isinstance(value, str | bytes | int | float | np.generic) and _holds_one_value(column):
            value = to_cell(self._element, value)
            for _ in column.shape:
                value = [value]
        elif isinstance(value, list) and not value and column.shape:
            value = np.empty((0, *(max(size, 0) for size in column.shape[1:])), column.numpy)
        return to_cell(column, value)

    @cached_property
    def _element(self) -> Column:
        return self.column.replace(shape=(), optional=False)

    def _labels(self, values: Any) -> Any:
        items = values.ravel().tolist()
        if any(isinstance(item, list) for item in items):
            raise misfit(self.column, "lists of uneven length")
        labels = {item: self._label(item) for item in dict.fromkeys(items)}
        return np.array([labels[item] for item in items], object).reshape(values.shape).tolist()

    def _label(self, value: Any) -> Any:
        name, number = self._readings(value)
        if name is None and self.labels is None:
            return number
        found = set() if name is None else self._named(name)
        if number is not None and (
            number == _NO_LABEL or self.column.class_name(number) is not None
        ):
            found = found | {number}
        if len(found) != 1:
            raise self._no_single_class(value, name, found)
        return next(iter(found))

    def _readings(self, value: Any) -> tuple[str | None, Any]:
        """The class name and the number that a label may be."""
        if self.given is not None and self.given.classes:
            name = self.given.class_name(value)
            return (None, value) if name in (None, self.column.class_name(value)) else (name, None)
        if self.labels is None:
            return (value, None) if isinstance(value, str) else (None, value)
        name, number = str(value), _number_in(value)
        if number is not None and number % 1 == 0 and not self._named(name):
            name = str(int(number))
        return (
            None if self.labels == "numbers" else name,
            None if self.labels == "names" else number,
        )

    def _named(self, name: str) -> set[Any]:
        return self._numbers.get(name) or self._numbers.get(_plain(name)) or set()

    @cached_property
    def _numbers(self) -> dict[str, set[int]]:
        exact: dict[str, set[int]] = {}
        plain: dict[str, set[int]] = {}
        for number, name in enumerate(self.column.classes or ()):
            exact.setdefault(name, set()).add(number)
            plain.setdefault(_plain(name), set()).add(number)
        return plain | exact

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
            cause = f"{name or value!r:.60} is not a class"
            hint = f"The classes are 0 to {len(classes) - 1}: {listed(classes, 10)}"
            hint = ". ".join(filter(None, [hint, name and did_you_mean(name, classes)]))
        return StepValueError(cause, place=self.column.place, hint=hint)


def without_zeros(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _plain(name: str) -> str:
    """A class name without what saving it may change: a spreadsheet makes 7 of 007."""
    name = normalize("NFC", name.strip())
    return without_zeros(name) if name.isdecimal() else name


def _read_cell(column: Column, text: str) -> Any:
    return read_cells(column, [text], quotes_matter=False, mark=".")[0]


def _number_in(value: Any) -> Any:
    if isinstance(value, int | float):
        return value
    with suppress(RecordError):
        return _read_cell(_NUMBER, str(value))
    return None
