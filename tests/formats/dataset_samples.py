"""Small files of the classic datasets' formats, built from their specifications."""

import gzip
import struct

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.schema import Schema
from tensordb.formats.source import ReadOptions
from tensordb.formats.tfrecord.framing import masked_crc
from tensordb.sources.discovery import Finder


def find(pattern, schema=(), **options):
    [source] = Finder(None, ReadOptions(schema=Schema(schema), **options)).open(str(pattern))
    return source


def read(source, rows=None):
    rows = np.arange(len(source)) if rows is None else np.array(rows)
    return source.read(rows, source.schema.names)


def write_mnist(folder, split="train", rows=30, zipped=False):
    random = np.random.default_rng(rows)
    images = random.integers(0, 256, (rows, 28, 28), dtype=np.uint8)
    labels = random.integers(0, 10, rows, dtype=np.uint8)
    for kind, values in (("images-idx3", images), ("labels-idx1", labels)):
        header = struct.pack(f">xxBB{values.ndim}I", 8, values.ndim, *values.shape)
        data = header + values.tobytes()
        path = folder / f"{split}-{kind}-ubyte{'.gz' if zipped else ''}"
        path.write_bytes(gzip.compress(data, 1) if zipped else data)
    return images, labels


def write_cifar(path, classes=(10,), rows=12):
    """Returns the HWC pictures, and the labels with a column for each of `classes`."""
    random = np.random.default_rng(list(path.name.encode()))
    planes = random.integers(0, 256, (rows, 3, 32, 32), dtype=np.uint8)
    labels = random.integers(0, classes, (rows, len(classes))).astype(np.uint8)
    path.write_bytes(np.hstack([labels, planes.reshape(rows, -1)]).tobytes())
    return planes.transpose(0, 2, 3, 1), labels


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, payload):
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def ints(*values):
    return field(3, field(1, b"".join(map(varint, values))))


def floats(array):
    return field(2, field(1, array.tobytes()))


def blobs(*values):
    return field(1, b"".join(field(1, value) for value in values))


def example(**features):
    entries = (field(1, name.encode()) + field(2, value) for name, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def framed(records):
    pieces = (piece for record in records for piece in (struct.pack("<Q", len(record)), record))
    return b"".join(piece + struct.pack("<I", masked_crc(piece)) for piece in pieces)


def voc_xml(objects):
    """A part's own box and name must not be taken for its object's."""
    box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>4.5</xmax><ymax>6</ymax></bndbox>"
    part = f"<part><name>head</name>{box.replace('6', '3')}</part>"
    entries = "".join(
        f"<object>{part}<name>{('dog', 'cat')[n % 2]}</name>"
        f"<difficult>{n % 2}</difficult>{box}</object>"
        for n in range(objects)
    )
    size = "<size><width>9</width><height>8</height></size>"
    return f"<annotation>\n<filename>old.jpg</filename>{size}{entries}</annotation>"


def write_voc(folder):
    for name in ("Annotations", "JPEGImages"):
        (folder / name).mkdir(parents=True)
    for number in range(5):
        (folder / f"Annotations/{number}.xml").write_text(voc_xml(number))
        picture = pictures.encode(np.full((8, 9, 3), number, np.uint8), "png")
        (folder / f"JPEGImages/{number}.png").write_bytes(picture)
