"""Packing rows as Caffe's Datums."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from tensordb.codecs import datum, pictures
from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, UsageError
from tensordb.core.schema import KEY, VARIES, Column, Schema
from tensordb.core.text import listed
from tensordb.core.wording import option, worded
from tensordb.formats.lmdb.dialects.base import Packer
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.sink import OutputSpec

_INT32 = range(-(2**31), 2**31)
_OLD_INDEX = re.compile(r"\A[0-9]{8}_")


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
