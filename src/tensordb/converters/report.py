"""The result of a job."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tensordb.core.schema import Schema
from tensordb.core.urls import shown
from tensordb.engine.flow import HasLosses, RowLosses


@dataclass
class Report(HasLosses):
    """What a job wrote. `to_json` gives what the command prints with ``--json``."""

    path: Path
    format: str
    schema: Schema
    status: str
    """``written``, ``planned`` (a dry run), ``finished before`` or ``slice written``."""
    rows: int | None
    files: int = 0
    bytes: int = 0
    seconds: float = 0.0
    losses: RowLosses = field(default_factory=RowLosses)
    details: dict[str, Any] = field(default_factory=dict)
    """What only this format or status has, such as an export's ``inputs``."""

    @property
    def skipped(self) -> list[str]:
        return self.losses.skipped

    def to_json(self) -> dict[str, Any]:
        return {
            "path": shown(os.fspath(self.path)),
            "format": self.format,
            "status": self.status,
            "rows": self.rows,
            "files": self.files,
            "bytes": self.bytes,
            "seconds": round(self.seconds, 3),
            "columns": self.schema.to_json(),
            "skipped": len(self.skipped),
            "skipped_rows": self.skipped,
            "dropped": dict(self.losses.dropped),
            **self.details,
        }
