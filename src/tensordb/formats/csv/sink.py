"""Writing a delimited file that reads back unchanged and is safe to open in a spreadsheet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

from tensordb.codecs.json_pieces import Text, is_large_row
from tensordb.codecs.json_values import small_pieces
from tensordb.codecs.text_cells import NULL, cell_pieces, quoted, write_cells, write_text
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, UsageError
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option
from tensordb.formats.base.text_tables import TextSink
from tensordb.formats.csv.header import data_kind
from tensordb.formats.csv.table_finder import DELIMITERS
from tensordb.formats.sink import OutputSpec
from tensordb.io.text_files import suffix_of


class CsvSink(TextSink):
    def __init__(self, path: Path, spec: OutputSpec) -> None:
        super().__init__(path, spec)
        dialect = spec.dialect or ("tsv" if suffix_of(path) == ".tsv" else "comma")
        if dialect not in DELIMITERS:
            raise UsageError(
                f"csv cannot be written in the dialect {dialect!r}",
                place=option("--to"),
                hint=f"Use one of {', '.join(DELIMITERS)}",
            )
        if not spec.schema:
            raise SchemaError("a table needs a column", place=path, hint="Keep at least one")
        self._delimiter = DELIMITERS[dialect]
        self._plain = self._line(map(write_text, spec.schema.names))
        self._marked = self._line(map(_header_cell, spec.schema))

    def header(self, first_row: Batch) -> bytes:
        """Extra quotes need a cell without any below them, or "1" would be read as a number."""
        is_marked = self._marked != self._plain and _has_bare_cell(self.spec.schema, first_row)
        return self._marked if is_marked else self._plain

    def records(self, batch: Batch) -> Iterator[Text]:
        for piece in small_pieces(batch):
            if is_large_row(piece) and any(_cell_starts(self.spec.schema, piece)):
                yield self._large_record(piece)
                continue
            columns = [write_cells(c, piece.columns[c.name]) for c in self.spec.schema]
            for cells in zip(*columns, strict=True):
                record = self._delimiter.join(cells)
                yield record if any(cells) else NULL + record

    def _large_record(self, row: Batch) -> Iterator[str]:
        for at, column in enumerate(self.spec.schema):
            yield self._delimiter if at else ""
            yield from cell_pieces(column, row.columns[column.name])

    def _line(self, cells: Iterable[str]) -> bytes:
        return f"{self._delimiter.join(cells)}\n".encode()


def _cell_starts(schema: Schema, row: Batch) -> Iterator[str]:
    return (next(cell_pieces(column, row.columns[column.name])) for column in schema)


def _has_bare_cell(schema: Schema, batch: Batch) -> bool:
    cells = list(filter(None, _cell_starts(schema, batch))) if len(batch) else []
    # A row of missing values is written with a bare NULL.
    return not all(cell.startswith('"') for cell in cells) or (len(batch) > 0 and not cells)


def _header_cell(column: Column) -> str:
    """A name that could pass for one of the column's values, such as a date, is quoted."""
    cell = write_text(column.name)
    may_be_a_value = data_kind(cell) and (not column.numeric or cell.isdigit())
    return quoted(cell) if may_be_a_value and not cell.startswith('"') else cell
