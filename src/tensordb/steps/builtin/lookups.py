"""Adding the columns of another source to each row."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any, Literal

import numpy as np

from tensordb.core.arrays import objects, runs_of
from tensordb.core.bad_rows import map_rows, rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError, located
from tensordb.core.schema import KEY, Column, Schema
from tensordb.core.values import Values, stack, to_cell, with_gaps
from tensordb.formats.base.naming import cautious_stem_of, has_file_type, stem_of
from tensordb.formats.registry import formats_of
from tensordb.formats.source import Source, read_in_room
from tensordb.sources.opening import Sources
from tensordb.steps.base import Context, FileName, StepValueError, Transform
from tensordb.steps.builtin.rows import column_names
from tensordb.steps.registry import row_step

Missing = Literal["error", "drop", "null"]

_Namesakes = dict[str, list[tuple[str, int]]]
"""For each stem, the folders and the row of every key that has it."""

_ABSENT = -1


@row_step
def lookup(
    context: Context,
    source: FileName,
    on: str = "key",
    columns: str | list[str] | None = None,
    missing: Missing = "error",
    default: float | str | bool | None = None,
) -> Transform:
    """Add the columns of the row of another source that has the same key.

    The column `on` is matched with that source's column of the same name, or else with its keys.
    Text that has no exact match is matched by its stem: the name without folders and extension.
    `columns` chooses what is added, by default all. They replace columns of the same names.

    A row without a match is an error, unless `missing` is "drop" or "null", or a `default` is
    given. A key that occurs twice in the source is always an error.

    Example: ``lookup("labels.json", on=name, missing="drop")``
    """
    if default is not None and missing != "error":
        raise StepError("default and missing both say what to do", hint="Leave one of them out")
    other = Sources((source,), by_name=True).open().source
    context.inputs.append(other)
    with located(other.path):
        if columns is None:
            # A list of labels also stands for the pictures that it names, which the rows have.
            pictures = (format.main_column or "" for format in formats_of(other))
            added = other.schema.without([on, KEY.name, *filter(context.schema.get, pictures)])
        else:
            added = other.schema.select(column_names(other.schema, columns))
        if not len(added):
            raise StepError(f"it has no column to add, only {other.schema}", hint="Check the file")
    ours = None if on == KEY.name and on not in context.schema else _key_column(context.schema[on])
    return _Lookup(context.schema, ours, _Index(other, on), added, missing, default)


def _key_column(column: Column) -> Column:
    if column.shape or not (column.is_integer or column.dtype == "string"):
        hint = "Match by one text or one whole number a row"
        raise StepError(f"{column} cannot be a key", hint=hint)
    return column


class _Index:
    """The row of a source for each of its keys. Whole numbers are compared as their text."""

    def __init__(self, source: Source, on: str) -> None:
        self.source = source
        with located(source.path):
            theirs = _key_column(source.schema[on]) if on in source.schema else None
            if theirs is None and not source.has_keys:
                raise StepError(
                    f"it has neither keys nor a column {on!r}: its columns are {source.schema}",
                    hint="Name a column that both have with on=, after rename(…) if need be",
                )
        self._rows: dict[str, int] = {}
        self._stems: _Namesakes = {}
        self._possible_stems: _Namesakes = {}
        for rows in runs_of(len(source)):
            batch = source.read(rows, [on] if theirs else [])
            for row, key in zip(rows.tolist(), _keys(batch, theirs), strict=True):
                if key is not None:
                    self._add(key, row)

    def _add(self, key: str, row: int) -> None:
        if (first := self._rows.setdefault(key, row)) != row:
            raise StepError(
                f"it has the key {key!r}, and so has {self.source.locate(first)}",
                place=self.source.locate(row),
                hint="Keep one of them",
            )
        folder, stem, possible_stem = _split(key)
        self._stems.setdefault(stem, []).append((folder, row))
        if possible_stem is not None:
            self._possible_stems.setdefault(possible_stem, []).append((folder, row))

    def find(self, key: str | None) -> int:
        if key is None:
            return _ABSENT
        if key in self._rows:
            return self._rows[key]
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
            raise StepValueError(
                f"several keys of {self.source.path} have the stem of {key!r}, and none equals it",
                hint="Make the keys the same, as with extract(…)",
            )
        return rows[0] if rows else _ABSENT


def _split(key: str) -> tuple[str, str, str | None]:
    """A name's folders, its stem, and its stem if an ending of unknown meaning is an extension."""
    folder, _, name = f"/{key}".replace("\\", "/").replace("/./", "/").rpartition("/")
    is_certain = "." not in name or has_file_type(name) or name.rpartition(".")[2].isdecimal()
    return folder, cautious_stem_of(name), None if is_certain else stem_of(name)


def _keys(batch: Batch, column: Column | None) -> Iterable[str | None]:
    keys = batch.row_keys if column is None else batch.columns[column.name]
    if keys is None:
        hint = "Name the column to match with on="
        raise StepError("these rows have no keys, and no column 'key'", hint=hint)
    return (None if key is None else str(key) for key in keys.tolist())


class _Lookup(Transform):
    def __init__(
        self,
        schema: Schema,
        on: Column | None,
        index: _Index,
        added: Schema,
        missing: Missing,
        default: Any,
    ) -> None:
        self._on, self._index, self._missing, self._default = on, index, missing, default
        if default is not None:  # It may be no value of a column's logical type.
            added = Schema(column.replace(logical=None) for column in added)
        self._added = Schema(c.replace(optional=c.optional or missing == "null") for c in added)
        self._defaults = {c.name: to_cell(c, default) for c in added if default is not None}
        self.schema = Schema({column.name: column for column in (*schema, *self._added)}.values())
        if missing == "drop":
            self.drops_rows, self.drop_reason = True, f"with no match in {index.source.path}"

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        if wanted.isdisjoint(self._added.names) and not self.drops_rows:
            return None
        return (wanted - set(self._added.names)) | ({self._on.name} if self._on else set())

    def __call__(self, batch: Batch) -> Batch:
        keys, source = list(_keys(batch, self._on)), self._index.source
        try:
            rows = np.array(map_rows(self._match, keys), np.int64)
        except StepValueError as error:
            rename_rows(error, keys, batch)
            raise
        absent = rows == _ABSENT
        rows = rows[~absent]
        names = self._added.names
        found = read_in_room(source, rows, names) if len(rows) else Batch.empty(self._added)
        if self.drops_rows:
            batch, absent = batch.take(~absent), absent[~absent]
        return batch.with_columns((c, self._filled(c, found[c.name], absent)) for c in self._added)

    def _match(self, key: str | None) -> int:
        row = self._index.find(key)
        if row == _ABSENT and self._missing == "error" and self._default is None:
            raise StepValueError(
                f"{key!r} has no match in {self._index.source.path}",
                hint='Say what to do with such rows: missing="drop", missing="null" or default=',
            )
        return row

    def _filled(self, column: Column, values: Values, absent: Any) -> Values:
        if self._missing != "null" and not absent.any():
            return values
        cells = with_gaps(values, absent)
        if self._default is None:
            return cells
        cells[absent] = objects([self._defaults[column.name]])
        return stack(column, list(cells))
