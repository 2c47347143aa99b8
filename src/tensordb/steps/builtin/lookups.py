"""Adding the columns of another source to each row, or correcting rows from it."""

from __future__ import annotations

from collections.abc import Sequence, Set
from contextlib import suppress
from typing import Any, Literal, cast

import numpy as np

from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.bad_rows import map_rows, rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, StepError, located, notify
from tensordb.core.schema import KEY, Column, Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.values import Values, concatenate, stack, to_cell, with_gaps
from tensordb.formats.registry import formats_of
from tensordb.formats.source import Source, read_in_room
from tensordb.steps.base import Context, FileName, ReadRows, StepValueError, Transform
from tensordb.steps.builtin.rows import column_names
from tensordb.steps.fitting import Labels
from tensordb.steps.lookup.key_index import ABSENT, KeyIndex, RowKeys
from tensordb.steps.lookup.table import Replacement, Table
from tensordb.steps.registry import row_step

Missing = Literal["error", "keep", "drop", "null"]

_SHOWN_KEYS = 5


@row_step
def lookup(
    context: Context,
    source: FileName,
    on: str = "key",
    columns: str | list[str] | None = None,
    missing: Missing = "error",
    default: float | str | bool | None = None,
    exact: bool = False,
    labels: Labels | None = None,
) -> Transform:
    """Add or correct columns, from the row of another source that has the same key.

    The column `on` is matched with that source's column of the same name, or else with its keys;
    on=row matches row numbers. Unless `exact` is set, text that has no equal is matched by its
    stem: the name without folders, extension and leading zeros. `columns` chooses what is added, by
    default all. They replace columns of the same names, which keep their dtype and classes if the
    values fit.

    A row without a match is an error, unless `missing` is "keep", "drop" or "null", or a `default`
    is given. A key that occurs twice in the source is always an error.

    Use missing="keep" for a list of corrections: other rows and empty cells keep their values, and
    a value that does not fit is an error. A label may be a class name or a number; where the names
    are numbers too, `labels` says which is meant.

    Example: ``lookup("labels.json", on=name, missing="drop")``
    """
    if default is not None and missing != "error":
        raise StepError("default and missing both say what to do", hint="Leave one of them out")
    schema, keeps = context.schema, missing == "keep"
    keys = RowKeys(context, on)

    def is_text(guessed: Column) -> bool:
        if guessed.name == on:
            return not (guessed.is_integer or guessed.shape)
        old = schema.get(guessed.name)
        is_named = old is not None and (old.classes is not None or not old.numeric)
        return keeps and is_named and not guessed.shape and guessed.fields is None

    table = Table(source, is_text, blanks=keeps)
    context.inputs.append(table.source)
    added = _added_columns(table, schema, on, columns)
    index = KeyIndex(table, on, keys.are_numbers, exact)
    replaced = [(column, schema[column.name]) for column in added if column.name in schema]
    if labels is not None and not any(old.classes for _, old in replaced):
        cause = "labels applies only where a column that has class names is replaced"
        raise StepError(cause, hint="Leave it out")
    if keeps:
        if columns is None:
            _refuse_near_misses(table, added, schema)
        fitted = [_correction(table, new, old, labels) for new, old in replaced]
        return _Corrections(schema, keys, table, index, added, fitted)
    kept = (_like_before(table, new, old, labels, default) for new, old in replaced)
    return _Lookup(schema, keys, table, index, added, [*filter(None, kept)], missing, default)


def _added_columns(table: Table, ours: Schema, on: str, columns: str | list[str] | None) -> Schema:
    other = table.source
    with located(other.path):
        if columns is None:
            # A list of labels also stands for the pictures that it names, which the rows have.
            pictures = (format.main_column or "" for format in formats_of(other))
            added = other.schema.without([on, KEY.name, *filter(ours.get, pictures)])
        else:
            added = other.schema.select(column_names(other.schema, columns))
        if not len(added):
            raise StepError(f"it has no column to add, only {other.schema}", hint="Check the file")
    return added


def _refuse_near_misses(table: Table, added: Schema, ours: Schema) -> None:
    """Corrections under the heading Label would add a column, and correct nothing."""
    folded = {name.casefold(): name for name in ours.names}
    for name in added.names:
        if name not in ours and (own := folded.get(name.strip().casefold())):
            raise StepError(
                f"it has a column {name!r}, where the rows have {own!r}",
                place=table.source.path,
                hint="Correct the heading, or name it in columns= to add a new column",
            )


def _correction(table: Table, new: Column, old: Column, labels: Labels | None) -> Replacement:
    if new.logical and old.logical and new.logical.type != old.logical.type:
        raise StepError(
            f"it holds {new.logical}, and the rows hold {old.logical}",
            place=old.place.within(table.source.path),
            hint="Save the corrections with the same type",
        )
    replacement = Replacement(table, new, old, labels)
    replacement.check()
    return replacement


def _like_before(
    table: Table, new: Column, old: Column, labels: Labels | None, default: Any
) -> Replacement | None:
    """A replacement that keeps the old dtype and classes, or just the dtype, if all values fit."""
    if new.optional and not old.optional:
        notify(
            f"{table.source.path}: {new.place} may have empty cells, which erase the old values. "
            'To keep those, use missing="keep"'
        )
    # Only decimal text has no width of its own to lose.
    narrows = new.is_float and old.is_float and not np.can_cast(new.numpy, old.numpy)
    if new.logical or not old.numeric or (narrows and not table.is_text):
        return None
    old = old.replace(optional=new.optional, logical=None)
    candidates = [old] if old.classes and (new.numeric or new.dtype == "string") else []
    candidates += [old.replace(classes=new.classes)] if new.numeric else []
    for column in candidates:
        with suppress(StepError, RecordError):
            replacement = Replacement(table, new, column, labels)
            replacement.check()
            if default is not None:
                replacement.constant(default)
            return replacement
    return None


