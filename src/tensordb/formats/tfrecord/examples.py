"""tf.Example records to columns. A record is a map from names to flat lists of one kind."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.codecs.protos.messages import message_class
from tensordb.core.arrays import Array, objects
from tensordb.core.errors import RecordError
from tensordb.core.inference.survey import ColumnSurvey
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import Values, stack, to_elements, with_gaps

Features = Any
"""One record's protobuf map from name to Feature."""

_DTYPES = {"bytes_list": "bytes", "float_list": "float32", "int64_list": "int64"}
_KINDS = {dtype: kind for kind, dtype in _DTYPES.items()}
_HINT = "Write it again"


def parse(record: bytes | RecordError) -> Features | RecordError:
    """A record's features, or the error that says why it is a bad row."""
    from google.protobuf.message import DecodeError

    if isinstance(record, RecordError):
        return record
    try:
        example = message_class("tensordb.example.Example").FromString(record)
    except (DecodeError, UnicodeDecodeError):
        example = None
    if example is not None and example.feature_lists:
        return RecordError(
            "the record is a tf.SequenceExample",
            hint="Flatten its feature lists into a tf.Example",
            kind="unsupported",
        )
    if example is None or (record and not example.HasField("features")):
        return RecordError("the record is not a tf.Example", hint=_HINT, or_skip=True)
    if "" in example.features.feature:
        return RecordError("a feature has no name", hint=_HINT, kind="unsupported", or_skip=True)
    return example.features.feature


class Survey:
    """Works out the schema that holds all the records that it is shown."""

    def __init__(self) -> None:
        self.records = 0
        self._seen: Counter[tuple[str, str | None, int]] = Counter()

    def add(self, features: Features) -> None:
        self.records += 1
        for name in features:
            feature = features[name]
            kind = feature.WhichOneof("kind")
            self._seen[name, kind, len(getattr(feature, kind).value) if kind else 0] += 1

    def kindless(self) -> set[str]:
        """The names of the features that no record gives a kind."""
        return {name for name, _, _ in self._seen} - {name for name, kind, _ in self._seen if kind}

    def schema(self) -> Schema:
        """Columns come by name, since a protobuf map has no order."""
        by_name: dict[str, dict[str, _Lists]] = {}
        for (name, kind, length), records in self._seen.items():
            by_kind = by_name.setdefault(name, {})
            if kind is not None:
                by_kind.setdefault(kind, _Lists(name)).add((kind, length, records))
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
        kind, length, records = value
        self.widen(_DTYPES[kind], (length or VARIES,))
        self.present += records


def decode_column(records: Sequence[Features], stored: Column, wanted: Column) -> Values:
    """The feature that `Survey` found as `stored`, in the dtype and shape of `wanted`."""
    lists = [_list_of(features, stored, wanted.optional) for features in records]
    present = [found for found in lists if found is not None]
    required = wanted.replace(optional=False)
    if not present:
        return objects(lists)
    if stored.numeric:
        counts = [len(found.value) for found in present]
        values = _shaped(required, to_elements(wanted, _numbers(present, stored)), counts)
    elif wanted.numeric:
        # Bytes declared as numbers are read as tf.io.decode_raw reads them.
        values = stack(required, [raw.decode_value(required, b"".join(f.value)) for f in present])
    else:
        texts = objects(raw.decode_text(wanted, item) for found in present for item in found.value)
        values = _shaped(required, texts, [len(found.value) for found in present])
    return with_gaps(values, [found is None for found in lists]) if wanted.optional else values


def _list_of(features: Features, stored: Column, optional: bool) -> Any:
    feature = features.get(stored.name)
    kind = None if feature is None else feature.WhichOneof("kind")
    if kind == _KINDS[stored.dtype]:
        return getattr(feature, kind)
    if kind is not None:
        cause = f"it is {_DTYPES[kind]} here and {stored.dtype} in other records"
        raise RecordError(cause, place=stored.place, hint=_HINT, kind="unsupported", or_skip=True)
    if not optional:
        raise RecordError(
            "the record lacks it", place=stored.place, hint="Declare it optional, with a final ?"
        )
    return None


def _numbers(lists: Sequence[Any], stored: Column) -> Array:
    """All the lists' elements. Merged and serialised they are one packed field, however stored."""
    merged = type(lists[0])()
    for found in lists:
        merged.MergeFrom(found)
    merged.DiscardUnknownFields()
    field = np.frombuffer(merged.SerializeToString(), dtype=np.uint8)
    # The field opens with two varints: its tag and its length.
    payload = field[varints.ends(field[:11])[1] :] if len(field) else field
    if stored.dtype == "int64":
        return varints.decode(payload)
    return raw.decode_elements(np.float32, payload.copy())


def _shaped(column: Column, elements: Array, counts: list[int]) -> Values:
    shapes = {count: raw.fit_shape(column, column.shape, count) for count in set(counts)}
    if column.varies:
        return Ragged(elements, np.array([shapes[count] for count in counts]))
    return elements.reshape(len(counts), *column.shape)
