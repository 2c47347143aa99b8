"""Writing results under the names that a runner would give them."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tensordb.core.arrays import raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.schema import Schema, merged_shape
from tensordb.formats import manifest
from tensordb.formats.base.naming import FileNames
from tensordb.formats.base.result_records import (
    INPUT_ROWS,
    ResultRecord,
    record_if_intact,
    result_name,
)
from tensordb.formats.base.sink_checks import required_values
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, State, Writer
from tensordb.io.append_log import AppendLog
from tensordb.io.files import require_all_kept, require_kept

_LOG = "files.jsonl"
"""Has a line for each row: its stem, its two `INPUT_ROWS`, and the shape of each output."""


class ResultsSink(Sink):
    synced = False
    encodes_quickly = True

    def stored_fingerprint(self) -> str | None:
        record = record_if_intact(self.path)
        return None if record is None else record.fingerprint

    def footprint(self) -> tuple[int, int]:
        return super().footprint()[0], (self.spec.rows or 0) * len(self.spec.schema) + 1

    def prepare(self, stage: Stage) -> None:
        (stage.out / self.path.name).mkdir(exist_ok=True)

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        saved = saved or Checkpoint(0, {"log": 0, "bytes": 0})
        return _ResultsWriter(stage.out / self.path.name, stage.scratch / _LOG, self.spec, saved)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        folder, log, [part] = stage.out / self.path.name, stage.scratch / _LOG, parts
        stems: dict[str, int] = {}
        shapes: dict[str, list[list[int]]] = {c.name: [] for c in self.spec.schema if c.varies}
        rows, batch_size = 0, 1
        if part.rows:
            require_kept(log, part.state["log"])
            with log.open("rb") as lines:
                for row, (stem, held, padded, own) in zip(
                    range(part.rows), map(json.loads, lines), strict=False
                ):
                    if (first := stems.setdefault(stem, row)) != row:
                        cause = f"rows {first} and {row} would both be {result_name(stem, 0)}"
                        raise SchemaError(cause, hint="Give the rows keys with different stems")
                    rows, batch_size = rows + held, max(batch_size, padded)
                    for known, shape in zip(shapes.values(), own, strict=True):
                        known.append(known[-1] if known[-1:] == [shape] else shape)
        described = folder / manifest.FILE_NAME
        described.unlink(missing_ok=True)
        require_all_kept(folder, part.rows * len(self.spec.schema), part.state["bytes"])
        outputs = self._outputs(shapes)
        shapes = {name: known for name, known in shapes.items() if outputs[name].varies}
        record = ResultRecord(outputs, list(stems), shapes, rows, batch_size, self.spec.fingerprint)
        described.write_bytes(record.dump())
        return [self.path.name]

    def _outputs(self, shapes: dict[str, list[list[int]]]) -> Schema:
        """A model's dynamic axes are fixed in the record, where all the files agree on them."""
        columns = [column.replace(optional=False) for column in self.spec.schema]
        if INPUT_ROWS.name not in self.spec.hidden:
            return Schema(columns)
        return Schema(
            c.replace(shape=merged_shape(*shapes[c.name])) if shapes.get(c.name) else c
            for c in columns
        )


class _ResultsWriter(Writer):
    def __init__(self, folder: Path, log: Path, spec: OutputSpec, saved: Checkpoint) -> None:
        self._folder, self._schema = folder, spec.schema
        self._stems = FileNames("{stem}" if spec.has_keys else "{index:07d}", "")
        self._log = AppendLog(log, saved.state["log"])
        self.rows = self._written = saved.rows
        self._bytes = saved.state["bytes"]

    def write(self, encoded: Batch) -> None:
        keys = None if encoded.row_keys is None else encoded.row_keys.tolist()
        stems = self._stems.names(range(self._written, self._written + len(encoded)), keys)
        counts = encoded.columns.get(INPUT_ROWS.name, np.ones((len(encoded), 2), int)).tolist()
        outputs = [required_values(encoded, column, "a result file") for column in self._schema]
        lines = []
        for stem, count, *arrays in zip(stems, counts, *outputs, strict=True):
            for output, array in enumerate(arrays):
                data = raw_bytes(np.asarray(array)).data
                self._bytes += (self._folder / result_name(stem, output)).write_bytes(data)
            shapes = [a.shape for a, c in zip(arrays, self._schema, strict=True) if c.varies]
            lines.append(json.dumps([stem, *count, shapes]) + "\n")
        self._log.append("".join(lines).encode())
        self._written += len(encoded)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._written, self.finish())

    def finish(self) -> State:
        return {"log": self._log.size, "bytes": self._bytes}
