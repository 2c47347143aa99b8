"""Writing an export: a folder of files for each column, a manifest and a side file."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs import npy, raw
from tensordb.core.arrays import Array, Indices, runs_of
from tensordb.core.errors import notify
from tensordb.core.location import Location
from tensordb.core.urls import shown
from tensordb.formats import manifest
from tensordb.formats.base.raw_files import is_bin_name
from tensordb.formats.base.sink_checks import shapes_differ
from tensordb.formats.bin import for_model, runners, side_file
from tensordb.formats.bin.expect import check_expected, parse_expected
from tensordb.formats.bin.format import SIDE_FILE, BinOptions
from tensordb.formats.bin.info_list import info_lines, listed_inputs
from tensordb.formats.bin.owned import ExportFolder
from tensordb.formats.bin.placements import Layout, Placement
from tensordb.formats.bin.side_file import PartLogs, npy_log
from tensordb.formats.bin.writer import BinWriter, LastBatch
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Stage, Writer
from tensordb.io import storage
from tensordb.io.files import no_longer_complete, require_all_kept
from tensordb.io.probe import Probe

# A part is worth its overhead from this many files or bytes, and a job needs no more than so many.
_PART_FILES = 2048
_PART_BYTES = 16 << 20
_MOST_PARTS = 4096
_BLOCK_BYTES = 4096


class BinSink(ExportFolder):
    def __init__(self, path: Path, spec: OutputSpec, options: BinOptions) -> None:
        super().__init__(path, spec)
        self.options = options
        self.layout = Layout.choose(spec, options)
        self.entries = [SIDE_FILE, *(placement.entry for placement in self.layout.placements)]
        if self.layout.info:
            listed_inputs(self.layout, path)
            self.entries.append(self.layout.info)
        self.replaces_namesakes = any(
            p.names.by_stem or p.names.is_fixed for p in self.layout.folders()
        )
        self._expected = parse_expected(options.expect, spec.schema)
        for expected in self._expected:
            column = spec.schema[expected.name]
            shape = None if column.varies else column.shape
            check_expected(expected, column, shape, self.layout.batch_size)
        self._feeds = for_model.feeds_of(spec)
        for_model.check_fixed_shapes(self._feeds, spec.schema, self.layout.batch_size)
        is_fixed = bool(len(self._expected) or spec.settings.get("batch_size"))
        self._last_batch = LastBatch(options.last_batch, is_fixed)
        if spec.rows is not None:
            self._last_batch.check(self.layout, spec.rows)
            for placement in self.layout.folders():
                placement.names.check_count(spec.rows // self.layout.batch_size)

    def owned_files(self) -> Iterator[str | Path]:
        """What the manifest lists, and what the model zoo's script for this job would leave."""
        in_manifest = set(super().owned_files())
        yield from in_manifest
        for placement in self.layout.placements:
            entry = self.path / placement.entry
            if placement.pattern is not None:
                yield from filter(is_bin_name, placement.names.numbered_files(entry, in_manifest))
            elif storage.is_file(entry) and Probe(entry).head.startswith(npy.MAGIC):
                yield entry

    def planned_files(self, keys: Iterable[str | None]) -> Iterator[Path]:
        layout = self.layout
        for file, key in enumerate(islice(keys, 0, None, layout.batch_size)):
            for placement in layout.folders():
                yield self.path / placement.entry / layout.file_names(placement, [file], [key])[0]

    def stored_fingerprint(self) -> str | None:
        """None for an export with raw bytes under `.npy` names, as older releases wrote them."""
        requires = manifest.peek_manifest(self.path / manifest.FILE_NAME).get("requires")
        is_outdated = self.layout.requires() and requires == []
        return None if is_outdated else super().stored_fingerprint()

    def footprint(self) -> tuple[int, int]:
        size = self.layout.batch_size
        files = (self.spec.rows or 0) // size
        total = 0
        for placement in self.layout.placements:
            file_bytes = (placement.column.nbytes or 0) * size
            blocks = -(-file_bytes // _BLOCK_BYTES) * _BLOCK_BYTES
            total += files * (file_bytes if placement.pattern is None else blocks)
        return total, files * len(list(self.layout.folders())) + 2

    def plan(self) -> list[Part]:
        rows, size = self.spec.rows, self.layout.batch_size
        if not rows:
            return super().plan()
        file_bytes = size * sum(column.nbytes or 1 for column in self.spec.schema)
        files = max(min(_PART_FILES, _PART_BYTES // file_bytes), rows // size // _MOST_PARTS + 1)
        starts = range(0, rows, files * size)
        return [Part(n, start, min(start + starts.step, rows)) for n, start in enumerate(starts)]

    def prepare(self, stage: Stage) -> None:
        for placement in self.layout.folders():
            (stage.out / placement.entry).mkdir(exist_ok=True)

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        return BinWriter(
            self.layout, self._expected, self._feeds, self._last_batch, stage, part, saved
        )

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        layout = self.layout
        if layout.requires() and not all(part.state.get("npy_files") for part in parts):
            raise no_longer_complete(
                self.path, "an older release began its .npy files without headers"
            )
        logs = [PartLogs(stage.scratch, n, part.state["tapes"]) for n, part in enumerate(parts)]
        rows, files = self._counts(parts)
        for position, placement in enumerate(layout.placements):
            shape = _agreed_shape(placement, parts)
            if placement.pattern is None:
                with (stage.out / placement.entry).open("wb") as file:
                    stacked = (files, layout.batch_size, *shape)
                    file.write(npy.write_header(placement.column.numpy, stacked))
                    file.writelines(_joined(logs, npy_log(position)))
        sections = side_file.write_side_file(stage.out / SIDE_FILE, self._sections(logs))
        side = side_file.SideFile(stage.out / SIDE_FILE, sections, True)
        self._check_names(side, files)
        if layout.info:
            with (stage.out / layout.info).open("w", encoding="utf-8") as info:
                info.writelines(info_lines(layout, self.path, side, files))
        summary = self.summary(parts)
        totals = {
            "padded_rows": summary["padded_rows"],
            "batches": files,
            "bytes": summary["bytes"],
        }
        fields = {"rows": rows, **totals, **layout.to_json(), "sections": sections}
        fields["options"] = {k: v for k, v in sorted(self.options.given.items()) if k != "model"}
        return self.write_manifest(stage, layout.requires(), **fields)

    def check_staged(self, stage: Stage, parts: Sequence[Checkpoint]) -> None:
        _, files = self._counts(parts)
        for placement in self.layout.folders():
            require_all_kept(stage.out / placement.entry, files, _sizes(placement, parts)[2])

    def is_kept(self, rows: Indices, written: int) -> Array:
        if self.options.last_batch == "drop":
            return rows < written
        return super().is_kept(rows, written)

    def summary(self, parts: Sequence[Checkpoint]) -> dict[str, Any]:
        rows, files = self._counts(parts)
        size = self.layout.batch_size
        inputs = []
        for placement in self.layout.placements:
            column, (least, most, total) = placement.column, _sizes(placement, parts)
            shape = _agreed_shape(placement, parts, column.shape)
            if column.numeric and shape.count(-1) == 1 and least == most and rows:
                shape = list(raw.fit_shape(column, shape, most // column.numpy.itemsize))
            stacked = placement.pattern is None
            inputs.append(
                {
                    "column": column.name,
                    "path": shown(os.fspath(self.path / placement.entry)),
                    "dtype": column.dtype,
                    "shape": [files, size, *shape] if stacked else [size, *shape],
                    "files": 1 if stacked else files,
                    "file_bytes": [total, total] if stacked else [least, most],
                }
            )
        return {
            "rows": rows,
            "files": sum(entry["files"] for entry in inputs),
            "bytes": sum(_sizes(placement, parts)[2] for placement in self.layout.placements),
            "dropped_rows": sum(part.rows for part in parts) - rows,
            "padded_rows": -rows % size if self.options.last_batch == "pad" else 0,
            "inputs": inputs,
            **(for_model.how_to_run(self.spec, self.layout, inputs) if self._feeds else {}),
        }

    def _counts(self, parts: Sequence[Checkpoint]) -> tuple[int, int]:
        rows = sum(part.state["written"] for part in parts)
        return rows, -(-rows // self.layout.batch_size)

    def _sections(self, logs: Sequence[PartLogs]) -> dict[str, Iterable[bytes]]:
        names = []
        for position, placement in enumerate(self.layout.placements):
            names.append(side_file.checksums_section(position))
            if placement.axes:
                names.append(side_file.shapes_section(position))
        names += map(side_file.hidden_section, range(len(self.layout.hidden)))
        sections: dict[str, Iterable[bytes]] = {name: _joined(logs, name) for name in names}
        if self.layout.has_keys:
            sections[side_file.KEY_ENDS] = _running_totals(_joined(logs, side_file.KEY_ENDS))
            sections[side_file.KEY_TEXT] = _joined(logs, side_file.KEY_TEXT)
        return sections

    def _check_names(self, side: side_file.SideFile, files: int) -> None:
        layout, size = self.layout, self.layout.batch_size
        warnings = [
            *layout.unused_options(self.options),
            *runners.check_folders(layout, self.path),
            *runners.check_mode(side.path, self.path),
        ]
        # Of the columns that share a pattern, one of numbers is what a runner reads.
        folders = sorted(layout.folders(), key=lambda placement: placement.column.numeric)
        for placement in {p.pattern: p for p in folders}.values():
            runs = runners.files_to_check(layout, files)
            if placement.names.by_stem:
                runs = ((run.tolist(), side.keys(run * size).tolist()) for run in runs_of(files))
            warnings += runners.check_names(layout, placement, runs)
        for warning in dict.fromkeys(warnings):
            notify(warning)


def _joined(logs: Sequence[PartLogs], name: str) -> Iterator[bytes]:
    return chain.from_iterable(part.pieces(name) for part in logs)


def _running_totals(pieces: Iterable[bytes]) -> Iterator[bytes]:
    total = 0
    for piece in pieces:
        ends = raw.decode_elements(np.int64, piece).cumsum() + total
        total = int(ends[-1])
        yield ends.astype("<i8").tobytes()


def _agreed_shape(
    placement: Placement, parts: Sequence[Checkpoint], unknown: Sequence[int] | None = None
) -> list[int]:
    """The shape of a column's rows. Raises if parts that each need one shape disagree on it."""
    column, agreed, start = placement.column, None, 0
    for part in parts:
        shape = part.state["shapes"].get(column.name, agreed)
        if agreed is not None and shape != agreed:
            raise shapes_differ(column, Location.of(row=start), shape, agreed, "this export")
        agreed, start = shape, start + part.rows
    return list(agreed or unknown or (max(size, 0) for size in column.shape))


def _sizes(placement: Placement, parts: Sequence[Checkpoint]) -> tuple[int, int, int]:
    """The bytes of a column's smallest file, of its largest, and of all."""
    noted = [part.state["sizes"].get(placement.column.name) for part in parts]
    least, most, total = zip(*([sizes for sizes in noted if sizes] or [(0, 0, 0)]), strict=True)
    return min(least), max(most), sum(total)
