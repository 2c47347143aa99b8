"""The hidden folder in which an output is built, and the renames that publish it.

================  ==========================================================================
``lock``          held by whoever works here; shared between the slices of ``--part``
``job.json``      which job this is, and all that `finalize` needs to know of it
``receipts/``     how far each part has come
``out/``          the output, under its final names; ``scratch/`` is the sink's own
``publish.json``  written once ``out/`` is complete: from here on, anyone can finish the renames
``old/``          what the output replaces, until the new one is in place
================  ==========================================================================
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensordb.converters.output import place_of_output
from tensordb.converters.record import JobRecord
from tensordb.core.errors import OutputError, OutputExistsError, notify
from tensordb.core.urls import url_in
from tensordb.core.wording import command
from tensordb.formats.sink import Stage
from tensordb.io.files import STAGE_SUFFIX, entries_below, opened

# The workers of a job that was just killed take a moment to let go of its lock.
_LOCK_PATIENCE = 1.0
_MOST_FILES_SYNCED_SINGLY = 4096
_OWN_NAMES = {"lock", "setup.lock", "receipts", "out", "scratch", "old"} | {
    f"{stem}.{kind}" for stem in ("job", "publish") for kind in ("json", "draft")
}
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)


class Staging:
    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.root = path, root
        name = STAGE_SUFFIX if root == path else f".{path.name}{STAGE_SUFFIX}"
        self.home = self.folder_for(root) / name
        self.stage = Stage(self.home / "out", self.home / "scratch")
        self.receipts = self.home / "receipts"
        self._made: list[Path] = []

    @staticmethod
    def folder_for(root: Path) -> Path:
        """The local folder that holds the staging."""
        return root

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

    def exists(self) -> bool:
        """Whether the folder is there, and is a job's rather than a user's of the same name."""
        return self.home.is_dir() and not self._is_foreign()

    def describe(self) -> str:
        return os.fspath(self.home)

    def has_claimed_output(self, fingerprint: str, overwrite: bool) -> bool:
        """Whether this job has begun to upload, having settled then what it may replace."""
        return False

    def _is_foreign(self) -> bool:
        try:
            names = os.listdir(self.home)
        except (FileNotFoundError, NotADirectoryError):
            return False
        # NFS renames a deleted file that is still open, such as the lock, to .nfs….
        others = [name for name in names if name not in _OWN_NAMES and not name.startswith(".nfs")]
        return bool(others) or self.home.is_symlink()

    @contextmanager
    def claimed(self, shared: bool = False) -> Iterator[None]:
        """Hold the lock. The kernel lets go of it however the process ends."""
        self._made = [folder for folder in self.home.parents if not folder.exists()]
        if self._is_foreign():
            raise OutputExistsError(
                "the output is built in this folder, and it holds files that are not tensordb's",
                place=self.home,
                hint=f"Move it away yourself ({command('clean')} will not), "
                "or choose another output",
            )
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            self.home.mkdir(parents=True, exist_ok=True)
            with opened(self.home / "lock", os.O_RDWR | os.O_CREAT) as lock:
                if self._take(lock, shared):
                    yield
                    return
            if time.monotonic() > deadline:
                raise self._taken()
            time.sleep(0.05)

    def _take(self, lock: int, shared: bool) -> bool:
        try:
            fcntl.flock(lock, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            # The last holder may have removed the file between our opening and locking it.
            return os.path.samestat(os.fstat(lock), os.stat(self.home / "lock"))
        except (BlockingIOError, FileNotFoundError):
            return False
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            if os.listdir(self.home) == ["lock"]:
                self.remove()
            raise OutputError(
                f"its file system does not support locks (flock: {error.strerror}), "
                "which keep two jobs from mixing their files",
                place=self.path,
                hint="Write to another disk, or mount this one with locks (on Lustre, with flock)",
            ) from error

    def is_busy(self) -> bool:
        """Whether a job is working here at this moment."""
        with suppress(OSError), opened(self.home / "lock", os.O_RDWR) as lock:
            return not self._take(lock, shared=False)
        return False

    def check_alone(self) -> None:
        """An export is staged inside its folder and all else beside it, under another lock."""
        others = (self.of(self.path, root) for root in _roots_of(self.path) if root != self.root)
        if any(other.is_busy() for other in others):
            raise self._taken()

    def _taken(self) -> OutputError:
        return OutputError(
            "another job is writing this output right now",
            place=self.path,
            hint="Wait for it to end, or choose another output",
        )

    @contextmanager
    def turn(self, name: str) -> Iterator[None]:
        """Wait until nobody else is doing the thing called `name`."""
        with opened(self.home / f"{name}.lock", os.O_RDWR | os.O_CREAT) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def record(self) -> JobRecord | None:
        fields = read_json(self.home / "job.json")
        return None if fields is None else JobRecord.from_json(fields)

    def store(self, record: JobRecord) -> None:
        write_json(self.home / "job.json", record.to_json())

    def begin(self, record: JobRecord) -> None:
        """Start afresh. What marks earlier work as usable goes first, and comes back last."""
        for name in ("publish.json", "job.json"):
            (self.home / name).unlink(missing_ok=True)
        for folder in (self.receipts, self.stage.out, self.stage.scratch, self.home / "old"):
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
        self.store(record)

    def new_files(self) -> Iterator[Path]:
        """Where the staged files will be once they are published."""
        out = self.stage.out
        return (self.root / os.path.relpath(path, out) for path, _ in entries_below(out))

    def publish(self, old: Sequence[Path], new: Sequence[str], sync: bool) -> None:
        if sync:
            _sync_tree(self.stage.out)
        renames: dict[str, Any] = {"old": [path.name for path in old], "new": new, "sync": sync}
        renames["census"] = {path.name: _summary_of(path) for path in old}
        write_json(self.home / "publish.json", renames, sync)
        try:
            self._rename(renames)
        except OSError:
            self._roll_back(renames)
            raise

    @property
    def is_publishing(self) -> bool:
        return (self.home / "publish.json").exists()

    def finish_publishing(self) -> None:
        """Finish a stopped job's renames, unless what they replace has changed since."""
        renames = read_json(self.home / "publish.json")
        assert renames is not None
        waiting = self._waiting(renames)
        doomed = [*waiting, *(renames["old"] if waiting == renames["new"] else ())]
        for name in doomed if "census" in renames else ():
            if _summary_of(self.root / name) not in (None, renames["census"].get(name)):
                raise OutputExistsError(
                    "a job was stopped just before it replaced this, and it has changed since",
                    place=self.root / name,
                    hint=f"Move it away, and then run: {command('finalize', self.path)}",
                )
        self._rename(renames)

    def _waiting(self, renames: dict[str, Any]) -> list[str]:
        return [name for name in renames["new"] if os.path.lexists(self.stage.out / name)]

    def _rename(self, renames: dict[str, Any]) -> None:
        """Idempotent: renames that already happened are skipped."""
        waiting = self._waiting(renames)
        one_file = len(waiting) == 1 and renames["old"] == renames["new"] == waiting
        one_file = one_file and all(
            (at / waiting[0]).is_file() for at in (self.root, self.stage.out)
        )
        if waiting == renames["new"] and not one_file:
            for name in renames["old"]:
                if os.path.lexists(self.root / name):
                    os.rename(self.root / name, self.home / "old" / name)
        for name in waiting:
            os.replace(self.stage.out / name, self.root / name)
        if renames["sync"]:
            _sync(self.root)
        (self.home / "job.json").unlink(missing_ok=True)
        (self.home / "publish.json").unlink()

    def _roll_back(self, renames: dict[str, Any]) -> None:
        """Put the old output back, so that a job which failed is not published by a later one."""
        waiting = self._waiting(renames)
        if not waiting:
            return  # The new output is in place.
        for name in reversed([name for name in renames["new"] if name not in waiting]):
            os.rename(self.root / name, self.stage.out / name)
        for name in reversed(renames["old"]):
            if os.path.lexists(self.home / "old" / name):
                os.rename(self.home / "old" / name, self.root / name)
        (self.home / "publish.json").unlink()

    def discard(self) -> None:
        """Remove a stopped job's work. An output that was already complete is published instead."""
        if self.is_publishing:
            self.finish_publishing()
            notify(f"{self.path}: it was complete, so it is now published")
        self.remove()
        if self.root == self.path and not os.listdir(self.root) and self.root.name:
            self.root.rmdir()

    def remove(self) -> None:
        """Remove the staging, and any empty folders that were made only to hold it."""
        (self.home / "job.json").unlink(missing_ok=True)
        for entry in self.home.iterdir():
            if entry.is_dir():  # First, so that the lock outlives the work that it guards.
                shutil.rmtree(entry, ignore_errors=True)
        shutil.rmtree(self.home, ignore_errors=True)
        with suppress(OSError):
            for folder in self._made:
                folder.rmdir()


