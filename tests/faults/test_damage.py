"""Files with bytes cut off, flipped or zeroed."""

import gzip
import random
import resource
import sys
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.faults.processes import STRESS, assert_explained, forked
from tests.formats.dataset_samples import write_cifar, write_mnist
from tests.formats.test_tfrecord import example, floats, framed, ints
from tests.support import assert_same

_ROWS = 24
_PAGE = 4096
_MEMORY_BYTES = 1 << 30
_PADDED = {"batch_size": 5, "last_batch": "pad"}
_NUMBERS = {"columns": ["image", "label"]}

CHECKSUMMED = {
    "lmdb": ("lmdb", {}),
    "lmdb-compact": ("lmdb", {"compact": True, **_NUMBERS}),
    "lmdb-shards": ("lmdb", {"shards": 2}),
    "bin": ("bin", {}),
    "bin-npy": ("bin", {"npy": {"label": "label.npy"}, **_PADDED, **_NUMBERS}),
}
OTHERS = {
    "mindrecord": ("mindrecord", {}),
    "parquet": ("parquet", {}),
    "arrow": ("arrow", {}),
    "hdf5": ("hdf5", _NUMBERS),
    "webdataset": ("webdataset", {}),
    "our-tfrecord": ("tfrecord", {}),
    "jsonl": ("jsonl", {}),
    "csv": ("csv", {"columns": ["label", "text"]}),
    "npy": ("npy", {"columns": ["image"]}),
    "npz": ("npz", _NUMBERS),
    "images": ("images", _NUMBERS),
}
SIGNATURES = ["tfrecord", "tfrecord.gz", "mnist", "mnist.gz", "cifar"]


def write(kind, folder):
    """Returns the path to read."""
    rng, path = np.random.default_rng(0), folder / "data"
    folder.mkdir()
    if kind.startswith("mnist"):
        write_mnist(folder, zipped=kind.endswith(".gz"))
        return folder
    if kind == "cifar":
        write_cifar(folder / "data_batch_1.bin")
        return folder
    if kind.startswith("tfrecord"):
        rows = (example(n=ints(n), x=floats(rng.random(9, np.float32))) for n in range(_ROWS))
        path.write_bytes((gzip.compress if kind.endswith(".gz") else bytes)(framed(rows)))
        return path
    columns = {
        "image": rng.integers(0, 256, (_ROWS, 8, 8, 3), np.uint8),
        "label": rng.integers(0, 3, _ROWS, np.int32),
        # Some rows fit in a page of an LMDB, and some need pages of their own.
        "wave": [rng.random(900 if row % 6 == 5 else 1 + row, np.float32) for row in range(_ROWS)],
        "text": [f"row {row}" for row in range(_ROWS)],
    }
    format, options = {**CHECKSUMMED, **OTHERS}[kind]
    tensordb.write(columns, path, format, **options)
    return path


def cut(data, draw):
    return data[: draw.choice([draw.randrange(len(data)), draw.randrange(len(data)) & -_PAGE])]


def flip(data, draw):
    """Half of the time among the first bytes of a page, where its structure is described."""
    at = draw.choice(np.flatnonzero(np.frombuffer(data, np.uint8)).tolist() or [0])
    if draw.random() < 0.5:
        at = min((at & -_PAGE) + draw.randrange(160), len(data) - 1)
    mask = draw.choice([1 << draw.randrange(8), draw.randrange(1, 256)])
    return data[:at] + bytes([data[at] ^ mask]) + data[at + 1 :]


def zero(data, draw):
    size = draw.choice([512, _PAGE])
    at = draw.randrange(len(data)) & -size
    return data[:at] + bytes(len(data[at : at + size])) + data[at + size :]


def damages(folder, seed, count):
    """Damage one file at a time, and put it back. A folder of files gets one file's share."""
    draw = random.Random(seed)
    files = sorted(path for path in folder.rglob("*") if path.is_file() and path.stat().st_size)
    shares = {}
    for file in files:
        shares.setdefault((file.parent, file.suffix), []).append(file)
    while count:
        file = draw.choice(draw.choice(list(shares.values())))
        harm, sound = draw.choice([cut, flip, flip, flip, zero]), file.read_bytes()
        if (damaged := harm(sound, draw)) != sound:
            file.write_bytes(damaged)
            print(harm.__name__, file)  # Shown if the test fails, which leaves the file damaged.
            yield
            file.write_bytes(sound)
            count -= 1


def limit_memory():
    if sys.platform == "linux":
        used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_DATA, (used + _MEMORY_BYTES,) * 2)


def copy(path, to):
    """Whether a command could read every row. If not, it said why."""
    ended = forked("convert", path, "-o", to, "--overwrite", "-j", 1, prepare=limit_memory)
    if ended.code:
        assert_explained(ended)
    verified = forked("verify", path, prepare=limit_memory)
    if verified.code not in (0, 1):
        assert_explained(verified)
    assert "Traceback" not in verified.err
    return not ended.code


@pytest.mark.parametrize("kind", CHECKSUMMED)
def test_damage_to_our_output_is_never_read_as_other_data(kind, tmp_path, counts):
    path, copied = write(kind, tmp_path / "damaged"), tmp_path / "copy.lmdb"
    sound = tensordb.open(path).load()
    for _ in damages(path, kind, 240 if STRESS else 10):
        if harmless := copy(path, copied):
            assert_same(tensordb.open(copied).load(), sound)
        outcome = "that left every value as it was" if harmless else "refused"
        counts.update(["corruptions of LMDB and .bin", f"corruptions of LMDB and .bin {outcome}"])


@pytest.mark.parametrize("kind", [*OTHERS, *SIGNATURES])
@pytest.mark.filterwarnings("ignore:MindRecord has fewer types")
def test_damage_to_other_formats_ends_in_a_result_or_a_message(kind, tmp_path, counts):
    if kind == "parquet":
        pytest.importorskip("pyarrow")
    path = write(kind, tmp_path / "damaged")
    assert copy(path, tmp_path / "copy.lmdb")
    for _ in damages(tmp_path / "damaged", kind, 40 if STRESS else 3):
        copy(path, tmp_path / "copy.lmdb")
        counts["corruptions of other formats"] += 1
