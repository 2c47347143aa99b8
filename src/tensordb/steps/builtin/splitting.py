"""The step that splits rows into training and validation rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array, row_numbers
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError, notify
from tensordb.core.randomness import fold, to_unit
from tensordb.core.schema import Column
from tensordb.formats.source import Source
from tensordb.steps.base import Choose, Context, Reorder, SetColumn, StepValueError, Upstream
from tensordb.steps.builtin.order import read_spans
from tensordb.steps.registry import row_step
from tensordb.steps.row_hashes import plain_decimal, value_name
from tensordb.steps.row_views import pick, require_end


@row_step
def split(
    context: Context,
    part: Literal["train", "val"],
    fraction: float = 0.1,
    by: str | None = None,
    group: str | None = None,
) -> Reorder | Choose:
    """Split the rows at random into training and validation rows, and keep one part.

    "val" gets the given fraction of the rows, and "train" gets the rest. With ``by=COLUMN``, "val"
    gets that fraction of each class in the column. With the same seed and arguments, the two parts
    never overlap.

    With ``group=COLUMN``, all rows that have one value in that column are in the same part, and
    "val" gets about that fraction of the values. A value's part depends on that value, the seed and
    the fraction alone, so it stays the same when rows are added or removed.

    Example: ``split("train", 0.2, by=label)``
    """
    if not 0 <= fraction <= 1:
        raise UsageError(f"{fraction} is not a fraction", hint="Give val's share, from 0 to 1")
    if group is not None and by is not None:
        raise UsageError(
            "by and group cannot be combined, as balancing classes would move groups between parts "
            "when rows are added",
            hint="Leave out by",
        )
    if group is not None:
        return _split_groups(context, part, fraction, context.schema[group])
    if by is not None and (context.schema[by].shape or context.schema[by].fields):
        raise UsageError(f"{context.schema[by]} has no classes", hint="Use one value per row")

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        require_end(source, "split")
        draws, classes = _draw_rows(source, context, by)
        distinct = np.unique(draws)
        first = np.sort(_draw_rows(upstream(0), context, None)[0]) if epoch else distinct
        if len(distinct) < len(draws) or not np.array_equal(distinct, first):
            raise UsageError(
                "split needs the same rows in every epoch, once each, or its sides would overlap",
                hint="Put split before repeat, and before steps that choose rows at random",
            )
        held_out = _hold_out(draws, classes, fraction)
        return pick(source, np.flatnonzero(held_out == (part == "val")))

    return reorder


def _draw_rows(source: Source, context: Context, by: str | None) -> tuple[Array, Array]:
    """Return each row's random draw, and a number for its value in the column `by`."""
    draws, classes = np.empty(len(source), np.uint64), np.zeros(len(source), np.int64)
    numbers: dict[str, int] = {}
    for span, batch in read_spans(source, [by] if by else []):
        assert batch.origin is not None
        origin = context.stored_origins(batch.origin) if context.stored_origins else batch.origin
        # Not the epoch, the position or the step's number: both parts must always agree.
        draws[span] = fold(context.seed, origin["row"], origin["piece"])
        if by:
            labels = map(repr, batch.columns[by].tolist())
            classes[span] = [numbers.setdefault(label, len(numbers)) for label in labels]
    return draws, classes


def _hold_out(draws: Array, classes: Array, fraction: float) -> Array:
    """Mark the lowest draws of each class. Quotas round up or down to give the right total."""
    order = np.lexsort((draws, classes))
    sizes = np.bincount(classes)
    starts = np.cumsum(sizes) - sizes
    quotas = np.floor(sizes * fraction).astype(np.int64)
    spare = round(len(draws) * fraction) - int(quotas.sum())
    quotas[np.lexsort((draws[order[starts]], quotas - sizes * fraction))[:spare]] += 1
    held_out = np.empty(len(draws), dtype=bool)
    held_out[order] = np.arange(len(draws)) < np.repeat(starts + quotas, sizes)
    return held_out


def _split_groups(context: Context, part: str, fraction: float, group: Column) -> Choose:
    if group.shape or group.fields is not None:
        raise UsageError(f"{group} has no groups", hint="Use one value per row")
    held_out = Column("held_out", "bool")

    def hold_out(batch: Batch) -> Array:
        values = batch.columns[group.name].tolist()
        places = {value: place for place, value in enumerate(dict.fromkeys(values))}
        hashes = np.frombuffer(b"".join(_group_hash(group, value) for value in places), "<u8")
        marks: Array = to_unit(fold(context.seed, hashes)) < fraction
        return marks[[places[value] for value in values]]

    def choose(batches: Iterator[Batch]) -> Array:
        marks = np.concatenate([np.empty(0, bool), *(b.columns[held_out.name] for b in batches)])
        if 0 < fraction < 1 and len(marks) and marks.all() == marks.any():
            notify(
                f'split puts every {group.name!r} in "{"val" if marks[0] else "train"}", so the '
                "other part is empty. With few groups, try another seed or fraction"
            )
        kept: Array = row_numbers(len(marks))[marks == (part == "val")]
        return kept

    marking = SetColumn(context.schema, held_out, hold_out, {group.name})
    return Choose("split", (held_out.name,), choose, marking)


def _group_hash(group: Column, value: float | str | bytes | None) -> bytes:
    """Hash a value's text, which other dtypes and formats keep. Users' splits rest on this."""
    import hashlib  # It loads OpenSSL, which jobs with other steps should not wait for.

    if value is None or value != value:
        raise StepValueError(
            "the row has no group, so it could belong with either part",
            place=group.place,
            hint="Give it a value, or leave such rows out first, with where(…)",
        )
    if not isinstance(value, str | bytes):
        # A label's number changes when a class is added before it, and its name does not.
        value = value_name(group, value.item() if isinstance(value, np.generic) else value)
    elif isinstance(value, str) and group.logical and group.logical.is_decimal:
        value = plain_decimal(value)
    text = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return hashlib.blake2b(text, digest_size=8).digest()
