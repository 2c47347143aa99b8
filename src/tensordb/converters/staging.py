"""A job's staging folder: its record, its receipts, and the stage that its sink writes to."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from tensordb.converters.output import place_of_output
from tensordb.converters.record import JobRecord
from tensordb.core.errors import notify
from tensordb.core.urls import url_in
from tensordb.formats.sink import Stage
from tensordb.io.files import entries_below
from tensordb.io.staging_folder import StagingFolder, read_json, write_json


class Staging(StagingFolder):
    def __init__(self, path: Path, root: Path) -> None:
        super().__init__(path, root)
        self.stage = Stage(self.out, self.home / "scratch")
        self.receipts = self.home / "receipts"

    @staticmethod
    def of(path: Path, root: Path) -> Staging:
        if url_in(path) is None:
            return Staging(path, root)
        from tensordb.converters.remote.staging import RemoteStaging

        return RemoteStaging(path, root)

    @classmethod
    def left_at(cls, path: Path) -> Staging | None:
        """The staging of an unfinished output, whatever its format."""
        path = place_of_output(path)
        found = (cls.of(path, root) for root in _roots_of(path))
        return next((staging for staging in found if staging.exists()), None)

    def describe(self) -> str:
        return os.fspath(self.home)

    def has_claimed_output(self, fingerprint: str, overwrite: bool) -> bool:
        """Whether this job has begun to upload, having settled then what it may replace."""
        return False

    def check_alone(self) -> None:
        """An export is staged inside its folder and all else beside it, under another lock."""
        others = (self.of(self.path, root) for root in _roots_of(self.path) if root != self.root)
        if any(other.is_busy() for other in others):
            raise self._taken()

    def record(self) -> JobRecord | None:
        fields = read_json(self.home / "job.json")
        return None if fields is None else JobRecord.from_json(fields)

    def store(self, record: JobRecord) -> None:
        write_json(self.home / "job.json", record.to_json())

    def forget(self) -> None:
        """Mark whatever work is here as of no use."""
        for name in ("publish.json", "job.json"):
            (self.home / name).unlink(missing_ok=True)

    def begin(self, record: JobRecord) -> None:
        """Start afresh. What marks earlier work as usable goes first, and comes back last."""
        self.forget()
        for folder in (self.receipts, self.stage.out, self.stage.scratch, self.home / "old"):
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
        self.store(record)

    def new_files(self) -> Iterator[Path]:
        """Where the staged files will be once they are published."""
        out = self.stage.out
        return (self.root / os.path.relpath(path, out) for path, _ in entries_below(out))

    def publish_stopped_job(self) -> bool:
        """Finish the renames of a stopped job, and return whether there were any."""
        if not self.is_publishing:
            return False
        self.finish_publishing()
        notify(f"{self.path}: finished publishing the output of an earlier job that was stopped")
        return True

    def discard(self) -> None:
        """Remove a stopped job's work. An output that was already complete is published instead."""
        if self.is_publishing:
            self.finish_publishing()
            notify(f"{self.path}: it was complete, so it is now published")
        self.remove()
        if self.root == self.path and not os.listdir(self.root) and self.root.name:
            self.root.rmdir()


def _roots_of(path: Path) -> tuple[Path, ...]:
    """The folders in which an output's names may land. There is none above a bucket."""
    url = url_in(path)
    return (path,) if url is not None and not url.key else (path, path.parent)
