"""Writing one part, and the receipt that lets anyone carry on with it."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tensordb.converters.plan import Plan
from tensordb.converters.staging import Staging
from tensordb.core.bad_rows import first_bad_row
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError
from tensordb.core.ragged import Ragged
from tensordb.engine.flow import Chunk, RowLosses, Runner
from tensordb.formats.sink import Checkpoint, Part, Writer
from tensordb.io.staging_folder import read_json, write_json

_CHECKPOINT_SECONDS = 0.25
# Each receipt lists all the rows that were skipped so far, so a long one is stored less often.
_SECONDS_A_SKIPPED_ROW = 1e-5
# Encoders widen each element several times over, so a chunk of bytes must be a smaller one.
_ENCODED_ELEMENTS = 1 << 20


@dataclass
class Receipt:
    """The first `positions` of a part gave `rows` rows, all of which the writer has `saved`."""

    positions: int = 0
    rows: int = 0
    losses: RowLosses = field(default_factory=RowLosses)
    saved: Checkpoint | None = None
    done: bool = False
    reached: int = 0
    """How many positions had been read by then, saved or not. Only progress goes by this."""

    @classmethod
    def load(cls, staging: Staging, part: Part) -> Receipt:
        fields = read_json(staging.receipts / f"{part.number}.json")
        if fields is None:
            return cls()
        losses = RowLosses(fields["skipped"], Counter(fields["dropped"]))
        saved = Checkpoint(**fields["saved"])
        reached = fields.get("reached", 0)
        return cls(fields["positions"], fields["rows"], losses, saved, fields["done"], reached)

    def store(self, staging: Staging, part: Part) -> None:
        assert self.saved is not None
        fields = {
            "positions": self.positions,
            "rows": self.rows,
            "done": self.done,
            "reached": self.reached,
            "saved": {"rows": self.saved.rows, "state": self.saved.state},
            "skipped": self.losses.skipped,
            "dropped": self.losses.dropped,
        }
        write_json(staging.receipts / f"{part.number}.json", fields)

    def count(self, chunk: Chunk) -> None:
        self.positions += len(chunk.span)
        self.rows += chunk.rows
        self.losses.add(chunk.losses)


def encode_span(plan: Plan, span: range) -> Chunk:
    return _encoded(plan, plan.flow.run(span))


def in_this_thread(plan: Plan) -> Runner:
    return partial(map, partial(encode_span, plan))


def _encoded(plan: Plan, chunk: Chunk, held: int = 0) -> Chunk:
    """The chunk as a list of encoded pieces, less the rows that the writer has already `held`."""
    batch, load = chunk.payload.take(slice(held, None)), chunk.load
    pieces = [batch] if len(batch) else []
    if not plan.sink.encodes_quickly:
        arrays = (v.values if isinstance(v, Ragged) else v for v in batch.columns.values())
        elements = sum(array.size for array in arrays)
        load = max(load, elements / _ENCODED_ELEMENTS)
        if elements > 2 * _ENCODED_ELEMENTS:
            pieces = _small_pieces(batch)
    return replace(chunk, payload=[_encode(plan, piece) for piece in pieces], load=load)


def _small_pieces(batch: Batch) -> list[Batch]:
    """Cut a chunk that came out too large for an encoder."""
    elements = np.zeros(len(batch), np.int64)
    for values in batch.columns.values():
        elements += values.sizes if isinstance(values, Ragged) else values[:1].size
    cuts = np.flatnonzero(np.diff(elements.cumsum() // _ENCODED_ELEMENTS)) + 1
    return [batch.take(slice(*ends)) for ends in pairwise([0, *cuts.tolist(), len(batch)])]


def _encode(plan: Plan, batch: Batch) -> Any:
    try:
        return plan.sink.encode(batch)
    except RecordError:
        if (found := first_bad_row(batch, plan.sink.encode)) is None:
            raise
    index, error = found
    raise SchemaError.from_error(error).at(batch.place_of(index))


def write_part(
    plan: Plan,
    staging: Staging,
    part: Part,
    runner: Runner | None = None,
    advance: Callable[[int], None] = lambda positions: None,
) -> None:
    """Safe to call twice, even at once: the second call waits, and finds nothing left to do."""
    with staging.turn(f"receipts/{part.number}"):
        receipt = Receipt.load(staging, part)
        if receipt.done:
            return
        with closing(plan.sink.open_part(staging.stage, part, receipt.saved)) as writer:
            unsaved: deque[Chunk] = deque()
            due = time.monotonic() + _CHECKPOINT_SECONDS
            runner = runner or in_this_thread(plan)
            for chunk in _chunks_after(plan, part, receipt, writer, runner):
                while chunk.payload:
                    writer.write(chunk.payload.pop(0))
                # As plain text, which takes far less memory than a message with its error.
                losses = replace(chunk.losses, skipped=list(map(str, chunk.losses.skipped)))
                unsaved.append(replace(chunk, losses=losses))
                advance(chunk.span.stop - part.start)
                if time.monotonic() > due and (saved := writer.checkpoint()) is not None:
                    while unsaved and receipt.rows + unsaved[0].rows <= saved.rows:
                        receipt.count(unsaved.popleft())
                    receipt.saved, receipt.reached = saved, chunk.span.stop - part.start
                    receipt.store(staging, part)
                    pause = _SECONDS_A_SKIPPED_ROW * len(receipt.losses.skipped)
                    due = time.monotonic() + max(_CHECKPOINT_SECONDS, pause)
            for chunk in unsaved:
                receipt.count(chunk)
            receipt.saved, receipt.done = Checkpoint(receipt.rows, writer.finish()), True
        receipt.store(staging, part)


def _chunks_after(
    plan: Plan, part: Part, receipt: Receipt, writer: Writer, runner: Runner
) -> Iterator[Chunk]:
    """The chunks that the writer does not hold yet."""
    if plan.flow.length is not None:
        receipt.positions = receipt.rows = writer.rows
    positions, held = plan.positions(part)[receipt.positions :], writer.rows - receipt.rows
    # Where steps drop or add rows, only running them again finds the writer's last row.
    if held > 0:
        for chunk in plan.flow.chunks(positions, partial(map, plan.flow.run)):
            yield _encoded(plan, chunk, held)
            positions, held = positions[len(chunk.span) :], held - chunk.rows
            if held <= 0:
                break
    yield from plan.flow.chunks(positions, runner)
