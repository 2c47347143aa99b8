"""Finding the features of a run of tf.Example records, without making an object for each.

Only the form in which protobuf serialises a record is parsed here. Any other record goes through
protobuf first, which either brings it into that form or shows that it is a bad row.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.protos.messages import message_class
from tensordb.core.arrays import Array, Indices, offsets_of, spread
from tensordb.core.errors import RecordError

FIRST, SECOND = 0x0A, 0x12
"""The tags of the fields 1 and 2 of a message, where they have a length."""
BYTES, FLOATS, INTEGERS = FIRST, SECOND, 0x1A
"""The tags of a feature's three kinds of list. A feature without a kind is given 0."""
DTYPES = {BYTES: "bytes", FLOATS: "float32", INTEGERS: "int64"}
KINDS = {dtype: kind for kind, dtype in DTYPES.items()}
REWRITE = "Write it again"
_LONG_RUN = 1 << 12


class _Fields(NamedTuple):
    """The contents of fields, in order, each with the number of the message that it is in."""

    owners: Indices
    starts: Indices
    ends: Indices


class Features:
    """The features of some records. `rows`, `names` and `kinds` have an item for each feature."""

    def __init__(self, records: Sequence[bytes]) -> None:
        self._data = b"".join(records)
        self._array = np.frombuffer(self._data, np.uint8)
        self.irregular: set[int] = set()
        """The records that are not in the usual form, whose features must not be used."""
        bounds = offsets_of(np.fromiter(map(len, records), np.int64))
        maps = self._repeated(np.arange(len(records)), bounds[:-1], bounds[1:])
        entries = self._repeated(maps.owners, maps.starts, maps.ends)
        self.rows = maps.owners[entries.owners]
        self.names, name_ends = self._names(entries)
        self.kinds, starts, ends = self._lists(name_ends, entries.ends)
        self._items = self._repeated(self.rows, starts, ends)
        """Each value of a list of bytes, and each packed run of a list of numbers."""
        self._first_items = self._items.owners.searchsorted(np.arange(len(self.rows) + 1))
        self._check_numbers()
        self._number_names()

    @cached_property
    def counts(self) -> Indices:
        """The number of values in each feature."""
        owners, starts, ends = self._items
        kinds = self.kinds[owners]
        counts = np.where(kinds == BYTES, 1, (ends - starts) // 4)
        sizes = (ends - starts) * (kinds == INTEGERS)
        # A varint ends in its only byte below 0x80. Summing runs together takes much memory.
        for item in np.flatnonzero(sizes > _LONG_RUN).tolist():
            counts[item] = np.count_nonzero(self._array[starts[item] : ends[item]] < 0x80)
        if len(short := np.flatnonzero((sizes > 0) & (sizes <= _LONG_RUN))):
            offsets = offsets_of(sizes[short])[:-1]
            counts[short] = np.add.reduceat(self._joined(short) < 0x80, offsets, dtype=np.uint16)
        return np.diff(offsets_of(counts)[self._first_items])

    def find(self, name: str, rows: Indices) -> Indices:
        """The feature of this name in each of these ascending rows, or -1."""
        wanted = self._numbers.get(name.encode(errors="surrogatepass"), -1) << 32 | rows
        places = self._sorted.searchsorted(wanted)
        return np.where(self._sorted[places] == wanted, self._order[places], -1)

    def values(self, features: Indices) -> list[bytes]:
        """The values of some lists of bytes."""
        items = self._items_of(features)
        return _slices(self._data, self._items.starts[items], self._items.ends[items])

    def content(self, features: Indices) -> tuple[Array, Indices]:
        """The bytes of all values of these features in a new array, and how many each has."""
        sizes = np.diff(self._offsets[self._first_items[[features, features + 1]]], axis=0)[0]
        return self._joined(self._items_of(features)), sizes

    @cached_property
    def _offsets(self) -> Indices:
        return offsets_of(self._items.ends - self._items.starts)

    def _items_of(self, features: Indices) -> Indices:
        firsts = self._first_items[features]
        return spread(firsts, self._first_items[features + 1] - firsts)

    def _joined(self, items: Indices) -> Array:
        pieces = _slices(self._array.data, self._items.starts[items], self._items.ends[items])
        return np.frombuffer(bytearray().join(pieces), np.uint8)

    def _require(self, rows: Indices, is_regular: Array) -> None:
        self.irregular.update(rows[~is_regular].tolist())

    def _names(self, entries: _Fields) -> tuple[list[bytes], Indices]:
        tags, starts, ends = _field_at(self._array, entries.starts)
        is_regular = (tags == FIRST) & (starts < ends) & (ends < entries.ends)
        self._require(self.rows, is_regular)
        return _slices(self._data, starts, np.where(is_regular, ends, starts)), ends

    def _lists(self, name_ends: Indices, ends: Indices) -> tuple[Array, Indices, Indices]:
        """The kind of each feature, and where the content of its list starts and ends."""
        tags, starts, feature_ends = _field_at(self._array, name_ends)
        kinds, list_starts, list_ends = _field_at(self._array, starts)
        is_feature = (tags == SECOND) & (feature_ends == ends)
        is_list = (kinds == BYTES) | (kinds == FLOATS) | (kinds == INTEGERS)
        has_list = is_feature & is_list & (list_ends == ends)
        self._require(self.rows, has_list | (is_feature & (starts == ends)))
        return kinds * has_list, np.where(has_list, list_starts, ends), ends

    def _check_numbers(self) -> None:
        owners, starts, ends = self._items
        kinds, rows = self.kinds[owners], self.rows[owners]
        self._require(rows, (kinds != FLOATS) | ((ends - starts) % 4 == 0))
        self._require(rows, (kinds != INTEGERS) | (self._array[ends - 1] < 0x80))

    def _number_names(self) -> None:
        """Sort the features by name and row, for `find`. No record may have a name twice."""
        self._numbers = {name: number for number, name in enumerate(set(self.names))}
        numbers = np.fromiter(map(self._numbers.__getitem__, self.names), np.int64)
        keys = np.append(numbers << 32 | self.rows, np.iinfo(np.int64).max)
        self._order = keys.argsort(kind="stable")
        self._sorted = keys[self._order]
        self._require(self.rows[self._order[:-1]], np.diff(self._sorted) > 0)
        for name, number in self._numbers.items():
            if name.decode(errors="ignore").encode() != name:
                self._require(self.rows, numbers != number)

    def _repeated(self, rows: Indices, starts: Indices, ends: Indices) -> _Fields:
        """Split messages, which lie in `rows`, that consist of nothing but their field 1."""
        tags, inner_starts, inner_ends = _field_at(self._array, starts)
        is_single = (tags == FIRST) & (inner_ends == ends)
        single = np.flatnonzero(is_single)
        others = np.flatnonzero(~is_single & (starts < ends))
        counts, bounds = [], list[int]()
        for start, end in zip(starts[others].tolist(), ends[others].tolist(), strict=True):
            found = _split(self._data, start, end)
            counts.append(len(found) // 2)
            bounds += found
        self._require(rows[others], np.array(counts) > 0)
        split = np.array(bounds, np.int64)
        owners = np.concatenate([single, others.repeat(np.array(counts, np.int64))])
        order = owners.argsort(kind="stable")
        return _Fields(
            owners[order],
            np.concatenate([inner_starts[single], split[::2]])[order],
            np.concatenate([inner_ends[single], split[1::2]])[order],
        )


def _slices(data: Any, starts: Indices, ends: Indices) -> list[bytes]:
    return [data[start:end] for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]


def _field_at(data: Array, offsets: Indices) -> tuple[Array, Indices, Indices]:
    """The tag of the field at each offset, and where its content starts and ends."""
    if not len(data):
        return np.zeros(len(offsets), np.uint8), offsets, offsets
    starts, sizes = offsets + 1, np.zeros_like(offsets)
    goes_on = np.ones(len(offsets), bool)
    for shift in range(0, 35, 7):
        byte = data.take(starts, mode="clip") * goes_on
        sizes |= (byte & 0x7F).astype(np.int64) << shift
        starts += goes_on
        if not (goes_on := byte >= 0x80).any():
            break
    return data.take(offsets, mode="clip") * ~goes_on, starts, starts + sizes


def _split(data: bytes, at: int, end: int) -> list[int]:
    """The start and the end of each field 1 of a message, or nothing if it holds anything else."""
    bounds: list[int] = []
    while at + 1 < end and data[at] == FIRST:
        size = byte = data[at + 1]
        at += 2
        shift = 7
        while byte >= 0x80:
            if at == end or shift > 28:
                return []
            byte = data[at]
            size += (byte - 1) << shift  # The 1 takes away the top bit of the byte before.
            at += 1
            shift += 7
        bounds += at, at + size
        at += size
    return bounds if at == end else []


def parse(records: Sequence[bytes | RecordError]) -> tuple[Features, dict[int, RecordError]]:
    """The features of the good records, and the error of each bad one by its number."""
    records = list(records)
    features = _features_of(records)
    for rewrite in (_rewritten, lambda _: _not_an_example()):
        if features.irregular:
            for row in features.irregular:
                records[row] = rewrite(records[row])
            features = _features_of(records)
    return features, {row: r for row, r in enumerate(records) if isinstance(r, RecordError)}


def _features_of(records: Sequence[bytes | RecordError]) -> Features:
    return Features([record if isinstance(record, bytes) else b"" for record in records])


def _rewritten(record: bytes | RecordError) -> bytes | RecordError:
    from google.protobuf.message import DecodeError

    try:
        example = message_class("tensordb.example.Example").FromString(record)
    except (DecodeError, UnicodeDecodeError):
        return _not_an_example()
    if example.feature_lists:
        return RecordError(
            "the record is a tf.SequenceExample",
            hint="Flatten its feature lists into a tf.Example",
            kind="unsupported",
        )
    if not example.HasField("features"):
        return _not_an_example()
    if "" in example.features.feature:
        return RecordError("a feature has no name", hint=REWRITE, kind="unsupported", or_skip=True)
    example.DiscardUnknownFields()
    return bytes(example.SerializeToString())


def _not_an_example() -> RecordError:
    return RecordError("the record is not a tf.Example", hint=REWRITE, or_skip=True)
