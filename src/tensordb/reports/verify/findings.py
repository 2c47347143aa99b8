"""What `verify` reports, with damage kept apart from valid data that could not be read."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from typing import Any

from tensordb.core.errors import Kind, MissingError, TensorDBError
from tensordb.formats.base.unrecognised import UnrecognisedError


@dataclass
class Damage:
    """One problem. It costs `rows` rows from source row `row` on, where it is tied to rows."""

    place: str
    cause: str
    cure: str | None = None
    """How to fix it."""
    row: int | None = None
    rows: int = 0
    kind: Kind = "damaged"
    path: str | None = None
    key: str | None = None
    column: str | None = None

    @classmethod
    def of(cls, error: TensorDBError) -> Damage:
        # Within a dataset, a file that is gone or has lost its signature is damage.
        kind = "damaged" if isinstance(error, MissingError | UnrecognisedError) else error.kind
        fields = {"path": error.path, "key": error.key, "column": error.column}
        return cls(error.place or "", error.cause, error.hint, None, 0, kind, **fields)


@dataclass
class Verification:
    rows: int = 0
    """How many source rows were tried, the bad ones included."""
    damage: list[Damage] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What a clean result does not vouch for, in words. It covers `declined`."""
    repaired: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    """Outputs here that a job is still writing, or left unfinished."""
    declined: list[Damage] = field(default_factory=list)
    """What may well be valid, but is unsupported, over a limit, or not readable by this user."""
    opened: bool = True
    """False if a whole dataset was declined, so that nothing is known about it."""

    @property
    def ok(self) -> bool:
        return self.opened and not self.damage

    def add(self, problem: Damage) -> None:
        (self.damage if problem.kind in ("damaged", "usage") else self.declined).append(problem)

    def describe_declined(self) -> list[str]:
        """A line for each reason, however many rows it applies to."""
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
        return {"ok": self.ok, **asdict(self)}
