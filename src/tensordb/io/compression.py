"""Files that are compressed from end to end. Their first bytes say how to read them, and the
ending of an output's name says how to write it."""

from __future__ import annotations

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from tensordb.core import limits
from tensordb.core.errors import FormatError, LimitError
from tensordb.io import storage

_STORED_BYTES = 1 << 16
_CHUNK_BYTES = 1 << 18
_USUAL_WINDOW_LOG = 27
"""What the zstd program reads without being asked to, and what ``zstd --long`` writes."""


class Compression(ABC):
    """A file is a series of frames, each of which is compressed by itself."""

    name: str
    suffix: str
    magic: bytes
    """A regular expression for the start of a file."""
    greatest_ratio: int
    padding = b""
    """A byte that may be repeated after any frame."""

    def begins(self, head: bytes) -> bool:
        return re.match(self.magic, head) is not None

    def decompress(self, stored: Iterator[bytes], path: Path) -> Iterator[bytes]:
        """The content in chunks of bounded size. Damage is raised where it is reached."""
        pending = next(stored, b"")
        while pending:
            pending = yield from self._frame(pending, stored, path)
            pending = pending.lstrip(self.padding)
            while not pending and (more := next(stored, b"")):
                pending = more.lstrip(self.padding)

    @abstractmethod
    def compress(self, plain: BinaryIO, output: BinaryIO) -> None:
        """Write one frame with a checksum. Equal content gives equal bytes."""

    @abstractmethod
    def _frame(
        self, pending: bytes, stored: Iterator[bytes], path: Path
    ) -> Generator[bytes, None, bytes]:
        """Yield the content of one frame, and return the bytes that were read beyond it."""

    def _damaged(self, path: Path, reason: object = "it ends early") -> FormatError:
        cause = f"the {self.name} stream is damaged or truncated ({reason})"
        return FormatError(cause, place=path, hint="Copy or download it again")


class _Gzip(Compression):
    name, suffix, magic = "gzip", ".gz", rb"\x1f\x8b\x08"
    greatest_ratio, padding = 1032, b"\0"

    def compress(self, plain: BinaryIO, output: BinaryIO) -> None:
        import gzip

        with gzip.GzipFile("", "wb", compresslevel=6, fileobj=output, mtime=0) as compressed:
            while chunk := plain.read(_STORED_BYTES):
                compressed.write(chunk)

    def _frame(
        self, pending: bytes, stored: Iterator[bytes], path: Path
    ) -> Generator[bytes, None, bytes]:
        from zlib_ng import zlib_ng

        frame = zlib_ng.decompressobj(47)  # This accepts the header of gzip and that of zlib.
        while not frame.eof:
            pending = pending or next(stored, b"")
            try:
                data = frame.decompress(pending, _CHUNK_BYTES)
            except zlib_ng.error as error:  # type: ignore[misc]
                raise self._damaged(path, error) from None
            if data:
                yield data
            elif not pending and not frame.eof:
                raise self._damaged(path)
            pending = frame.unconsumed_tail
        return frame.unused_data


class _Zlib(_Gzip):
    """Only read."""

    name = "zlib"

    def begins(self, head: bytes) -> bool:
        """The header names the deflate method, and is a multiple of 31."""
        return len(head) > 1 and head[0] & 0x8F == 8 and int.from_bytes(head[:2], "big") % 31 == 0


class _Zstandard(Compression):
    # The second magic is that of a skippable frame, with which pzstd starts.
    name, suffix, magic = "zstd", ".zst", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"
    greatest_ratio = 1 << 15

    def compress(self, plain: BinaryIO, output: BinaryIO) -> None:
        zstd = _zstd()
        compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
        while chunk := plain.read(_CHUNK_BYTES):
            output.write(compressor.compress(chunk))
        output.write(compressor.flush())

    def _frame(
        self, pending: bytes, stored: Iterator[bytes], path: Path
    ) -> Generator[bytes, None, bytes]:
        zstd, limit = _zstd(), limits.DECOMPRESSED_BYTES
        window_log = zstd.DecompressionParameter.window_log_max
        _, most = window_log.bounds()
        allowed = min(max(limit.value.bit_length() - 1, _USUAL_WINDOW_LOG), most)
        frame = zstd.ZstdDecompressor(options={window_log: allowed})
        while not frame.eof:
            if frame.needs_input and not (pending := pending or next(stored, b"")):
                raise self._damaged(path)
            try:
                data, pending = frame.decompress(pending, _CHUNK_BYTES), b""
            except zstd.ZstdError as error:
                if "too much memory" not in str(error):
                    raise self._damaged(path, str(error).rpartition(": ")[2]) from None
                raise LimitError(
                    f"its zstd window, which is held in memory, is over {1 << allowed:,} bytes",
                    place=path,
                    hint=f"If the input is valid, raise the limit: {limit.variable}={1 << most}",
                ) from None
            if data:
                yield data
        return bytes(frame.unused_data)


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd


GZIP, ZLIB, ZSTANDARD = _Gzip(), _Zlib(), _Zstandard()
COMPRESSIONS = (GZIP, ZSTANDARD)
"""zlib is left out: plain text can begin with its header, so a format has to ask for it."""


def compression_of(head: bytes, or_zlib: bool = False) -> Compression | None:
    """The compression of a file that starts with `head`."""
    candidates = (*COMPRESSIONS, ZLIB) if or_zlib else COMPRESSIONS
    return next((compression for compression in candidates if compression.begins(head)), None)


def compression_named(path: Path) -> Compression | None:
    return next((c for c in COMPRESSIONS if path.name.lower().endswith(c.suffix)), None)


def plain_name(path: Path) -> str:
    """The name without a final ``.gz`` or ``.zst``."""
    return path.name.rpartition(".")[0] if compression_named(path) else path.name


def stored_chunks(path: Path, offset: int = 0, size: int = _STORED_BYTES) -> Iterator[bytes]:
    file = storage.open_stream(path, offset)
    while chunk := file.read(size):
        yield chunk
