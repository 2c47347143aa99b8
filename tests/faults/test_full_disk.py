"""A disk that fills up, by a limit on the size of files."""

import random
import resource
from functools import partial

import numpy as np
import pytest

import tensordb
from tests.faults.processes import STRESS, assert_explained, forked
from tests.support import tree

OUTPUTS = [
    "lmdb",
    "lmdb --shards 2",
    "mindrecord",
    "mindrecord --shards 2",
    "bin -b 20",
    "bin --npy image=image.npy",
    "npy -c image",
    "npz",
    "parquet",
    "arrow --shards 2",
    "hdf5",
    "webdataset",
    "tfrecord",
    "csv",
    "jsonl",
    "images",
]
# The command's messages go to a file too, and have to fit.
_SMALLEST_LIMIT = 600


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "source.lmdb"
    pixels = np.random.default_rng(0).integers(0, 256, (40, 32, 32, 3), np.uint8)
    tensordb.write({"image": pixels, "label": np.arange(40, dtype=np.int32) % 3}, path)
    return path


@pytest.mark.parametrize("output", OUTPUTS)
def test_a_full_disk_is_one_message_and_changes_nothing(output, source, tmp_path, counts):
    def convert(folder, *more, **options):
        path = tmp_path / folder / "out"
        return forked("convert", source, "-o", path, "--to", *output.split(), *more, **options)

    assert convert("whole").code == convert("old", "--rows", ":20").code == 0
    (tmp_path / "empty").mkdir()
    largest, draw = max(map(len, tree(tmp_path / "whole").values())), random.Random(output)
    limits = [largest - 1, *(draw.randrange(_SMALLEST_LIMIT, largest) for _ in range(12))]
    limits += [_SMALLEST_LIMIT, 4096] * 2
    for turn, limit in enumerate(limits if STRESS else limits[:2]):
        folder = ("old", "empty")[turn % 2]
        before = sorted((tmp_path / folder).rglob("*")), tree(tmp_path / folder)
        fill = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (min(limit, largest - 1),) * 2)
        ended = convert(folder, "--overwrite", "-j", draw.choice([1, 2]), prepare=fill)
        assert_explained(ended)
        assert "disk is full" in ended.err, limit
        assert (sorted((tmp_path / folder).rglob("*")), tree(tmp_path / folder)) == before
        counts["full disks"] += 1
