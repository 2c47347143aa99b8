"""Stacked columns: the unit that sources make, steps change and sinks take."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, overload

import numpy as np

from tensordb.core import frameworks
from tensordb.core.arrays import Array
from tensordb.core.equality import same
from tensordb.core.errors import SchemaError, TensorDBError, located, notify
from tensordb.core.inference.python_values import flat_row, flatten, infer_schema
from tensordb.core.inference.widening import with_common_types
from tensordb.core.interop.columns import checked_columns
from tensordb.core.interop.tables import Table
from tensordb.core.location import Location
from tensordb.core.rows import Record, Row, nest
from tensordb.core.schema import Column, Schema
from tensordb.core.text import pluralize
from tensordb.core.values import Values, concatenate, empty_values, size_of, stack, to_cell

ORIGIN = np.dtype([("row", "i8"), ("piece", "u8"), ("epoch", "i8"), ("position", "i8")])
"""Where a row came from: its source row, which of that row's pieces it is, the epoch, and its
position in the stream after the last step that reordered rows."""


class Batch:
    """Rows, held as one array for each column.

    Index it with a name for a column or a group, with a number for a row, and with a slice, a list
    or a mask for a smaller batch. A column with a varying axis is a `Ragged`, and an optional one
    is an array of objects. A batch may also carry each row's key (`row_keys`) and its `origin`.

    Args:
        columns: A dict of arrays (NumPy, torch or JAX), of lists of row values, or of further such
            dicts; or a table (pandas, polars, Arrow or a structured array).
        schema: The columns that the values must fit. By default, it is inferred from them.

    Example:
        >>> batch = tensordb.Batch({"x": np.zeros((4, 2)), "img": {"name": list("abcd")}})
        >>> batch["x"].shape, batch["img"]["name"][3], len(batch[::2])
        ((4, 2), 'd', 2)
    """

    __slots__ = ("_length", "_parent", "columns", "origin", "row_keys", "schema")

    schema: Schema
    columns: dict[str, Any]
    row_keys: Array | None
    origin: Array | None
    _length: int
    _parent: tuple[Batch, str] | None

    def __init__(
        self,
        columns: Mapping[str, Any] | Table,
        schema: Schema | Iterable[Column | str] | None = None,
    ) -> None:
        declared = None if schema is None else Schema(schema)
        found = list(checked_columns(columns, declared))
        schema = Schema(column for column, _ in found)
        if declared is not None:
            if set(schema.names) != set(declared.names):
                raise SchemaError(
                    f"the columns {sorted(schema.names)} are not those of the schema ({declared})",
                    hint="Give exactly the schema's columns",
                )
            schema = declared
        by_name = {column.name: values for column, values in found}
        held = {name: by_name[name] for name in schema.names}
        lengths = {name: len(values) for name, values in held.items()}
        if len(set(lengths.values())) > 1:
            raise unequal_lengths(lengths)
        self.schema, self.columns, self._length = schema, held, max(lengths.values(), default=0)
        self.row_keys = self.origin = self._parent = None

    @classmethod
    def of(
        cls,
        schema: Schema,
        columns: dict[str, Any],
        length: int,
        row_keys: Array | None = None,
        origin: Array | None = None,
    ) -> Batch:
        """Wrap values that are already held as the schema wants them. Nothing is checked."""
        batch = cls.__new__(cls)
        batch.schema, batch.columns, batch._length = schema, columns, length
        batch.row_keys, batch.origin, batch._parent = row_keys, origin, None
        return batch

    @classmethod
    def empty(cls, schema: Schema) -> Batch:
        """Make a batch with these columns and no rows."""
        return cls.of(schema, {column.name: empty_values(column) for column in schema}, 0)

    @classmethod
    def from_rows(
        cls,
        rows: Iterable[Mapping[str, Any]],
        schema: Schema | Iterable[Column | str] | None = None,
    ) -> Batch:
        """Stack rows. Without a schema, the narrowest one that holds them all is used."""
        if isinstance(rows, Batch) and schema in (None, rows.schema):
            return rows
        rows = list(rows)
        schema = infer_schema(rows) if schema is None else Schema(schema)
        cells: dict[str, list[Any]] = {name: [] for name in schema.names}
        for number, row in enumerate(rows):
            with located(Location.of(row=number)):
                flat = flat_row(row)
                for column in schema:
                    cells[column.name].append(to_cell(column, flat.pop(column.name, None)))
                schema.require(name for name, value in flat.items() if value is not None)
        columns = {column.name: stack(column, cells[column.name]) for column in schema}
        return cls.of(schema, columns, len(rows))

    @classmethod
    def concat(cls, batches: Sequence[Batch]) -> Batch:
        """Concatenate the rows of one or more batches of the same schema."""
        batches = [batch for batch in batches if len(batch)] or batches[:1]
        first = batches[0]
        if len(batches) == 1:
            return first
        return cls.of(
            _common_schema(batches),
            {name: concatenate([b.columns[name] for b in batches]) for name in first.schema.names},
            sum(map(len, batches)),
            _join([batch.row_keys for batch in batches]),
            _join([batch.origin for batch in batches]),
        )

    def to_rows(self) -> list[Record]:
        """Return a dict for each row, with nested groups: the inverse of `from_rows`."""
        names = self.schema.names
        if not names:
            return [Record() for _ in range(self._length)]
        rows = zip(*(self.columns[name] for name in names), strict=True)
        return [nest(dict(zip(names, cells, strict=True))) for cells in rows]

    def to_numpy(self) -> Record:
        """Return a dict of arrays. A varying column is stacked if its rows agree, else a list."""
        return frameworks.convert(self, frameworks.as_numpy)

    def to_torch(self) -> Record:
        """As `to_numpy`, with torch tensors that share the batch's memory."""
        return frameworks.convert(self, frameworks.as_torch)

    def to_jax(self) -> Record:
        """As `to_numpy`, with JAX arrays. A dtype that JAX would narrow is an error."""
        return frameworks.convert(self, frameworks.as_jax)

    @property
    def nbytes(self) -> int:
        """Roughly the memory that the values take, in bytes."""
        return sum(map(size_of, self.columns.values()))

    def take(self, rows: slice | Array) -> Batch:
        """Return the rows that a slice, an index array or a mask picks."""
        if isinstance(rows, slice):
            length = len(range(self._length)[rows])
        else:
            length = int(rows.sum()) if rows.dtype == bool else len(rows)
        return Batch.of(
            self.schema,
            {name: values[rows] for name, values in self.columns.items()},
            length,
            None if self.row_keys is None else self.row_keys[rows],
            None if self.origin is None else self.origin[rows],
        )

    def select(self, names: Iterable[str]) -> Batch:
        """Return a batch of just these columns, in this order."""
        schema = self.schema.select(names)
        return self.recast(schema, {name: self.columns[name] for name in schema.names})

    def with_column(self, column: Column, values: Values) -> Batch:
        """Return a batch with one column replaced or added. The values are not checked."""
        return self.recast(self.schema.with_column(column), {**self.columns, column.name: values})

    def with_columns(self, changed: Iterable[tuple[Column, Values]]) -> Batch:
        """As `with_column` for each column and its values, but with only one copy of the batch."""
        pairs = list(changed)
        schema = self.schema.with_columns(column for column, _ in pairs)
        return self.recast(schema, self.columns | {column.name: values for column, values in pairs})

    def recast(self, schema: Schema, columns: dict[str, Any]) -> Batch:
        """Return the same rows, keys and origins with other columns, which are not checked."""
        return Batch.of(schema, columns, self._length, self.row_keys, self.origin)

    def place_of(self, index: int) -> Location:
        """Name one of these rows in a message: by its source row, and its key if it has one."""
        row = index if self.origin is None else int(self.origin["row"][index])
        return Location.of(row=row, key=None if self.row_keys is None else self.row_keys[index])

    def __len__(self) -> int:
        return self._length

    def __eq__(self, other: object) -> bool:
        """The same schema and values as another batch, or the same values as a list of rows."""
        if isinstance(other, list):
            with suppress(TensorDBError, AttributeError):
                other = Batch.from_rows(other, self.schema)
        return isinstance(other, Batch) and self.schema == other.schema and same(self, other)

    def __iter__(self) -> Iterator[Row]:
        return (Row(self, index) for index in range(self._length))

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and (name in self.schema or bool(self.schema.group(name)))

    @overload
    def __getitem__(self, index: str) -> Any: ...
    @overload
    def __getitem__(self, index: int) -> Row: ...
    @overload
    def __getitem__(self, index: slice | Array | list[int]) -> Batch: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            return self.columns[index] if index in self.columns else self._group(index)
        if isinstance(index, slice):
            return self.take(index)
        picked = pick_rows(index, self._length)
        return Row(self, picked) if isinstance(picked, int) else self.take(picked)

    def __setitem__(self, index: str | int, values: Any) -> None:
        """Replace or add a column, or replace a row, checked against the length and schema."""
        if not isinstance(index, str):
            self[index].update(values)
        elif self._parent is not None:
            parent, group = self._parent
            parent[f"{group}.{index}"] = values
            self._follow(parent, group)
        else:
            checked = list(checked_columns({index: values}, self.schema))
            for column, held in checked:
                if len(held) != self._length:
                    raise unequal_lengths({"the batch": self._length, column.name: len(held)})
            plain = (column.replace(classes=None, logical=None) for column, _ in checked)
            self.schema = self.schema.with_columns(plain)
            self.columns.update((column.name, held) for column, held in checked)

    def set_cell(self, index: int, name: str, value: Any) -> None:
        """Replace one row's value in one column or group."""
        if self._parent is not None:
            parent, group = self._parent
            parent.set_cell(index, f"{group}.{name}", value)
            self._follow(parent, group)
            return
        cells = {leaf: to_cell(self.schema[leaf], item) for leaf, item in flatten({name: value})}
        for leaf, cell in cells.items():
            held = self.columns[leaf]
            if isinstance(held, np.ndarray) and not held.flags.writeable:
                held = self.columns[leaf] = held.copy()
            held[index] = cell

    def _group(self, group: str) -> Batch:
        if not self.schema.group(group):
            self.schema.require([group])
        view = self.recast(Schema(), {})
        view._parent = self, group
        view._follow(self, group)
        return view

    def _follow(self, parent: Batch, group: str) -> None:
        inner = {name: name[len(group) + 1 :] for name in parent.schema.group(group)}
        self.schema = Schema(parent.schema[name].replace(name=new) for name, new in inner.items())
        self.columns = {new: parent.columns[name] for name, new in inner.items()}

    def __repr__(self) -> str:
        return f"Batch({pluralize(self._length, 'row')}: {self.schema})"


