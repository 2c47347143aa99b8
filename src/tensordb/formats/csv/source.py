"""Reading a delimited file: types from all of its rows, then the rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from tensordb.codecs.json_columns import shown
from tensordb.codecs.text_cells import COMMAS, LONG_INTEGERS, NUMBERS, POINTS, Quoted, read_cells
from tensordb.core.bad_rows import call_naming
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, located, notify
from tensordb.core.location import Location
from tensordb.core.schema import Column, Schema
from tensordb.core.text import pluralize
from tensordb.core.values import Values, declaration
from tensordb.core.wording import option, worded
from tensordb.formats.base.text_tables import Entry, TextSource, in_blocks
from tensordb.formats.csv.cell_guess import CellGuess
from tensordb.formats.csv.header import is_number
from tensordb.formats.csv.records import dialect_option, split_records
from tensordb.formats.csv.table_finder import Dialect, find_layout, is_blank
from tensordb.formats.source import ReadOptions
from tensordb.io.text_files import raw_lines


class CsvSource(TextSource):
    format = "csv"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path
        self._dialect = Dialect.parse(options.dialect)
        self._layout = layout = find_layout(path, self._dialect, options.schema)
        if layout.titles:
            notify(
                f"{path}: skipped {pluralize(layout.titles, 'line')} of title; "
                f"the table starts on line {layout.first_line}"
            )
        guesses = self._survey()
        kinds = {kind for guess in guesses if guess.mostly_numbers for kind in guess.kinds}
        self._marks = kinds & {"point", "comma"}
        # Spreadsheets leave nameless, empty columns beside a table.
        self._positions = {
            guess.name: at
            for at, guess in enumerate(guesses)
            if layout.names[at] or guess.absent < guess.counts.total()
        }
        kept = [guesses[at] for at in self._positions.values()]
        with located(path):
            self.schema = Schema(options.schema.get(g.name) or self._column(g) for g in kept)
        guessed = (guess for guess in kept if guess.name not in options.schema)
        self._untyped = frozenset(found for guess in guessed for found in guess.untyped())

    def details(self) -> dict[str, Any]:
        return {"delimiter": self._layout.syntax.delimiter}

    def entries(self) -> Iterator[Entry]:
        layout, width = self._layout, len(self._layout.names)
        lines = islice(raw_lines(self.path, self._dialect.encoding), layout.first_line - 1, None)
        records = split_records(lines, layout.syntax, layout.first_line)
        for entry in islice(records, layout.has_header, None):
            cells = entry.content
            if isinstance(cells, RecordError):
                yield entry
            elif cells[0].strip() or not is_blank(cells, layout.quotes_matter):
                if layout.padded:
                    cells[:] = (cell if type(cell) is Quoted else cell.strip() for cell in cells)
                yield entry if len(cells) == width else entry._replace(content=self._fit(cells))

    def decode(self, contents: list[list[str]], schema: Schema) -> Batch:
        columns = {c.name: call_naming(partial(self._values, c), contents) for c in schema}
        return Batch.of(schema, columns, len(contents))

    def _values(self, column: Column, contents: list[list[str]]) -> Values:
        at = self._positions[column.name]
        return read_cells(
            column,
            [cells[at] for cells in contents],
            quotes_matter=self._layout.quotes_matter,
            mark="." if self._layout.syntax.delimiter == "," else ",",
        )

    def _fit(self, cells: list[str]) -> list[str] | RecordError:
        """Empty cells beyond the header's names may come and go. Any other is a bad row."""
        layout, width = self._layout, len(self._layout.names)
        named = layout.has_header and not any(layout.names[len(cells) :])
        if is_blank(cells[width:], False) and (len(cells) > width or named):
            return cells[:width] + [""] * (width - len(cells))
        delimiter = layout.syntax.delimiter
        return RecordError(
            f"the row has {pluralize(len(cells), 'cell')} where the table has {width:,}",
            hint=f"Give every row all its cells, and quote any that holds {delimiter!r}",
        )

    def _survey(self) -> list[CellGuess]:
        guesses = [
            CellGuess(name, self._layout.quotes_matter) for name in _names(self._layout.names)
        ]
        good: list[Entry] = []
        swallowing = None
        for block in in_blocks(self.entries(), len(guesses)):
            self._rows += len(block)
            good = [entry for entry in block if isinstance(entry.content, list)]
            lines = [entry.line for entry in good]
            # Only a record that the next does not follow at once can have several lines.
            spread = (e for e, after in zip_longest(good, lines[1:]) if after != e.line + 1)
            swallowing = swallowing or next(filter(self._swallows_rows, spread), None)
            columns = zip(*(entry.content for entry in good), strict=True)
            for guess, cells in zip(guesses, columns, strict=False):
                guess.add(cells, lines)
        if swallowing:
            notify(
                f"{self.path}: the quote on line {swallowing.line} makes one cell of lines that "
                "each look like a row. If quotes are only text here, "
                f"add {dialect_option('no-quotes')}"
            )
        if len(good) > 1 and good[-1].content[0].strip().lower() in ("total", "grand total"):
            notify(
                f"{self.path}: line {good[-1].line} looks like a total, and is read as a row. "
                f"To leave it out, add {worded('--rows :-1', 'rows=slice(-1)')}"
            )
        return guesses

    def _swallows_rows(self, entry: Entry) -> bool:
        delimiter, width = self._layout.syntax.delimiter, len(entry.content)
        rows = [line.split(delimiter) for line in delimiter.join(entry.content).split("\n")]
        if min(len(rows), width) < 2 or any(len(row) != width for row in rows):
            return False
        numeric = [at for at, cell in enumerate(entry.content) if is_number(cell)]
        return all(
            2 * sum(is_number(row[at].strip()) for row in rows) > len(rows) for at in numeric
        )

    def _column(self, guess: CellGuess) -> Column:
        decimal_comma = self._layout.syntax.delimiter != ","
        column = guess.column(decimal_comma)
        if column.dtype == "float64" and decimal_comma:
            self._check_marks(column, guess)
        if column.dtype == "string" and guess.mostly_numbers and guess.has_bare_numbers:
            odd = guess.kinds - (NUMBERS - COMMAS) or guess.kinds & LONG_INTEGERS
            line, cell = min(guess.examples[kind] for kind in odd)
            notify(
                f"{self.path}: {column.place} is read as text because line {line} holds "
                f"{shown(cell)}. For numbers, correct such cells, or declare the column with "
                f"{option('--schema')} so that they count as bad rows"
            )
        return column

    def _check_marks(self, column: Column, guess: CellGuess) -> None:
        """``1,234`` and ``1.234`` are fractions only if the rest of the file does not object."""
        kinds, marks = guess.kinds, self._marks
        commas_usual = "comma" in marks or (self._layout.syntax.delimiter == ";" and not marks)
        if kinds & COMMAS and kinds & POINTS:
            doubtful, cause = COMMAS, "has a comma where other rows have a point"
        elif kinds & COMMAS == {"comma_or_thousands"} and not commas_usual:
            doubtful, cause = COMMAS, "may be a fraction or have a thousands separator"
        elif kinds & POINTS == {"point_or_thousands"} and "comma" in marks:
            doubtful, cause = POINTS, "may have a thousands separator, as others use decimal commas"
        else:
            return
        line, cell = min(guess.examples[kind] for kind in kinds & doubtful)
        raise SchemaError(
            f"{shown(cell)} {cause}",
            place=Location.of(line=line, column=column.name),
            hint=f"Add {declaration(column)} if it is a fraction; "
            "otherwise save the file without thousands separators",
        )


def _names(header: tuple[str, ...]) -> Iterator[str]:
    """The header's names, with a new one for each column that it leaves without."""
    taken = set(header)
    for at, name in enumerate(header):
        if not name:
            name = f"column_{at}"
            while name in taken:
                name += "_"
        yield name
