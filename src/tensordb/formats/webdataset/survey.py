"""Working out the columns of shards that have no manifest."""

from __future__ import annotations

import io
from collections.abc import Iterator

from tensordb.codecs import npy
from tensordb.core import limits
from tensordb.core.errors import FormatError, RecordError
from tensordb.core.inference.survey import ColumnSurvey
from tensordb.core.inference.widening import python_dtype
from tensordb.core.schema import KEY, Column, Schema
from tensordb.formats.base.json_guess import RecordGuess
from tensordb.formats.webdataset.decoding import array_column, flat_document, text_columns
from tensordb.formats.webdataset.layout import BYTES, Field, Layout
from tensordb.formats.webdataset.naming import DECODED, last_part
from tensordb.io.archives.tars import TarWalk

_DTYPES = {BYTES: "bytes", "cls": "int64", "txt": "string"}
_NPY_HEADER_BYTES = 1024


class _ArrayGuess(ColumnSurvey):
    """An array that fits no column with those before it is a bad row."""

    wider_dtype = staticmethod(python_dtype)

    def add(self, value: Column) -> None:
        self.widen(value.dtype, value.shape)


class Survey:
    """The extensions that were seen, and the types in their JSON and their arrays."""

    def __init__(self, declared: Schema) -> None:
        self.rows = 0
        self.counts: dict[str, int] = {}
        """How many samples have each extension."""
        self.examined: dict[str, RecordGuess | _ArrayGuess] = {}
        self._declared, self._as_text = declared, text_columns(declared)

    def expect(self, extension: str) -> None:
        codec = self._codec(extension)
        if codec in ("json", "npy") and extension not in self.examined:
            self.examined[extension] = RecordGuess() if codec == "json" else _ArrayGuess(extension)

    def add(self, extension: str, walk: TarWalk, offset: int, size: int) -> None:
        """Look at one of the `examined` members. A bad one raises when its row is read."""
        guess = self.examined[extension]
        if isinstance(guess, RecordGuess):
            if size > 1 << 20:
                limits.DECOMPRESSED_BYTES.check(size)
            data = walk.read(offset, size)
            try:
                guess.add(flat_document(extension, data, self._as_text).items())
            except RecordError:
                return
        else:
            data = walk.read(offset, min(size, _NPY_HEADER_BYTES))
            try:
                guess.add(array_column(npy.read_header(io.BytesIO(data))))
            except FormatError:
                return

    def merge(self, other: Survey) -> None:
        self.rows += other.rows
        for extension, count in other.counts.items():
            self.counts[extension] = self.counts.get(extension, 0) + count
            self.expect(extension)
            own, seen = self.examined.get(extension), other.examined.get(extension)
            if isinstance(own, RecordGuess) and isinstance(seen, RecordGuess):
                own.merge(seen)
            elif isinstance(own, _ArrayGuess) and isinstance(seen, _ArrayGuess) and seen.dtype:
                own.widen(seen.dtype, seen.shape or ())

    def layout(self) -> Layout:
        fields, columns = [], []
        for extension in self.counts:
            name = f".{extension}" if extension == KEY.name else extension
            own = list(self._columns(extension, name))
            names = tuple(column.name for column in own)
            fields.append(Field(extension, self._codec(extension), extension, names))
            columns += own
        return Layout(Schema([*columns, KEY]), tuple(fields))

    def _columns(self, extension: str, name: str) -> Iterator[Column]:
        optional = self.counts[extension] < self.rows
        guess = self.examined.get(extension)
        if guess is None:
            yield Column(name, _DTYPES[self._codec(extension)], optional=optional)
        elif isinstance(guess, _ArrayGuess):
            yield Column(name, guess.dtype or "float64", guess.shape or (), optional)
        else:
            # Where no document parses, a column is still needed, so that the rows say why.
            for column in guess.schema() or [Column(name, "string", optional=True)]:
                guessed = column.replace(optional=column.optional or optional)
                yield self._declared.get(column.name) or guessed

    def _codec(self, extension: str) -> str:
        """A member that is declared as bytes or as text is not decoded any further."""
        declared = self._declared.get(extension)
        if declared is not None and not declared.shape and declared.dtype in ("bytes", "string"):
            return BYTES if declared.dtype == "bytes" else "txt"
        return last_part(extension) if last_part(extension) in DECODED else BYTES
