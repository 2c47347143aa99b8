"""TFRecord outputs as the `tfrecord` package reads them."""

import struct

import numpy as np
import pytest
from tfrecord.reader import tfrecord_loader
from tfrecord.writer import TFRecordWriter

import tensordb

RANDOM = np.random.default_rng(0)
DATA = {
    "image": RANDOM.integers(0, 256, (30, 4, 5, 3), dtype=np.uint8),
    "x": RANDOM.random((30, 2, 3), dtype=np.float32),
    "label": RANDOM.integers(-(2**63), 2**63 - 1, 30),
    "tokens": [RANDOM.integers(-5, 50_000, row, dtype=np.int32) for row in range(30)],
    "text": [f"é{row}" for row in range(30)],
}
DESCRIPTION = {"image": "byte", "x": "float", "label": "int", "tokens": "int", "text": "byte"}


@pytest.mark.parametrize("description", [None, DESCRIPTION])
@pytest.mark.parametrize(("suffix", "compression"), [("", None), (".gz", "gzip")])
def test_the_package_reads_every_shard(tmp_path, suffix, compression, description):
    tensordb.write(DATA, tmp_path / f"train.tfrecord{suffix}", shards=3)
    rows = [
        row
        for path in sorted(tmp_path.glob("train*"))
        for row in tfrecord_loader(str(path), None, description, compression_type=compression)
    ]
    assert len(rows) == 30
    for number, row in enumerate(rows):
        assert set(row) == set(DATA)
        assert bytes(row["image"]) == DATA["image"][number].tobytes()
        assert bytes(row["text"]).decode() == DATA["text"][number]
        for name in ("x", "label", "tokens"):
            assert np.array_equal(row[name], np.ravel(DATA[name][number]))


def test_the_checksums_are_those_that_the_package_writes(tmp_path):
    tensordb.write(DATA, tmp_path / "a.tfrecord")
    with open(tmp_path / "a.tfrecord", "rb") as file:
        while length := file.read(8):
            assert file.read(4) == TFRecordWriter.masked_crc(length)
            record = file.read(*struct.unpack("<Q", length))
            assert file.read(4) == TFRecordWriter.masked_crc(record)
