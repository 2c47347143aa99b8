"""Several sources as one: end to end, or side by side."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, digest, offsets_of, segments
from tensordb.core.batch import Batch, unequal_lengths
from tensordb.core.errors import RecordError, SchemaError, UsageError
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.source import Source, View, in_row_order
from tensordb.core.text import counted, listed
from tensordb.formats.conform import conform
from tensordb.formats.naming import stem_of
from tensordb.formats.table import FORMATS
from tensordb.formats.views import Renamed, read_in_runs

_NO_PARTNER = -1


class EndToEnd(View):
    """Sources with the same columns, one after another."""

    def __init__(self, sources: Sequence[Source]) -> None:
        super().__init__(*sources)
        self._starts = offsets_of(np.array([len(source) for source in sources]))
        self.has_keys = all(source.has_keys for source in sources)
        if any(source.hidden != self.hidden for source in sources):
            self.hidden = Schema()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        def read_ascending(rows: Indices) -> Batch:
            owned = segments(self._starts, rows)
            return Batch.concat([self.inner[n].read(inner, columns) for n, inner in owned])

        batch = in_row_order(rows, read_ascending)
        if not self.has_keys:
            batch.row_keys = None
        return batch

    def locate(self, row: int) -> str:
        [(number, inner)] = segments(self._starts, np.array([row]))
        return self.inner[number].locate(int(inner[0]))


def end_to_end(sources: Sequence[Source], by_position: bool = False) -> Source:
    """Match columns by name or in order. Where one source varies or is optional, all become so."""
    # A file with no rows may have had nothing to name its columns by.
    sources = [source for source in sources if len(source) or len(source.schema)] or sources[:1]
    first = sources[0]
    if len(sources) == 1:
        return first
    names = first.schema.names
    aligned, schema = [], first.schema
    for source in sources:
        if by_position and len(source.schema) == len(names):
            source = Renamed(source, dict(zip(names, source.schema.names, strict=True)))
        widened = [_widen(column, source.schema.get(column.name)) for column in schema]
        if None in widened or len(source.schema) != len(names):
            raise _disagreement(first, source)
        schema = Schema(filter(None, widened))
        aligned.append(source)
    return EndToEnd([conform(source, schema) for source in aligned])


def common_guesses(sources: Sequence[Source]) -> list[Column]:
    """For each column that files have guessed differently, the guess over all their rows."""
    guessing = {entry.name for entry in FORMATS if entry.guesses}
    if len(sources) < 2 or not {source.format for source in sources} <= guessing:
        return []
    settled = []
    for name in sources[0].schema.names:
        guesses = {source.schema[name] for source in sources if name in source.schema}
        if len(guesses) > 1 and not any(column.fields for column in guesses):
            informed = [s.schema[name] for s in sources if _has_a_value(s, name)] or guesses
            dtypes, shapes = {c.dtype for c in informed}, {c.shape for c in informed}
            dtype = "float64" if dtypes == {"int64", "float64"} else "string"
            shape = [a[0] if len(set(a)) == 1 else VARIES for a in zip_longest(*shapes)]
            optional = any(column.optional for column in guesses)
            if len(dtypes) == 1 or dtype == "float64" or "string" in dtypes:
                settled.append(
                    Column(name, dtype if len(dtypes) > 1 else min(dtypes), tuple(shape), optional)
                )
    return settled


def _has_a_value(source: Source, name: str) -> bool:
    """A guess from nothing but missing values says nothing."""
    if name not in source.schema or not source.schema[name].optional:
        return name in source.schema and len(source) > 0
    try:
        return any(v is not None for batch in read_in_runs(source, [name]) for v in batch[name])
    except RecordError:
        return True


def _widen(one: Column, other: Column | None) -> Column | None:
    if other is None or (one.dtype, one.fields, len(one.shape)) != (
        other.dtype,
        other.fields,
        len(other.shape),
    ):
        return None
    pairs = list(zip(one.shape, other.shape, strict=True))
    if any(a != b and VARIES not in (a, b) for a, b in pairs):
        return None
    return one.replace(shape=map(min, pairs), optional=one.optional or other.optional)


def _disagreement(first: Source, other: Source) -> SchemaError:
    left = [str(first.path), *map(str, first.schema)]
    right = [str(other.path), *map(str, other.schema)]
    width = max(map(len, left))
    table = "\n".join(f"  {a:{width}}   {b}" for a, b in zip_longest(left, right, fillvalue=""))
    return SchemaError(
        f"the sources' columns disagree:\n{table}\n"
        "Use --by-position if only the names differ, or --schema to declare one layout for all. "
        "To put sources side by side, write NAME=PATH."
    )


class SideBySide(View):
    """The columns of several sources. `pairing` has each source's row for every joined row."""

    def __init__(self, sources: Sequence[Source], pairing: Sequence[Indices] | None = None) -> None:
        super().__init__(*sources)
        self.schema = Schema(column for source in sources for column in source.schema)
        self.hidden = Schema()
        self.has_keys = any(source.has_keys for source in sources)
        self._pairing = pairing
        if pairing is None and len(set(map(len, sources))) > 1:
            raise unequal_lengths({f"{listed(s.schema.names)} ({s.path})": len(s) for s in sources})

    def __len__(self) -> int:
        return len(self.inner[0] if self._pairing is None else self._pairing[0])

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        values, keys = {}, None
        for side, source in enumerate(self.inner):
            inner = rows if self._pairing is None else self._pairing[side][rows]
            if (inner == _NO_PARTNER).any():
                raise self.lone_row(int(rows[inner.argmin()]), source)
            names = [name for name in columns if name in source.schema]
            if names or (keys is None and source.has_keys):
                batch = source.read(inner, names)
                values.update(batch.columns)
                keys = batch.row_keys if keys is None else keys
        ordered = {name: values[name] for name in columns}
        return Batch.of(self.schema.select(columns), ordered, len(rows), keys)

    def locate(self, row: int) -> str:
        if self._pairing is None:
            return " and ".join(source.locate(row) for source in self.inner)
        sides = zip(self.inner, self._pairing, strict=True)
        return " and ".join(s.locate(int(rows[row])) for s, rows in sides if rows[row] >= 0)

    def derivation(self) -> Any:
        return [*map(digest, self._pairing or ()), *super().derivation()]

    def lone_row(self, row: int, lacking: Source) -> RecordError:
        return RecordError(
            f"it has no partner in {lacking.path}",
            place=self.locate(row),
            cure="Match the names with --key-replace OLD=NEW, or use --on-error skip",
        )


