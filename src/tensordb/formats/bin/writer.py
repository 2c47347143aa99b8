"""Writing one part of an export."""

from __future__ import annotations

import fcntl
import os
from collections import deque
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from zlib_ng.zlib_ng import crc32

from tensordb.codecs import npy, raw
from tensordb.core.arrays import Buffer, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, UsageError, located
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.core.text import pluralize
from tensordb.core.values import Values, concatenate, stack
from tensordb.core.wording import option, worded
from tensordb.formats.base.model_inputs import Feed
from tensordb.formats.base.sink_checks import common_shape, required_values
from tensordb.formats.bin import side_file
from tensordb.formats.bin.expect import check_expected
from tensordb.formats.bin.placements import Layout, Placement
from tensordb.formats.bin.side_file import PartLogs, npy_log
from tensordb.formats.sink import Checkpoint, Part, Stage, State, Writer
from tensordb.io.files import opened, write_all


class _Files(NamedTuple):
    """One folder's next files."""

    folder: Path
    names: list[str]
    contents: list[Buffer]


class LastBatch(NamedTuple):
    """What to do with rows that do not fill a file."""

    choice: str | None
    is_fixed: bool
    """Whether the model takes only complete batches."""

    def check(self, layout: Layout, rows: int) -> None:
        size = layout.batch_size
        rest = rows % size
        needs_complete = self.is_fixed or any(p.pattern is None for p in layout.placements)
        if rest and (self.choice is None or (self.choice == "keep" and needs_complete)):
            cause = f"batches of {size} leave {pluralize(rest, 'row')} of {rows:,} over"
            if self.choice and self.is_fixed and layout.feeds:
                cause += ", and the model needs complete batches"
            elif self.choice:
                cause += f", and {option('--npy')} and {option('--expect')} need complete batches"
            keep = "" if needs_complete else "keep (a short file), "
            name = worded("--last-batch", "last_batch")
            hint = f"Say what to do with {name}: {keep}drop, or pad (with zeros)"
            raise UsageError(cause, hint=hint)


