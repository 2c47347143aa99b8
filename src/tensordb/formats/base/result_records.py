"""The manifest that `infer` leaves beside its results, from which others learn their layouts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError, reading
from tensordb.core.schema import Column, Schema
from tensordb.formats import manifest
from tensordb.formats.base.naming import is_plain_name
from tensordb.io import storage

RESULTS_FORMAT = "results"
INPUT_ROWS = Column("input_rows", "int64", (2,))
"""For each input file: how many rows it held, and how many with its padding."""


@dataclass(frozen=True)
class ResultRecord:
    outputs: Schema
    """The layout of a complete file of each output, and so with the batch axis."""
    stems: list[str]
    shapes: dict[str, list[list[int]]]
    """For each output whose shape varies, that of each file."""
    rows: int
    """How many rows the inputs had, without padding."""
    batch_size: int
    fingerprint: str

    def files(self, folder: Path) -> Iterator[Path]:
        yield folder / manifest.FILE_NAME
        for stem in self.stems:
            yield from (folder / result_name(stem, k) for k in range(len(self.outputs)))

    def dump(self) -> bytes:
        fields: dict[str, Any] = {**vars(self), "outputs": self.outputs.to_json()}
        return manifest.dump_manifest(RESULTS_FORMAT, (), fields) + b"\n"


def result_name(stem: str, output: int) -> str:
    return f"{stem}_{output}.bin"


def has_record(folder: Path) -> bool:
    return manifest.peek_manifest(folder / manifest.FILE_NAME).get("format") == RESULTS_FORMAT


def read_record(folder: Path, check: bool = True) -> ResultRecord:
    place = folder / manifest.FILE_NAME
    with reading(place):
        fields = manifest.load_manifest(storage.read_header_file(place), place, (), check)
    with manifest.manifest_errors(place):
        outputs, stems = Schema.from_json(fields["outputs"]), list(fields["stems"])
        shapes = {c.name: fields["shapes"][c.name] for c in outputs if c.varies}
        if not all(is_plain_name(result_name(stem + "", 0)) for stem in stems):
            raise ValueError("a stem is not a plain name")
        for column in outputs:
            own = shapes.get(column.name, [column.shape] * len(stems))
            fits = (column.admits(list(map(manifest.whole_number, shape))) for shape in own)
            if not (column.numeric and len(own) == len(stems) and all(fits)):
                raise ValueError(f"the files cannot be {column}")
        rows, size = manifest.whole_number(fields["rows"]), fields["batch_size"]
        return ResultRecord(
            outputs, stems, shapes, rows, manifest.whole_number(size, 1), fields["fingerprint"]
        )


def record_if_intact(folder: Path) -> ResultRecord | None:
    """For deciding what may be replaced: a damaged manifest accounts for nothing."""
    try:
        return read_record(folder) if has_record(folder) else None
    except FormatError:
        return None
