"""One schema for files that have each guessed their own."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from tensordb.core.errors import RecordError
from tensordb.core.schema import VARIES, Column
from tensordb.core.source import Source
from tensordb.formats.table import FORMATS
from tensordb.formats.views import read_in_runs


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
