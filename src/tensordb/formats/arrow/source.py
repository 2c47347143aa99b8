"""Reading an Arrow file or stream in blocks, from any row, however large its batches are."""

from __future__ import annotations

import io
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tensordb.core import limits
from tensordb.core.arrays import offsets_of, segment_of
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, TensorDBError, located
from tensordb.core.interop.arrow import is_any
from tensordb.formats.arrow import messages
from tensordb.formats.arrow.buffers import SMALL_BYTES, Body, Buffer
from tensordb.formats.arrow.messages import Message, RecordBatch
from tensordb.formats.arrow.slices import Node, Slicer, nodes_of
from tensordb.formats.base.arrow import meanings
from tensordb.formats.base.arrow.columns import BLOCK_BYTES, TableColumns, blocks_of
from tensordb.formats.base.arrow.marks import HISTORY_KEY, has_our_schema
from tensordb.formats.base.arrow.source import ARROW_ERRORS, DAMAGE_HINT, TableSource, damage_in
from tensordb.formats.base.streams import Block, decode_block
from tensordb.io import storage
from tensordb.io.stamp import ReadGuard

_ERRORS = (*ARROW_ERRORS, ValueError, IndexError, StopIteration)


class _Dictionary(NamedTuple):
    next_batch: int
    """The number of the first record batch after it."""
    id: int
    is_delta: bool
    start: int


class ArrowFile(TableSource):
    """`dataset` is the file itself, or the folder that it is a part of."""

    format = "arrow"

    def __init__(self, path: Path, dataset: Path) -> None:
        self.path, self._dataset, self.guard = path, dataset, ReadGuard(path)
        try:
            with located(path), storage.open_file(path) as file:
                self._size = file.size()
                self._index(messages.all_messages(file))
                self.schema = self.columns.schema()
        except TensorDBError:
            raise
        except _ERRORS as error:
            raise FormatError(
                f"it is not a complete Arrow file ({damage_in(error)})",
                place=path,
                hint=DAMAGE_HINT,
            ) from None

    def details(self) -> dict[str, Any]:
        return {"record_batches": len(self._batches), "compression": self._codec or "none"}

    def metadata(self) -> Mapping[bytes, bytes]:
        return pa.ipc.open_stream(self._schema_header).schema.metadata or {}

    def is_as_written(self) -> bool:
        fields = pa.ipc.open_stream(self._schema_header).schema
        # Record batches have been marked for as long as there has been a history.
        lacks_marks = HISTORY_KEY in fields.metadata and not self._are_marked
        return not (self._codec or lacks_marks) and has_our_schema(fields)

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        schema, fields = self.schema.select(columns), self.columns.fields_for(columns)
        if not schema:
            yield 0, Batch.of(schema, {}, len(self))
            return
        convert, decoder = partial(self.columns.convert, schema), None
        for number in range(segment_of(self.starts, start)[0], len(self._batches)):
            first, stop = self.starts[number : number + 2].tolist()
            row, cause = max(first, start), "it ends before its last row"
            try:
                decoder = decoder or _Decoder(self._schema_header, fields)
                for block in self._blocks(decoder, number, row - first):
                    yield decode_block(row, block, convert, self.locate)
                    row += len(block)
            except TensorDBError as error:
                raise error.at(self.locate(row)) from None
            except _ERRORS as error:
                cause, decoder = damage_in(error), None
            damage = f"record batch {number} is damaged ({cause})"
            yield from self.lost_rows(range(row, stop), schema, damage)

    def _blocks(self, decoder: _Decoder, number: int, start: int) -> Iterator[Any]:
        """The rows of a record batch from `start` on."""
        for dictionary in self._dictionaries_between(decoder.next_batch, number):
            decoder.feed(*self._complete(self._message(dictionary.start)))
        decoder.next_batch = number + 1
        message = self._message(int(self._batches[number]))
        is_small = message.body_bytes <= SMALL_BYTES and not self._codec
        if self._can_slice and message.body_bytes and not is_small:
            for piece in Slicer(self.path, message, decoder.schema, decoder.fields).slices(start):
                yield from blocks_of(decoder.decode(*piece))
        else:
            yield from blocks_of(decoder.decode(*self._complete(message)).slice(start))

    def _dictionaries_between(self, first: int, last: int) -> list[_Dictionary]:
        """Those that come before the batches from `first` to `last`, less the replaced ones."""
        listed, needed, replaced = self._dictionaries, [], set()
        for each in reversed(
            listed[bisect_left(listed, (first,)) : bisect_left(listed, (last + 1,))]
        ):
            if each.id not in replaced:
                needed.append(each)
            if not each.is_delta:
                replaced.add(each.id)
        return needed[::-1]

    def _message(self, start: int) -> Message:
        with storage.open_file(self.path) as file:
            message = messages.read_message(file, start, self._size)
        if message is None:
            raise ValueError("the file has changed")
        return message

    def _complete(self, message: Message) -> tuple[bytes, bytes]:
        body, batch = Body(self.path, message), RecordBatch.of(message)
        if batch.codec:
            buffers = (Buffer(body, at, size, batch.codec) for at, size in batch.buffers.tolist())
            limits.DECOMPRESSED_BYTES.check(sum(max(buffer.size, 0) for buffer in buffers))
        return messages.framed(message.header), body.read(0, message.body_bytes)

    def _index(self, found: Iterator[Message]) -> None:
        """Note where each message is, and which columns have nulls, from the headers alone."""
        first = next(found, None)
        if first is None or first.kind != messages.SCHEMA:
            raise ValueError("it does not start with a schema")
        self._schema_header = messages.framed(first.header)
        fields = pa.ipc.open_stream(self._schema_header).schema
        self.columns, nodes = TableColumns(self._dataset, fields), nodes_of(fields)
        every_node = [inner for node in nodes for inner in node.walk()]
        is_big_endian = first.content.number(0, "<h")
        self._can_slice = not is_big_endian and all(node.is_known for node in every_node)
        self._dictionaries: list[_Dictionary] = []
        self._codec, self.seekable, self._are_marked = None, True, True
        starts, counts = list[int](), list[int]()
        has_nulls, has_null_category = np.zeros(len(every_node), bool), False
        for message in found:
            if message.kind not in (messages.DICTIONARY, messages.RECORD_BATCH):
                raise ValueError("a message is neither a dictionary nor a record batch")
            batch = RecordBatch.of(message)
            self._codec = self._codec or batch.codec
            if message.kind == messages.DICTIONARY:
                id, is_delta = message.content.number(0, "<q"), message.content.number(2, "<?")
                self._dictionaries.append(
                    _Dictionary(len(starts), id, bool(is_delta), message.start)
                )
                has_null_category |= bool(batch.nodes[:, 1].any())
            elif batch.rows:
                if len(batch.nodes) != len(every_node) or batch.rows > batch.nodes[:1, 0].sum():
                    raise ValueError("a record batch does not fit the schema")
                self._are_marked &= message.has_metadata
                starts.append(message.start)
                counts.append(batch.rows)
                has_nulls |= batch.nodes[:, 1] > 0
                # A jump starts such a batch again, which pays only where it is short.
                if batch.codec or not self._can_slice:
                    self.seekable &= message.body_bytes <= 2 * BLOCK_BYTES
        if sum(counts) >= 2**63:
            raise ValueError("it counts too many rows")
        self._batches, self.starts = (
            np.array(starts, np.int64),
            offsets_of(np.array(counts, np.int64)),
        )
        for field, node in zip(fields, nodes, strict=True):
            for place in _with_nulls(field.name, node, has_nulls):
                self.columns.change(place, optional=True)
        if coded := [field.name for field in fields if list(meanings.dictionary_types(field.type))]:
            self._read_dictionaries(coded, has_null_category)

    def _read_dictionaries(self, fields: list[str], have_nulls: bool) -> None:
        """A writer can add a category that was not seen, unless its place has a meaning."""
        decoder, count = _Decoder(self._schema_header, fields), len(self._batches)
        changes = sorted({each.next_batch for each in self._dictionaries} - {count})
        kinds = (kind for field in decoder.schema for kind in meanings.dictionary_types(field.type))
        if not any(kind.ordered for kind in kinds):
            changes = changes[:1] + changes[1:][-1:]
        with suppress(*_ERRORS):  # Errors in a record batch are raised when it is read.
            for number in range(count) if have_nulls else changes:
                for block in self._blocks(decoder, number, 0):
                    for name in fields:
                        self.columns.find_categories(name, block[name])
                        self.columns.find_nulls(name, block[name])
                    if not have_nulls:
                        break


