"""Caffe's databases: a Datum under each key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import datum
from tensordb.codecs.datum import FLOATS
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.schema import VARIES, Column, Schema, merged_shape
from tensordb.core.text import pluralize
from tensordb.core.values import stack, to_cell
from tensordb.core.wording import option
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.base import LmdbSource
from tensordb.formats.lmdb.row_order import find_row_order
from tensordb.formats.source import ReadOptions

_SAMPLED_BYTES = 64 << 20
_ENCODED, _WIDE = "an encoded picture", "numbers wider than a byte"


class _Outline(NamedTuple):
    """What a schema needs to know of one Datum."""

    kind: str
    shape: tuple[int, ...]
    labels: int
    floats: int
    """How many numbers `float_data` has beside the picture."""

    @classmethod
    def of(cls, row: datum.Datum) -> _Outline:
        counts = len(row.labels), len(row.floats)
        if isinstance(row.image, bytes):
            return cls(_ENCODED if row.encoded else _WIDE, (), *counts)
        return cls(row.image.dtype.name, row.image.shape, *counts)


class DatumSource(LmdbSource):
    def __init__(self, database: Database, declared: Schema) -> None:
        order = find_row_order(database)
        self.path = database.path
        self._unread: set[int] = set()
        outlines, complete = common.sample_rows(
            order, lambda value: _Outline.of(self._decoded(value)), _SAMPLED_BYTES
        )
        kinds = Counter(outline.kind for outline in outlines)
        self._kind = max(kinds, key=kinds.__getitem__, default=_ENCODED)
        shapes = {outline.shape for outline in outlines if outline.kind == self._kind}
        columns = [_image_column(self._kind, shapes, declared.get("image"))]
        if label := _label_column({o.labels for o in outlines}, declared.get("label"), complete):
            columns.append(label)
        floats = {outline.floats for outline in outlines}
        if any(floats) or (FLOATS in declared and not complete):
            size = VARIES if FLOATS in declared or len(floats) > 1 else max(floats)
            columns.append(Column(FLOATS, "float32", (size,)))
        problems = common.count_problems(database, order.length)
        super().__init__("datum", order, Schema(columns), problems, keyed=not order.plain)
        if self._kind == _WIDE and "image" not in declared:
            example = option("--schema", "image=float32[3,32,32]")
            self.note(
                f"its Datums hold {_WIDE}, so 'image' is left as bytes. "
                f"Give their dtype and shape, as in {example}"
            )

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        rows = [self._decoded(value) for _, value in items if columns]
        if "label" not in self.schema and any(row.labels for row in rows):
            raise _unlike("a label", "none", "label=int32?")
        if FLOATS not in self.schema and any(len(row.floats) for row in rows):
            raise _unlike(FLOATS, "none", f"{FLOATS}=float32[-1]")
        cells = {"image": self._images, "label": self._labels, FLOATS: self._floats}
        return Batch.of(schema, {c.name: cells[c.name](c, rows) for c in schema}, len(items))

    def _decoded(self, value: bytes) -> datum.Datum:
        row = datum.decode(value)
        for number in sorted(row.unread - self._unread):
            self._unread.add(number)
            self.note(
                f"field {number} of its Datums is not one of Caffe's, and is left out. "
                f"{option('--from', 'lmdb:raw')} gives the complete values"
            )
        return row

    def _images(self, column: Column, rows: Sequence[datum.Datum]) -> Any:
        for kind, shape, *_ in set(map(_Outline.of, rows)):
            if kind != self._kind:
                cause = f"it holds {kind}, but the other rows hold {self._kind}"
                raise RecordError(cause, kind="unsupported", or_skip=True)
            if not column.admits(shape):
                hint = f"image={kind}[-1,-1,-1]"
                raise _unlike(f"the shape {list(shape)}", str(list(column.shape)), hint)
        return stack(column, [row.image for row in rows])

    def _labels(self, column: Column, rows: Sequence[datum.Datum]) -> Any:
        for count in {len(row.labels) for row in rows}:
            if not (column.admits((count,)) if column.shape else count <= 1):
                raise _unlike(pluralize(count, "label"), column.layout, "label=int32[-1]")
        if column.shape:
            return stack(column, [to_cell(column, np.array(row.labels, np.int32)) for row in rows])
        labels = [row.labels[0] if row.labels else None for row in rows]
        if not column.optional and None in labels:
            raise _unlike("no label", "one", "label=int32?")
        if column.layout == "int32":
            return np.array(labels, np.int32)
        return stack(column, [to_cell(column, label) for label in labels])

    def _floats(self, column: Column, rows: Sequence[datum.Datum]) -> Any:
        for shape in {row.floats.shape for row in rows}:
            if not column.admits(shape):
                own = f"{pluralize(shape[0], 'number')} in {FLOATS}"
                raise _unlike(own, column.layout, f"{FLOATS}=float32[-1]")
        return stack(column, [row.floats for row in rows])

    def details(self) -> dict[str, Any]:
        return {**super().details(), "encoded": self._kind == _ENCODED}


def matches(database: Database) -> bool:
    return common.mostly(database, datum.is_datum)


def open_source(database: Database, options: ReadOptions) -> LmdbSource:
    common.require_values(database, "datum", datum.is_datum, "Caffe Datums")
    return DatumSource(database, options.schema)


def _label_column(counts: set[int], declared: Column | None, complete: bool) -> Column | None:
    """`counts` are the numbers of labels in the sampled rows. Multi-label forks store several."""
    dtype = declared.dtype if declared else "int32"
    if declared and declared.varies:
        return Column("label", dtype, (VARIES,))
    if max(counts, default=0) > 1:
        return Column("label", dtype, (VARIES if len(counts) > 1 else max(counts),))
    if counts == {0} and not (declared and declared.optional and not complete):
        return None
    return Column("label", dtype, (), declared.optional if declared else 0 in counts)


def _image_column(kind: str, shapes: set[tuple[int, ...]], declared: Column | None) -> Column:
    if kind in (_ENCODED, _WIDE):
        return Column("image", "bytes")
    if declared is not None:  # It says what a sample of the rows could only suggest.
        return Column("image", kind, (VARIES,) * 3)
    return Column("image", kind, merged_shape(*shapes))


def _unlike(own: str, usual: str, declaration: str) -> RecordError:
    return RecordError(
        f"it has {own}, but the schema has {usual}",
        hint=f"Declare it: {option('--schema', declaration)}",
        kind="unsupported",
    )
