"""The columns of several sources as one, paired by position or by key."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, digest
from tensordb.core.bad_rows import naming
from tensordb.core.batch import Batch, unequal_lengths
from tensordb.core.errors import RecordError, SchemaError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.room import Filling, is_room_limited
from tensordb.core.schema import Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option
from tensordb.formats.base.naming import stem_of
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source, View, read_as

_NO_PARTNER = -1
_COMPARED_KEYS = 128


class JoinedColumns(View):
    """The columns of several sources. `pairing` has each source's row for every joined row."""

    def __init__(self, sources: Sequence[Source], pairing: Sequence[Indices] | None = None) -> None:
        super().__init__(*sources)
        self.schema = Schema(column for source in sources for column in source.schema)
        self.hidden = Schema()
        self.has_keys = any(source.has_keys for source in sources)
        self._pairing = pairing
        self._side_of = {n: side for side, s in enumerate(sources) for n in s.schema.names}
        if pairing is None and len(set(map(len, sources))) > 1:
            raise unequal_lengths({f"{listed(s.schema.names)} ({s.path})": len(s) for s in sources})

    def __len__(self) -> int:
        return len(self.inner[0] if self._pairing is None else self._pairing[0])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        values, keys = {}, None
        names_by_side: list[list[str]] = [[] for _ in self.inner]
        for name in columns:
            names_by_side[self._side_of[name]].append(name)
        filling = Filling(len(self.inner))  # Each side may fit alone, and still not all of them.
        for side, source in enumerate(self.inner):
            inner = rows if self._pairing is None else self._pairing[side][rows]
            if (inner == _NO_PARTNER).any():
                lone = np.flatnonzero(inner == _NO_PARTNER).tolist()
                raise naming(rows, {at: self.lone_row(int(rows[at]), source) for at in lone})
            names = names_by_side[side]
            if names or (keys is None and source.has_keys):
                batch = read_as(rows, source, inner, names)
                values.update(batch.columns)
                filling.add(batch.nbytes if is_room_limited() else 0)
                keys = batch.row_keys if keys is None else keys
        ordered = {name: values[name] for name in columns}
        return Batch.of(self.schema.select(columns), ordered, len(rows), keys)

    def row_bytes(self, rows: Indices, columns: Sequence[str]) -> Indices | None:
        total, wanted = np.zeros(len(rows), np.int64), set(columns)
        for side, source in enumerate(self.inner):
            inner = rows if self._pairing is None else self._pairing[side][rows]
            paired = inner != _NO_PARTNER
            if (names := [n for n in source.schema.names if n in wanted]) and paired.any():
                if (sizes := source.row_bytes(inner[paired], names)) is None:
                    return None
                total[paired] += sizes
        return total

    def locate(self, row: int) -> Location:
        if self._pairing is None:
            return _together([source.locate(row) for source in self.inner])
        sides = zip(self.inner, self._pairing, strict=True)
        return _together([s.locate(int(rows[row])) for s, rows in sides if rows[row] >= 0])

    def time_unit(self, name: str) -> str | None:
        is_held = name in self._side_of and len(self) > 0
        return self.inner[self._side_of[name]].time_unit(name) if is_held else None

    def cache_key(self) -> Any:
        return [*map(digest, self._pairing or ()), *super().cache_key()]

    def lone_row(self, row: int, lacking: Source) -> RecordError:
        return RecordError(
            f"it has no partner in {lacking.path}",
            place=self.locate(row),
            hint=f"Match the names with {option('--key-replace', 'OLD=NEW')}",
            kind="usage",
            or_skip=True,
        )


def mention_crossed_keys(sources: Sequence[Source]) -> None:
    """Rows pair by position, even where the keys of the first few show that they should not."""
    keyed = [source for source in sources if source.has_keys]
    rows = np.arange(min([_COMPARED_KEYS, *map(len, keyed)]))
    if len(keyed) < 2 or not len(rows):
        return
    try:
        keys: list[Any] = [source.read(rows, ()).row_keys for source in keyed]
    except RecordError:
        return  # Reading the rows will report it.
    first, *others = (list(map(stem_of, side)) for side in keys)
    for source, stems in zip(keyed[1:], others, strict=True):
        for row, (ours, theirs) in enumerate(zip(first, stems, strict=True)):
            if ours != theirs and (ours in stems or theirs in first):
                notify(
                    f"row {row} pairs {ours!r} of {keyed[0].path} with {theirs!r} of "
                    f"{source.path}, by position. "
                    f"To pair them by name, add {option('--join', 'key')}"
                )
                return


def _together(places: Sequence[Location]) -> Location:
    """Names them all, with the fields of the first."""
    first = places[0]
    return Location.of(first.path, row=first.row, key=first.key, text=" and ".join(places))


def pair_by_key(sources: Sequence[Source], replacements: Sequence[str], skipping: bool) -> Source:
    """Join rows whose keys have the same stem, in the order of the first source."""
    if len(sources) == 1:
        return JoinedColumns(sources, [np.arange(len(sources[0]), dtype=np.int64)])
    keys = [_keys_of(source, replacements) for source in sources]
    stems = [[stem_of(key) for key in side] for side in keys]
    if any(len(set(side)) < len(side) for side in stems):
        # Names repeat from folder to folder, so the folders must match as well.
        stems = [[f"{key.rpartition('/')[0]}/{stem_of(key)}" for key in side] for side in keys]
    rows_by_stem = [_rows_by_stem(*side) for side in zip(sources, stems, strict=True)]
    order = dict.fromkeys(stem for side in stems for stem in side)
    pairing = [
        np.array([rows.get(stem, _NO_PARTNER) for stem in order], dtype=np.int64)
        for rows in rows_by_stem
    ]
    joined = JoinedColumns(sources, pairing)
    for source, rows in zip(sources[::-1], pairing[::-1], strict=True):
        lone = np.flatnonzero(rows == _NO_PARTNER)
        if len(lone) and not skipping:
            error = joined.lone_row(int(lone[0]), source)
            error.cause = f"{list(order)[lone[0]].lstrip('/')!r} has no partner in {source.path}"
            if len(lone) > 1:
                error.cause += f", nor have {pluralize(len(lone) - 1, 'other')}"
            raise error
    return joined


def _keys_of(source: Source, replacements: Sequence[str]) -> list[str]:
    if not source.has_keys:
        raise UsageError(
            "its rows have no keys to join by",
            place=source.path,
            hint="Give it a text column named key, or join by position",
        )
    batches = read_in_runs(source, ())
    keys = [key for batch in batches if batch.row_keys is not None for key in batch.row_keys]
    return replace_in_keys(keys, replacements)


def _rows_by_stem(source: Source, stems: Sequence[str]) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, stem in enumerate(stems):
        if rows.setdefault(stem, row) != row:
            raise SchemaError(
                f"it has the stem {stem.lstrip('/')!r}, and so has {source.locate(rows[stem])}",
                place=source.locate(row),
                hint="Narrow the source with a glob, so that each stem occurs once",
            )
    return rows


def replace_in_keys(keys: list[str], replacements: Sequence[str]) -> list[str]:
    for replacement in replacements:
        old, equals, new = replacement.partition("=")
        if not (old and equals):
            raise UsageError(
                f"cannot read {replacement!r}", place=option("--key-replace"), hint="Write OLD=NEW"
            )
        keys = [key.replace(old, new) for key in keys]
    return keys
