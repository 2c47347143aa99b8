"""The parts of remote files that were downloaded, kept in a temporary file that has no name.

Readers may then go over a file twice, or jump about in it, at the cost of one download. Each remote
file has a region of its own size in the temporary file, which is sparse.
"""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import NamedTuple

from tensordb.core import limits
from tensordb.core.errors import RemoteError
from tensordb.io.files import write_all

BLOCK_BYTES = 1 << 16
REQUEST_BYTES = 4 << 20
REQUESTS_AT_ONCE = 16

Download = Callable[[int, int], Iterable[tuple[int, bytes]]]
"""Given a range of bytes: the offsets and the bytes of pieces that cover it, and perhaps more."""

_MISSING, _REQUESTED, _READY = b"\0", b"\1", b"\2"
# Downloading a block or two again costs less than another request would.
_STRETCH = re.compile(rb"\0+(?:[^\0]{1,2}\0+)*")
_REQUEST_BLOCKS = REQUEST_BYTES // BLOCK_BYTES
_MOST_AHEAD = (32 << 20) // BLOCK_BYTES
# A reader that skips less than this, as from header to header, is taken to be going through it all.
_GAP = _MISSING * ((1 << 20) // BLOCK_BYTES)
# Looking at a file may take one scattered request for every 2 MB of it, within these bounds.
_FEWEST_MISSES_OF_A_LOOK, _MOST_MISSES_OF_A_LOOK = 64, 384
_MISSES_A_DOUBLING = 8
_MOST_REGIONS = 1 << 15
_LONGEST_FILE = 1 << 43  # Half of what ext4 allows.


class _TemporaryFile:
    def __init__(self) -> None:
        with _on_disk():
            file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self.room = min(limits.CACHE_BYTES.value, shutil.disk_usage(file.fileno()).free // 4)
        weakref.finalize(self, file.close)
        self.descriptor, self.length = file.fileno(), 0


class _Request(NamedTuple):
    blocks: range
    future: Future[range]


class Region:
    """One version of one remote file. Its bytes start at `base` in the file `descriptor`."""

    def __init__(self, file: _TemporaryFile, size: int) -> None:
        self._file, self.descriptor, self.base, self.size = file, file.descriptor, file.length, size
        file.length += size
        self._states = bytearray(-(-size // BLOCK_BYTES))
        self._requests: dict[int, _Request] = {}
        # Requests take turns until one shows that the server does not answer with the entire file.
        self._turn: AbstractContextManager[object] = threading.Lock()
        self._came_complete = False
        self._misses = 0
        self._misses_of_a_look = min(
            max(size >> 21, _FEWEST_MISSES_OF_A_LOOK), _MOST_MISSES_OF_A_LOOK
        )

    @property
    def is_complete(self) -> bool:
        """Whether every block is there or on its way."""
        return _MISSING not in self._states

    def holds(self, start: int, stop: int) -> bool:
        first, end = start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)
        return self._states.count(_READY, first, end) == end - first

    def require(self, ranges: Sequence[range], download: Download) -> None:
        """Wait for these ascending ranges of blocks, and ask for what is likely to be next."""
        with CACHE.lock:
            missing = [r for r in ranges if self._states.find(_MISSING, r.start, r.stop) >= 0]
            self._misses += len(missing)
            if CACHE.expects_full_read and len(missing) > _FEWEST_MISSES_OF_A_LOOK // 2:
                self._misses += 2 * _MOST_MISSES_OF_A_LOOK
            for blocks in missing:
                self._request(self._widened(blocks), download)
            needed = {self._requests.get(block) for blocks in ranges for block in blocks}
            first, end = ranges[-1].start, ranges[-1].stop
            if ahead := self._blocks_ahead(first):
                stop = end + ahead
                if ahead >= _REQUEST_BLOCKS:  # Only complete requests, as the rest can wait.
                    stop -= stop % _REQUEST_BLOCKS
                self._request(self._widened(range(end, stop)), download)
        for request in filter(None, needed):
            try:
                written = request.future.result()
            except Exception:
                self._settle(request.blocks, _MISSING)
                raise
            self._settle(written, _READY)

    def prefetch(self, download: Download) -> None:
        with CACHE.lock:
            self._request(range(len(self._states)), download)

    def forget_unfinished(self) -> None:
        self._turn = threading.Lock()
        for request in set(self._requests.values()):
            if not request.future.done():
                self._settle(request.blocks, _MISSING)

    def _widened(self, blocks: range) -> range:
        """A reader that keeps jumping about gets larger pieces, if the file can be kept."""
        if self.size > self._file.room:
            return blocks
        doublings = max(self._misses - self._misses_of_a_look, 0) // _MISSES_A_DOUBLING
        unit = min(2 ** min(doublings, 16), _REQUEST_BLOCKS)
        return range(blocks.start // unit * unit, -(-blocks.stop // unit) * unit)

    def _blocks_ahead(self, block: int) -> int:
        """Half of what was read on the way here, so that at most a third is ever wasted."""
        earliest = max(block - 2 * _MOST_AHEAD, 0)
        start = max(self._states.rfind(_GAP, earliest, block), earliest)
        return (block - start - self._states.count(_MISSING, start, block)) // 2

    def _request(self, blocks: range, download: Download) -> None:
        states, first = self._states, blocks.start
        while (first := states.find(_MISSING, first, blocks.stop)) >= 0:
            # Servers store a file in pieces, and a request across two of them costs both.
            boundary = (first // _REQUEST_BLOCKS + 1) * _REQUEST_BLOCKS
            stretch = _STRETCH.match(states, first, min(boundary, blocks.stop))
            assert stretch is not None
            piece = range(*stretch.span())
            request = _Request(piece, CACHE.start(self._download, piece, download))
            for block in piece:
                if states[block] == _MISSING[0]:
                    states[block], self._requests[block] = _REQUESTED[0], request

    def _download(self, blocks: range, download: Download) -> range:
        """Return the blocks that were written, which may be all of the file."""
        start, stop = blocks.start * BLOCK_BYTES, min(blocks.stop * BLOCK_BYTES, self.size)
        written = 0
        with self._turn:
            for offset, data in () if self._came_complete else download(start, stop):
                with _on_disk():
                    write_all(self.descriptor, data, self.base + offset)
                written += len(data)
            self._came_complete |= written == self.size
            if start and not self._came_complete:
                self._turn = nullcontext()
        CACHE.stored += written
        return range(len(self._states)) if self._came_complete else blocks

    def _settle(self, blocks: range, state: bytes) -> None:
        with CACHE.lock:
            self._states[blocks.start : blocks.stop] = state * len(blocks)
            for block in blocks:
                self._requests.pop(block, None)


class _Cache:
    """The regions of this process. When they fill their share of the disk, all are dropped."""

    def __init__(self) -> None:
        self.regions: dict[str, Region] = {}
        self.stored, self.expects_full_read = 0, False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.lock = threading.Lock()
        self._file: _TemporaryFile | None = None
        self._threads = ThreadPoolExecutor(REQUESTS_AT_ONCE, "tensordb-download")
        self._running: weakref.WeakSet[Future[range]] = weakref.WeakSet()

    def region(self, key: str, size: int) -> Region:
        with self.lock:
            file = self._file = self._file or _TemporaryFile()
            is_full = self.stored > file.room or file.length + size > _LONGEST_FILE
            if is_full or len(self.regions) > _MOST_REGIONS:
                file = self._file = _TemporaryFile()
                self.regions, self.stored = {}, 0
            if key not in self.regions:
                self.regions[key] = Region(file, size)
            return self.regions[key]

    def start(self, work: Callable[..., range], *arguments: object) -> Future[range]:
        future = self._threads.submit(work, *arguments)
        self._running.add(future)
        return future

    def before_fork(self) -> None:
        """A thread in mid-request could hold a lock that the child would then wait for."""
        with self.lock:
            running = list(self._running)
        wait(running)

    def after_fork(self) -> None:
        """The regions stay usable, as all processes would write the same bytes into them."""
        self._start_afresh()
        for region in self.regions.values():
            region.forget_unfinished()


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RemoteError(
            f"cannot keep a temporary copy of what is downloaded: {error.strerror or error}",
            place=tempfile.tempdir,
            hint="Make room there, or set TMPDIR to another folder",
        ) from error


CACHE = _Cache()
os.register_at_fork(before=CACHE.before_fork, after_in_child=CACHE.after_fork)
