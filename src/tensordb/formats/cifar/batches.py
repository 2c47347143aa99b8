"""One file of either version of CIFAR, read as binary records, and the class names beside it."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.cifar import CIFAR_10, CIFAR_100, PIXEL_BYTES, Variant
from tensordb.codecs.pickles.stored import outline, read_in, take_rows
from tensordb.codecs.plain_data import text_of
from tensordb.core.arrays import Array, Indices
from tensordb.core.errors import FormatError, TensorDBError, UnsupportedError, notify
from tensordb.core.schema import Schema
from tensordb.core.wording import option
from tensordb.io import storage
from tensordb.io.fixed_records import read_records
from tensordb.io.pickle_files import load_file
from tensordb.io.probe import Probe
from tensordb.io.stamp import Stamp

_NO_CLASS = 255
_PIXELS = (np.uint8, PIXEL_BYTES)


class BinaryBatch:
    def __init__(self, file: Probe, variant: Variant) -> None:
        self.path, self.variant = file.path, variant
        self.length, rest = divmod(file.size, variant.record_bytes)
        if rest or not self.length:
            raise FormatError(
                f"the file is truncated: {file.size:,} bytes are not a whole number of "
                f"CIFAR-{variant.name} records of {variant.record_bytes:,}",
                place=file.path,
                hint="Copy or download it again",
            )

    def records(self, rows: Indices) -> Array:
        return read_records(self.path, 0, self.variant.record_bytes, rows)

    def class_lists(self) -> Iterator[tuple[Path, Any]]:
        """For each label, the file of its class names, and the names if it exists."""
        for path in map(self.path.with_name, self.variant.class_lists):
            text = storage.read_header_file(path) if storage.is_file(path) else None
            yield path, None if text is None else list(map(bytes.strip, text.strip().splitlines()))


class PickledBatch:
    """A dict with an array of pixels, which stays in the file, and lists of labels."""

    def __init__(self, path: Path, variant: Variant | None) -> None:
        self.path, self._stamp = path, Stamp(path)
        fields = _fields_of(path)
        self.variant = variant or (CIFAR_100 if "fine_labels" in fields else CIFAR_10)
        self._pixels = fields.get("data")
        blank = outline(self._pixels)
        if not isinstance(blank, np.ndarray) or (blank.dtype, *blank.shape[1:]) != _PIXELS:
            raise self._unlike(f"'data' as uint8 rows of {PIXEL_BYTES:,}")
        self.length = len(blank)
        labels = [self._labels_in(fields, name) for name in self.variant.pickled_labels]
        self._labels = np.stack(labels, axis=1)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pixels"}

    @cached_property
    def _pixels(self) -> Any:
        """Another process loads the file again."""
        self._stamp.check()
        return _fields_of(self.path)["data"]

    def records(self, rows: Indices) -> Array:
        return np.hstack([self._labels[rows], take_rows(self._pixels, rows)])

    def class_lists(self) -> Iterator[tuple[Path, Any]]:
        path = self.path.with_name(self.variant.pickled_class_lists)
        fields = _fields_of(path) if storage.is_file(path) else None
        for name in self.variant.pickled_labels:
            yield path, None if fields is None else fields.get(f"{name[:-1]}_names", ())

    def _labels_in(self, fields: dict[Any, Any], name: str) -> Array:
        labels = read_in(fields.get(name))
        labels = labels.tolist() if isinstance(labels, np.ndarray) else labels
        is_list = isinstance(labels, list) and len(labels) == self.length
        if not (is_list and all(isinstance(label, int | np.integer) for label in labels)):
            raise self._unlike(f"{name!r} as an integer for each picture")
        return np.array([n if 0 <= n < _NO_CLASS else _NO_CLASS for n in labels], np.uint8)

    def _unlike(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"it is not a batch of CIFAR-{self.variant.name}, which has {what}",
            place=self.path,
            hint=f"Read it with {option('--from', 'pickle')}",
        )


def _fields_of(path: Path) -> dict[Any, Any]:
    value = load_file(Probe(path)).value
    return value if isinstance(value, dict) else {}


def with_classes(batch: BinaryBatch | PickledBatch) -> Schema:
    """The schema, with the class names that are found beside a batch. The rows need none."""
    variant, schema = batch.variant, batch.variant.schema
    try:
        lists = list(batch.class_lists())
    except (TensorDBError, OSError) as error:
        notify(f"the labels have no class names: {error}")
        return schema
    for label, count, (path, names) in zip(variant.labels, variant.classes, lists, strict=True):
        are_texts = isinstance(names, list) and all(isinstance(n, str | bytes) for n in names)
        if are_texts and len(names) == len(classes := dict.fromkeys(map(text_of, names))) == count:
            schema = schema.with_column(schema[label].replace(classes=tuple(classes)))
        elif names is not None:
            notify(f"{path}: it does not list {count} classes, so {label!r} has no class names")
    return schema
