"""Finding a dataset's rows by their keys."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.errors import UsageError
from tensordb.core.location import Location
from tensordb.core.schema import KEY
from tensordb.core.text import listed
from tensordb.engine.recipe import Recipe
from tensordb.formats.source import Source


class UnknownKeyError(UsageError, KeyError):
    """A key that no row has."""


class KeyIndex:
    """The hash of each row's key, in 16 bytes a row. Hashes hold only within one process.

    The keys are those in the column `key`, or else those that the source gives with its rows, or
    else those that it stores them under, as an LMDB does whose keys only number its rows.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        column = source.schema.get(KEY.name)
        has_column = column is not None and not column.shape and column.fields is None
        self._columns = [KEY.name] if has_column else []
        self._is_text = not has_column or source.schema[KEY.name].dtype == "string"
        self._comes_with_rows = has_column or source.has_keys
        if len(source) and self._keys_of(np.zeros(1, np.int64)) == [None] and not has_column:
            raise UsageError(
                "the rows have no keys",
                place=source.path,
                hint='Make a column the key, as in with_steps("key = name")',
            )
        hashes = np.fromiter(map(hash, self._all_keys()), np.int64, len(source))
        self._rows = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._rows]

    def find(self, key: Any) -> int:
        """Return the number of the one row that has `key`."""
        key = key.item() if isinstance(key, np.generic) else key
        if isinstance(key, bytes) and self._is_text:
            key = key.decode(errors="backslashreplace")
        start, stop = (self._hashes.searchsorted(hash(key), side) for side in ("left", "right"))
        alike = self._rows[start:stop]
        found = self._keys_of(alike) if len(alike) else []
        rows = [int(row) for row, own in zip(alike, found, strict=True) if own == key]
        if len(rows) == 1:
            return rows[0]
        place = Location.of(self.source.path, key=key)
        if rows:
            cause = f"{len(rows)} rows have this key: {listed(list(map(str, rows)), 5)}"
            raise UsageError(cause, place=place, hint="Use filter to get them all")
        first = self._keys_of(np.arange(1)) if len(self.source) else []
        hint = f"The first row's key is {first[0]!r}" if first else "There are no rows"
        raise UnknownKeyError("no row has this key", place=place, hint=hint)

    def _keys_of(self, rows: Indices) -> Sequence[Any]:
        if self._comes_with_rows:
            return self._keys_in(self.source.read(rows, self._columns))
        return [self.source.locate(row).key for row in rows.tolist()]

    def _all_keys(self) -> Iterator[Any]:
        if not self._comes_with_rows:
            return (self.source.locate(row).key for row in range(len(self.source)))
        batches = Recipe(self.source).flow().selecting(self._columns).batches()
        return chain.from_iterable(map(self._keys_in, batches))

    def _keys_in(self, batch: Any) -> Sequence[Any]:
        keys = (batch.columns[KEY.name] if self._columns else batch.row_keys).tolist()
        return [key.item() if isinstance(key, np.generic) else key for key in keys]
