"""Publishing a complete local output at a URL, where nothing can be renamed or locked.

A *journal* in a hidden folder beside the output says which job is at work, what it uploads and
what that replaces. From it, any machine can continue the upload or clear it away.

New files go straight to their names, behind markers that keep tensordb from opening them. If there
is an old output, they wait in the hidden folder instead, and are copied over it once all are there.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, TypeVar

from tensordb.core.errors import OutputError, OutputExistsError, UsageError
from tensordb.core.urls import Url, url_in
from tensordb.core.wording import command, option
from tensordb.formats import manifest
from tensordb.io import storage
from tensordb.io.files import entries_below
from tensordb.io.remote.cache import REQUEST_BYTES, REQUESTS_AT_ONCE
from tensordb.io.remote.connections import server_of
from tensordb.io.remote.storage import RemoteStorage, current, marker_of, refresh

UPLOAD_SUFFIX = ".tensordb-upload"

_Item = TypeVar("_Item")
_LARGE_FILES_AT_ONCE = 3
_HASHED_BYTES = 1 << 20


@dataclass(frozen=True)
class Journal:
    """Its paths count from the folder in which the published names land."""

    fingerprint: str
    digest: str
    """A hash of the new files, which tells whether a rebuilt output is the one that was begun."""
    names: list[str]
    """The top names of the new output and of the old one."""
    new: dict[str, int]
    """The size of each new file. The last is the one that makes them a dataset."""
    old: dict[str, str]
    """The version of each file that is replaced."""
    reached: Literal["uploading", "uploaded", "published"] = "uploading"


class Upload:
    def __init__(self, path: Path, root: Path) -> None:
        url, output = url_in(root), url_in(path)
        assert url is not None and output is not None
        if not url.host:
            hint = f"Name something inside it, such as {output}/train"
            raise UsageError("a bucket itself cannot be this output", place=path, hint=hint)
        self._output = output
        self.path, self._root, self._server = path, url, server_of(url)
        self.folder = url.child(UPLOAD_SUFFIX if root == path else f".{path.name}{UPLOAD_SUFFIX}")
        self._journal = self.folder.child("journal.json")

    def journal(self) -> Journal | None:
        try:
            self._server.status(self._journal)  # This also reports a missing bucket.
            data = self._server.read_all(self._journal)
        except FileNotFoundError:
            return None
        with manifest.manifest_errors(str(self._journal)):
            journal = Journal(**json.loads(data))
            for name in (*journal.names, *journal.new, *journal.old):
                if {"", ".", ".."} & set(name.split("/")):
                    raise ValueError(f"{name!r} is not below the output")
        return journal

    def of_another_job(self) -> OutputError:
        return OutputError(
            "another job is uploading this output, or was stopped while it did",
            place=self.path,
            hint=f"Wait for it, continue it with {option('--resume', True)}, "
            f"or discard its upload with: {command('clean', self.path)}",
        )

    def publish(self, out: Path, old: Sequence[str], new: Sequence[str], fingerprint: str) -> None:
        """Upload the names `new` from the folder `out`, in place of the names `old`."""
        files = _files_of(out, new)
        if not files:
            cause = "there is no file to upload, and object storage has no empty folders"
            raise OutputError(cause, place=self.path, hint="Check that the source has rows")
        digest = _digest(out, files)
        journal = self.journal()
        if journal is not None and journal.digest == digest:
            self._refuse_others_files(journal)
        if journal is None:
            # As they were when they were found to be an old output.
            versions = self._versions(current(), old)
            journal = self._begin(
                Journal(fingerprint, digest, list(dict.fromkeys([*new, *old])), files, versions)
            )
        if journal.digest != digest:
            raise self.of_another_job()
        if journal.reached == "uploading":
            if not journal.old:
                self._mark(journal)
            self._upload(out, journal)
            if self.journal() != journal:
                raise self._overtaken()
            if journal.old:
                self._require_unchanged(journal)
            journal = self._store(replace(journal, reached="uploaded"))
        self._finish(journal)

    def discard(self) -> bool:
        """Remove what was uploaded. If that was all of it, publish it instead, and return True."""
        journal = self.journal()
        if journal is not None and journal.reached != "uploading":
            self._refuse_others_files(journal)
            self._finish(journal)
            return True
        if journal is not None and not journal.old:
            found = self._versions(refresh(), journal.names)
            self._remove_files(self._root, found.keys() - self._others_files(journal))
            self._remove_empty_folders(self._root, journal.names)
            self._unmark(journal)
        self._remove_own_folder()
        return False

    def _begin(self, journal: Journal) -> Journal:
        """Store the journal, unless another job has just stored its own, which is then returned."""
        try:
            self._store(journal, only_if_new=True)
        except FileExistsError:
            if (first := self.journal()) is None:
                raise self.of_another_job() from None
            return first
        # They could pass for ours: a job goes on uploading for a while after it is cleaned away.
        self._remove_waiting_files()
        try:
            self._require_unchanged(journal)
        except OutputExistsError:
            self._remove_own_folder()
            raise
        return journal

    def _store(self, journal: Journal, only_if_new: bool = False) -> Journal:
        self._server.write(self._journal, json.dumps(asdict(journal)).encode(), only_if_new)
        return journal

    def _upload(self, out: Path, journal: Journal) -> None:
        def send(name: str) -> None:
            url = self._destination(journal).child(name)
            try:
                self._server.upload(out / name, url, journal.digest)
            except FileExistsError:
                raise self._in_the_way(url) from None

        arrived = set(self._arrived(journal))
        *others, last = journal.new
        waiting = [name for name in others if name not in arrived]
        _in_threads(send, [name for name in waiting if journal.new[name] <= REQUEST_BYTES])
        large = [name for name in waiting if journal.new[name] > REQUEST_BYTES]
        _in_threads(send, large, _LARGE_FILES_AT_ONCE)
        if last not in arrived:
            send(last)
        if len(self._arrived(journal)) < len(journal.new):
            raise self._overtaken()

    def _finish(self, journal: Journal) -> None:
        """Idempotent for as long as the journal is there."""

        def copy(name: str) -> None:
            waiting = self._destination(journal).child(name)
            self._server.copy(waiting, self._root.child(name), journal.digest)

        if journal.old and journal.reached == "uploaded":
            self._mark(journal)
            *others, last = journal.new
            # Other tools know nothing of markers, but do not take the rest for a dataset either.
            self._remove_files(self._root, [last] if others and last in journal.old else [])
            self._remove_files(self._root, journal.old.keys() - journal.new.keys())
            self._remove_empty_folders(self._root, journal.names)
            _in_threads(copy, others)
            copy(last)
            self._store(replace(journal, reached="published"))
        self._unmark(journal)
        self._remove_own_folder()
        refresh()

    def _destination(self, journal: Journal) -> Url:
        return self.folder.child("files") if journal.old else self._root

    def _arrived(self, journal: Journal) -> list[str]:
        """The new files that are completely uploaded."""
        found = _files_below(refresh(), self._destination(journal), journal.names)
        return [n for n, size in journal.new.items() if n in found and found[n].size == size]

    def _versions(self, remote: RemoteStorage, names: Iterable[str]) -> dict[str, str]:
        found = _files_below(remote, self._root, names)
        return {name: f"{status.size} {status.version}" for name, status in found.items()}

    def _require_unchanged(self, journal: Journal) -> None:
        if self._versions(refresh(), journal.names) != journal.old:
            raise OutputExistsError(
                "something else has written here since this job began, so nothing was replaced",
                place=self.path,
                hint=f"Look at what is there, and start again after: {command('clean', self.path)}",
            )

    def _others_files(self, journal: Journal) -> list[str]:
        """The files under the output's names that are neither the old ones nor this upload's."""
        found, others = self._versions(refresh(), journal.names), []

        def check(name: str) -> None:
            url = self._root.child(name)
            if name not in journal.new or not self._server.may_have_label(url, journal.digest):
                others.append(name)

        _in_threads(check, [name for name in found if found[name] != journal.old.get(name)])
        return sorted(others)

    def _refuse_others_files(self, journal: Journal) -> None:
        if journal.reached != "published" and (others := self._others_files(journal)):
            raise self._in_the_way(self._root.child(others[0]))

    def _in_the_way(self, url: Url) -> OutputExistsError:
        return OutputExistsError(
            "something else has written here since this job began, so it is not replaced",
            place=str(url),
            hint=f"Move it away, and run the job again with {option('--resume', True)}",
        )

    def _overtaken(self) -> OutputError:
        return OutputError(
            "its upload was removed while it was under way",
            place=self.path,
            hint=f"Run the job again with {option('--resume', True)}",
        )

    def _markers(self, journal: Journal) -> list[Url]:
        # The name that opens a set of shards is none of theirs.
        own = [] if self._output == self._root else [self._output.name]
        return [marker_of(self._root.child(name)) for name in {*journal.names, *own}]

    def _mark(self, journal: Journal) -> None:
        key = os.fsencode(self._output.key)
        _in_threads(lambda marker: self._server.write(marker, key), self._markers(journal))

    def _unmark(self, journal: Journal) -> None:
        _in_threads(self._server.remove, self._markers(journal))

    def _remove_own_folder(self) -> None:
        self._remove_waiting_files()
        self._server.remove(self._journal)
        self._remove_empty_folders(self.folder.parent, [self.folder.name])

    def _remove_waiting_files(self) -> None:
        self._remove_files(self.folder, _files_below(refresh(), self.folder, ["files"]))

    def _remove_files(self, folder: Url, names: Iterable[str]) -> None:
        _in_threads(self._server.remove, list(map(folder.child, names)))

    def _remove_empty_folders(self, folder: Url, names: Iterable[str]) -> None:
        remote, in_use = refresh(), set()
        for url, status in (found for name in names for found in remote.tree(folder.child(name))):
            if status.is_file or url in in_use:
                in_use.add(url.parent)
            else:
                self._server.remove_empty_folder(url)


def _files_below(
    remote: RemoteStorage, folder: Url, names: Iterable[str]
) -> dict[str, storage.Status]:
    start = len(folder.child("").key)
    trees = (found for name in names for found in remote.tree(folder.child(name)))
    return {url.key[start:]: status for url, status in trees if status.is_file}


def _files_of(out: Path, names: Sequence[str]) -> dict[str, int]:
    """The sizes of the files to upload, in the order of `names`, with each one's manifest last."""
    files: dict[str, int] = {}
    for name in names:
        paths = sorted(path for path, _ in entries_below(out / name) if os.path.isfile(path))
        paths.sort(key=os.fspath(out / name / manifest.FILE_NAME).__eq__)
        files |= {os.path.relpath(path, out): os.path.getsize(path) for path in paths}
    return files


def _digest(out: Path, files: dict[str, int]) -> str:
    digest = hashlib.sha256(json.dumps(files).encode())
    for name in files:
        with open(out / name, "rb") as file:
            while piece := file.read(_HASHED_BYTES):
                digest.update(piece)
    return digest.hexdigest()


def _in_threads(
    work: Callable[[_Item], None], items: Sequence[_Item], threads: int = REQUESTS_AT_ONCE
) -> None:
    """These threads are daemons, so that Ctrl-C need not wait for a large file."""
    from multiprocessing.pool import ThreadPool

    if not items:
        return
    with ThreadPool(min(threads, len(items))) as pool:
        try:
            for _ in pool.imap_unordered(work, items):
                pass
        except Exception:
            # No request may arrive after the failure is reported, and perhaps cleaned up.
            pool.terminate()
            pool.join()
            raise
