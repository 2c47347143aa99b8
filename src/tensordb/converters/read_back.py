"""Comparing a staged output with its source, before it is published."""

from __future__ import annotations

import warnings
from itertools import starmap
from typing import Any

import numpy as np

from tensordb.converters.plan import Plan
from tensordb.converters.staging import Staging
from tensordb.core.arrays import Array, raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.errors import OutputError
from tensordb.core.ragged import Ragged
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.discovery import Finder


def read_back(plan: Plan, staging: Staging, marker: str, threads: int) -> None:
    """`marker` is the published name that makes the output a dataset."""
    written = _open_staged(plan, staging, marker)
    schema = plan.target.content.schema
    by_name = all(name in written.schema for name in schema.names)
    names = schema.names if by_name else written.schema.names[: len(schema)]
    seen = compared = 0
    for batch in plan.flow.selecting(schema.names).batches(threads):
        kept = batch.take(_is_kept(plan, np.arange(seen, seen + len(batch)), len(written)))
        seen += len(batch)
        if len(kept) and compared + len(kept) <= len(written):
            _compare(plan, kept, written.read(np.arange(compared, compared + len(kept)), names))
        compared += len(kept)
    if compared != len(written):
        raise _mismatch(plan, f"it has {len(written):,} rows for {compared:,}")


def _open_staged(plan: Plan, staging: Staging, marker: str) -> Source:
    target = plan.target
    path = staging.stage.out if staging.root == plan.path else staging.stage.out / marker
    format = ":".join(filter(None, (target.format, target.options.dialect)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        [written] = Finder(format, ReadOptions(schema=target.content.schema)).open(str(path))
    return written


def _is_kept(plan: Plan, rows: Array, written: int) -> Array:
    """False for the rows of a short last batch, where the user had that dropped."""
    if plan.target.options.last_batch != "drop":
        return np.ones(len(rows), dtype=bool)
    size = plan.target.options.batch_size or 1
    kept, start = np.zeros(len(rows), dtype=bool), 0
    for _, batch_size, count in plan.target.buckets or [(0, size, written)]:
        kept |= (start <= rows) & (rows < start + count - count % batch_size)
        start += count
    return kept


def _compare(plan: Plan, source: Batch, written: Batch) -> None:
    for column, found in zip(source.schema, written.columns.values(), strict=True):
        expected = source.columns[column.name]
        if not _same(expected, found):
            index = next(i for i in range(len(source)) if not _same(expected[i], found[i]))
            raise _mismatch(plan, f"{source.place_of(index)}, {column.place} differs")


def _same(expected: Any, found: Any) -> bool:
    """For whole columns and for single values alike."""
    if expected is None or found is None or isinstance(expected, str | bytes):
        return type(expected) is type(found) and expected == found
    if isinstance(expected, Batch):
        pairs = ((values, found.columns.get(name)) for name, values in expected.columns.items())
        return len(expected) == len(found) and (not len(found) or all(starmap(_same, pairs)))
    if isinstance(expected, Ragged) and isinstance(found, Ragged):
        return _same(expected.shapes, found.shapes) and _same(expected.values, found.values)
    if any(isinstance(side, Ragged) or side.dtype == object for side in (expected, found)):
        return len(expected) == len(found) and all(map(_same, expected, found))
    return _same_numbers(np.asarray(expected), np.asarray(found))


def _same_numbers(expected: Array, found: Array) -> bool:
    """A format may have widened the dtype, and text formats spell every NaN alike."""
    with np.errstate(all="ignore"):
        widened = expected.astype(found.dtype, copy=False)
    if widened.shape != found.shape:
        return False
    if np.array_equal(raw_bytes(widened), raw_bytes(found)):
        return True
    equal = (widened == found) & (np.signbit(widened) == np.signbit(found))
    return bool((equal | (np.isnan(widened) & np.isnan(found))).all())


def _mismatch(plan: Plan, what: str) -> OutputError:
    return OutputError(
        f"what was written does not read back as the source: {what}",
        place=plan.path,
        cure="Nothing was published. Check the disk, and that sources and plugins do not change",
    )
