"""`tensordb.side`: what grows with the rows, and so cannot be in the manifest.

It is a run of sections, each a flat little-endian array whose place the manifest gives, and then
a CRC-32 of every 64 KiB of them. A row's entry is therefore one checked read away.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32

from tensordb.codecs import raw
from tensordb.core.arrays import Array, Indices, objects, raw_bytes
from tensordb.core.errors import FormatError
from tensordb.core.wording import option
from tensordb.formats.manifest import whole_number
from tensordb.io import storage
from tensordb.io.append_log import AppendLog

KEY_ENDS, KEY_TEXT = "keys.ends", "keys.text"
_BLOCK = 1 << 16
_CHECKSUM = np.dtype("<u4")


def checksums_section(position: int) -> str:
    return f"checksums.{position}"


def shapes_section(position: int) -> str:
    return f"shapes.{position}"


def hidden_section(position: int) -> str:
    return f"carried.{position}"


def npy_log(position: int) -> str:
    return f"npy.{position}"


def write_side_file(path: Path, sections: Mapping[str, Iterable[bytes]]) -> dict[str, list[int]]:
    """Write the sections and their checksums. Returns each section's offset and size."""
    places = {}
    with path.open("w+b") as file:
        for name, pieces in sections.items():
            start = file.tell()
            file.writelines(pieces)
            places[name] = [start, file.tell() - start]
        file.seek(0)
        checksums = np.array(list(map(crc32, iter(lambda: file.read(_BLOCK), b""))), _CHECKSUM)
        file.write(raw_bytes(checksums).data)
    return places


class SideFile:
    def __init__(self, path: Path, places: Mapping[str, Any], check: bool) -> None:
        self.path = path
        self._places = {name: tuple(map(whole_number, place)) for name, place in places.items()}
        self._end = max((start + size for start, size in self._places.values()), default=0)
        self._check = check
        expected = self._end + -(-self._end // _BLOCK) * _CHECKSUM.itemsize
        if not storage.is_file(path):
            raise self._damaged("this file of the export is missing")
        if (size := storage.size(path)) != expected:
            raise self._damaged(f"it has {size:,} bytes where the manifest says {expected:,}")

    def entries(self, section: str, dtype: Any, width: int, rows: Indices) -> Array:
        """``[rows, width]`` of a section that has `width` values a row, for ascending `rows`."""
        size = np.dtype(dtype).itemsize * width
        pieces = []
        for nearby in _clusters(rows, _BLOCK // size + 1):
            first, last = int(nearby[0]), int(nearby[-1])
            data = self._read(section, first * size, (last + 1) * size)
            pieces.append(raw.decode_elements(dtype, data).reshape(-1, width)[nearby - first])
        return np.concatenate(pieces)

    def keys(self, rows: Indices) -> Array:
        ends = self.entries(KEY_ENDS, np.int64, 1, rows)[:, 0]
        starts = self.entries(KEY_ENDS, np.int64, 1, np.maximum(rows - 1, 0))[:, 0] * (rows > 0)
        keys: list[str] = []
        for nearby in _clusters(rows, 1024):
            spans = slice(len(keys), len(keys) + len(nearby))
            base = int(starts[spans][0])
            text = self._read(KEY_TEXT, base, int(ends[spans][-1])).tobytes()
            bounds = zip(
                (starts[spans] - base).tolist(), (ends[spans] - base).tolist(), strict=True
            )
            keys += (text[start:end].decode(errors="surrogateescape") for start, end in bounds)
        return objects(keys)

    def _read(self, section: str, start: int, stop: int) -> Array:
        offset, size = self._places.get(section, (0, -1))
        if not 0 <= start <= stop <= size:
            raise self._damaged(f"its section {section} does not cover the rows")
        start, stop = offset + start, offset + stop
        first, last = start // _BLOCK, -(-stop // _BLOCK)
        with storage.open_file(self.path) as file:
            span = min(last * _BLOCK, self._end) - first * _BLOCK
            data = file.read_array(first * _BLOCK, span)
            stored = file.read_array(self._end + 4 * first, 4 * (last - first))
        found = (crc32(data[at : at + _BLOCK].data) for at in range(0, span, _BLOCK))
        if self._check and list(found) != raw.decode_elements(_CHECKSUM, stored).tolist():
            raise self._damaged(f"it does not match its checksums near byte {start:,}")
        return data[start - first * _BLOCK : stop - first * _BLOCK]

    def _damaged(self, cause: str) -> FormatError:
        return FormatError(
            cause,
            place=self.path,
            hint=f"Restore it, export again, or read one column's folder with {option('--schema')}",
        )


def _clusters(rows: Indices, reach: int) -> list[Indices]:
    """Ascending rows, cut wherever the next is too far away to be worth reading through."""
    return np.split(rows, np.flatnonzero(np.diff(rows) > reach) + 1)


class PartLogs:
    """What a part collects for the side file and for `.npy` files, until commit joins them all."""

    def __init__(self, scratch: Path, part: int, sizes: Mapping[str, int]) -> None:
        self._prefix = f"{scratch}/{part}."
        self._logs = {name: AppendLog(self._prefix + name, size) for name, size in sizes.items()}

    @property
    def sizes(self) -> dict[str, int]:
        return {name: log.size for name, log in self._logs.items()}

    def append(self, name: str, array: Array) -> None:
        if name not in self._logs:
            self._logs[name] = AppendLog(self._prefix + name)
        self._logs[name].append(raw_bytes(array).data)

    def pieces(self, name: str) -> Iterator[bytes]:
        return self._logs[name].pieces() if name in self._logs else iter(())
