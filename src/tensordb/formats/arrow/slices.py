"""Reading some rows and fields of a record batch, without holding all of it.

pyarrow reads a complete batch at once, and one batch may be the whole file. So the bytes of the
wanted rows are cut out of each buffer and made into a smaller message, which pyarrow then decodes.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensordb.core import limits
from tensordb.core.interop.arrow import is_any, storage_type
from tensordb.formats.arrow.buffers import NOT_COMPRESSED, Body, Buffer
from tensordb.formats.arrow.messages import Message, RecordBatch, Table, framed
from tensordb.formats.base.arrow.columns import BLOCK_BYTES, ELEMENT_BYTES, block_rows

_LONGEST_INLINE_VIEW = 12
_MISFIT = "its buffers do not fit its columns"


class Node(NamedTuple):
    """One array of a record batch: its number, that of its first buffer, and those inside it."""

    kind: Any
    number: int
    buffer: int
    children: list[Node]
    is_known: bool
    """Whether `Slicer` can cut it."""

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


def nodes_of(arrow_schema: Any, view_buffers: Sequence[int] = ()) -> list[Node]:
    """The array of each field."""
    extra, number, buffer = iter(view_buffers), 0, 0

    def visit(kind: Any) -> Node:
        nonlocal number, buffer
        kind, first = storage_type(kind), (number, buffer)
        number += 1
        if not is_any(kind, ("null", "run_end_encoded")):
            buffer += kind.num_buffers + (next(extra, 0) if _is_view(kind) else 0)
        children = [visit(kind.field(at).type) for at in range(kind.num_fields)]
        is_known = not is_any(kind, ("union", "run_end_encoded", "list_view", "large_list_view"))
        return Node(kind, *first, children, is_known)

    return [visit(field.type) for field in arrow_schema]


def _is_view(kind: Any) -> bool:
    return is_any(kind, ("string_view", "binary_view"))


class _TooLarge(Exception):
    """The rows take far more than their share of the batch."""


class Slicer:
    """Makes small messages of the `fields` with these numbers in one record batch."""

    def __init__(self, path: Path, message: Message, arrow_schema: Any, fields: list[int]) -> None:
        self._message, self._batch = message, RecordBatch.of(message)
        nodes = nodes_of(arrow_schema, self._batch.view_buffers)
        self._nodes = [nodes[number] for number in fields]
        self._body = Body(path, message)
        self._buffers: dict[int, Buffer] = {}
        self._pieces: dict[int, Any] = {}
        self._counts: dict[int, tuple[int, int]] = {}
        self._room = 0

    def slices(self, start: int) -> Iterator[tuple[bytes, bytes]]:
        """The header and the body of each slice, from row `start` on."""
        rows = self._batch.rows
        elements = sum(int(self._batch.nodes[n.number, 0]) for f in self._nodes for n in f.walk())
        longest = step = block_rows(rows, elements * ELEMENT_BYTES)
        while start < rows:
            step = min(step, rows - start)
            self._pieces, self._counts = {}, {}
            self._room = 2 * BLOCK_BYTES if step > 1 else limits.DECOMPRESSED_BYTES.value
            room = self._room
            try:
                for node in self._nodes:
                    self._cut(node, start, start + step)
            except _TooLarge:
                if step == 1:
                    limits.DECOMPRESSED_BYTES.check(room - self._room)
                step = block_rows(step, room - self._room)
                continue
            yield self._packed(step)
            start, step = start + step, min(block_rows(step, room - self._room), 4 * step, longest)

    def _cut(self, node: Node, start: int, stop: int) -> None:
        kind, data = node.kind, node.buffer + 1
        length, nulls = self._batch.nodes[node.number].tolist()
        if not 0 <= start <= stop <= length:
            raise ValueError(_MISFIT)
        if pa.types.is_null(kind):
            self._spend(stop - start)
            nulls = stop - start
        elif nulls:
            nulls = stop - start - int(np.count_nonzero(self._cut_bits(node.buffer, start, stop)))
        self._counts[node.number] = stop - start, nulls
        if is_any(kind, ("string", "binary", "large_string", "large_binary")):
            self._cut_bytes(data + 1, *self._cut_offsets(kind, data, start, stop))
        elif is_any(kind, ("list", "large_list", "map")):
            self._cut(node.children[0], *self._cut_offsets(kind, data, start, stop))
        elif pa.types.is_fixed_size_list(kind):
            self._cut(node.children[0], start * kind.list_size, stop * kind.list_size)
        elif pa.types.is_struct(kind):
            for child in node.children:
                self._cut(child, start, stop)
        elif _is_view(kind):
            self._cut_views(node, start, stop)
        elif pa.types.is_boolean(kind):
            self._cut_bits(data, start, stop)
        elif not pa.types.is_null(kind):
            width = kind.bit_width // 8
            self._cut_bytes(data, start * width, stop * width)

    def _buffer(self, number: int, start: int, stop: int) -> Buffer:
        """The buffer with this number, which must hold the range."""
        if number not in self._buffers:
            offset, size = self._batch.buffers[number].tolist()
            self._buffers[number] = Buffer(self._body, offset, size, self._batch.codec)
        if not 0 <= start <= stop <= self._buffers[number].size:
            raise ValueError(_MISFIT)
        return self._buffers[number]

    def _cut_bytes(self, number: int, start: int, stop: int) -> bytes:
        buffer = self._buffer(number, start, stop)
        self._spend(stop - start)
        data = self._pieces[number] = buffer.read(start, stop)
        return data

    def _cut_bits(self, buffer: int, start: int, stop: int) -> Any:
        self._spend(stop - start)
        packed = np.frombuffer(self._cut_bytes(buffer, start // 8, -(-stop // 8)), np.uint8)
        bits = np.unpackbits(packed, bitorder="little")[start % 8 :][: stop - start]
        self._pieces[buffer] = np.packbits(bits, bitorder="little").tobytes()
        return bits

    def _cut_offsets(self, kind: Any, buffer: int, start: int, stop: int) -> tuple[int, int]:
        """Returns the range that these rows take in the next buffer, or in the child."""
        width = 8 if is_any(kind, ("large_string", "large_binary", "large_list")) else 4
        if start == stop:
            self._pieces[buffer] = bytes(width)
            return 0, 0
        data = self._cut_bytes(buffer, start * width, (stop + 1) * width)
        offsets = np.frombuffer(data, f"<i{width}")
        self._pieces[buffer] = (offsets - offsets[0]).tobytes()
        return int(offsets[0]), int(offsets[-1])

    def _cut_views(self, node: Node, start: int, stop: int) -> None:
        """A view is a length, a prefix, the number of a buffer, and an offset in that."""
        data = self._cut_bytes(node.buffer + 1, start * 16, stop * 16)
        views = np.frombuffer(data, "<i4").reshape(-1, 4).copy()
        if self._counts[node.number][1]:  # A null's view may be anything.
            valid = np.frombuffer(self._pieces[node.buffer], np.uint8)
            views[np.unpackbits(valid, count=len(views), bitorder="little") == 0] = 0
        is_long = views[:, 0] > _LONGEST_INLINE_VIEW
        for number in np.unique(views[is_long, 2]).tolist():
            own = is_long & (views[:, 2] == number)
            starts, sizes = views[own, 3].astype(np.int64), views[own, 0].astype(np.int64)
            first, end, total = int(starts.min()), int((starts + sizes).max()), int(sizes.sum())
            buffer = self._buffer(node.buffer + 2 + number, first, end)
            self._spend(total)
            if end - first <= 2 * total:
                piece, views[own, 3] = buffer.read(first, end), starts - first
            else:  # The rows were sorted, and their text was left in place.
                piece = b"".join(buffer.read_each(starts.tolist(), sizes.tolist()))
                views[own, 3] = sizes.cumsum() - sizes
            self._pieces[node.buffer + 2 + number] = piece
        self._pieces[node.buffer + 1] = views.tobytes()

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise _TooLarge

    def _packed(self, rows: int) -> tuple[bytes, bytes]:
        """The batch's own header with other numbers, which take the same places in it."""
        header = bytearray(self._message.header)
        message = self._message._replace(header=header)
        batch, body, size = RecordBatch.of(message), [], 0
        batch.nodes[list(self._counts)] = list(self._counts.values())
        batch.buffers[:] = 0
        prefix = struct.pack("<q", NOT_COMPRESSED) if batch.codec else b""
        for number, piece in self._pieces.items():
            if piece:
                batch.buffers[number] = size, len(prefix) + len(piece)
                body += [prefix, piece, bytes(-len(piece) % 8)]
                size += len(prefix) + len(piece) + len(body[-1])
        for table, field, value in (
            (message.content, 0, rows),
            (Table.root(header), 3, size),
        ):
            if (place := table.place(field)) is not None:
                header[place : place + 8] = struct.pack("<q", value)
        # Views have many buffers, which are passed one after another.
        self._buffers = {n: b for n, b in self._buffers.items() if n in self._pieces or b.is_kept}
        self._pieces = {}
        return framed(header), b"".join(body)
