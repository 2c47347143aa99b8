"""Reading and writing Caffe's databases, which have a Datum under each key."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import datum, pictures
from tensordb.codecs.datum import FLOATS
from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, UsageError
from tensordb.core.schema import KEY, VARIES, Column, Schema, merged_shape
from tensordb.core.text import listed, pluralize
from tensordb.core.values import stack, to_cell
from tensordb.core.wording import option, worded
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common
from tensordb.formats.lmdb.dialects.common import LmdbSource, Packer
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.lmdb.row_order import find_row_order
from tensordb.formats.sink import OutputSpec
from tensordb.formats.source import ReadOptions

_SAMPLED_BYTES = 64 << 20
_ENCODED, _WIDE = "an encoded picture", "numbers wider than a byte"
_INT32 = range(-(2**31), 2**31)
_OLD_INDEX = re.compile(r"\A[0-9]{8}_")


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


class DatumPacker(Packer):
    """A `key` column follows the index in the keys, as Caffe's ``convert_imageset`` has it."""

    def __init__(self, spec: OutputSpec, options: LmdbOptions) -> None:
        super().__init__(spec, options)
        if options.compact:
            cause = f"{LmdbOptions.compact} does not apply to Caffe's Datum"
            raise UsageError(cause, hint="Leave it out")
        self._key_column = spec.schema.get(KEY.name) == KEY
        stored = spec.schema.without([KEY.name] if self._key_column else [])
        self._floats = _floats_column(stored)
        stored = stored.without([datum.FLOATS] if self._floats else [])
        self._image, self._label = _choose_columns(stored)
        _check_image(self._image)
        self.key_format = "{index:08d}_{key}" if self._key_column else "{index:08d}"
        self.has_keys = spec.has_keys or self._key_column
        self.reads_back = (
            self._image.name == "image"
            and len(self._image.shape) != 2
            and (self._label is None or (self._label.name == "label" and not self._label.optional))
            and not self._key_column
        )

    def row_keys(self, batch: Batch) -> Array | None:
        keys = batch.columns[KEY.name] if self._key_column else batch.row_keys
        if keys is None or self.options.key_format:
            return keys
        # Keys that come from Caffe have an index already, and must not gain one with each copy.
        return objects(_OLD_INDEX.sub("", key) for key in keys)

    def pack(self, batch: Batch) -> list[bytearray]:
        labels = batch.columns[self._label.name] if self._label else [None] * len(batch)
        images = batch.columns[self._image.name]
        floats = batch.columns[datum.FLOATS] if self._floats else [None] * len(batch)
        values = []
        for index, (image, label, extra) in enumerate(zip(images, labels, floats, strict=True)):
            try:
                pixels = self._checked_image(image)
                values.append(datum.encode(pixels, self._checked_label(label), extra))
            except SchemaError as error:
                raise error.at(batch.place_of(index)) from None
        return values

    def _checked_image(self, image: Any) -> Array | bytes:
        if isinstance(image, bytes) and pictures.sniff(image):
            return image
        if image is None or isinstance(image, bytes) or not image.size:
            raise SchemaError(
                "it holds no picture that Caffe could read",
                place=self._image.place,
                hint="Leave such rows out with a filter, "
                f"or give raw bytes a shape with {option('--schema')}",
            )
        _refuse_hwc(self._image, image.shape)
        pixels: Array = image if image.ndim == 3 else image[None]
        return pixels

    def _checked_label(self, label: Any) -> int | None:
        if label is None or self._label is None:
            return None
        if int(label) not in _INT32:
            raise SchemaError(
                f"{label} does not fit a Datum's int32 label",
                place=self._label.place,
                hint=f"Number the classes from 0, or write {option('--to', 'lmdb')}",
            )
        return int(label)


def _floats_column(schema: Schema) -> Column | None:
    """A `float_data` column goes into that field, if a picture of bytes leaves it free."""
    column = schema.get(datum.FLOATS)
    if column is None or column.dtype != "float32" or len(column.shape) != 1 or column.optional:
        return None
    has_picture = any(c.dtype == "bytes" or (c.dtype == "uint8" and c.shape) for c in schema)
    return column if has_picture else None


def _choose_columns(schema: Schema) -> tuple[Column, Column | None]:
    labels = [column for column in schema if column.is_integer and not column.shape]
    images = [column for column in schema if column.shape or column.dtype == "bytes"]
    if len(images) != 1 or len(labels) > 1 or len(images) + len(labels) < len(schema):
        example = worded("-c image,label", 'columns=["image", "label"]')
        raise SchemaError(
            f"a Datum holds one picture and at most one integer label, not {listed(schema)}",
            hint=f"Choose them, as in {example}, "
            f"or keep every column with {option('--to', 'lmdb')}",
        )
    return images[0], labels[0] if labels else None


def _check_image(column: Column) -> None:
    if column.dtype == "bytes" and not column.shape:
        return
    if column.dtype not in ("uint8", "float32"):
        cause = f"a Datum holds uint8 or float32, not {column.dtype}"
        raise _needs_step(column, cause, "Convert it with a step:", 'cast("float32")')
    if len(column.shape) not in (2, 3):
        cause = f"a Datum has the shape CHW or HW, not {list(column.shape)}"
        raise _needs_step(column, cause, "Give it three axes, as with", "reshape(-1, 1, 1)")
    if VARIES not in column.shape:
        _refuse_hwc(column, column.shape)


def _refuse_hwc(column: Column, shape: Sequence[int]) -> None:
    if len(shape) == 3 and shape[2] in (1, 3, 4) and min(shape[:2]) > 4:
        cause = f"the shape {list(shape)} looks like HWC, and Caffe reads CHW"
        raise _needs_step(column, cause, "Add the step", "transpose(2, 0, 1)")


def _needs_step(column: Column, cause: str, advice: str, call: str) -> SchemaError:
    step = option("-s", f"{column.in_steps} |= {call}")
    return SchemaError(cause, place=column.place, hint=f"{advice} {step}")
