"""Finding the row of another source that has a key."""

from __future__ import annotations

import re

from tensordb.core.arrays import runs_of
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, located
from tensordb.core.schema import KEY, Column
from tensordb.formats.base.naming import cautious_stem_of, has_file_type, stem_of
from tensordb.formats.source import Source
from tensordb.steps.base import Context, StepValueError
from tensordb.steps.fitting import without_zeros
from tensordb.steps.lookup.table import Table
from tensordb.steps.operands import is_row_number, source_rows

ABSENT = -1
_SAMPLED_KEYS = 100

_Namesakes = dict[str, list[tuple[str, int]]]
"""For each stem, the folders and the row of every key that has it."""

# pandas writes 3 as 3.0 in a column that has a gap.
_WHOLE_NUMBER = re.compile(r" *([0-9]+)(?:[.,]0)? *")
_FRACTION = re.compile(r"\d+(?:[eE][-+]\d+)?")


def _key_column(column: Column) -> Column:
    if column.shape or not (column.is_integer or column.dtype == "string"):
        hint = "Match by one text or one whole number a row"
        raise StepError(f"{column} cannot be a key", hint=hint)
    return column


def _keys_of(batch: Batch, column: Column | None) -> list[str | None]:
    """The values of `column` as text or, without one, the rows' own keys."""
    keys = batch.row_keys if column is None else batch.columns[column.name]
    if keys is None:
        raise _no_keys()
    return [None if key is None else str(key) for key in keys.tolist()]


def _no_keys() -> StepError:
    hint = "Name the column to match with on=, or match row numbers with on=row"
    return StepError("these rows have no keys, and no column 'key'", hint=hint)


class RowKeys:
    """What the incoming rows are matched by: a column, their own keys or their numbers."""

    def __init__(self, context: Context, on: str) -> None:
        schema = context.schema
        by_own_key = on == KEY.name and on not in schema
        # LMDB keys that only count the rows are not read, since the row numbers say the same.
        self._are_counted = by_own_key and context.first_row().row_keys is None
        self._by_row = self._are_counted or is_row_number(on, schema)
        self._column = None if by_own_key or self._by_row else _key_column(schema[on])
        self.reads = [on] if self._column else []
        self.are_numbers = self._by_row or (self._column is not None and self._column.is_integer)

    def check(self, source: Source) -> None:
        """Row numbers stand in for keys only if those count all the rows, and not each shard's."""
        if self._are_counted and len(source) and not source.has_keys:
            sample = range(len(source) - 1, -1, -(len(source) // _SAMPLED_KEYS + 1))
            if any(without_zeros(source.locate(row).key or "none") != str(row) for row in sample):
                raise _no_keys()

    def __call__(self, batch: Batch) -> list[str | None]:
        if self._by_row:
            return list(map(str, source_rows(batch).tolist()))
        return _keys_of(batch, self._column)


class KeyIndex:
    """The row of a table for each of its keys. Whole numbers are compared as their text.

    `by_number` says that the keys to be found are numbers, so that the table's 007 is 7. With
    `exact`, nothing is found by its stem.
    """

    def __init__(self, table: Table, on: str, by_number: bool, exact: bool) -> None:
        self._table, self._by_number, self._exact = table, by_number, exact
        source = table.source
        with located(source.path):
            theirs = _key_column(source.schema[on]) if on in source.schema else None
            if theirs is None and not source.has_keys:
                hint = "Name a column that both have with on=, after rename(…) if need be"
                raise StepError(
                    f"it has neither keys nor a column {on!r}: its columns are {source.schema}",
                    hint="For row numbers, add on=row" if "row" in source.schema else hint,
                )
        self.rows: dict[str, int] = {}
        self._stems: _Namesakes = {}
        self._possible_stems: _Namesakes = {}
        for rows in runs_of(len(source)):
            batch = source.read(rows, [on] if theirs else [])
            for row, key in zip(rows.tolist(), _keys_of(batch, theirs), strict=True):
                if key is not None:
                    self._add(key, row)

    def _add(self, key: str, row: int) -> None:
        if number := self._by_number and _WHOLE_NUMBER.fullmatch(key):
            key = without_zeros(number[1])
        if (first := self.rows.setdefault(key, row)) != row:
            raise StepError(
                f"it has the key {key!r}, and so has {self._table.locate(first)}",
                place=self._table.locate(row),
                hint="Keep one of them",
            )
        if not (number or self._exact):
            folder, stem, possible_stem = _split(key)
            self._stems.setdefault(stem, []).append((folder, row))
            if possible_stem is not None:
                self._possible_stems.setdefault(possible_stem, []).append((folder, row))

    def find(self, key: str | None) -> int:
        if key is None:
            return ABSENT
        if key in self.rows or not self._stems:
            return self.rows.get(key, ABSENT)
        folder, stem, possible_stem = _split(key)
        # a.mhd may be a or a.png, but a.left is never a.right.
        namesakes = (
            self._stems.get(stem)
            or self._possible_stems.get(stem)
            or self._stems.get(possible_stem or stem, [])
        )
        # cats/1.jpg may be 1.png or val/cats/1.png, but it is never dogs/1.png.
        rows = [row for own, row in namesakes if own.endswith(folder) or folder.endswith(own)]
        if len(rows) > 1:
            path = self._table.source.path
            raise StepValueError(
                f"several keys of {path} have the stem of {key!r}, and none equals it",
                hint="Make the keys the same, as with extract(…)",
            )
        if not rows and stem.isdecimal():  # A spreadsheet saves 007 as 7.
            return self.rows.get(without_zeros(stem), ABSENT)
        return rows[0] if rows else ABSENT


def _split(key: str) -> tuple[str, str, str | None]:
    """A name's folders, its stem, and its stem if an ending of unknown meaning is an extension."""
    folder, _, name = f"/{key}".replace("\\", "/").replace("/./", "/").rpartition("/")
    is_certain = (
        "." not in name or has_file_type(name) or _FRACTION.fullmatch(name.rpartition(".")[2])
    )
    return folder, cautious_stem_of(name), None if is_certain else stem_of(name)
