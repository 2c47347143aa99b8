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
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tensordb.core.errors import OutputError, OutputExistsError
from tensordb.core.wording import command
from tensordb.io.files import STAGE_SUFFIX, entries_below, opened

# The workers of a job that was just killed take a moment to let go of its lock.
_LOCK_PATIENCE = 1.0
_MOST_FILES_SYNCED_SINGLY = 4096
_OWN_NAMES = {"lock", "setup.lock", "receipts", "out", "scratch", "old"} | {
    f"{stem}.{kind}" for stem in ("job", "publish") for kind in ("json", "draft")
}
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP)


class StagingFolder:
    def __init__(self, path: Path, root: Path) -> None:
        self.path, self.root = path, root
        name = STAGE_SUFFIX if root == path else f".{path.name}{STAGE_SUFFIX}"
        self.home = self.folder_for(root) / name
        self.out = self.home / "out"
        self._made: list[Path] = []
        self._is_removed = False

    @staticmethod
    def folder_for(root: Path) -> Path:
        """The local folder that holds the staging."""
        return root

    def exists(self) -> bool:
        """Whether the folder is there, and is a job's rather than a user's of the same name."""
        return self.home.is_dir() and not self._is_foreign()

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
        self._is_removed = False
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

    def publish(self, old: Sequence[Path], new: Sequence[str], sync: bool) -> None:
        self._publish({"new": new, "sync": sync}, old)

    def swap(self, old: Sequence[Path], new: Mapping[Path, Path], sync: bool) -> None:
        """As `publish`, for a dataset that must never seem lost: a reader finishes these renames.

        `new` maps each staged file or folder to its place.
        """
        places = {
            os.path.relpath(staged, self.out): os.path.relpath(place, self.root)
            for staged, place in new.items()
        }
        self._publish({"new": list(places), "places": places, "sync": sync}, old)

    def _publish(self, renames: dict[str, Any], old: Sequence[Path]) -> None:
        if renames["sync"]:
            _sync_tree(self.out)
        renames["old"] = [path.name for path in old]
        replaced = {*renames["old"], *renames.get("places", ())}
        renames["census"] = {name: _summary_of(self._place(renames, name)) for name in replaced}
        write_json(self.home / "publish.json", renames, renames["sync"])
        try:
            self._rename(renames)
        except OSError:
            self._roll_back(renames)
            raise

    @property
    def is_publishing(self) -> bool:
        return (self.home / "publish.json").exists()

    @property
    def is_swapping(self) -> bool:
        return "places" in (read_json(self.home / "publish.json") or ())

    def finish_publishing(self) -> None:
        """Finish a stopped job's renames, unless what they replace has changed since."""
        renames = read_json(self.home / "publish.json")
        assert renames is not None
        waiting = self._waiting(renames)
        doomed = [*waiting, *(renames["old"] if waiting == renames["new"] else ())]
        for name in doomed if "census" in renames else ():
            place = self._place(renames, name)
            if _summary_of(place) not in (None, renames["census"].get(name)):
                raise OutputExistsError(
                    "a job was stopped just before it replaced this, and it has changed since",
                    place=place,
                    hint=f"Move it away, and then run: {command('finalize', self.path)}",
                )
        self._rename(renames)

    def _place(self, renames: dict[str, Any], name: str) -> Path:
        return self.root.joinpath(renames.get("places", {}).get(name, name))

    def _waiting(self, renames: dict[str, Any]) -> list[str]:
        return [name for name in renames["new"] if os.path.lexists(self.out / name)]

    def _rename(self, renames: dict[str, Any]) -> None:
        """Idempotent: renames that already happened are skipped."""
        waiting = self._waiting(renames)
        one_file = len(waiting) == 1 and renames["old"] == renames["new"] == waiting
        one_file = one_file and all((at / waiting[0]).is_file() for at in (self.root, self.out))
        if waiting == renames["new"] and not one_file:
            for name in renames["old"]:
                if os.path.lexists(self.root / name):
                    os.rename(self.root / name, self.home / "old" / name)
        for name in waiting:
            os.replace(self.out / name, self._place(renames, name))
        if renames["sync"]:
            _sync(self._place(renames, renames["new"][-1]).parent)
        (self.home / "job.json").unlink(missing_ok=True)
        (self.home / "publish.json").unlink()

    def _roll_back(self, renames: dict[str, Any]) -> None:
        """Put the old output back, so that a job which failed is not published by a later one."""
        waiting = self._waiting(renames)
        if not waiting:
            return  # The new output is in place.
        for name in reversed([name for name in renames["new"] if name not in waiting]):
            os.rename(self._place(renames, name), self.out / name)
        for name in reversed(renames["old"]):
            if os.path.lexists(self.home / "old" / name):
                os.rename(self.home / "old" / name, self.root / name)
        (self.home / "publish.json").unlink()

    def remove(self) -> None:
        """Remove the staging, and any empty folders that were made only to hold it."""
        if self._is_removed:  # The lock went with it, so what is there now is another job's.
            return
        self._is_removed = True
        (self.home / "job.json").unlink(missing_ok=True)
        for entry in self.home.iterdir():
            if entry.is_dir():  # First, so that the lock outlives the work that it guards.
                shutil.rmtree(entry, ignore_errors=True)
        shutil.rmtree(self.home, ignore_errors=True)
        with suppress(OSError):
            for folder in self._made:
                folder.rmdir()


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
