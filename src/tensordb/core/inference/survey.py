"""What has been seen in a column so far, and the narrowest column that holds it.

A subclass says how one value of its format maps to a dtype and a shape.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any

from tensordb.core import limits
from tensordb.core.inference.widening import UNDECIDED, Shape
from tensordb.core.schema import RECORDS, Column, Schema, groups_above, merged_shape

ColumnPath = tuple[str, ...]
"""A column's name, followed by those of the fields that lead into its records."""


class ColumnSurvey(ABC):
    """The dtype, the shape and the fields of a column's values, and how many there were."""

    def __init__(self, name: str, depth: int = 0) -> None:
        self.name, self.depth = name, depth
        self.present = 0
        self.dtype: str | None = None
        self.shape: Shape | None = None
        self.fields: RowSurvey | None = None

    @abstractmethod
    def add(self, value: Any) -> None:
        """Count one value as `present`, and `widen` the column for it."""

    @staticmethod
    def wider_dtype(old: str, new: str, /) -> str | None:
        """The dtype that holds two different ones, by a rule from `widening`. By default, none."""
        return None

    def widen(self, dtype: str | None, shape: Shape) -> bool:
        """Make room for a value, or change nothing and return False if no column has room.

        An empty list has no `dtype`.
        """
        if self.shape is not None and shape != self.shape:
            if len(shape) != len(self.shape):
                return False
            shape = merged_shape(shape, self.shape)
        if dtype and self.dtype and dtype != self.dtype:
            dtype = self.wider_dtype(self.dtype, dtype)
            if dtype is None:
                return False
        self.dtype, self.shape = dtype or self.dtype, shape
        return True

    def column(self, rows: int) -> Column:
        """The column, which is optional unless each of `rows` rows had a value."""
        optional = self.present < rows
        if self.fields is not None:
            return Column(self.name, RECORDS, (), optional, self.fields.schema())
        # Nothing but missing values, or nothing but empty lists, leaves the dtype open.
        dtype = self.dtype or ("float64" if self.shape else "string")
        return Column(self.name, UNDECIDED.get(dtype, dtype), self.shape or (), optional)

    def untyped(self) -> Iterator[ColumnPath]:
        """The column, or its fields, if their dtype is only a default because all was empty."""
        if self.fields is not None:
            yield from ((self.name, *inner) for inner in self.fields.untyped())
        elif self.dtype is None:
            yield (self.name,)


class RowSurvey(ABC):
    """A `ColumnSurvey` for each name in a series of rows. `depth` counts the records above them."""

    def __init__(self, depth: int = 0) -> None:
        limits.NESTING.check(depth)
        self.depth, self.rows = depth, 0
        self.columns: dict[str, ColumnSurvey] = {}

    @abstractmethod
    def new_column(self, name: str) -> ColumnSurvey:
        """The survey for a name that no earlier row had."""

    def add(self, cells: Iterable[tuple[str, Any]]) -> None:
        """Take in the names and values of one row. None is a missing value."""
        self.rows += 1
        columns = self.columns
        for name, value in cells:
            if name not in columns:
                columns[name] = self.new_column(name)
            if value is not None:
                columns[name].add(value)

    def schema(self) -> Schema:
        # A None where other rows have a nested record is that record missing, not a column.
        groups = {group for name in self.columns for group in groups_above(name)}
        return Schema(
            survey.column(self.rows)
            for name, survey in self.columns.items()
            if survey.present or name not in groups
        )

    def untyped(self) -> Iterator[ColumnPath]:
        for survey in self.columns.values():
            yield from survey.untyped()
