"""Where the messages of an Arrow file or stream lie, and what their headers say.

pyarrow offers none of this without reading the values. A header is a FlatBuffers table, with the
field numbers of Arrow's ``Message.fbs`` and ``File.fbs``. Damage raises a `ValueError`.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from tensordb.core import limits
from tensordb.core.errors import notify

if TYPE_CHECKING:
    from tensordb.io.storage import File

FILE_MAGIC = b"ARROW1\0\0"
MARKER = b"\xff" * 4
SCHEMA, DICTIONARY, RECORD_BATCH = 1, 2, 3

_VERSIONS = (3, 4)  # V4 and V5.
_USUAL_HEADER_BYTES = 1024
_DAMAGED = "a header is damaged"


class Table(NamedTuple):
    """A FlatBuffers table that starts at `at`."""

    data: bytes | bytearray
    at: int

    @classmethod
    def root(cls, data: bytes | bytearray) -> Table:
        return cls(data, _unpack("<I", data, 0))

    def place(self, field: int) -> int | None:
        """Where a field is stored, or None if it has its default."""
        fields = self.at - _unpack("<i", self.data, self.at)
        if 4 + 2 * field >= _unpack("<H", self.data, fields):
            return None
        offset = _unpack("<H", self.data, fields + 4 + 2 * field)
        return self.at + offset if offset else None

    def number(self, field: int, layout: str) -> int:
        place = self.place(field)
        return 0 if place is None else _unpack(layout, self.data, place)

    def table(self, field: int) -> Table:
        if (place := self.place(field)) is None:
            raise ValueError(_DAMAGED)
        return Table(self.data, place + _unpack("<I", self.data, place))

    def structs(self, field: int, width: int) -> Any:
        """A vector of structs of `width` int64 values, as an array that is a view of `data`."""
        import numpy as np

        if self.place(field) is None:
            return np.empty((0, width), np.int64)
        start = self.table(field).at
        count = _unpack("<I", self.data, start)
        return np.frombuffer(self.data, "<i8", count * width, start + 4).reshape(count, width)


def _unpack(layout: str, data: bytes | bytearray, at: int) -> int:
    if not 0 <= at <= len(data) - struct.calcsize(layout):
        raise ValueError(_DAMAGED)
    return int(struct.unpack_from(layout, data, at)[0])


class Message(NamedTuple):
    """A header, and where in the file it starts and its body starts."""

    header: bytes | bytearray
    start: int
    body_start: int

    @property
    def kind(self) -> int:
        return Table.root(self.header).number(1, "<B")

    @property
    def content(self) -> Table:
        return Table.root(self.header).table(2)

    @property
    def body_bytes(self) -> int:
        return Table.root(self.header).number(3, "<q")

    @property
    def has_metadata(self) -> bool:
        root = Table.root(self.header)
        return root.place(4) is not None and _unpack("<I", self.header, root.table(4).at) > 0


class RecordBatch(NamedTuple):
    """The header of a record batch, or of the values of a dictionary."""

    rows: int
    nodes: Any
    """The length and the null count of each array, a parent before its children."""
    buffers: Any
    """The offset in the body and the size of each buffer, in the order of the arrays."""
    codec: str | None
    view_buffers: list[int]
    """For each array of string views, the number of its buffers of text."""

    @classmethod
    def of(cls, message: Message) -> RecordBatch:
        table = message.content.table(1) if message.kind == DICTIONARY else message.content
        rows, nodes, buffers = table.number(0, "<q"), table.structs(1, 2), table.structs(2, 2)
        if rows < 0 or nodes.min(initial=0) < 0 or buffers.min(initial=0) < 0:
            raise ValueError(_DAMAGED)
        if (buffers[:, 1] > message.body_bytes - buffers[:, 0]).any():
            raise ValueError("a buffer lies outside its record batch")
        codec = None
        if table.place(3) is not None:
            codec = "zstd" if table.table(3).number(0, "<b") else "lz4"
        return cls(rows, nodes, buffers, codec, table.structs(4, 1)[:, 0].tolist())


def framed(header: bytes | bytearray) -> bytes:
    """A header as a stream holds it."""
    padding = bytes(-len(header) % 8)
    return b"".join([MARKER, struct.pack("<i", len(header) + len(padding)), header, padding])


def starts_with_schema(head: bytes) -> bool:
    header = head.removeprefix(MARKER)[4:]
    try:
        root = Table.root(header)
        return root.number(0, "<h") in _VERSIONS and root.number(1, "<B") == SCHEMA
    except ValueError:
        return False


def read_message(file: File, start: int, size: int) -> Message | None:
    """The message at `start` in a file of `size` bytes, or None for the end of a stream."""
    data = file.read(start, _USUAL_HEADER_BYTES) if 0 <= start < size else b""
    skip = 8 if data.startswith(MARKER) else 4
    if len(data) < skip:
        raise ValueError("it is cut short")
    length = _unpack("<I", data, skip - 4)
    if not length:
        return None
    if start + skip + length > size:
        raise ValueError("it is cut short")
    limits.HEADER_BYTES.check(length)
    if skip + length > len(data):
        data += file.read(start + len(data), skip + length - len(data))
    message = Message(data[skip : skip + length], start, start + skip + length)
    if not 0 <= message.body_bytes <= size - message.body_start:
        raise ValueError("it is cut short")
    return message


def all_messages(file: File) -> Iterator[Message]:
    """The schema, and then each dictionary before the record batches that use it."""
    size = file.size()
    is_file = file.read(0, len(FILE_MAGIC)) == FILE_MAGIC
    return _listed_in_footer(file, size) if is_file else _in_stream(file, size)


def _in_stream(file: File, size: int) -> Iterator[Message]:
    start = 0
    while start < size and (message := read_message(file, start, size)):
        yield message
        start = message.body_start + message.body_bytes
    if start == size:
        notify(f"{file.path}: the stream has no end marker, so rows at its end may be missing")
    elif size - start > 8:
        notify(f"{file.path}: what follows the end of its first stream is not read")


def _listed_in_footer(file: File, size: int) -> Iterator[Message]:
    tail = file.read(max(size - 10, 0), 10)
    length = _unpack("<I", tail, 0)
    if tail[4:] != FILE_MAGIC[:6] or length > size - 10:
        raise ValueError("its footer is missing")
    limits.HEADER_BYTES.check(length)
    footer = Table.root(file.read(size - 10 - length, length))
    yield Message(_schema_header(footer), 0, 0)
    for field in (2, 3):
        for start in footer.structs(field, 3)[:, 0].tolist():
            if (message := read_message(file, start, size)) is None:
                raise ValueError(_DAMAGED)
            yield message


def _schema_header(footer: Table) -> bytes:
    """A message whose content is the footer's schema. Not every writer has one at the start."""
    # The root's place; its list of field offsets; the root, with its content, version and kind.
    layout = struct.Struct("<I 5H2x iIhB5x")
    content = layout.size + footer.table(1).at - 20
    version = footer.number(0, "<h") or _VERSIONS[0]  # Arrow 0.14 could leave it out.
    return layout.pack(16, 10, 12, 8, 10, 4, 12, content, version, SCHEMA) + footer.data