def pair_by_key(sources: Sequence[Source], replacements: Sequence[str], skipping: bool) -> Source:
    """Join rows whose keys have the same stem, in the order of the first source."""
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
    joined = SideBySide(sources, pairing)
    for source, rows in zip(sources[::-1], pairing[::-1], strict=True):
        lone = np.flatnonzero(rows == _NO_PARTNER)
        if len(lone) and not skipping:
            error = joined.lone_row(int(lone[0]), source)
            error.cause = f"{list(order)[lone[0]].lstrip('/')!r} has no partner in {source.path}"
            if len(lone) > 1:
                error.cause += f", nor have {counted(len(lone) - 1, 'other')}"
            raise error
    return joined


def _keys_of(source: Source, replacements: Sequence[str]) -> list[str]:
    if not source.has_keys:
        raise UsageError(
            "its rows have no keys to join by",
            place=source.path,
            cure="Give it a text column named key, or join by position",
        )
    batches = read_in_runs(source, ())
    keys = [key for batch in batches if batch.row_keys is not None for key in batch.row_keys]
    for replacement in replacements:
        old, equals, new = replacement.partition("=")
        if not (old and equals):
            raise UsageError(
                f"cannot read {replacement!r}", place="--key-replace", cure="Write OLD=NEW"
            )
        keys = [key.replace(old, new) for key in keys]
    return keys


def _rows_by_stem(source: Source, stems: Sequence[str]) -> dict[str, int]:
    rows: dict[str, int] = {}
    for row, stem in enumerate(stems):
        if rows.setdefault(stem, row) != row:
            raise SchemaError(
                f"it has the stem {stem.lstrip('/')!r}, and so has {source.locate(rows[stem])}",
                place=source.locate(row),
                cure="Narrow the source with a glob, so that each stem occurs once",
            )
    return rows