def pick_rows(index: Any, length: int) -> int | Array:
    """Check a row number, a list of them or a mask, and count negative numbers from the end."""
    if (
        type(index) is list
        and set(map(type, index)) == {int}
        and 0 <= min(index) <= max(index) < length
    ):
        return np.array(index, np.int64)  # A sampler's batch, for which NumPy's checks are slow.
    rows = np.asarray(index)
    if rows.dtype == bool and rows.shape == (length,):
        return np.flatnonzero(rows)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise TypeError(
            f"rows are picked by a number, a slice, a list or a mask, not {index!r:.40}"
        )
    outside = rows[(rows < -length) | (rows >= length)]
    if outside.size:
        raise IndexError(f"there is no row {outside.flat[0]} in {pluralize(length, 'row')}")
    rows = rows.astype(np.int64) % max(length, 1)
    return rows if rows.ndim else int(rows)


def unequal_lengths(lengths: Mapping[str, int]) -> SchemaError:
    sizes = ", ".join(f"{name} has {pluralize(length, 'row')}" for name, length in lengths.items())
    return SchemaError(
        f"the columns differ in length: {sizes}", hint="Give every column the same number of rows"
    )


def _common_schema(batches: Sequence[Batch]) -> Schema:
    """The first batch's schema, without the class names and types that others do not share."""
    schema = batches[0].schema
    others = [batch.schema for batch in batches if batch.schema is not schema]
    if not others:
        return schema
    schema = with_common_types([schema, *others])
    disputed = [c for c in schema if any(other[c.name].classes != c.classes for other in others)]
    for column in disputed:
        mention_different_classes(column.name)
    return schema.with_columns(c.replace(classes=None) for c in disputed) if disputed else schema


def mention_different_classes(name: str) -> None:
    notify(
        f"the batches differ in the class names of column {name!r}, so one label may now stand for "
        "several classes. To match labels by name, open the sources together: "
        "tensordb.open([first, second])"
    )


def _join(pieces: list[Any]) -> Array | None:
    return None if any(piece is None for piece in pieces) else np.concatenate(pieces)
