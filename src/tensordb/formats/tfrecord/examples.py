"""tf.Example records to columns. A record is a map from names to flat lists of one kind."""

from __future__ import annotations

import math
from collections import Counter

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.errors import RecordError
from tensordb.core.inference.survey import ColumnSurvey
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import Values, to_elements, with_gaps
from tensordb.formats.tfrecord.columns import shape_column
from tensordb.formats.tfrecord.wire import DTYPES, KINDS, REWRITE, Features


class Survey:
    """Works out the schema that holds all the records that it is shown."""

    def __init__(self) -> None:
        self.records = 0
        self._seen: Counter[tuple[bytes, int, int]] = Counter()

    def add(self, features: Features, records: int) -> None:
        self.records += records
        kinds, counts = features.kinds.tolist(), features.counts.tolist()
        self._seen.update(zip(features.names, kinds, counts, strict=True))

    def kindless(self) -> set[str]:
        """The names of the features that no record gives a kind."""
        with_kind = {name for name, kind, _ in self._seen if kind}
        return {name.decode() for name, _, _ in self._seen if name not in with_kind}

    def schema(self) -> Schema:
        """Columns come by name, since a protobuf map has no order."""
        by_name: dict[str, dict[str, _Lists]] = {}
        for (name, kind, length), records in self._seen.items():
            by_kind = by_name.setdefault(name.decode(), {})
            if dtype := DTYPES.get(kind):
                by_kind.setdefault(dtype, _Lists(name.decode())).add((dtype, length, records))
        return Schema(self._column(name, by_name[name]) for name in sorted(by_name))

    def _column(self, name: str, by_kind: dict[str, _Lists]) -> Column:
        if not by_kind:
            return Column(name, "bytes", optional=True)
        # Where records disagree, the commonest kind is the column's and the rest are bad rows.
        lists = by_kind[max(sorted(by_kind), key=lambda kind: by_kind[kind].present)]
        lists.present = sum(other.present for other in by_kind.values())
        column = lists.column(self.records)
        return column.replace(shape=()) if column.shape == (1,) else column


class _Lists(ColumnSurvey):
    """The lists of one kind in one feature."""

    def add(self, value: tuple[str, int, int]) -> None:
        dtype, length, records = value
        self.widen(dtype, (length or VARIES,))
        self.present += records


def decode_column(
    features: Features, rows: Indices, stored: str, wanted: Column, has_shapes: bool = False
) -> Values:
    """Some rows of a feature whose lists have the dtype `stored`, in the layout of `wanted`.

    `has_shapes` says that the file is tensordb's, and so has any `shape_column` that is needed.
    """
    found = features.find(wanted.name, rows)
    kinds = np.zeros(len(rows), np.uint8)
    kinds[found >= 0] = features.kinds[found[found >= 0]]
    missing = kinds == 0
    if (kinds[~missing] != KINDS[stored]).any():
        other = DTYPES[min(set(kinds.tolist()) - {0, KINDS[stored]})]
        cause = f"it is {other} here and {stored} in other records"
        raise RecordError(cause, place=wanted.place, hint=REWRITE, kind="unsupported", or_skip=True)
    if missing.any() and not wanted.optional:
        raise RecordError(
            "the record lacks it", place=wanted.place, hint="Declare it optional, with a final ?"
        )
    if missing.all():
        return objects([None] * len(rows))
    required = wanted.replace(optional=False) if wanted.optional else wanted
    elements, counts = _elements(features, found[~missing], stored, required)
    if has_shapes and (shapes := shape_column(required)):
        stored_shapes = decode_column(features, rows[~missing], "int64", shapes)
        values: Values = _with_shapes(required, elements, counts, np.asarray(stored_shapes))
    else:
        values = _shaped(required, elements, counts)
    return with_gaps(values, missing) if wanted.optional else values


def _elements(
    features: Features, found: Indices, stored: str, wanted: Column
) -> tuple[Array, Indices]:
    """All the values of some lists, and how many each has."""
    if not wanted.numeric:
        texts = features.values(found)
        is_bytes = wanted.dtype == "bytes"
        decoded = texts if is_bytes else (raw.decode_text(wanted, text) for text in texts)
        return objects(decoded), features.counts[found]
    content, sizes = features.content(found)
    if stored == "int64":
        return to_elements(wanted, varints.decode(content)), features.counts[found]
    if stored == "float32":
        return to_elements(wanted, raw.decode_elements(np.float32, content)), sizes // 4
    # Bytes declared as numbers are read as tf.io.decode_raw reads them.
    counts, rests = np.divmod(sizes, wanted.numpy.itemsize)
    if rests.any():
        cause = f"{sizes[rests.argmax()]:,} bytes are not a whole number of {wanted.dtype} values"
        raise RecordError(cause, place=wanted.place, hint="Declare the dtype that the data has")
    return raw.decode_elements(wanted.numpy, content), counts


def _shaped(column: Column, elements: Array, counts: Indices) -> Values:
    distinct, places = np.unique(counts, return_inverse=True)
    shapes = [raw.fit_shape(column, column.shape, count) for count in distinct.tolist()]
    if column.varies:
        return Ragged(elements, np.array(shapes)[places])
    return elements.reshape(len(counts), *column.shape)


def _with_shapes(column: Column, elements: Array, counts: Indices, shapes: Indices) -> Ragged:
    for shape, count in zip(shapes.tolist(), counts.tolist(), strict=True):
        is_possible = min(shape) >= 0 and math.prod(filter(None, shape)) < 2**60
        if not (is_possible and column.admits(shape) and math.prod(shape) == count):
            cause = f"{count:,} values do not make a {column.layout} of shape {shape}"
            raise RecordError(cause, place=column.place, hint=REWRITE, or_skip=True)
    return Ragged(elements, shapes)