class BinWriter(Writer):
    """No file stays open between writes, so that any number of columns can be written."""

    def __init__(
        self,
        layout: Layout,
        expected: Schema,
        feeds: Sequence[Feed],
        last_batch: LastBatch,
        stage: Stage,
        part: Part,
        saved: Checkpoint | None,
    ) -> None:
        self._layout, self._expected, self._last_batch = layout, expected, last_batch
        self._feeds = {feed.column: feed for feed in feeds}
        self._start = part.start
        self.rows = self._written = saved.rows if saved else 0
        self._logs = PartLogs(stage.scratch, part.number, saved.state["tapes"] if saved else {})
        self._shapes: dict[str, list[int]] = dict(saved.state["shapes"]) if saved else {}
        self._sizes: dict[str, list[int]] = dict(saved.state["sizes"]) if saved else {}
        self._waiting: list[Batch] = []
        self._waiting_rows = 0
        self._out = stage.out
        self._npy_files = saved is None or bool(saved.state.get("npy_files"))

    def write(self, encoded: Batch) -> None:
        self._waiting.append(encoded)
        self._waiting_rows += len(encoded)
        complete = self._waiting_rows - self._waiting_rows % self._layout.batch_size
        if complete:
            batch = Batch.concat(self._waiting)
            self._write_rows(batch.take(slice(complete)))
            self._waiting_rows -= complete
            self._waiting = [batch.take(slice(complete, None))] if self._waiting_rows else []

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._written, self._state())

    def finish(self) -> State:
        if self._waiting_rows:
            rows = self._start + self._written + self._waiting_rows
            self._last_batch.check(self._layout, rows)
            missing = self._layout.batch_size - self._waiting_rows
            if self._last_batch.choice != "drop":
                padding = missing if self._last_batch.choice == "pad" else 0
                self._write_rows(Batch.concat(self._waiting), padding)
        return self._state()

    def _state(self) -> State:
        return {
            "written": self._written,
            "npy_files": self._npy_files,
            "tapes": self._logs.sizes,
            "shapes": dict(self._shapes),
            "sizes": dict(self._sizes),
        }

    def _write_rows(self, batch: Batch, padding: int = 0) -> None:
        placed = (self._place(n, p, batch, padding) for n, p in enumerate(self._layout.placements))
        _create_files([files for files in placed if files is not None])
        if self._layout.has_keys:
            assert batch.row_keys is not None
            keys = objects(key.encode(errors="surrogateescape") for key in batch.row_keys)
            text, offsets = raw.encode(Column("key", "bytes"), keys)
            self._logs.append(side_file.KEY_ENDS, np.diff(offsets))
            self._logs.append(side_file.KEY_TEXT, text)
        for position, name in enumerate(self._layout.hidden.names):
            self._logs.append(side_file.hidden_section(position), batch.columns[name])
        self._written += len(batch)

    def _place(
        self, position: int, placement: Placement, batch: Batch, padding: int
    ) -> _Files | None:
        """Append one column's checksums and shapes to the logs, and return its files."""
        column, size = placement.column, self._layout.batch_size
        values = required_values(batch, column, "a .bin file")
        if isinstance(values, Ragged):
            self._check_shapes(placement, batch, values)
        if padding:
            values = _padded(column, values, padding)
        data, offsets = raw.encode(column, values)
        if placement.axes:
            shapes = values.shapes if isinstance(values, Ragged) else np.diff(offsets)
            self._logs.append(
                side_file.shapes_section(position), shapes[: len(batch)].astype("<u4")
            )
        view, cuts = data.data, [*offsets[:-1:size].tolist(), len(data)]
        contents: list[Buffer] = [view[start:stop] for start, stop in pairwise(cuts)]
        checksums = np.fromiter(map(crc32, contents), np.uint32, len(contents))
        self._logs.append(side_file.checksums_section(position), checksums)
        self._note_sizes(column, np.diff(cuts).tolist())
        if placement.pattern is None:
            self._logs.append(npy_log(position), data)
            return None
        first = (self._start + self._written) // size
        keys = None if batch.row_keys is None else batch.row_keys[::size]
        names = self._layout.file_names(placement, range(first, first + len(contents)), keys)
        if placement.npy_files:
            contents = _with_npy_headers(column, values, size, contents)
        return _Files(self._out / placement.entry, names, contents)

    def _check_shapes(self, placement: Placement, batch: Batch, rows: Ragged) -> None:
        column, size = placement.column, self._layout.batch_size
        expected = self._expected.get(column.name)
        feed = self._feeds.get(column.name)
        if feed is not None:
            shapes, firsts = np.unique(rows.shapes, axis=0, return_index=True)
            for first, shape in sorted(zip(firsts.tolist(), shapes.tolist(), strict=True)):
                with located(batch.place_of(first)):
                    feed.shape_for(column, shape, size)
        # With a model, the other columns are labels, which no runner reads as a tensor.
        is_label = bool(self._feeds) and feed is None and not placement.npy_files
        if (size > 1 and not is_label) or placement.pattern is None or expected:
            if expected and column.name not in self._shapes:
                with located(batch.place_of(0)):
                    check_expected(expected, column, rows.shapes[0].tolist(), size)
            why = option("-b" if size > 1 else "--expect" if expected else "--npy")
            known = self._shapes.get(column.name)
            self._shapes[column.name] = common_shape(batch, column, rows, known, why)
        if rows.shapes.max(initial=0) >> 32:
            raise SchemaError("an axis is longer than 2³²", place=column.place, hint="Reshape it")

    def _note_sizes(self, column: Column, sizes: list[int]) -> None:
        least, most, total = self._sizes.get(column.name, (sizes[0], 0, 0))
        self._sizes[column.name] = [min(least, *sizes), max(most, *sizes), total + sum(sizes)]


def _padded(column: Column, values: Values, count: int) -> Values:
    last = values[len(values) - 1]
    blank = np.zeros_like(last) if column.numeric else last[:0]
    return concatenate([values, stack(column.replace(optional=False), [blank] * count)])


def _with_npy_headers(
    column: Column, values: Values, batch_size: int, contents: Sequence[Buffer]
) -> list[Buffer]:
    """Put a header before each file, whose shape is that of one batch: ``[rows, …]``."""
    starts = range(0, len(values), batch_size)
    shapes = ((min(batch_size, len(values) - at), *np.shape(values[at])) for at in starts)
    pairs = zip(shapes, contents, strict=True)
    return [npy.write_header(column.numpy, shape) + content for shape, content in pairs]


def _create_files(every: Sequence[_Files]) -> None:
    """Create the files, beginning with folders that no other worker is writing to.

    The kernel creates only one file at a time in a folder.
    """
    pending, busy = deque(every), 0
    while pending:
        files = pending.popleft()
        with opened(files.folder) as folder:  # Closing it releases the lock.
            if _try_lock(folder) or busy > len(pending):
                _create_in(folder, files.names, files.contents)
                busy = 0
            else:
                pending.append(files)
                busy += 1


def _try_lock(folder: int) -> bool:
    try:
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True


def _create_in(folder: int, names: Sequence[str], contents: Sequence[Buffer]) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
    for name, content in zip(names, contents, strict=True):
        descriptor = os.open(name, flags, 0o666, dir_fd=folder)
        try:
            written = os.write(descriptor, content)
            if written < len(content):
                write_all(descriptor, content[written:], written)
        finally:
            os.close(descriptor)
