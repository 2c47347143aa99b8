"""The directories of a TIFF or BigTIFF file, and the integer tags in them."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum

_INTEGER_TYPES = {1: "B", 2: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i", 16: "Q", 17: "q"}
_LONG = 4


class Tag(IntEnum):
    SUBFILE_TYPE = 254
    WIDTH = 256
    HEIGHT = 257
    BITS = 258
    COMPRESSION = 259
    PHOTOMETRIC = 262
    FILL_ORDER = 266
    DESCRIPTION = 270
    STRIP_OFFSETS = 273
    ORIENTATION = 274
    CHANNELS = 277
    STRIP_HEIGHT = 278
    STRIP_BYTES = 279
    PLANAR = 284
    PREDICTOR = 317
    COLOUR_MAP = 320
    TILE_WIDTH = 322
    TILE_HEIGHT = 323
    TILE_OFFSETS = 324
    TILE_BYTES = 325
    EXTRA_SAMPLES = 338
    SAMPLE_FORMAT = 339
    SUBSAMPLING = 530
    DEPTH = 32997


class Directory:
    """The tags of one picture in the file."""

    def __init__(self, data: bytes, start: int) -> None:
        self.data, self.order = data, _byte_order(data)
        count_code, self._pointer = ("Q", "Q") if _is_big(data) else ("H", "I")
        [count] = struct.unpack_from(self.order + count_code, data, start)
        start += struct.calcsize(count_code)
        entry = struct.Struct(f"{self.order}HH{self._pointer}{struct.calcsize(self._pointer)}s")
        stop = start + count * entry.size
        if stop > len(data):
            raise ValueError("its directory ends early")
        self._entries = {tag: rest for tag, *rest in entry.iter_unpack(data[start:stop])}
        pointer = data[stop : stop + struct.calcsize(self._pointer)]
        self.next = int.from_bytes(pointer, "little" if self.order == "<" else "big")

    def values(self, tag: Tag) -> tuple[int, ...]:
        """Empty if the tag is absent."""
        if tag not in self._entries:
            return ()
        kind, count, inline = self._entries[tag]
        layout = f"{self.order}{count}{_INTEGER_TYPES[kind]}"
        if struct.calcsize(layout) <= len(inline):
            return struct.unpack_from(layout, inline)
        [start] = struct.unpack(self.order + self._pointer, inline)
        return struct.unpack_from(layout, self.data, start)

    def value(self, tag: Tag, default: int = 0) -> int:
        return next(iter(self.values(tag)), default)


def directories(data: bytes) -> Iterator[Directory]:
    code, position = ("Q", 8) if _is_big(data) else ("I", 4)
    [start] = struct.unpack_from(_byte_order(data) + code, data, position)
    if not start:
        raise ValueError("it has no directory")
    seen = set()
    while start and start not in seen:
        seen.add(start)
        directory = Directory(data, start)
        yield directory
        start = directory.next


def build_file(strips: Sequence[bytes], tags: Mapping[Tag, int]) -> bytes:
    """A little-endian TIFF of one picture, with these strips and one value for each tag."""
    body, offsets = bytearray(8), []
    for strip in strips:
        offsets.append(len(body))
        body += strip
    fields: dict[Tag, list[int]] = {tag: [value] for tag, value in tags.items()}
    fields |= {Tag.STRIP_OFFSETS: offsets, Tag.STRIP_BYTES: [len(strip) for strip in strips]}
    entries = b""
    for tag, values in sorted(fields.items()):
        value_or_start = values[0] if len(values) == 1 else len(body)
        entries += struct.pack("<HHII", tag, _LONG, len(values), value_or_start)
        body += struct.pack(f"<{len(values)}I", *values)
    body[:8] = b"II*\0" + struct.pack("<I", len(body))
    return b"".join([body, struct.pack("<H", len(fields)), entries, bytes(4)])


def _byte_order(data: bytes) -> str:
    return "<" if data.startswith(b"II") else ">"


def _is_big(data: bytes) -> bool:
    return b"+" in data[2:4]
