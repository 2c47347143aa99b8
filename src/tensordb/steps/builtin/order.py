"""Steps that select or reorder rows. They map row numbers, and hold no data."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from tensordb.core.arrays import Array, Indices, segment_of
from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.errors import UsageError
from tensordb.core.location import Location
from tensordb.core.randomness import fold
from tensordb.core.schema import Column
from tensordb.core.text import pluralize
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source, View, read_across
from tensordb.steps.base import Context, Reorder, SetColumn, Transform, Upstream
from tensordb.steps.registry import row_step
from tensordb.steps.row_views import ENDLESS, Mapped, is_endless, pick, require_end


@row_step
def shuffle(context: Context, buffer: int | Literal["all"] | None = None) -> Reorder:
    """Shuffle the rows, in a different order in each epoch.

    `buffer` is required. A number shuffles within consecutive blocks of that many rows, and "all"
    shuffles the entire dataset. The order is fixed by the seed.

    Example: ``shuffle(buffer=1000)``
    """
    if buffer is None or (buffer != "all" and buffer < 1):
        raise UsageError(
            "buffer must be set, to the number of rows to mix",
            hint='Write shuffle(buffer=1000), or shuffle(buffer="all") for a full shuffle',
        )
    randomness = context.next_randomness()

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        if buffer == "all":
            require_end(source, "a full shuffle")
        size = max(len(source) if buffer == "all" else min(buffer, len(source)), 1)

        def find(rows: Indices) -> Indices:
            windows, places = np.divmod(rows, size)
            last = windows == len(source) // size
            for chosen, span in ((~last, size), (last, len(source) % size)):
                places[chosen] = randomness.permute(places[chosen], span, epoch, windows[chosen])
            found: Indices = windows * size + places
            return found

        return Mapped(source, len(source), find)

    return reorder


@row_step
def slice_(
    context: Context, start: int | None = None, stop: int | None = None, step: int | None = None
) -> Reorder:
    """Keep the rows ``[start:stop:step]``, as a Python slice does.

    Rows are counted as they reach this step, after any earlier filter or shuffle.

    Example: ``slice(0, 100)``
    """
    if step == 0:
        raise UsageError("step cannot be 0", hint="Leave it out to keep every row")

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        if min(start or 0, stop or 0, step or 0) < 0:
            require_end(source, "counting from the end")
        return pick(source, slice(start, stop, step))

    return reorder


@row_step
def shard(context: Context, index: int, count: int) -> Reorder:
    """Keep every `count`-th row, starting with row `index`.

    This gives each of `count` training processes its own share of the rows.

    Example: ``shard(0, 8)``
    """
    if not 0 <= index < count:
        raise UsageError(f"there is no shard {index} of {count}", hint="Shards count from 0")
    return lambda upstream, epoch: pick(upstream(epoch), slice(index, None, count))


def _read_spans(source: Source, columns: Sequence[str]) -> Iterator[tuple[slice, Batch]]:
    """Read all rows of small columns, and yield each batch with the slice that it covers."""
    start = 0
    for batch in read_in_runs(source, columns):
        yield slice(start, start + len(batch)), batch
        start += len(batch)


@row_step
def split(
    context: Context, part: Literal["train", "val"], fraction: float = 0.1, by: str | None = None
) -> Reorder:
    """Split the rows at random into training and validation rows, and keep one part.

    "val" gets the given fraction of the rows, and "train" gets the rest. With ``by=COLUMN``, "val"
    gets that fraction of each class in the column. With the same seed and arguments, the two parts
    never overlap.

    Example: ``split("train", 0.2, by=label)``
    """
    if not 0 <= fraction <= 1:
        raise UsageError(f"{fraction} is not a fraction", hint="Give val's share, from 0 to 1")
    if by is not None and (context.schema[by].shape or context.schema[by].fields):
        raise UsageError(f"{context.schema[by]} has no classes", hint="Use one value per row")

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        require_end(source, "split")
        draws, classes = _draw_rows(source, context.seed, by)
        distinct = np.unique(draws)
        first = np.sort(_draw_rows(upstream(0), context.seed, None)[0]) if epoch else distinct
        if len(distinct) < len(draws) or not np.array_equal(distinct, first):
            raise UsageError(
                "split needs the same rows in every epoch, once each, or its sides would overlap",
                hint="Put split before repeat, and before steps that choose rows at random",
            )
        held_out = _hold_out(draws, classes, fraction)
        return pick(source, np.flatnonzero(held_out == (part == "val")))

    return reorder


def _draw_rows(source: Source, seed: int, by: str | None) -> tuple[Array, Array]:
    """Return each row's random draw, and a number for its value in the column `by`."""
    draws, classes = np.empty(len(source), np.uint64), np.zeros(len(source), np.int64)
    numbers: dict[str, int] = {}
    for span, batch in _read_spans(source, [by] if by else []):
        assert batch.origin is not None
        # Not the epoch, the position or the step's number: both parts must always agree.
        draws[span] = fold(seed, batch.origin["row"], batch.origin["piece"])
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


