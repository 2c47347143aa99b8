"""The `Storage` for URLs. What it has learnt of a file holds until the next `refresh`."""

from __future__ import annotations

import errno
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from tensordb.core.text import natural_order
from tensordb.core.urls import Url, url_in
from tensordb.io.files import STAGE_SUFFIX, unfinished_output
from tensordb.io.remote.cache import CACHE, REQUEST_BYTES
from tensordb.io.remote.connections import open_servers, server_of
from tensordb.io.remote.file import RemoteFile
from tensordb.io.remote.server import FOLDER
from tensordb.io.storage import AnyPath, File, Status, Storage

# After this many questions about single names in a folder, listing it is likely to cost less.
_QUESTIONS_BEFORE_LISTING = 32
_MOST_FILES_AHEAD = 64


def marker_of(url: Url) -> Url:
    """While this file exists, what is at `url` must not be read. It holds the output's key."""
    return url.parent.child(f".{url.name}{STAGE_SUFFIX}")


@dataclass
class _Listing:
    statuses: dict[str, Status | None]
    runs: dict[int, int] = field(default_factory=dict)
    """For each file that was opened: how many files just before it were read completely."""

    @cached_property
    def names(self) -> list[str]:
        return sorted(self.statuses, key=natural_order)

    @cached_property
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}


@dataclass
class _Entry:
    name: str
    path: str
    status: Status | None

    def is_file(self) -> bool:
        return not self.is_dir()

    def is_dir(self) -> bool:
        return self.status is not None and self.status.is_dir

    def is_symlink(self) -> bool:
        return False


class RemoteStorage(Storage):
    def __init__(self) -> None:
        self._statuses: dict[Url, Status | int] = {}
        """A status, or the number of the error that asking for it gave."""
        self._listings: dict[Url, _Listing] = {}
        self._questions: Counter[Url] = Counter()
        self._finished_folders: set[Url] = set()

    def status(self, path: AnyPath) -> Status:
        return self._published_status(_url(path))

    def entries(self, folder: AnyPath) -> Iterator[_Entry]:
        url = _url(folder)
        if not self._published_status(url).is_dir:
            raise _error(errno.ENOTDIR, url)
        for name, status in self._listing(url).statuses.items():
            yield _Entry(name, os.path.join(folder, name), status)

    def open(self, path: AnyPath) -> File:
        url = _url(path)
        status = self._published_status(url)
        if status.is_dir:
            raise _error(errno.EISDIR, url)
        if listing := self._listings.get(url.parent):
            self._prefetch_after(url, listing)
        return RemoteFile(url, status)

    def tree(self, url: Url) -> Iterator[tuple[Url, Status]]:
        """All that is at or below `url`, finished or not, with each folder after its content."""
        with suppress(FileNotFoundError):
            status = self._status(url)
            for name in self._listing(url).statuses if status.is_dir else ():
                yield from self.tree(url.child(name))
            yield url, status

    def _published_status(self, url: Url) -> Status:
        status = self._status(url)
        if not url.is_web:
            self._require_finished(url)
        return status

    def _require_finished(self, url: Url) -> None:
        if not url.key or url in self._finished_folders:
            return
        self._require_finished(url.parent)
        self._finished_folders.add(url.parent)
        with suppress(FileNotFoundError, PermissionError):
            if self._status(marker_of(url)).is_file:
                key = server_of(url).read_all(marker_of(url)).decode(errors="replace")
                raise unfinished_output(Path(f"{url.scheme}:", url.host, key))

    def _status(self, url: Url) -> Status:
        if not url.host:
            return FOLDER
        found = self._statuses.get(url) or self._listed_status(url)
        if found is None:
            try:
                found = server_of(url).status(url)
            except OSError as error:
                if error.errno is None:
                    raise
                found = error.errno
            self._statuses[url] = found
        if isinstance(found, int):
            raise _error(found, url)
        return found

    def _listed_status(self, url: Url) -> Status | int | None:
        folder = url.parent
        if not url.key:
            return None
        if folder not in self._listings:
            self._questions[folder] += 1
            if self._questions[folder] != _QUESTIONS_BEFORE_LISTING or url.is_web:
                return None
            try:
                self._listing(folder)
            except OSError:
                return None
        # An index page need not show every file.
        return self._listings[folder].statuses.get(url.name, None if url.is_web else errno.ENOENT)

    def _listing(self, folder: Url) -> _Listing:
        if folder not in self._listings:
            self._listings[folder] = _Listing(server_of(folder).listing(folder))
        return self._listings[folder]

    def _prefetch_after(self, url: Url, listing: _Listing) -> None:
        """When small files are being read in order, ask for the next ones now."""
        position = listing.positions.get(url.name)
        if not position or position in listing.runs:
            return

        def small_files(start: int, stop: int) -> Iterator[RemoteFile]:
            for name in listing.names[start:stop]:
                status = listing.statuses[name]
                if status is not None and 0 < status.size <= REQUEST_BYTES:
                    yield RemoteFile(url.parent.child(name), status)

        continues = any(file.was_read_completely for file in small_files(position - 1, position))
        run = listing.runs[position] = listing.runs.get(position - 1, 0) + 1 if continues else 0
        for file in small_files(position + 1, position + 1 + min(run // 2, _MOST_FILES_AHEAD)):
            file.prefetch()


_storage = RemoteStorage()


def current() -> RemoteStorage:
    return _storage


def refresh() -> RemoteStorage:
    """Forget what is known of remote files, so that the next look sees any change."""
    global _storage
    _storage, CACHE.expects_full_read = RemoteStorage(), False
    for server in open_servers():
        server.failure = None
    return _storage


def raise_any_failure() -> None:
    """Code that tries one guess after another may have taken a failed request for a wrong guess."""
    for server in open_servers():
        if server.failure is not None:
            raise server.failure


def _url(path: AnyPath) -> Url:
    url = url_in(path)
    assert url is not None
    return url


def _error(code: int, url: Url) -> OSError:
    return OSError(code, os.strerror(code), str(url))