class _Lookup(Transform):
    def __init__(
        self,
        schema: Schema,
        keys: RowKeys,
        table: Table,
        index: KeyIndex,
        added: Schema,
        replacements: Sequence[Replacement],
        missing: Missing = "keep",
        default: Any = None,
    ) -> None:
        self._keys, self._table, self._index = keys, table, index
        self._given, self._missing, self._default = added, missing, default
        self._replacements = {each.column.name: each for each in replacements}
        self._added = Schema(map(self._result, added))
        self._defaults = {c.name: self._default_of(c) for c in self._added if default is not None}
        self.schema = schema.with_columns(self._added)
        if missing == "drop":
            self.drops_rows, self.drop_reason = True, f"with no match in {table.source.path}"

    def _result(self, column: Column) -> Column:
        if column.name in self._replacements:
            column = self._replacements[column.name].column
            if self._missing == "keep":
                return column
        if self._default is not None:  # It may be no value of a column's logical type.
            return column.replace(logical=None)
        return column.replace(optional=column.optional or self._missing in ("null", "keep"))

    def _default_of(self, column: Column) -> Any:
        if column.name in self._replacements:
            return self._replacements[column.name].constant(self._default)
        return to_cell(column, self._default)

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        if wanted.isdisjoint(self._added.names) and not self.drops_rows:
            return None
        return (wanted - set(self._added.names)) | set(self._keys.reads)

    def __call__(self, batch: Batch) -> Batch:
        keys = self._keys(batch)
        try:
            rows = np.array(map_rows(self._match, keys), np.int64)
        except StepValueError as error:
            rename_rows(error, keys, batch)
            raise
        absent = rows == ABSENT
        rows, source, given = rows[~absent], self._table.source, self._given
        found = read_in_room(source, rows, given.names) if len(rows) else Batch.empty(given)
        if self.drops_rows:
            batch, absent = batch.take(~absent), absent[~absent]
        columns = ((c, self._values(c, batch, found.columns[c.name], absent)) for c in self._added)
        return batch.with_columns(columns)

    def review(self, source: Source, read: ReadRows) -> None:
        self._keys.check(source)

    def _match(self, key: str | None) -> int:
        row = self._index.find(key)
        if row == ABSENT and self._missing == "error" and self._default is None:
            raise StepValueError(
                f"{key!r} has no match in {self._table.source.path}",
                hint='Say what to do with such rows: missing="keep" to leave them as they are, '
                'missing="drop", missing="null" or default=',
            )
        return row

    def _values(self, column: Column, batch: Batch, found: Values, absent: Array) -> Values:
        if column.name in self._replacements:
            found = stack(column, self._replacements[column.name].cells(found))
        if self._missing not in ("null", "keep") and not absent.any():
            return found
        cells = with_gaps(found, absent)
        if self._default is None:
            return cells
        cells[absent] = objects([self._defaults[column.name]])
        return stack(column, list(cells))


class _Corrections(_Lookup):
    """A lookup in which rows without a match, and empty cells, keep their values."""

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        needed = super().needs(wanted)
        return None if needed is None else needed | self._replacements.keys()

    def _values(self, column: Column, batch: Batch, found: Values, absent: Array) -> Values:
        if column.name not in self._replacements:
            return super()._values(column, batch, found, absent)
        old, cells = batch.columns[column.name], self._replacements[column.name].cells(found)
        changed = np.flatnonzero(~absent)[[cell is not None for cell in cells]]
        if not len(changed):
            return cast(Values, old)
        new = stack(column, [cell for cell in cells if cell is not None])
        picks: Indices = np.arange(len(batch))
        picks[changed] = np.arange(len(changed)) + len(batch)
        return cast(Values, concatenate([old, new])[picks])

    def review(self, source: Source, read: ReadRows) -> None:
        """Refuse a correction that matches two keys, and mention those that match none."""
        super().review(source, read)
        matched: dict[int, str | None] = {}
        has_rows = False
        for batch in read(self._keys.reads):
            has_rows = True
            for key in self._keys(batch):
                row = self._find_if_certain(key)
                if row != ABSENT and matched.setdefault(row, key) != key:
                    raise StepError(
                        f"its key matches both {matched[row]!r} and {key!r}",
                        place=self._table.locate(row),
                        hint="Write the keys in full there, and add exact=True",
                    )
        unused = [row for row in range(len(self._table.source)) if row not in matched]
        if has_rows and unused:
            keys = [repr(key) for key, row in self._index.rows.items() if row not in matched]
            notify(
                f"{self._table.locate(unused[0])}: {pluralize(len(unused), 'correction')} of "
                f"{len(self._table.source):,} matched none of the rows that reach lookup: "
                + listed(keys + ["an empty key"] * (len(unused) > len(keys)), _SHOWN_KEYS)
            )

    def _find_if_certain(self, key: str | None) -> int:
        try:
            return self._index.find(key)
        except StepValueError:  # The job itself reports this row.
            return ABSENT
