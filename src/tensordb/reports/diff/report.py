"""What a comparison found."""

from __future__ import annotations

import unicodedata
from dataclasses import asdict, dataclass, field
from typing import Any

from tensordb.codecs.json_values import json_number
from tensordb.core.schema import Column
from tensordb.engine.flow import HasLosses, RowLosses
from tensordb.reports.diff.values import comparable, shapes_agree

LISTED = 10


@dataclass(frozen=True)
class Difference:
    """The first differing element of one row in one column, with both values as text."""

    row: int
    """The row's number in the source of A."""
    column: str
    """The column's name in A."""
    element: list[int] | None
    """The element's index. None for a scalar, and where a shape, a null or a record differs."""
    a: str
    """The value in A, as text."""
    b: str
    """The value in B, as text."""


@dataclass
class ColumnDiff:
    """The comparison of one column of A with its partner in B. Either may be missing."""

    a: Column | None
    """The column in A, or None if only B has it."""
    b: Column | None
    """The column in B, or None if only A has it."""
    rows: int = 0
    """How many rows differ in this column."""
    elements: int = 0
    """How many elements differ in this column."""
    max_error: float | None = None
    """The greatest ``|a - b|``, within the tolerance or not. None unless both hold numbers."""
    max_error_row: int | None = None
    """The row of A that has `max_error`, or None if there is no error."""
    time_units: tuple[str | None, str | None] = (None, None)
    """The unit of each side, such as ``ms``, if it stores times. Times are read as integers."""

    @property
    def name(self) -> str:
        """The name in A, or in B if only B has the column."""
        return next(column.name for column in (self.a, self.b) if column)

    @property
    def compared(self) -> bool:
        """True if both sides have the column, with values that can be compared."""
        return self.a is not None and self.b is not None and comparable(self.a, self.b)

    @property
    def schema(self) -> str | None:
        """How the two columns differ in dtype, shape, classes or unit, or None if they agree."""
        if self.a is None or self.b is None:
            return f"only in {'A' if self.a else 'B'}"
        agrees = {"dtype": _same_dtype(self.a, self.b), "shape": shapes_agree(self.a, self.b)}
        named = [name for name in agrees if not agrees[name]]
        layout = f"{' and '.join(named)} differ{'s' if len(named) == 1 else ''}" if named else None
        others = _other_class(self.a, self.b), _other_unit(*self.time_units)
        return "; ".join(filter(None, (layout, *others))) or None

    def to_json(self) -> dict[str, Any]:
        """Return the comparison as a dict of JSON values."""
        return {
            "a": self.a and self.a.to_json(),
            "b": self.b and self.b.to_json(),
            "schema": self.schema,
            "rows": self.rows,
            "elements": self.elements,
            "max_error": None if self.max_error is None else json_number(self.max_error),
            "max_error_row": self.max_error_row,
        }


@dataclass
class Diff(HasLosses):
    """The result of `diff`: whether two datasets, A and B, are equal, and where they differ."""

    columns: list[ColumnDiff]
    """The comparison of each column."""
    rows_a: int = 0
    """How many rows A has."""
    rows_b: int = 0
    """How many rows B has."""
    differing_rows: int = 0
    """How many of the compared rows differ in a value."""
    differences: list[Difference] = field(default_factory=list)
    """The first ten differences."""
    losses: RowLosses = field(default_factory=RowLosses)
    """The rows of either side that were skipped as bad, or dropped by a step."""
    differing_keys: int = 0
    """How many rows differ in a key that is not a column, such as the name of a `.bin` file."""
    only_in_a: list[str] = field(default_factory=list)
    """With ``join="key"``, the keys of the rows of A that have no partner in B."""
    only_in_b: list[str] = field(default_factory=list)
    """With ``join="key"``, the keys of the rows of B that have no partner in A."""

    @property
    def rows(self) -> int:
        """How many pairs of rows were compared."""
        return min(self.rows_a - len(self.only_in_a), self.rows_b - len(self.only_in_b))

    @property
    def equal(self) -> bool:
        """True if the columns, rows and keys all agree, within the tolerance."""
        declared_alike = not any(column.schema for column in self.columns)
        all_paired = self.rows == self.rows_a == self.rows_b
        return declared_alike and all_paired and not (self.differing_rows or self.differing_keys)

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        keys = "equal", "rows", "rows_a", "rows_b", "differing_rows", "differing_keys"
        columns: dict[str, Any] = {}
        for column in self.columns:
            # By position, a column that only B has may be named like one of A's.
            name = f"{column.name} (B)" if column.name in columns else column.name
            columns[name] = column.to_json()
        return {key: getattr(self, key) for key in keys} | {
            "columns": columns,
            "differences": list(map(asdict, self.differences)),
            "only_in_a": self.only_in_a,
            "only_in_b": self.only_in_b,
        }


def _same_dtype(a: Column, b: Column) -> bool:
    if a.fields is None or b.fields is None:
        return a.dtype == b.dtype
    partners = [(field, b.fields.get(field.name)) for field in a.fields]
    return len(a.fields) == len(b.fields) and all(
        y is not None and _same_dtype(x, y) and shapes_agree(x, y) for x, y in partners
    )


def _other_unit(a: str | None, b: str | None) -> str | None:
    return f"times count in {a} in A and in {b} in B" if a and b and a != b else None


def _other_class(a: Column, b: Column) -> str | None:
    """The first number that both sides name, and name differently."""
    for label, names in enumerate(zip(a.classes or (), b.classes or (), strict=False)):
        if len({unicodedata.normalize("NFC", name) for name in names}) > 1:
            return f"class {label} is {names[0]!r} in A and {names[1]!r} in B"
    return None
