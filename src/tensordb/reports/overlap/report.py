"""What a search for equal rows found."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tensordb.engine.flow import HasLosses, RowLosses

Label = str | float | None


@dataclass(frozen=True, slots=True)
class EqualRows:
    """A row of B, and the first row of A that has the same values. One dataset is both A and B."""

    a: int
    """The row's number in the source of A."""
    b: int
    """The row's number in the source of B."""
    key_a: str | None
    """The key of the row in A, if it has one."""
    key_b: str | None
    """The key of the row in B, if it has one."""
    label_a: Label
    """The class name or else the label in A. None if it has no label that is one value."""
    label_b: Label
    """The same in B."""
    labels_differ: bool | None
    """Whether the labels disagree. None if there are no labels to compare."""


@dataclass
class Overlap(HasLosses):
    """The result of `tensordb.overlap`."""

    columns: list[str]
    """The columns that were compared, by their names in A."""
    rows_a: int
    """How many rows A has after the steps."""
    rows_b: int
    """The same for B."""
    count: int
    """How many rows of B occur in A or, in one dataset, repeat an earlier row."""
    label_conflicts: int
    """How many of those have labels that disagree."""
    pairs: list[EqualRows]
    """One for each of those rows."""
    removal: list[str]
    """Steps that remove those rows from the source of B, or of the one dataset."""
    losses: RowLosses = field(default_factory=RowLosses)
    """The rows that were skipped or dropped, and so not compared."""

    def __repr__(self) -> str:
        return f"<Overlap: {self.count:,} of {self.rows_b:,} rows>"

    def to_json(self) -> dict[str, Any]:
        """Return what the command prints as JSON."""
        names = EqualRows.__slots__
        return {
            "count": self.count,
            "label_conflicts": self.label_conflicts,
            "rows_a": self.rows_a,
            "rows_b": self.rows_b,
            "columns": self.columns,
            "pairs": [{name: getattr(pair, name) for name in names} for pair in self.pairs],
            "removal": self.removal,
        }