@row_step
def mix(
    context: Context, weights: list[float] | None = None, until: Literal["all", "first"] = "all"
) -> Reorder:
    """Interleave the rows of several sources at random.

    `weights` has one number per source, and sets how often it is drawn from. By default they are
    equal. The rows end when all the sources have run out or, with ``until="first"``, when the first
    one has.

    Example: ``mix``
    """
    sources = len(context.source_starts)
    shares = np.array([1.0] * sources if weights is None else weights, dtype=np.float64)
    if len(shares) != sources or not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise UsageError(
            f"cannot mix {pluralize(sources, 'source')} by the weights {weights}",
            hint="Give one weight per source, none negative and not all 0",
        )
    randomness = context.next_randomness()

    def reorder(upstream: Upstream, epoch: int) -> Source:
        source = upstream(epoch)
        require_end(source, "mix")
        ids = np.empty(len(source), np.int32)
        for span, batch in _read_spans(source, []):
            ids[span] = _source_ids(context, batch)
        # Each source's rows arrive as a Poisson process at its own rate, and are taken as they do.
        times, ends = np.full(len(source), np.inf), []
        for number in np.flatnonzero(shares).tolist():
            own = np.flatnonzero(ids == number)
            origin = np.zeros(1, ORIGIN)
            origin["row"], origin["epoch"] = number, epoch
            gaps = -np.log1p(-randomness.uniform(origin, len(own))[0])
            times[own] = np.cumsum(gaps) / shares[number]
            ends += times[own[-1:]].tolist()
        end = (min if until == "first" else max)(ends, default=0)
        return pick(source, np.argsort(times, kind="stable")[: int((times <= end).sum())])

    return reorder


@row_step
def source_id(context: Context) -> Transform:
    """Add the int32 column `source_id`, which tells which source each row came from.

    Sources are numbered from 0, in the order in which they were given.

    Example: ``source_id``
    """
    return SetColumn(context.schema, Column("source_id", "int32"), partial(_source_ids, context))


def _source_ids(context: Context, batch: Batch) -> Array:
    assert batch.origin is not None
    after = np.searchsorted(context.source_starts, batch.origin["row"], side="right")
    ids: Array = (after - 1).astype(np.int32)
    return ids


@row_step
def repeat(context: Context, n: int | None = None) -> Reorder:
    """Repeat the rows `n` times, or endlessly if `n` is left out.

    Each repetition is a new epoch for the earlier steps, so they shuffle and draw random numbers
    afresh.

    Example: ``repeat(3)``
    """
    if n is not None and not 1 <= n <= 1_000_000:
        raise UsageError(f"cannot repeat {n} times", hint="Give 1 to a million, or no count")

    def reorder(upstream: Upstream, epoch: int) -> Source:
        first = epoch << 32 if n is None else epoch * n
        return _Epochs(lambda number: upstream(first + number), n)

    return reorder


class _Epochs(View):
    """The rows of several epochs, concatenated. After a random filter, their lengths may differ."""

    checks_room = True

    def __init__(self, epoch: Upstream, count: int | None) -> None:
        self._epoch = lru_cache(maxsize=4)(epoch)
        super().__init__(self._epoch(0))
        first = self.inner[0]
        self._starts = np.array([0, len(first)])
        if is_endless(first) or not len(first):
            self._length = len(first)
        elif count is None:
            self._length = ENDLESS
        else:
            self._starts = np.cumsum([0, *(len(self._epoch(number)) for number in range(count))])
            self._length = int(self._starts[-1])

    def __len__(self) -> int:
        return self._length

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return read_across(self._starts_past(int(rows.max())), self._epoch, rows, columns)

    def locate(self, row: int) -> Location:
        number, inner = segment_of(self._starts_past(row), row)
        return self._epoch(number).locate(inner)

    def _starts_past(self, row: int) -> Array:
        starts = self._starts
        if starts[-1] <= row:
            grown = starts.tolist()
            while grown[-1] <= row:
                grown.append(grown[-1] + len(self._epoch(len(grown) - 1)))
            starts = self._starts = np.array(grown)
        return starts
