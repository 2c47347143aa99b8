"""Arrow tables with every kind of array, and ways to write them and to count what is read."""

from contextlib import contextmanager
from datetime import date
from decimal import Decimal

import numpy as np
import pytest

import tensordb
from tensordb.codecs.json_values import json_rows
from tensordb.io import storage

pa = pytest.importorskip("pyarrow")

HAS_VIEWS = int(pa.__version__.split(".")[0]) > 17
ignore_time_notes = pytest.mark.filterwarnings("ignore:.*read as whole numbers")


def category(codes, categories, index="int8", ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(codes, index), categories, ordered=ordered)


def typed_table():
    """Types that Parquet holds as they are."""
    return pa.table(
        {
            "zoned": pa.array([1000, None, -5000], pa.timestamp("ns", "UTC")),
            "naive": pa.array([1, 2, 3], pa.timestamp("us")),
            "local": pa.array([1, 2, 3], pa.timestamp("ms", "Europe/Paris")),
            "day": pa.array([date(1999, 12, 31), None, date(1, 1, 1)]),
            "clock": pa.array([0, 1, 86_399_999_999], pa.time64("us")),
            "span": pa.array([-1, 0, None], pa.duration("s")),
            "price": pa.array([Decimal("1.10"), None, Decimal("-1e-9")], pa.decimal128(20, 9)),
            "vast": pa.array([Decimal(10**60), Decimal(0), None], pa.decimal256(70, 0)),
            "size": category([2, None, 0], ["small", "unused", "large"], ordered=True),
            "kind": category([1, 1, 0], ["z", "a", "unused"], "int32"),
            "times": pa.array([[1, 2], [], None], pa.list_(pa.timestamp("ms", "UTC"))),
            "tags": pa.ListArray.from_arrays([0, 1, 1, 3], category([1, 0, 1], ["b", "a", "c"])),
            "events": pa.array(
                [[{"on": 1, "n": 2}], [], [{"on": None, "n": None}]],
                pa.list_(pa.struct([("on", pa.date32()), ("n", pa.int8())])),
            ),
        }
    )


def random_table(seed, rows):
    rng = np.random.default_rng(seed)

    def cells(make, nulls=0.2):
        return [None if rng.random() < nulls else make() for _ in range(rows)]

    def text():
        return "é" * int(rng.integers(20))

    def number():
        return int(rng.integers(100))

    def some(make):
        return lambda: [make() for _ in range(rng.integers(4))]

    columns = {
        "n": pa.array(cells(number), pa.int16()),
        "flag": pa.array(cells(lambda: number() < 50), pa.bool_()),
        "text": pa.array(cells(text), pa.large_string()),
        "blob": pa.array(cells(lambda: rng.bytes(3), 0), pa.binary(3)),
        "nothing": pa.nulls(rows),
        "kind": pa.array(cells(text), pa.string()).dictionary_encode(),
        "flags": pa.array(cells(some(lambda: number() < 50)), pa.large_list(pa.bool_())),
        "pair": pa.array(cells(lambda: [number(), number()], 0), pa.list_(pa.int64(), 2)),
        "group": cells(lambda: {"a": number(), "b": {"c": [text()]}}),
        "records": cells(some(lambda: {"x": number(), "y": text() or None}), 0),
        "map": pa.array(cells(some(lambda: (text(), 1))), pa.map_(pa.string(), pa.int8())),
        "price": pa.array(cells(lambda: Decimal(number())), pa.decimal128(5, 2)),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(rng.random((rows, 2, 3))),
    }
    if HAS_VIEWS:
        columns["view"] = pa.array(cells(text), pa.string_view())
        columns["views"] = pa.array(cells(some(text)), pa.large_list(pa.string_view()))
        columns["enum"] = category(cells(lambda: number() % 2), pa.array("ab", pa.string_view()))
    return pa.table(columns)


def write_ipc(table, path, stream=False, rows=None, **options):
    new = pa.ipc.new_stream if stream else pa.ipc.new_file
    with new(str(path), table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, max_chunksize=rows)
    return path


def rows_of(source, **keywords):
    return list(json_rows(tensordb.open(source, **keywords).load()))


class _CountedFile(storage.LocalFile):
    def __init__(self, path, counts):
        super().__init__(path)
        self._counts = counts

    def read_into(self, buffer, offset):
        self._counts.append(super().read_into(buffer, offset))
        return self._counts[-1]

    read, read_each = storage.File.read, storage.File.read_each


@contextmanager
def counted_reads(folder):
    """Gives a list of the size of each read below `folder`."""
    counts = []

    class Counting(storage.LocalStorage):
        def open(self, path):
            return _CountedFile(path, counts)

    with storage.mounted(folder, Counting()):
        yield counts
