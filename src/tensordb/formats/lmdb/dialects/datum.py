"""Caffe's databases: a Datum under each key."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import datum
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, notify
from tensordb.core.schema import VARIES, Column, Schema, merged_shape
from tensordb.core.source import ReadOptions, Source
from tensordb.core.values import stack, to_cell
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.datum_packer import DatumPacker
from tensordb.formats.lmdb.row_order import find_row_order

PACKER = DatumPacker

_SAMPLED_BYTES = 64 << 20
_ENCODED, _WIDE = "an encoded picture", "numbers wider than a byte"


class _Outline(NamedTuple):
    """What a schema needs to know of one Datum."""

    kind: str
    shape: tuple[int, ...]
    labelled: bool

    @classmethod
    def of(cls, row: datum.Datum) -> _Outline:
        if isinstance(row.image, bytes):
            return cls(_ENCODED if row.encoded else _WIDE, (), row.label is not None)
        return cls(row.image.dtype.name, row.image.shape, row.label is not None)


class DatumSource(common.ForeignSource):
    def __init__(self, database: Database, declared: Schema) -> None:
        order = find_row_order(database, common.BOOKKEEPING)
        outlines, complete = common.sample_rows(
            order,
            lambda value: _Outline.of(datum.decode(value)),
            _SAMPLED_BYTES,
            common.BOOKKEEPING,
        )
        kinds = Counter(outline.kind for outline in outlines)
        self._kind = max(kinds, key=kinds.__getitem__, default=_ENCODED)
        shapes = {outline.shape for outline in outlines if outline.kind == self._kind}
        columns = [_image_column(self._kind, shapes, declared.get("image"))]
        labelled = {outline.labelled for outline in outlines}
        label = declared.get("label")
        if labelled != {False} or (label and label.optional and not complete):
            optional = label.optional if label else False in labelled
            columns.append(Column("label", label.dtype if label else "int32", (), optional))
        faults = common.count_faults(database, order.length)
        super().__init__("datum", order, Schema(columns), faults, keyed=not order.plain)
        if self._kind == _WIDE and "image" not in declared:
            notify(
                f"{self.path}: its Datums hold {_WIDE}, so 'image' is left as bytes. "
                "Give their dtype and shape, as in --schema 'image=float32[3,32,32]'"
            )

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        schema = self.schema.select(columns)
        rows = [datum.decode(value) for _, value in items if columns]
        if "label" not in self.schema and any(row.label is not None for row in rows):
            raise _unlike("a label", "none", "label=int32?")
        cells = {"image": self._images, "label": self._labels}
        return Batch.of(schema, {c.name: cells[c.name](c, rows) for c in schema}, len(items))

    def _images(self, column: Column, rows: Sequence[datum.Datum]) -> Any:
        for kind, shape, _ in set(map(_Outline.of, rows)):
            if kind != self._kind:
                raise RecordError(
                    f"it holds {kind}, but the other rows hold {self._kind}",
                    or_skip=True,
                )
            if not column.admits(shape):
                cure = f"image={kind}[-1,-1,-1]"
                raise _unlike(f"the shape {list(shape)}", str(list(column.shape)), cure)
        return stack(column, [row.image for row in rows])

    def _labels(self, column: Column, rows: Sequence[datum.Datum]) -> Any:
        labels = [row.label for row in rows]
        if not column.optional and None in labels:
            raise _unlike("no label", "one", "label=int32?")
        if column.layout == "int32":
            return np.array(labels, np.int32)
        return stack(column, [to_cell(column, label) for label in labels])

    def details(self) -> dict[str, Any]:
        return {**super().details(), "encoded": self._kind == _ENCODED}


def matches(database: Database) -> bool:
    return common.mostly(database, _is_datum)


def open_source(database: Database, options: ReadOptions) -> Source:
    if len(database) and not any(_is_datum(value) for _, value in database.sample(64)):
        raise common.wrong_dialect(database, "datum", "its values are not Caffe Datums")
    return DatumSource(database, options.schema)


def _is_datum(value: bytes) -> bool:
    """It begins with `channels`, or with `data` where the sizes are left out."""
    return value.startswith((b"\x08", b"\x22")) and common.attempt(datum.decode, value) is not None


def _image_column(kind: str, shapes: set[tuple[int, ...]], declared: Column | None) -> Column:
    if kind in (_ENCODED, _WIDE):
        return Column("image", "bytes")
    if declared is not None:  # It says what a sample of the rows could only suggest.
        return Column("image", kind, (VARIES,) * 3)
    return Column("image", kind, merged_shape(*shapes))


def _unlike(own: str, usual: str, declaration: str) -> RecordError:
    return RecordError(
        f"it has {own}, but the schema has {usual}", cure=f"Declare it: --schema '{declaration}'"
    )
