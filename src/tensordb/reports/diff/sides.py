"""Opening the two sides of a comparison, and pairing their columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from tensordb.core.errors import ColumnError
from tensordb.core.schema import Column, Schema
from tensordb.engine.flow import Flow
from tensordb.formats.base.conform import conform
from tensordb.sources.opening import Opened, Sources, mention_unused_flags

Side = Sources | Opened
Pair = tuple[str | None, str | None]


def open_sides(sides: Sequence[Side], declared: Sequence[str], skipping: bool) -> list[Opened]:
    """Each side takes the declared layouts that fit it. One that fits no side is an error."""
    columns = list(Schema(declared))
    results = [_open_side(side, columns, skipping) for side in sides]
    for column in columns:
        if all(column.name in refused for _, refused in results):
            raise results[0][1][column.name]
    opened = [each for each, _ in results]
    if asked := [
        each for each, side in zip(opened, sides, strict=True) if isinstance(side, Sources)
    ]:
        mention_unused_flags(*asked)
    return opened


def _open_side(
    side: Side, columns: Sequence[Column], skipping: bool
) -> tuple[Opened, dict[str, ColumnError]]:
    refused: dict[str, ColumnError] = {}
    while True:
        kept = Schema(column for column in columns if column.name not in refused)
        try:
            if isinstance(side, Sources):
                # These flags say how the two sides meet, not how one of them is put together.
                alone = replace(side, by_position=False, join="position", key_replace=())
                alone = replace(alone, schema=tuple(map(str, kept)))
                return alone.open(skipping=skipping, mention_unused=False), refused
            side.source.schema.require(kept.names)
            return Opened(conform(side.source, kept)), refused
        except ColumnError as error:
            if error.column not in kept:
                raise
            refused[error.column] = error


def pair_columns(a: Flow, b: Flow, wanted: Sequence[str] | None, by_position: bool) -> list[Pair]:
    """Names from `a` and from `b`, with None for a partner that is missing."""
    left, right = a.columns, b.columns
    if wanted is not None:
        left, right = (tuple(dict.fromkeys(_held(flow, wanted))) for flow in (a, b))
        for name in wanted:
            if not any(any(_held(flow, [name])) for flow in (a, b)):
                Schema({c.name: c for c in (*a.available, *b.available)}.values()).select([name])
    if not by_position:
        names = dict.fromkeys((*left, *right))
        return [(n if n in left else None, n if n in right else None) for n in names]
    if len(left) != len(right) and len(a.columns) == len(b.columns):
        # One side's names were given, and each brings the column at its position along.
        whole = zip(a.columns, b.columns, strict=True)
        return [(x, y) for x, y in whole if x in left or y in right]
    return list(zip_longest(left or a.columns, right or b.columns))


def _held(flow: Flow, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        yield from [name] if name in flow.available else flow.available.group(name)
