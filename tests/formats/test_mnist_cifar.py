import gzip
import pickle
import struct
from functools import partial

import numpy as np
import pytest

import tensordb
from fuzz.pickles import python_2_dumps
from tensordb.core.errors import FormatError, RecordError, TensorDBWarning, UsageError
from tensordb.formats.cifar import source as cifar
from tensordb.io.probe import Probe
from tests.formats.dataset_samples import find, read, write_cifar, write_mnist
from tests.support import assert_same


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("pattern", ["", "train-*", "*images*", "*labels*"])
def test_any_name_opens_the_mnist_pair(tmp_path, zipped, pattern):
    images, labels = write_mnist(tmp_path, rows=1500, zipped=zipped)
    source = find(tmp_path / pattern)
    assert str(source.schema) == "image=uint8[28,28], label=int32"
    assert len(list(source.files())) == 2
    for rows in (range(1500), [1499, 3, 3, 4, 0]):
        batch = read(source, rows)
        assert np.array_equal(batch["image"], images[rows])
        assert np.array_equal(batch["label"], labels[rows])


def test_mnist_splits_ask_for_a_glob_and_copies_count_once(tmp_path):
    for zipped in (False, True):
        write_mnist(tmp_path, "train", 30, zipped)
        write_mnist(tmp_path, "t10k", 10, zipped)
    with pytest.raises(UsageError, match=r"glob.*train-\*"):
        find(tmp_path)
    assert len(find(tmp_path / "t10k-*")) == 10


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("change", [lambda data: data[:-5], lambda data: data + b"more"])
def test_mnist_of_the_wrong_length_is_refused(tmp_path, zipped, change):
    write_mnist(tmp_path, zipped=zipped)
    [path] = tmp_path.glob("*images*")
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(FormatError, match="images-idx3"):
        read(find(path))


def test_an_mnist_pair_must_agree(tmp_path):
    write_mnist(tmp_path)
    write_mnist(tmp_path, "t10k", 10)
    (tmp_path / "t10k-labels-idx1-ubyte").replace(tmp_path / "train-labels-idx1-ubyte")
    with pytest.raises(FormatError, match="has 10 rows"):
        find(tmp_path / "train-*")


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize("pattern", ["", "qmnist-test-*", "*images*", "*labels-idx2*"])
def test_qmnist_has_its_labels(tmp_path, zipped, pattern):
    images, _ = write_mnist(tmp_path, "qmnist-test", 3, zipped)
    next(tmp_path.glob("*labels*")).unlink()
    table = np.arange(1, 25).reshape(3, 8)
    data = struct.pack(">3I", 0xC02, 3, 8) + table.astype(">i4").tobytes()
    name = "qmnist-test-labels-idx2-int"
    (tmp_path / f"{name}{'.gz' * zipped}").write_bytes(gzip.compress(data) if zipped else data)
    (tmp_path / "qmnist-test-labels.tsv.gz").write_bytes(gzip.compress(b"1\t2\n3\t4\n"))
    batch = tensordb.open(tmp_path / pattern).load()
    assert str(batch.schema) == "image=uint8[28,28], label=int32"
    assert np.array_equal(batch["image"], images)
    assert batch["label"].tolist() == [1, 9, 17]
    assert tensordb.open(tmp_path / pattern, ["writer", "label"])[1] == {"writer": 11, "label": 9}


def test_colour_idx_pictures_are_found_from_their_labels(tmp_path):
    write_mnist(tmp_path, rows=2)
    (tmp_path / "train-images-idx3-ubyte").unlink()
    header = struct.pack(">5I", 0x804, 2, 4, 4, 3)
    (tmp_path / "train-images-idx4-ubyte").write_bytes(header + bytes(96))
    assert str(find(tmp_path / "*labels*").schema) == "image=uint8[4,4,3], label=int32"


def test_cifar_10_folder(tmp_path):
    made = [write_cifar(tmp_path / f"data_batch_{number}.bin") for number in (1, 2, 10)]
    images, labels = (np.concatenate(pieces) for pieces in zip(*made, strict=True))
    rows = [35, 0, 11, 12, 12]
    with pytest.warns(TensorDBWarning, match="also has data_batch_3.bin, data_batch_4"):
        batch = read(find(tmp_path), rows)
    assert str(batch.schema) == "image=uint8[32,32,3], label=int32"
    assert np.array_equal(batch["image"], images[rows])
    assert np.array_equal(batch["label"], labels[rows, 0])
    write_cifar(tmp_path / "test_batch.bin")
    with pytest.raises(UsageError, match=r"data_batch_\*"):
        find(tmp_path)


