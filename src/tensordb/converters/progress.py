"""How far a job has come, wherever its parts are being written."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence

from tensordb.converters.parts import Receipt
from tensordb.converters.plan import Plan
from tensordb.converters.staging import Staging
from tensordb.engine.flow import OnProgress
from tensordb.formats.sink import Part

_POLL_SECONDS = 0.2


class ProgressTracker:
    def __init__(
        self, plan: Plan, staging: Staging, parts: Sequence[Part], report: OnProgress | None
    ) -> None:
        self._staging, self._report = staging, report
        self._total = sum(len(plan.positions(part)) for part in parts)
        self._open = {f"{part.number}.json": part for part in parts}
        self._reached: dict[int, int] = {}
        self._done = 0
        self._due = 0.0

    def reach(self, part: Part, positions: int) -> None:
        self._note(part, positions)
        if self._report:
            self._report(self._done, self._total)

    def poll(self) -> None:
        """Other processes tell of their progress through their receipts."""
        if not self._report or time.monotonic() < self._due:
            return
        for name in self._open.keys() & os.listdir(self._staging.receipts):
            receipt = Receipt.load(self._staging, self._open[name])
            self._note(self._open[name], max(receipt.positions, receipt.reached))
            if receipt.done:
                del self._open[name]
        self._report(self._done, self._total)
        self._due = time.monotonic() + _POLL_SECONDS

    def _note(self, part: Part, positions: int) -> None:
        self._done += positions - self._reached.get(part.number, 0)
        self._reached[part.number] = positions
