"""Binary files of arrays: NumPy's, TFRecord, MNIST, CIFAR and pickles."""

import gzip
import io
import pickle
import struct
from argparse import Namespace
from contextlib import suppress

import numpy as np

from fuzz.harness import Target, lay_out, read_dataset
from fuzz.pickles import Tensor, python_2_dumps, with_tensors
from fuzz.protobuf import field, varint
from tensordb import TensorDBError
from tensordb.core.schema import Schema
from tensordb.formats.tfrecord.columns import manifest_field
from tensordb.formats.tfrecord.framing import masked_crc

_NPY_MAGIC = b"\x93NUMPY\1\0"
_CLASSIC_FILES = [
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte.gz",
    "data_batch_1.bin",
    "train.bin",
    "test_batch",
    "batches.meta",
]


def read_numpy(pieces, folder):
    """A whole npy file, a whole npz file, or an npy header's text and its data."""
    whole, (header, data) = pieces[:2], [*pieces, b"", b"", b""][2:4]
    framed = header and _NPY_MAGIC + struct.pack("<H", len(header) % 65536) + header + data
    for path in lay_out(folder, ["a.npy", "a.npz", "b.npy"], [*whole, framed]):
        read_dataset(path)


def numpy_examples(folder):
    def saved(save, *arrays, **named):
        file = io.BytesIO()
        save(file, *arrays, **named)
        return file.getvalue()

    grid = np.arange(12, dtype=">i2").reshape(3, 4)
    for array in (grid, grid.T, np.array(["a", "né"]), np.array([b"ab"]), np.ones(2, bool)):
        data = saved(np.save, array)
        header, _, body = data[len(_NPY_MAGIC) + 2 :].partition(b"\n")
        yield [b"", b"", header.rstrip(), body]
    yield [saved(np.save, grid)]
    for save in (np.savez, np.savez_compressed):
        yield [b"", saved(save, x=grid, y=np.array(["a", "b", "c"]))]


def _framed(records):
    pieces = (piece for record in records for piece in (struct.pack("<Q", len(record)), record))
    return b"".join(piece + struct.pack("<I", masked_crc(piece)) for piece in pieces)


def read_tfrecord(pieces, folder):
    """The start of the file as it is, and then records, which get sound frames."""
    path = folder / "a.tfrecord"
    path.write_bytes(pieces[0] + _framed(pieces[1:]))
    read_dataset(path, format="tfrecord")


def tfrecord_examples(folder):
    def example(**features):
        entries = (field(1, name.encode()) + field(2, value) for name, value in features.items())
        return field(1, b"".join(field(1, entry) for entry in entries))

    records = [
        example(
            n=field(3, field(1, varint(-row) + varint(300) * row)),
            x=field(2, field(1, struct.pack("<2f", row, 0.5))),
            name=field(1, field(1, b"text")),
            blobs=field(1, field(1, b"\xff") * 2),
        )
        for row in range(2)
    ]
    shaped = {"a": field(3, field(1, b"\1\2")), "a/shape": field(3, field(1, b"\2\1"))}
    yield [b"", *records]
    yield [b"", records[0], example(n=field(3, b"\x08\1\x08\2"))]
    yield [b"", manifest_field(Schema(["a=int32[-1,-1]?"])) + example(**shaped)]
    yield [_framed(records)]
    yield [gzip.compress(_framed(records), mtime=0)]


def read_classic(pieces, folder):
    for path in lay_out(folder, _CLASSIC_FILES, pieces)[:1]:
        read_dataset(path)


def classic_examples(folder):
    images = struct.pack(">xxBB3I", 8, 3, 3, 2, 2) + bytes(range(12))
    yield [images, struct.pack(">xxBBI", 8, 1, 3) + b"\1\2\3"]
    yield [struct.pack(">xxBB2I2f", 13, 2, 2, 1, 0.5, 1.5)]
    yield [b"", b"", gzip.compress(images, mtime=0)]
    yield [b"", b"", b"", (b"\7" + bytes(3072)) * 2]
    yield [b"", b"", b"", b"", b"\7\x50" + bytes(3072)]
    batch = {"labels": [7], "data": np.zeros((1, 3072), np.uint8)}
    yield [*[b""] * 5, pickle.dumps(batch, 3), pickle.dumps({"label_names": list("abcdefghij")})]


def read_pickle(pieces, folder):
    """The file, and the item to read. The file is tried with gzip too."""
    item = b"".join(pieces[1:2]).decode(errors="replace") or None
    for path in lay_out(folder, ["a.pkl.gz", "a.pkl"], [gzip.compress(pieces[0], 1), pieces[0]]):
        with suppress(TensorDBError):
            read_dataset(path, format="pickle", item=item)


def pickle_examples(folder):
    cube, names = np.arange(144, dtype=">i2").reshape(3, 6, 8), np.array(["a" * 30, "né", ""])
    rows = [{"x": cube, "blob": bytes(300), "more": Namespace(n=1)}, {"x": cube[1:]}]
    for protocol, value in enumerate(((cube, [1, 2, 3]), cube, cube.T, rows, {1: cube}, cube.T)):
        yield [pickle.dumps(value, protocol)]
    yield [pickle.dumps({"a": (cube.transpose(1, 0, 2), None), "b": {"x": names}}, 5), b"b"]
    yield [with_tensors({"x": Tensor(cube.astype("f4").ravel(), 1, (3, 4, 2), (2, 9, 1))})]
    yield [python_2_dumps({"x": cube, "y": ["a", "b", "c"]}, 0)]


TARGETS = [
    Target("numpy", read_numpy, numpy_examples),
    Target("tfrecord", read_tfrecord, tfrecord_examples),
    Target("mnist_cifar", read_classic, classic_examples),
    Target("pickle", read_pickle, pickle_examples),
]