@pytest.mark.parametrize("name", ["train.bin", "renamed.bin"])
def test_cifar_100(tmp_path, name):
    images, labels = write_cifar(tmp_path / name, (20, 100))
    batch = read(find(tmp_path / name))
    assert batch.schema.names == ("image", "label", "coarse_label")
    assert np.array_equal(batch["image"], images)
    assert np.array_equal(np.stack([batch["coarse_label"], batch["label"]], 1), labels)


def test_other_bin_files_are_not_cifar(tmp_path):
    random = np.random.default_rng(0)
    for top in (1, 2, 10, 256):
        random.integers(0, top, 3073 * 30, dtype=np.uint8).tofile(tmp_path / "0.bin")
        assert not cifar.detect(Probe(tmp_path / "0.bin"))


def test_damaged_cifar(tmp_path):
    path = tmp_path / "test_batch.bin"
    write_cifar(path)
    data = path.read_bytes()
    path.write_bytes(data[:3073] + b"\x0a" + data[3074:])
    with pytest.raises(RecordError, match="row 1: its label"):
        read(find(path))
    path.write_bytes(data[:-1])
    with pytest.raises(FormatError, match="truncated"):
        find(path)


def write_both_versions(folder, names, classes, protocol=None):
    """Python 2 wrote the originals, and mirrors have copies that Python 3 saved."""
    dumps = python_2_dumps if protocol is None else partial(pickle.dumps, protocol=protocol)
    kinds = [""] if len(classes) == 1 else ["coarse_", "fine_"]
    lists = {
        f"{kind}label_names": [f"{kind}class {n}" for n in range(count)]
        for kind, count in zip(kinds, classes, strict=True)
    }
    for version in ("bin", "py"):
        (folder / version).mkdir()
    for name in names:
        images, labels = write_cifar(folder / "bin" / f"{name}.bin", classes)
        batch = {f"{kind}labels": labels[:, at].tolist() for at, kind in enumerate(kinds)}
        batch["data"] = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        (folder / "py" / name).write_bytes(dumps({"batch_label": name, **batch}))
    (folder / "py" / ("meta" if len(classes) > 1 else "batches.meta")).write_bytes(dumps(lists))
    for name, lines in lists.items():
        file = f"{name}.txt" if len(classes) > 1 else "batches.meta.txt"
        (folder / "bin" / file).write_text("\n".join(lines) + "\n\n")
    return list(lists.values())


@pytest.mark.parametrize("protocol", [None, 2, 4, 5])
@pytest.mark.parametrize(
    ("names", "classes"), [([f"data_batch_{n}" for n in range(1, 6)], (10,)), (["test"], (20, 100))]
)
def test_the_python_version_equals_the_binary_one(tmp_path, names, classes, protocol):
    lists = write_both_versions(tmp_path, names, classes, protocol)
    binary = tensordb.open(tmp_path / "bin")
    for pattern in ("py", f"py/{names[0][:4]}*"):
        pickled = pickle.loads(pickle.dumps(tensordb.open(tmp_path / pattern)))
        assert_same(pickled.load(), binary.load())
        assert_same(pickled[[7, 0, 1, 7]].load(), binary[[7, 0, 1, 7]].load())
        for dataset in (binary, pickled):
            assert [list(c.classes) for c in dataset.schema if c.classes] == lists[::-1]


def test_mistakes_in_the_python_version(tmp_path):
    write_both_versions(tmp_path, ["data_batch_1", "test_batch"], (10,))
    path = tmp_path / "py" / "test_batch"
    with pytest.raises(UsageError, match=r"data_batch_\*' or"):
        find(path.parent)
    for meta in (b"\x80\x02cut", pickle.dumps({"label_names": ["one"]})):
        path.with_name("batches.meta").write_bytes(meta)
        with pytest.warns(TensorDBWarning, match="no class names"):
            assert len(find(path)) == 12
    path.with_name("batches.meta").unlink()
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(FormatError, match=r"test_batch: .*ends early"):
        find(path)
    path.write_bytes(pickle.dumps({"data": np.zeros((2, 3072), "u1"), "labels": [1, 256]}))
    with pytest.raises(RecordError, match="row 1: its label"):
        read(find(path))
    path.write_bytes(pickle.dumps({"data": np.zeros((2, 3072), "f4"), "labels": [1, 2]}))
    with pytest.raises(FormatError, match=r"not a batch of CIFAR-10.*pickle"):
        find(path)
