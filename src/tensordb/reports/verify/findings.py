"""What `verify` reports, with damage kept apart from valid data that could not be read."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from tensordb.core.errors import Kind, MissingError, TensorDBError
from tensordb.core.urls import shown
from tensordb.formats.base.unrecognised import UnrecognisedError


@dataclass
class Damage:
    """One problem that `verify` found."""

    place: str
    """Where the problem is, as text for people."""
    cause: str
    """What is wrong."""
    cure: str | None = None
    """A hint on how to fix it, or None."""
    row: int | None = None
    """The number of the first source row that is affected, or None if that is not known."""
    rows: int = 0
    """How many rows are affected. It is 0 for a problem that is not tied to rows."""
    kind: Kind = "damaged"
    """``damaged``, ``usage``, ``unsupported``, ``over a limit`` or ``environment``."""
    path: str | None = None
    """The file or folder that has the problem, if that is known."""
    key: str | None = None
    """The key of the affected row, if that is known."""
    column: str | None = None
    """The name of the affected column, if that is known."""

    @classmethod
    def of(cls, error: TensorDBError) -> Damage:
        """Describe an error as a problem that is not yet tied to rows."""
        # Within a dataset, a file that is gone or has lost its signature is damage.
        kind = "damaged" if isinstance(error, MissingError | UnrecognisedError) else error.kind
        fields = {"path": error.path, "key": error.key, "column": error.column}
        hint = error.hint and shown(error.hint)
        return cls(error.place or "", shown(error.cause), hint, None, 0, kind, **fields)


@dataclass
class Verification:
    """The result of `verify`: the damage in a dataset, and what could not be checked."""

    rows: int = 0
    """How many source rows were tried, including the bad ones."""
    damage: list[Damage] = field(default_factory=list)
    """The problems that were found."""
    unchecked: list[str] = field(default_factory=list)
    """A sentence for each thing that was not checked, including the problems in `declined`."""
    repaired: list[str] = field(default_factory=list)
    """The paths of the index files that were rebuilt."""
    leftovers: list[str] = field(default_factory=list)
    """The paths of outputs here that a job is still writing, or has left unfinished."""
    declined: list[Damage] = field(default_factory=list)
    """Data that may be valid, but is unsupported, over a limit, or not readable by this user."""
    opened: bool = True
    """False if an entire dataset was declined, so that nothing is known about it."""

    @property
    def ok(self) -> bool:
        """True if every dataset could be opened and no damage was found."""
        return self.opened and not self.damage

    def add(self, problem: Damage) -> None:
        """Add a problem to `damage` or to `declined`, according to its kind."""
        (self.damage if problem.kind in ("damaged", "usage") else self.declined).append(problem)

    def describe_declined(self) -> list[str]:
        """Return one line of text for each distinct cause in `declined`."""
        by_cause: dict[str, list[Damage]] = {}
        for problem in self.declined:
            by_cause.setdefault(problem.cause, []).append(problem)
        lines = []
        for first, *others in by_cause.values():
            more = f" and {len(others):,} more" if others else ""
            hint = f". {first.cure}" if first.cure else ""
            lines.append(f"{first.place}{more} ({first.kind}): {first.cause}{hint}")
        return lines

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        return {"ok": self.ok, **asdict(self)}