def _roots_of(path: Path) -> tuple[Path, ...]:
    """The folders in which an output's names may land. There is none above a bucket."""
    url = url_in(path)
    return (path,) if url is not None and not url.key else (path, path.parent)


def read_json(path: Path) -> dict[str, Any] | None:
    try:
        fields: dict[str, Any] = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return fields


def write_json(path: Path, fields: dict[str, Any], sync: bool = False) -> None:
    """Replace the file atomically."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(fields))
    if sync:
        _sync(draft)
    os.replace(draft, path)


def _sync_tree(top: Path) -> None:
    synced = 0
    for folder, _, names in os.walk(top):
        synced += len(names)
        if synced > _MOST_FILES_SYNCED_SINGLY:
            os.sync()
            return
        for name in (*names, "."):
            _sync(Path(folder, name))


def _sync(path: Path) -> None:
    with opened(path) as descriptor:
        try:
            os.fsync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # CIFS and sshfs cannot sync a folder.
                raise


def _summary_of(path: Path) -> str | None:
    """Changes when a file is added to the folder `path`, or when the file `path` is written."""
    if not os.path.lexists(path):
        return None
    if not path.is_dir():
        return f"{path.lstat().st_size} {path.lstat().st_mtime_ns}"
    start = len(os.fspath(path))
    names = sorted(name[start:] for name, _ in entries_below(path))
    return hashlib.sha256(os.fsencode("\0".join(names))).hexdigest()
