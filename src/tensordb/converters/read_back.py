"""Comparing an output with its source."""

from __future__ import annotations

import numpy as np

from tensordb.converters.plan import Plan
from tensordb.core.batch import Batch
from tensordb.core.equality import same
from tensordb.core.errors import OutputError
from tensordb.formats.source import Source


def read_back(plan: Plan, threads: int, written: Source) -> None:
    schema = plan.target.spec.schema
    by_name = all(name in written.schema for name in schema.names)
    names = schema.names if by_name else written.schema.names[: len(schema)]
    seen = compared = 0
    for batch in plan.flow.selecting(schema.names).batches(threads):
        kept = batch.take(plan.sink.is_kept(np.arange(seen, seen + len(batch)), len(written)))
        seen += len(batch)
        if len(kept) and compared + len(kept) <= len(written):
            found = written.read(np.arange(compared, compared + len(kept)), names)
            _compare(plan, plan.sink.as_stored(kept), found)
        compared += len(kept)
    if compared != len(written):
        raise _mismatch(plan, f"it has {len(written):,} rows for {compared:,}")


def _compare(plan: Plan, source: Batch, written: Batch) -> None:
    for column, found in zip(source.schema, written.columns.values(), strict=True):
        expected = source.columns[column.name]
        if not same(expected, found):
            index = next(i for i in range(len(source)) if not same(expected[i], found[i]))
            raise _mismatch(plan, f"{source.place_of(index)}, {column.place} differs")


def _mismatch(plan: Plan, what: str) -> OutputError:
    return OutputError(
        f"what was written does not read back as the source: {what}",
        place=plan.path,
        hint="Check the disk, and that sources and plugins do not change; then write it again",
    )