def _with_nulls(
    name: str, node: Node, has_nulls: Any, is_in_null: bool = False
) -> Iterator[meanings.ColumnPath]:
    """The columns and fields of records that a null in one of these arrays makes optional."""
    has_null = is_in_null or has_nulls[node.number]
    if pa.types.is_struct(node.kind):
        for field, child in zip(node.kind, node.children, strict=True):
            yield from _with_nulls(
                meanings.member_name(name, field.name), child, has_nulls, has_null
            )
        return
    if has_null:
        yield (name,)
    for child in node.children:
        yield from ((name, *inner) for inner in _with_nulls("", child, has_nulls))


class _Decoder:
    """pyarrow's reader of a stream, which is handed the messages one at a time."""

    def __init__(self, schema_header: bytes, names: Sequence[str]) -> None:
        self.schema = pa.ipc.open_stream(schema_header).schema
        wanted = set(names)
        self.fields = [at for at, name in enumerate(self.schema.names) if name in wanted]
        self.next_batch = 0
        """It has been given the dictionaries for the batches before this one."""
        self._feed = _Feed()
        self.feed(schema_header, b"")
        options = pa.ipc.IpcReadOptions(included_fields=self.fields, use_threads=False)
        self._reader = pa.ipc.open_stream(self._feed, options=options)

    def feed(self, header: bytes, body: bytes) -> None:
        self._feed.pieces += filter(None, [header[:4], header[4:8], header[8:], body])

    def decode(self, header: bytes, body: bytes) -> Any:
        self.feed(header, body)
        batch = self._reader.read_next_batch()
        for array in batch.columns:
            # pyarrow trusts offsets and codes. Its checks on times and decimals would refuse more.
            array.validate(full=not is_any(array.type, ("temporal", "decimal")))
        return batch


class _Feed(io.RawIOBase):
    """A file whose reads are known in advance, so that no piece has to be copied."""

    def __init__(self) -> None:
        self.pieces = deque[bytes]()

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        return self.pieces.popleft() if size and self.pieces else b""
