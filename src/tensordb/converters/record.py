"""``job.json``: which job a staging folder belongs to, and all that `finalize` needs of it."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from tensordb.converters.fingerprint import Identity
from tensordb.converters.target import Target
from tensordb.engine.flow import RowLosses
from tensordb.engine.skipping import ErrorBudget
from tensordb.formats.history import JobEntry


@dataclass(frozen=True)
class JobRecord:
    identity: Identity
    target: Target
    overwrite: bool
    sync: bool
    slices: int | None
    """The N of ``--part I/N``."""
    budget: ErrorBudget | None
    losses: RowLosses
    """The rows that were lost in counting passes, before any part began."""

    @property
    def entry(self) -> JobEntry:
        """The job as its output's history will list it. Version 1 had no history."""
        return next(reversed(self.target.spec.history), {"action": "write"})

    def to_json(self) -> dict[str, Any]:
        return {
            "identity": asdict(self.identity),
            "target": self.target.to_json(),
            "overwrite": self.overwrite,
            "sync": self.sync,
            "slices": self.slices,
            "budget": self.budget and asdict(self.budget),
            "tally": {"skipped": self.losses.skipped, "dropped": self.losses.dropped},
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> JobRecord:
        return cls(
            Identity(**fields["identity"]),
            Target.from_json(fields["target"]),
            fields["overwrite"],
            fields["sync"],
            fields["slices"],
            ErrorBudget(**fields["budget"]) if fields.get("budget") else None,
            RowLosses(fields["tally"]["skipped"], Counter(fields["tally"]["dropped"])),
        )
