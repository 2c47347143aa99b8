"""Finding the dataset that a path stands for, and naming what is not one."""

import bz2
import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import struct
import subprocess
import warnings
import wave
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import TensorDBError, TensorDBWarning
from tests.formats.dataset_samples import example, framed, ints
from tests.support import COMMAND


@pytest.fixture(autouse=True)
def _empty_folder(here):
    pass


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def refusal(source, **options):
    with pytest.raises(TensorDBError) as caught:
        tensordb.open(source, **options).load()
    return caught.value


def zipped(*names):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name in names:
            archive.writestr(name, b"\0" * 8)
    return stream.getvalue()


def wav():
    stream = io.BytesIO()
    with wave.open(stream, "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(16))
    return stream.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(4)


NIFTI = struct.pack("<i", 348) + bytes(340) + b"n+1\0" + bytes(40)
FOREIGN_FILES = [
    ("model.pt", zipped("model/data.pkl", "model/version"), "PyTorch", "torch.load"),
    ("pytorch_model.bin", zipped("archive/data.pkl"), "PyTorch", "torch.load"),
    ("old.pth", pickle.dumps(0x1950A86A20F9469CFC6C, 2), "PyTorch", "torch.load"),
    ("table.xlsx", zipped("[Content_Types].xml"), "Excel", "CSV"),
    ("table.csv", zipped("[Content_Types].xml", "xl/workbook.xml"), "Excel", "CSV"),
    ("table.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(99), "Excel", "CSV"),
    ("scan.nii.gz", gzip.compress(NIFTI), "NIfTI", "nibabel"),
    ("scan", NIFTI, "NIfTI", "nibabel"),
    ("scan.dcm", bytes(128) + b"DICM\2\0", "DICOM", "pydicom"),
    ("weights", safetensors(), "safetensors", "tensordb.write"),
    ("a.wav", wav(), "WAV", "files="),
    ("a.mp4", b"\0\0\0\x18ftypmp42" + bytes(12), "MP4", "files="),
    ("a.onnx", b"\x08\x07\x12\x07pytorch", "ONNX", "no rows"),
    ("a.pdf", b"%PDF-1.7\n%\xe2\xe3\n", "PDF", "no rows"),
    ("a.docx", zipped("word/document.xml"), "office document", "CSV"),
    ("a.tfrecord", zipped("a.tfrecord"), "zip", "the ending .zip"),
    ("a.feather", b"FEA1" + bytes(20), "Feather", "again"),
    ("a.npy.gz", gzip.compress(b"\x93NUMPY\1\0"), "gzip", "Decompress"),
    ("a.csv.bz2", bz2.compress(b"a\n1\n"), "bzip2", "Decompress"),
    ("a.csv.xz", lzma.compress(b"a\n1\n"), "xz", "Decompress"),
]


@pytest.mark.parametrize(
    ("name", "content", "what", "advice"), FOREIGN_FILES, ids=[row[0] for row in FOREIGN_FILES]
)
def test_well_known_formats_are_named(name, content, what, advice):
    put(name, content)
    error = refusal(name)
    assert (error.kind, Path(error.path).name) == ("unsupported", name)
    assert what in error.cause and "not supported" in error.cause
    assert advice in error.hint


@pytest.mark.parametrize("content", [zipped("archive/data.pkl"), safetensors(), wav()])
def test_a_bin_file_with_a_header_is_not_read_as_numbers(content):
    put("out/0.bin", content + bytes(-len(content) % 4))
    assert refusal("out", schema="x=float32[-1]").kind == "unsupported"
    assert len(tensordb.open("out", schema="x=uint8[-1]").load()) == 1


def test_a_picture_or_a_pointer_named_bin():
    Image.new("L", (2, 2)).save("0.bin", "PNG")
    assert "encoded picture" in refusal("0.bin", schema="x=int8[-1]").cause
    put("out/0.bin", "version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in refusal("out", schema="x=uint8[-1]").cause


@pytest.mark.parametrize(
    ("side_file", "data", "content"),
    [
        ("config.json", "model.safetensors", safetensors()),
        ("metadata.jsonl", "audio/speaker/0.wav", wav()),
        ("labels.csv", "0.wav", wav()),
        ("meta.json", "data.dat", bytes(range(256))),
        ("dataset_infos.json", "data/train/0.tfrecord", framed([example(n=ints(1))])),
        ("info.json", "data.json", b'[{"a": 1},\n{"a": 2}]'),
        ("info.json", "texts/0.txt", b"a line of text\n" * 9),
        ("mean.npy", "train.h5", b"\x89HDF\r\n\x1a\n" + bytes(999)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_side_file_is_not_taken_for_the_dataset(side_file, data, content):
    put(f"d/{data}", content)
    put(f"d/{side_file}", "a,b\n1,2\n" if side_file.endswith(".csv") else '{"a": 1}\n')
    if side_file.endswith(".npy"):
        np.save(f"d/{side_file}", [0.5])
    error = refusal("d")
    assert side_file in error.cause and data in error.cause
    assert len(tensordb.open(f"d/{side_file}")) == 1


def test_the_only_dataset_in_a_folder_still_opens():
    put("d/table.csv", "a,b\n" + "1,2\n" * 500)
    put("d/table.zip", zipped("table.csv"))
    put("d/README.md", "# Notes\n" * 999)
    put("d/paper.pdf", b"%PDF-1.7\n" + bytes(9999))
    assert len(tensordb.open("d")) == 500
    tensordb.write({"x": [1]}, "e/train_lmdb")
    put("e/test.h5", b"\x89HDF\r\n\x1a\n")
    with pytest.warns(TensorDBWarning, match="only train_lmdb is read, and not test.h5"):
        assert len(tensordb.open("e")) == 1


def test_a_shard_that_was_never_downloaded_is_not_left_out():
    put("d/0.tfrecord", framed([example(n=ints(1))]))
    put("d/1.tfrecord", "version https://git-lfs.github.com/spec/v1\n")
    assert "1.tfrecord: this is a Git LFS pointer" in str(refusal("d"))


def test_a_folder_of_foreign_files_says_what_they_are():
    put("d/0.wav", wav())
    assert "0.wav (WAV audio)" in refusal("d").cause


@pytest.mark.parametrize("source", ["db", "db/lock.mdb", "db/*"])
def test_a_lone_lock_file_names_the_data_file(source):
    put("db/lock.mdb", bytes(8192))
    error = refusal(source)
    assert "data.mdb is missing" in error.cause
    assert error.kind == "damaged"


@pytest.mark.parametrize(
    ("data", "lock"), [("db/data.mdb", "db/lock.mdb"), ("one.mdb", "one.mdb-lock")]
)
def test_naming_a_lock_file_does_not_repeat_the_rows(data, lock):
    tensordb.write({"x": np.arange(5)}, "made_lmdb")
    put(data, Path("made_lmdb/data.mdb").read_bytes())
    put(lock, bytes(8192))
    assert len(tensordb.open(f"{Path(data).parent}/*.mdb*")) == 5
    assert lock in str(refusal([data, lock]))


def test_other_missing_files_are_named():
    data = {"x": np.arange(4)}
    tensordb.write(data, "m/a.mindrecord")
    os.remove("m/a.mindrecord")
    for source in ("m", "m/a.mindrecord.db"):
        assert "a.mindrecord" in str(refusal(source)).replace("a.mindrecord.db", "")
    tensordb.write(data, "export", "bin")
    os.remove("export/tensordb.json")
    assert "tensordb.json" in refusal("export").cause
    tensordb.write(data, "set_lmdb", shards=2)
    os.remove("set_lmdb/tensordb.json")
    assert "tensordb.json is missing" in refusal("set_lmdb").cause
    assert len(tensordb.open("set_lmdb/shard-*")) == 4
    shutil.rmtree("set_lmdb/shard-00001")
    assert "tensordb.json is missing" in refusal("set_lmdb").cause


SHARDS = {
    ".tfrecord": framed([example(n=ints(7))]),
    "-of-00003": framed([example(n=ints(7))]),
    ".jsonl": b'{"n": 7}\n',
    ".csv": b"n\n7\n",
}


@pytest.mark.parametrize("position", range(3))
@pytest.mark.parametrize("ending", SHARDS)
def test_an_empty_shard_has_no_rows(ending, position):
    names = [f"d/{number}{ending}" for number in range(3)]
    for number, name in enumerate(names):
        put(name, b"" if number == position else SHARDS[ending])
    for source in ("d/*", names):
        with pytest.warns(TensorDBWarning, match=f"1 empty file: .*{names[position]}"):
            assert tensordb.open(source).load()["n"].tolist() == [7, 7]


@pytest.mark.filterwarnings("ignore:no rows come from 1 empty file")
@pytest.mark.parametrize(
    ("ending", "pack"),
    [*((ending, gzip.compress) for ending in SHARDS), (".tfrecord", zlib.compress)],
)
def test_a_compressed_empty_shard_has_no_rows(ending, pack):
    put(f"0{ending}", pack(b""))
    put(f"1{ending}", pack(SHARDS[ending]))
    assert tensordb.open("*").load()["n"].tolist() == [7]


def test_an_empty_file_is_damaged_alone_or_where_its_format_has_a_header():
    np.save("0.npy", [1])
    put("0.jsonl", SHARDS[".jsonl"])
    for name in ("1.npy", "1.tfrecord"):
        put(name, b"")
    for source in ("*.npy", "1.tfrecord", ["0.jsonl", "1.npy"]):
        error = refusal(source)
        assert (error.cause, error.kind) == ("the file is empty", "damaged")


def test_a_gap_in_numbered_shards_gets_a_note():
    for number in (0, 1, 3):
        put(f"train-0000{number}-of-00004.jsonl", SHARDS[".jsonl"])
    with pytest.warns(TensorDBWarning, match="only 3 of the 4 shards are there"):
        tensordb.open("train-*")
    put("train-00002-of-00004.jsonl", SHARDS[".jsonl"])
    assert len(tensordb.open("train-0000[01]*")) == 2


def test_bin_files_in_a_subfolder_get_a_note():
    for name in ("0.bin", "1.bin", "more/2.bin"):
        put(f"out/{name}", bytes(4))
    with pytest.warns(TensorDBWarning, match="not those in more"):
        assert len(tensordb.open("out", schema="x=float32")) == 2


def run_with_few_descriptors(*arguments):
    command = ["sh", "-c", 'ulimit -n 48 && exec "$@"', "sh", *COMMAND, *arguments, "-j", "0"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=False)
    assert outcome.returncode == 0, outcome.stderr


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_more_columns_than_descriptors(save):
    save("in.npz", **{f"c{n}": [n, -n] for n in range(100)})
    run_with_few_descriptors("convert", "in.npz", "-o", "out.npz")
    with np.load("out.npz") as out:
        assert [out[name].tolist() for name in out] == [[n, -n] for n in range(100)]


@pytest.mark.parametrize("kind", ["npy", "npz", "tfrecord", "tfrecord.gz"])
def test_more_files_than_descriptors(kind):
    for number in range(100):
        if kind == "npy":
            np.save(f"{number}.npy", [number])
        elif kind == "npz":
            np.savez_compressed(f"{number}.npz", data=[number])
        else:
            pack = gzip.compress if kind.endswith("gz") else bytes
            put(f"{number}.{kind}", pack(framed([example(data=ints(number))] * 1025)))
    rows = "::1025" if "tfrecord" in kind else ":"
    run_with_few_descriptors("convert", f"*.{kind}", "--rows", rows, "-o", "out/all.npy")
    assert np.load("out/all.npy").tolist() == list(range(100))


@pytest.mark.parametrize(
    "name", ["test.arrow", "test.feather", "test.h5", "test.tar", "test.pkl", "t.jsonl.zst"]
)
def test_a_folder_opens_as_it_did_before_the_format_beside_its_dataset_could_be_read(name):
    tensordb.write({"x": [1]}, "d/train_lmdb")
    if name.endswith(".pkl"):
        put(f"d/{name}", pickle.dumps({"x": np.arange(2)}))
    else:
        tensordb.write({"x": [1, 2]}, f"d/{name}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", TensorDBWarning)
        assert len(tensordb.open("d")) == 1
    shutil.rmtree("d/train_lmdb")
    if not name.endswith(".pkl"):
        for source in ("d", shutil.make_archive("packed", "zip", "d")):
            assert len(tensordb.open(source)) == 2


def test_a_table_opens_beside_its_zstd_copy():
    for name in ("d/t.csv", "d/t.csv.zst"):
        tensordb.write({"x": np.arange(500)}, name)
    assert tensordb.inspect("d").paths == ["d/t.csv"]


@pytest.mark.parametrize("suffix", [".parquet", ".tar"])
def test_a_folder_that_lacks_a_shard_is_refused(suffix, cli):
    tensordb.write({"x": np.arange(9)}, f"d/a{suffix}", shards=3)
    os.remove(f"d/a-00001-of-00003{suffix}")
    for source in ("d", f"d/a{suffix}"):
        assert "shards are there" in refusal(source).cause
        assert cli("verify", source, notes=...).code == 1
    cli.ok("inspect", "d/*", notes="only 2 of the 3 shards")


def test_a_folder_with_one_shard_of_several_gets_a_note(cli):
    tensordb.write({"x": np.arange(9)}, "d/a-00000-of-00003.parquet")
    cli.ok("inspect", "d", notes="only 1 of the 3 shards")


def test_the_shards_of_a_saved_hugging_face_dataset_are_no_old_output():
    tensordb.write({"x": [1, 2]}, "d/data.arrow", shards=2)
    put("d/state.json", "{}")
    put("d/dataset_info.json", "{}")
    with pytest.raises(FileExistsError, match="cannot show to be part of an old output"):
        tensordb.write({"x": [3]}, "d/data.arrow", shards=1, overwrite=True)


def test_hadoops_folder_markers_are_skipped():
    tensordb.write({"x": [1]}, "d/k=1/p.parquet")
    put("d/k=1_$folder$", "")
    assert tensordb.open("d")[0] == {"x": 1, "k": 1}
