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
    """Its number in the source of A."""
    column: str
    element: list[int] | None
    """None for a scalar, and where a shape, a null or a record differs."""
    a: str
    b: str


@dataclass
class ColumnDiff:
    """A column of A, its partner in B, or both."""

    a: Column | None
    b: Column | None
    rows: int = 0
    """How many rows differ."""
    elements: int = 0
    max_error: float | None = None
    """The greatest ``|a - b|``, within the tolerance or not. None unless both hold numbers."""
    max_error_row: int | None = None
    time_units: tuple[str | None, str | None] = (None, None)
    """What each side counts in, if it stores times, which are read as plain integers."""

    @property
    def name(self) -> str:
        return next(column.name for column in (self.a, self.b) if column)

    @property
    def compared(self) -> bool:
        return self.a is not None and self.b is not None and comparable(self.a, self.b)

    @property
    def schema(self) -> str | None:
        """How the two are declared differently, if they are."""
        if self.a is None or self.b is None:
            return f"only in {'A' if self.a else 'B'}"
        faults = {"dtype": not _same_dtype(self.a, self.b)}
        faults["shape"] = not shapes_agree(self.a, self.b)
        named = [name for name, differs in faults.items() if differs]
        layout = f"{' and '.join(named)} differ{'s' if len(named) == 1 else ''}" if named else None
        others = _other_class(self.a, self.b), _other_unit(*self.time_units)
        return "; ".join(filter(None, (layout, *others))) or None

    def to_json(self) -> dict[str, Any]:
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
    columns: list[ColumnDiff]
    rows_a: int = 0
    rows_b: int = 0
    differing_rows: int = 0
    """Among the rows that both sides have."""
    differences: list[Difference] = field(default_factory=list)
    """The first few."""
    losses: RowLosses = field(default_factory=RowLosses)
    differing_keys: int = 0
    """Rows whose keys differ, where those are not a column, like the names of `.bin` files."""
    only_in_a: list[str] = field(default_factory=list)
    """Where rows are paired by key, the keys of those without a partner."""
    only_in_b: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        """How many were compared."""
        return min(self.rows_a - len(self.only_in_a), self.rows_b - len(self.only_in_b))

    @property
    def equal(self) -> bool:
        declared_alike = not any(column.schema for column in self.columns)
        all_paired = self.rows == self.rows_a == self.rows_b
        return declared_alike and all_paired and not (self.differing_rows or self.differing_keys)

    def to_json(self) -> dict[str, Any]:
        keys = "equal", "rows", "rows_a", "rows_b", "differing_rows", "differing_keys"
        columns: dict[str, Any] = {}
        for column in self.columns:
            # By position, a column that only B has may be named like one of A's.
            columns[column.name + " (B)" * (column.name in columns)] = column.to_json()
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
