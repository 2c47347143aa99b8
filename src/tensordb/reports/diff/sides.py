"""Opening the two sides of a comparison, and pairing their columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest

from tensordb.converters.job import Job
from tensordb.core.errors import ColumnError, UsageError, notify
from tensordb.core.options import check_choice
from tensordb.core.schema import Schema
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.engine.flow import Flow
from tensordb.formats.base.conform import conform
from tensordb.sources.opening import Opened, mention_unused_flags

Pair = tuple[str | None, str | None]

# These keywords say how the two sides meet, not how one of them is put together.
_BETWEEN_SIDES = ("schema", "by_position", "join", "key_replace")


def open_sides(a: Job, b: Job) -> list[Opened]:
    """Open both sources with the --schema and --files that fit each. Raise if one fits neither."""
    _check_keywords(a, b)
    columns = Schema(a.sources.schema)
    (ours, refused_by_a), (theirs, refused_by_b) = _open_side(a, columns), _open_side(b, columns)
    for name in (*columns.names, *a.sources.files):
        if name in refused_by_a and name in refused_by_b:
            raise refused_by_a[name]
    if from_paths := [side for side, job in ((ours, a), (theirs, b)) if job.open_data is None]:
        mention_unused_flags(*from_paths)
    return [ours, theirs]


def _check_keywords(a: Job, b: Job) -> None:
    late = [name for name in a.source_keywords() if name not in _BETWEEN_SIDES]
    if late and a.open_data and b.open_data:
        notify(f"both datasets are already open, so {listed(late)} has no effect")
    check_choice(a.sources.join, option("--join"), ("position", "key"))
    if a.sources.key_replace and a.sources.join != "key":
        cause = f"it only serves {option('--join', 'key')}"
        raise UsageError(cause, place=option("--key-replace"), hint="Add that")


def _open_side(job: Job, columns: Schema) -> tuple[Opened, dict[str, ColumnError]]:
    alone = replace(job.sources, by_position=False, join="position", key_replace=())
    skipping = job.selection.on_error == "skip"
    refused: dict[str, ColumnError] = {}
    unlinked: dict[str, ColumnError] = {}
    while True:
        kept = columns.without(refused)
        files = tuple(name for name in alone.files if name not in unlinked)
        try:
            if job.open_data is None:
                alone = replace(alone, schema=tuple(map(str, kept)), files=files)
                return alone.open(skipping=skipping, mention_unused=False), refused | unlinked
            job.open_data.source.schema.require(kept.names)
            return Opened(conform(job.open_data.source, kept)), refused
        except ColumnError as error:
            if error.column not in (*kept.names, *files):
                raise
            (refused if error.column in kept else unlinked)[error.column] = error


def pair_columns(a: Flow, b: Flow, wanted: Sequence[str] | None, by_position: bool) -> list[Pair]:
    """Pair column names from `a` and from `b`, with None for a partner that is missing."""
    left, right = a.columns, b.columns
    if wanted is not None:
        left, right = (tuple(dict.fromkeys(_held(flow, wanted))) for flow in (a, b))
        both = Schema({column.name: column for column in (*a.available, *b.available)}.values())
        both.require(name for name in wanted if not both.group(name))
    in_left, in_right = set(left), set(right)
    if not by_position:
        names = dict.fromkeys((*left, *right))
        return [(n if n in in_left else None, n if n in in_right else None) for n in names]
    if len(left) != len(right) and len(a.columns) == len(b.columns):
        # One side's names were given, and each brings the column at its position along.
        pairs = zip(a.columns, b.columns, strict=True)
        return [(x, y) for x, y in pairs if x in in_left or y in in_right]
    return list(zip_longest(left or a.columns, right or b.columns))


def _held(flow: Flow, names: Sequence[str]) -> Iterator[str]:
    for name in names:
        yield from [name] if name in flow.available else flow.available.group(name)
