"""LMDB: its pages, and the values of each dialect."""

import gzip
import pickle
import struct
import zlib
from argparse import Namespace
from collections import OrderedDict
from contextlib import suppress

import lmdb
import msgpack
import numpy as np

import tensordb
from fuzz.harness import Target, gather, lay_out, nested_rows, picture, read_dataset, table
from fuzz.pickles import Tensor, saved_by_torch, with_tensors
from fuzz.protobuf import field, number
from tensordb.codecs.tensorprotos import checksum
from tensordb.formats.lmdb.names import shard_name
from tensordb.formats.manifest import FILE_NAME

_MANIFEST_FIELD = 2001
_LONGEST_KEY = 511


def _store(path, entries):
    path.mkdir(exist_ok=True)
    environment = lmdb.open(str(path), sync=False, lock=False)
    with environment, environment.begin(write=True) as transaction:
        for key, value in entries:
            transaction.put(key[:_LONGEST_KEY] or b"0", value)


def _values_in(path):
    with lmdb.open(str(path), readonly=True, lock=False) as environment, environment.begin() as txn:
        return list(txn.cursor().iternext(keys=False))


def read_pages(pieces, folder):
    """The pieces are the file's pages."""
    (folder / "data.mdb").write_bytes(b"".join(pieces))
    for database in (None, "named"):
        with suppress(tensordb.TensorDBError):
            read_dataset(folder, database=database)


def page_examples(folder):
    environment = lmdb.open(str(folder / "named"), max_dbs=1, lock=False)
    with environment, environment.begin(environment.open_db(b"named"), write=True) as transaction:
        transaction.put(b"0", b"a row")
    _store(folder / "deep", ((b"%03d" % row * 40, b"v" * 200) for row in range(16)))
    _store(folder / "overflowing", [(b"0", b"short"), (b"1", b"long" * 600)])
    tensordb.write(table(2), folder / "ours", "lmdb")
    for database in sorted(folder.iterdir()):
        data = (database / "data.mdb").read_bytes()
        yield [data[at : at + 4096] for at in range(0, len(data), 4096)]


def read_tensorprotos(pieces, folder):
    """A shard set's manifest, the database's, and then records. Either manifest may be empty."""
    of_set, manifest, *records = [*pieces, b"", b""][: max(len(pieces), 3)]
    if manifest:
        records[0] += field(_MANIFEST_FIELD, manifest)
        records = [record + checksum.BLANK for record in records]
    database = folder / shard_name(0) if lay_out(folder, [FILE_NAME], [of_set]) else folder
    _store(database, ((b"%d" % row, record) for row, record in enumerate(records)))
    read_dataset(folder, format="lmdb:tensorprotos")


def tensorprotos_examples(folder):
    jobs = [(table(2), {}), (table(2), {"compact": True, "shards": 1}), (nested_rows(), {})]
    for job, (data, options) in enumerate(jobs):
        path = folder / str(job)
        tensordb.write(data, path, "lmdb", **options)
        values = _values_in(path / shard_name(0) if (path / shard_name(0)).exists() else path)
        manifest = checksum.manifest_of(values[0])
        records = [value[: -len(checksum.BLANK)] for value in values]
        records[0] = records[0].removesuffix(field(_MANIFEST_FIELD, manifest))
        yield [*gather(path, [FILE_NAME]), manifest, *records]
        yield [b"", b"", *records]


def read_values(pieces, folder):
    """BasicSR's two listings, which may be empty, and then keys and values by turns."""
    _store(folder, zip(pieces[2::2], pieces[3::2], strict=False))
    lay_out(folder, ["meta_info.txt", "meta_info.pkl"], pieces)
    read_dataset(folder)


def read_serialised(pieces, folder):
    """As `read_values`, and in the dialects that have to be asked for."""
    with suppress(tensordb.TensorDBError):
        read_values(pieces, folder)
    for dialect in ("json", "pickle"):
        with suppress(tensordb.TensorDBError):
            read_dataset(folder, format=f"lmdb:{dialect}")


def _entries(entries, listing=b"", pickled_listing=b""):
    return [listing, pickled_listing, *(piece for entry in entries.items() for piece in entry)]


def picture_dialect_examples(folder):
    sizes = number(1, 1) + number(2, 2) + number(3, 2)
    floats = b"".join(b"\x35" + struct.pack("<f", value) for value in range(4))
    for datum in (
        sizes + field(4, b"abcd") + number(5, 3),
        sizes + number(5, -1) + floats,
        field(4, picture()) + number(5, 1) + number(7, 1),
    ):
        yield _entries({b"00000000_a.png": datum, b"00000001_b.png": datum})
    yield _entries(
        {b"image-000000001": picture(), b"label-000000001": b"word", b"num-samples": b"1"}
    )
    yield _entries({b"a": picture(), b"b": picture()}, b"a.png (3,4,3) 1\nb.png (3,4,3) 1\n")
    listing = pickle.dumps({"keys": ["a", "b"], "resolution": ["3_1_2"]})
    yield _entries({b"a": b"pixels", b"b": b"PIXELS"}, pickled_listing=listing)
    yield _entries({b"a": b"pixels", b"a.meta": b"1, 2, 3"})
    yield _entries({b"256-00000": picture(), b"512-00000": picture(), b"length": b"1"})


def serialised_examples(folder):
    array = np.arange(6, dtype=np.int16).reshape(2, 3)
    row = {"x": array, "y": np.float32(1), "name": "a", "more": {"list": [1, 2]}}
    odd = OrderedDict(
        s=np.array(["é"]), o=np.array([1, None]), n=2**70, b=bytearray(1), r=[{"a": 1}]
    )
    for protocol, value in ((2, row), (4, (b"\xff\0", 3)), (4, array.T), (5, row), (3, odd)):
        yield _entries({b"0": pickle.dumps(value, protocol)})
    entries = {b"0": {"a": 1}, b"1": {"a": [2.5]}, b"__len__": 2, b"__keys__": [b"1", b"0"]}
    yield _entries({key: pickle.dumps(item) for key, item in entries.items()})
    packed = {b"nd": True, b"type": "<i2", b"kind": b"", b"shape": [2, 3], b"data": array.tobytes()}
    for value in ([packed, 7], {"x": packed, "name": "a", "score": 0.5}):
        entries = {b"00000000": value, b"00000001": value, b"__keys__": [b"00000000", b"00000001"]}
        yield _entries({key: msgpack.packb(item) for key, item in entries.items()})
    tensor = Tensor(np.arange(8, dtype=np.float32), 1, (2, 2), (1, 3))
    yield _entries({b"0": with_tensors({"x": tensor, "y": [tensor]})})
    for zipped in (False, True):
        yield _entries({b"0": saved_by_torch({"x": tensor}, zipped)})
    graph = Namespace(x=array, inner=Namespace())
    graph.inner.parent = graph
    for protocol in (0, 4):
        yield _entries({b"0": pickle.dumps(graph, protocol)})
    text = b'{"a": [1, 2.5], "b": {"c": "\\u00e9"}, "d": [{"e": null}]}'
    yield _entries({b"0": text, b"1": gzip.compress(text, mtime=0), b"2": zlib.compress(text)})


TARGETS = [
    Target("lmdb_pages", read_pages, page_examples),
    Target("tensorprotos", read_tensorprotos, tensorprotos_examples),
    Target("lmdb_pictures", read_values, picture_dialect_examples),
    Target("lmdb_serialised", read_serialised, serialised_examples),
]
