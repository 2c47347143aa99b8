"""Reading a deflate or gzip stream at any offset, in linear time and bounded memory.

The content is inflated in blocks. A read starts from the nearest saved state of the decompressor,
and a stream that keeps being inflated again has its blocks copied to a temporary file.
"""

from __future__ import annotations

import itertools
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable
from copy import copy
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

from tensordb.io import storage
from tensordb.io.archives.members import COPY_AGAIN, MemberError
from tensordb.io.spool import SharedSpool
from tensordb.io.stamp import Stamp

BLOCK_BYTES = 1 << 17
GZIP_MAGIC = b"\x1f\x8b"
INFLATE_ERROR: Any = zlib_ng.error
_READ_BYTES = 1 << 18
# A saved state keeps the rest of the input that it was last given.
_FED_BYTES = 1 << 15


class Recent(OrderedDict[Hashable, Any]):
    """The values that were put in last. Threads may share it."""

    def __init__(self, most: int) -> None:
        super().__init__()
        self._most = most

    def put(self, key: Hashable, value: Any) -> None:
        self[key] = value
        if len(self) > self._most:
            self.popitem(last=False)


# By stream and block. All streams of a process share this room.
_blocks = Recent(128)
_restart_points = Recent(256)
_paused = Recent(32)
"""The inflaters that stopped most recently, ready to go on."""
_stream_numbers = itertools.count()


class _Inflater:
    """A position in a stream, from which it can only go forward."""

    def __init__(self, stamp: Stamp, start: int, stop: int, is_gzip: bool) -> None:
        self._stamp, self._offset, self._stop, self._is_gzip = stamp, start, stop, is_gzip
        self._zlib: Any = zlib_ng.decompressobj(31 if is_gzip else -15)
        self._unread = memoryview(b"")
        self.crc = 0
        self.damage = ""

    def saved(self) -> _Inflater:
        other = copy(self)
        other._zlib, other._unread = self._zlib.copy(), memoryview(b"")
        return other

    def next_block(self) -> bytes:
        """A block, which is short at the end of the stream or at `damage`."""
        pieces, missing = [], BLOCK_BYTES
        while missing and (not self._zlib.eof or self._begin_next_gzip()):
            fed = self._input()
            try:
                piece = self._zlib.decompress(fed, missing)
            except INFLATE_ERROR as error:
                self.damage = f"is damaged ({str(error).rpartition(': ')[2]})"
                break
            if not (piece or fed or self._zlib.eof):
                self.damage = "ends early"
                break
            left = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            used = len(fed) - len(left)
            self._unread, self._offset = self._unread[used:], self._offset + used
            pieces.append(piece)
            missing -= len(piece)
        block = b"".join(pieces)
        if not self._is_gzip:
            self.crc = zlib_ng.crc32(block, self.crc)
        return block

    def _input(self) -> memoryview:
        if len(self._unread) < len(GZIP_MAGIC) and self._offset < self._stop:
            with storage.open_file(self._stamp.path) as file:
                data = file.read(self._offset, min(_READ_BYTES, self._stop - self._offset))
            self._stamp.check()
            self._unread = memoryview(data)
        return self._unread[:_FED_BYTES]

    def _begin_next_gzip(self) -> bool:
        """One gzip stream may follow another, as bgzip writes them."""
        if not self._is_gzip or self._input()[:2] != GZIP_MAGIC:
            return False
        self._zlib = zlib_ng.decompressobj(31)
        return True


class Inflated(storage.File):
    """The content of a stream in the stamped file. It holds no open file, and can be pickled."""

    def __init__(
        self,
        path: storage.AnyPath,
        stamp: Stamp,
        start: int,
        stop: int,
        expected: tuple[int, int] | None = None,
    ) -> None:
        """A zip member is bare deflate with an `expected` size and CRC. Gzip has its own."""
        self.path, self._stamp, self._span, self._expected = path, stamp, (start, stop), expected
        self._number = next(_stream_numbers)
        self._locks: dict[int, threading.Lock] = {}
        """By process, because a fork may happen while one is held."""
        self._end: int | None = None
        self._damage = ""
        self._blocks_seen = self._blocks_wasted = 0
        """A block is wasted if it is inflated again only to reach a later one."""
        self._spooled: dict[int, tuple[SharedSpool, int]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Inflated, (self.path, self._stamp, *self._span, self._expected)

    def size(self) -> int:
        if self._expected is not None:
            return self._expected[0]
        while self._end is None:
            self._block(self._blocks_seen)
        return self._end

    def read_into(self, buffer: Any, offset: int) -> int:
        target = memoryview(buffer).cast("B")
        number, start = divmod(offset, BLOCK_BYTES)
        piece = memoryview(self._block(number))[start : start + len(target)]
        if self._damage and len(target) and not piece:
            cause = f"the compressed data {self._damage}"
            raise MemberError(cause, place=Path(self.path), hint=COPY_AGAIN)
        target[: len(piece)] = piece
        return len(piece)

    def _block(self, number: int) -> bytes:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self._end is not None and number * BLOCK_BYTES >= self._end:
                return b""
            block: bytes | None = _blocks.pop((self._number, number), None)
            if block is None and number in self._spooled:
                spool, index = self._spooled[number]
                return bytes(spool[index])
            if block is None:
                block = self._inflate_up_to(number)
            _blocks.put((self._number, number), block)
            return block

    def _inflate_up_to(self, wanted: int) -> bytes:
        first, inflater = self._inflater_before(wanted)
        for number in range(first, wanted + 1):
            # Each doubling of the offset adds 32 points, so the length need not be known.
            if number and not number % (1 << max(number.bit_length() - 6, 0)):
                _restart_points.put((self._number, number), inflater.saved())
            block = self._checked(inflater.next_block(), number, inflater)
            self._count(number, block, is_wanted=number == wanted)
            if self._end is not None and (number + 1) * BLOCK_BYTES > self._end:
                return block if number == wanted else b""
        _paused.put((self._number, wanted + 1), inflater)
        return block

    def _inflater_before(self, wanted: int) -> tuple[int, _Inflater]:
        for number in range(wanted, 0, -1):
            if paused := _paused.pop((self._number, number), None):
                return number, paused
            if point := _restart_points.get((self._number, number)):
                return number, point.saved()
        return 0, _Inflater(self._stamp, *self._span, is_gzip=self._expected is None)

    def _checked(self, block: bytes, number: int, inflater: _Inflater) -> bytes:
        """Note where the content ends. The last block of a damaged zip member is held back."""
        start = number * BLOCK_BYTES
        stop = start + len(block)
        if len(block) < BLOCK_BYTES or (self._expected and stop >= self._expected[0]):
            self._damage = inflater.damage
            if self._expected not in (None, (stop, inflater.crc)):
                self._damage = self._damage or "does not match its checksum"
                block = b""
            self._end = start + len(block)
        return block

    def _count(self, number: int, block: bytes, is_wanted: bool) -> None:
        self._blocks_wasted += not is_wanted and number < self._blocks_seen
        self._blocks_seen = max(self._blocks_seen, number + 1)
        if self._blocks_wasted > self._blocks_seen and number not in self._spooled:
            spool = SharedSpool.of_this_process()
            self._spooled[number] = spool, spool.add(block)
