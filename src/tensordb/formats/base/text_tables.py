"""What CSV and JSON Lines share: a file of records, read in blocks and written by appending."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from tensordb.codecs.json_pieces import Text
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.inference.survey import ColumnPath
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.formats.base.streams import Block, StreamSource, all_good, decode_block
from tensordb.formats.sink import Checkpoint, Part, Sink, Stage, State, Writer
from tensordb.io.append_log import AppendLog
from tensordb.io.compression import compression_named
from tensordb.io.files import require_kept

_BLOCK_CHARACTERS = 1 << 19
_BLOCK_CELLS = 1 << 16
# Each column of a block costs some calls, so the blocks of a wide table are larger, up to a point.
_WIDE, _MOST_GROWTH = 256, 8
_HUGE_BATCH = 8 << 20
"""Text can be ten times the size of its rows. Beyond this, it is made as it is written."""
_APPENDED_BYTES = 1 << 20

_Encoded = tuple[int, bytes, list[bytearray] | Batch]
"""The number of rows, the header that suits the first, and their text or the rows themselves."""
_Blocks = Callable[[Batch], Iterator[bytearray]]


class Entry(NamedTuple):
    """One row of a text file."""

    line: int
    size: int
    content: Any
    """What the format made of the text, or the `RecordError` that says why it could not."""


def in_blocks(entries: Iterable[Entry], width: int) -> Iterator[list[Entry]]:
    """Runs of entries that are small enough to hold as `width` Python objects each."""
    block: list[Entry] = []
    growth = min(width // _WIDE + 1, _MOST_GROWTH)
    size, most = 0, growth * _BLOCK_CELLS // max(width, 4)
    for entry in entries:
        block.append(entry)
        size += entry.size
        if size >= growth * _BLOCK_CHARACTERS or len(block) >= most:
            yield block
            block, size = [], 0
    if block:
        yield block


class TextSource(StreamSource):
    """A source that has counted its rows and found their types in one pass on opening."""

    _untyped: frozenset[ColumnPath] = frozenset()
    """Where the file has only missing values or empty lists, so that its dtype says nothing."""
    _rows = 0

    @abstractmethod
    def entries(self) -> Iterator[Entry]:
        """Every row, good or bad."""

    @abstractmethod
    def decode(self, contents: list[Any], schema: Schema) -> Batch:
        """These columns of the entries' contents, or a `RecordError` for any that is bad."""

    def __len__(self) -> int:
        return self._rows

    def untyped(self) -> frozenset[ColumnPath]:
        return self._untyped

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        schema = self.schema.select(columns)

        def decode(contents: list[Any]) -> Batch:
            return self.decode(all_good(contents), schema)

        def locate(row: int) -> Location:
            return Location.of(self.path, line=entries[row - start].line, row=row)

        for entries in in_blocks(islice(self.entries(), start, None), len(self.schema)):
            yield decode_block(start, [entry.content for entry in entries], decode, locate)
            start += len(entries)


class TextSink(Sink):
    """One UTF-8 file: a header, if any, and then a record a row.

    A compressed file is staged as plain text and compressed on commit, so that its bytes do not
    depend on where the job was interrupted.
    """

    def header(self, first_row: Batch) -> bytes:
        """What stands above the rows. `first_row` is empty for a file without any."""
        return b""

    @abstractmethod
    def records(self, batch: Batch) -> Iterator[Text]:
        """Each row's text, without a line ending."""

    def footprint(self) -> tuple[int, int]:
        return (self.spec.rows or 0) * len(self.spec.schema), 1

    def encode(self, batch: Batch) -> _Encoded:
        data = batch if batch.nbytes > _HUGE_BATCH else list(self._blocks(batch))
        return len(batch), self.header(batch[:1]), data

    def _blocks(self, batch: Batch) -> Iterator[bytearray]:
        data = bytearray()
        for index, record in enumerate(self.records(batch)):
            pieces = [record] if isinstance(record, str) else record
            for piece in pieces:
                if len(data) >= _APPENDED_BYTES:
                    yield data
                    data = bytearray()
                try:
                    data += piece.encode()
                except UnicodeEncodeError as error:
                    raise SchemaError(
                        f"the text holds {piece[error.start]!r}, which is not valid Unicode",
                        place=batch.place_of(index),
                        hint="Keep such values in a bytes column",
                    ) from None
            data += b"\n"
        yield data

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        path = self._text_file(stage)
        if saved is None:
            header = self.header(Batch.empty(self.spec.schema))
            saved = Checkpoint(0, {"bytes": path.write_bytes(header)})
        return _TextWriter(path, saved, self._blocks)

    def open_stream(self, file: BinaryIO) -> Writer:
        return _StreamWriter(file, self.header(Batch.empty(self.spec.schema)), self._blocks)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        text, output = self._text_file(stage), stage.out / self.path.name
        require_kept(text, parts[0].state["bytes"])
        if compression := compression_named(self.path):
            with text.open("rb") as plain, output.open("wb") as file:
                compression.compress(plain, file)
        return [output.name]

    def _text_file(self, stage: Stage) -> Path:
        is_compressed = compression_named(self.path) is not None
        return stage.scratch / "uncompressed" if is_compressed else stage.out / self.path.name


class _StreamWriter(Writer):
    def __init__(self, file: BinaryIO, header: bytes, blocks: _Blocks) -> None:
        self._file, self._blocks = file, blocks
        self._lone_header: bytes | None = header
        """The header for a table without rows, until a row has been written."""

    def write(self, encoded: _Encoded) -> None:
        rows, header, data = encoded
        if rows and self._lone_header is not None:
            self._file.write(header)
            self._lone_header = None
        self._file.writelines(self._blocks(data) if isinstance(data, Batch) else data)

    def finish(self) -> State:
        self._file.write(self._lone_header or b"")
        self._file.flush()
        return {}


class _TextWriter(Writer):
    def __init__(self, path: Path, saved: Checkpoint, blocks: _Blocks) -> None:
        self._blocks = blocks
        self.rows = self._written = saved.rows
        self._log = AppendLog(path, saved.state["bytes"])

    def write(self, encoded: _Encoded) -> None:
        rows, header, data = encoded
        if rows and not self._written:
            self._log.size = 0  # This header covers the one for no rows, which is never longer.
            self._log.append(header)
        blocks = self._blocks(data) if isinstance(data, Batch) else data
        for block in blocks:
            self._log.append(block)
        self._written += rows

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._written, self.finish())

    def finish(self) -> State:
        return {"bytes": self._log.size}
