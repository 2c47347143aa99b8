"""A COCO results file beside the pictures that it is about."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, UsageError, reading
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column, Schema
from tensordb.evaluation.results.result_layout import RESULT, TRUTH
from tensordb.formats.base.naming import cautious_stem_of
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import Source, View, read_in_room
from tensordb.io.json_files import JsonReader, open_json

_DETECTIONS = Column(RESULT, "float64", (-1, 6))
_IMAGE_ID = "image_id"
_ENTRY = '{"image_id": 1, "category_id": 3, "bbox": [x, y, width, height], "score": 0.9}'


class CocoResults(View):
    """The columns of `source`, with each picture's detections as `result`, and `truth`."""

    checks_room = True

    def __init__(self, source: Source, column: str, path: Path) -> None:
        super().__init__(source)
        self._column, self._path = column, path
        truth = source.schema[column].replace(name=TRUTH)
        self.schema, self.hidden = source.schema.with_column(truth), Schema()
        self.schema = self.schema.with_column(_DETECTIONS)
        with reading(path):
            self._detections = _read(path, _rows_by_id(source), source)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        origins = {name: self._column if name == TRUTH else name for name in columns}
        stored = [name for name in dict.fromkeys(origins.values()) if name != RESULT]
        batch = read_in_room(self.inner[0], rows, stored)
        values = {
            name: self._detections[rows] if name == RESULT else batch.columns[origin]
            for name, origin in origins.items()
        }
        return batch.recast(self.schema.select(columns), values)

    def files(self) -> Iterator[Path]:
        yield from super().files()
        yield self._path

    def result_path(self, row: int) -> Path:
        """All rows share one file, so the picture's name says more."""
        keys = self.inner[0].read(np.array([row]), ()).row_keys
        return self._path if keys is None else Path(keys[0])


def _rows_by_id(source: Source) -> dict[str, int]:
    """Pictures are known by their ids or, where they have none, by the stems of their names."""
    if _IMAGE_ID in source.schema:
        batches = read_in_runs(source, [_IMAGE_ID])
        ids = [str(each) for batch in batches for each in batch[_IMAGE_ID].tolist()]
    elif source.has_keys:
        keys: Any = (batch.row_keys for batch in read_in_runs(source, ()))
        ids = [cautious_stem_of(key) for run in keys for key in run]
    else:
        cause = f"it has neither keys nor a column {_IMAGE_ID!r}, by which detections name pictures"
        raise UsageError(cause, place=source.path, hint="Give the COCO annotations as the truth")
    rows = {name: row for row, name in enumerate(ids)}
    if len(rows) < len(ids):
        cause = "several of its pictures have the same id"
        raise UsageError(cause, place=source.path, hint="Give one set of annotations")
    return {name.lstrip("0"): row for name, row in rows.items() if name.isdecimal()} | rows


def _read(path: Path, rows: dict[str, int], source: Source) -> Ragged:
    owners, numbers = array("q"), array("d")
    with open_json(path) as reader:
        if reader.peek() != "[":
            raise _not_a_detection(reader)
        for _ in reader.elements():
            match reader.value():
                case {"image_id": picture, "category_id": label, "score": score, "bbox": [*box]}:
                    if len(box) != 4 or {*map(type, (*box, score, label))} - {int, float}:
                        raise _not_a_detection(reader)
                case _:
                    raise _not_a_detection(reader)
            if str(picture) not in rows:
                cause = (
                    f"it has a detection for the picture {picture!r:.40}, which {source.path} lacks"
                )
                raise UsageError(cause, place=reader.place, hint="Give the matching annotations")
            owners.append(rows[str(picture)])
            try:
                numbers.extend((*box, score, label))
            except OverflowError:
                raise _not_a_detection(reader) from None
    found = np.array(numbers).reshape(-1, 6)[np.argsort(owners, kind="stable")]
    found[:, 2:4] += found[:, :2]
    counts = np.bincount(np.array(owners), minlength=len(source))
    return Ragged(found.reshape(-1), np.column_stack([counts, np.full(len(source), 6)]))


def _not_a_detection(reader: JsonReader) -> FormatError:
    hint = f"Give a folder of results, or a COCO results file: a list of {_ENTRY}"
    return FormatError("this is not a list of detections", place=reader.place, hint=hint)
