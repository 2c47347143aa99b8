"""WebDataset shards, judged by tarfile, json and NumPy. tests/interop has the package itself."""

import io
import json
import pickle
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Schema, TensorDBWarning
from tensordb.formats.sink import OutputSpec, Stage
from tensordb.formats.webdataset.format import WebDataset
from tests.formats.test_archives import PETS, link, pack, path_of, png, refusal, under, unpacked
from tests.support import assert_same, random_batch, random_column, tree

pytestmark = pytest.mark.usefixtures("here")


def saved(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def samples(numbers):
    return {
        f"s/{n:03d}.{extension}": content
        for n in numbers
        for extension, content in {
            "cls": b"%d\n" % n,
            "left.PNG": png(n),
            "json": json.dumps({"size": [n, 2], "by": {"name": f"é{n}"}}).encode(),
            "npy": saved(np.arange(n + 1, dtype=">f4")),
            "txt": f"text {n}".encode(),
        }.items()
    }


def members(path):
    with tarfile.open(path) as archive:
        return {info.name: archive.extractfile(info).read() for info in archive}


def folder(name):
    info = tarfile.TarInfo(name)
    info.type = tarfile.DIRTYPE
    return info, b""


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a"])
def test_reading(name):
    pack(name, {"__meta__/a.json": b"x", "s/._000.cls": b"x", **samples(range(4))})
    dataset = pickle.loads(pickle.dumps(tensordb.open(name)))
    assert str(dataset.schema) == (
        "cls=int64, left.png=bytes, json.size=int64[2], json.by.name=string, npy=float32[-1], "
        "txt=string, key=string"
    )
    found = dataset[[3, 0, 3]].load()
    assert found["key"].tolist() == found.row_keys.tolist() == ["s/003", "s/000", "s/003"]
    assert found["cls"].tolist() == [3, 0, 3]
    assert (found["left.png"][0], found["txt"][0]) == (png(3), "text 3")
    assert (found["json.by.name"][1], found["npy"][0].tolist()) == ("é0", [0, 1, 2, 3])
    raw = tensordb.open(name, schema=["json=string", "npy=bytes"])[1]
    assert (json.loads(raw["json"])["size"], raw["npy"][:6]) == ([1, 2], b"\x93NUMPY")


def test_shards_read_as_one_shard_with_all_their_rows_would():
    shards = [
        {"a.cls": b"1", "a.json": b'{"n": 1, "v": [], "r": [{"p": 1}]}', "a.npy": saved([1])},
        {},
        {"b.cls": b"2", "b.json": b'{"n": 0.5, "v": [[1]], "r": [{"q": "x"}]}', "b.txt": b""},
        {"c.cls": b"3", "c.npy": saved([1, 2])},
    ]
    Path("d").mkdir()
    names = [pack(f"d/train-{n + 8:03d}.tar", files) for n, files in enumerate(shards)]
    Path("d/sizes.json").write_text("{}")
    expected = tensordb.open(pack("all.tar", shards[0] | shards[2] | shards[3])).load()
    assert expected["txt"].tolist() == [None, "", None]
    for source in ("d", "d/*.tar", names, "d/train-{008..011}.tar", "d/train-0{08,10,11}.tar"):
        assert_same(tensordb.open(source).load(), expected)
    assert path_of(refusal("d/train-{008..99999999999}.tar")) == "d/train-00000000008.tar"
    assert path_of(refusal("d/train-{008..012}.tar")) == "d/train-012.tar"
    pack("d/val-000.tar", shards[0])
    assert "d/train-*.tar'" in refusal("d").hint


SIDECARS = [
    (n.replace("png", e), c) for n, p in PETS.items() for e, c in (("png", p), ("txt", b"a"))
]


@pytest.mark.filterwarnings("ignore:.* skipped 6 files")
@pytest.mark.parametrize(
    ("files", "format"),
    [
        (PETS, "images"),
        ({f"{kind}.{n}.png": png(n) for kind in ("cat", "dog") for n in range(3)}, "images"),
        ([folder("dog"), folder("bird"), *SIDECARS], "images"),
        (SIDECARS, "webdataset"),
        ([folder("dog"), *SIDECARS[:6]], "webdataset"),
        (
            [folder("s"), *samples(range(9)).items(), *under("t", samples([0])).items()],
            "webdataset",
        ),
        ({"0.in.png": png(0), "0.out.png": png(1)}, "webdataset"),
        ({"a.csv": b"n\n1\n", "README.txt": b"Notes"}, "csv"),
    ],
)
def test_what_a_tar_is_taken_for(files, format):
    assert tensordb.open(pack("a.tar", files)).format == format


@pytest.mark.parametrize("files", [samples([0]), PETS])
@pytest.mark.filterwarnings("ignore:.* skipped 1 file")
def test_a_tar_does_not_change_what_its_folder_opens_as(files):
    for name, format in (("a.parquet", "parquet"), ("db_lmdb", "lmdb"), ("a.png", "images")):
        Path(format).mkdir()
        pack(f"{format}/a.tar", files)
        if format == "images":
            Path(format, name).write_bytes(png(0))
        else:
            tensordb.write({"x": [1]}, Path(format, name))
        assert tensordb.open(format).format == format


def test_tables_beside_the_shards_only_describe_them():
    Path("d").mkdir()
    for number in range(2):
        pack(f"d/{number:05d}.tar", samples([number]))
        tensordb.write({"url": ["a"]}, f"d/{number:05d}.parquet")
        Path(f"d/{number:05d}_stats.json").write_text('{"count": 1}')
    assert tensordb.open("d").format == "webdataset"


def test_the_format_can_be_named():
    assert tensordb.open(pack("a.tar", PETS), format="webdataset").schema.names == ("png", "key")
    with pytest.warns(TensorDBWarning, match="skipped 6 files"):
        assert "label" in tensordb.open(pack("b.tgz", SIDECARS), format="images").schema
    assert "webdataset" in refusal(pack("c.tar", {"0.json": b"{}", "1.json": b"{}"})).hint
    Path("d.csv").write_text("a\n1\n")
    assert "not a tar archive" in refusal("d.csv", format="webdataset").cause


@pytest.mark.parametrize(
    ("extension", "content", "cause"),
    [
        ("cls", b"cat", "not an integer"),
        ("cls", b"9" * 30, "cannot hold"),
        ("txt", b"\xff", "not UTF-8"),
        ("json", b"{", "not JSON"),
        ("json", b'{"size": "big"}', "cannot hold"),
        ("npy", saved(np.ones(3, "f4"))[:-1], "shorter"),
        ("npy", saved(np.array([{}])), "pickle"),
    ],
)
def test_a_bad_member_is_one_bad_row(extension, content, cause, cli):
    pack("a.tar", samples(range(3)) | {f"s/001.{extension}": content})
    error = refusal("a.tar")
    assert (path_of(error), error.row, error.key) == ("a.tar", 1, "s/001")
    assert f"s/001.{extension}" in error.place and cause in error.cause
    cli.ok("create", "a.tar", "-o", "db", "--on-error", "skip", notes=...)
    assert tensordb.open("db").load()["cls"].tolist() == [0, 2]


def test_odd_members_are_not_lost_in_silence():
    files = [("a.cls", b"1"), ("a.txt", b""), ("b.cls", b"2")]
    assert "not followed" in refusal(pack("a.tar", [*files, link(".tar", "b.txt", "a.txt")])).cause
    assert "b.cls twice" in refusal(pack("b.tar", [*files, ("b.cls", b"3")])).cause
    with pytest.warns(TensorDBWarning, match="files of one key lie apart"):
        assert len(tensordb.open(pack("c.tar", [*files, ("a.png", png(0))]))) == 3
    with pytest.warns(TensorDBWarning, match="1 file without an extension, such as README"):
        assert len(tensordb.open(pack("d.tar", [*files, ("README", b"")]))) == 2


def test_a_cut_or_changed_shard():
    data = Path(pack("a.tar", samples(range(3)))).read_bytes()
    dataset = tensordb.open("a.tar")
    for size in range(1024, 15 * 1024 + 512, 700):
        Path("a.tar").write_bytes(data[:size])
        assert "the member s/00" in refusal("a.tar").cause
    with pytest.raises(tensordb.TensorDBError, match="was changed"):
        dataset[0]


def test_what_is_written():
    rows = {
        "image": [png(0), b"\xff\xd8\xff.."],
        "label": [3, 4],
        "Caption": ["a", "é"],
        "caption": [0.5, 1.5],
        "id": [b"\0", b"\1"],
        "json": {"a": [1, 2], "b": {"c": ["x", "y"]}},
    }
    tensordb.write(Batch(rows), "a.tar", read_back=True)
    written = members("a.tar")
    assert [name for name in written if "." not in name] == ["__tensordb__", "__tensordb_end__"]
    assert written["000000001.jpg"] == rows["image"][1]
    assert {name[10:]: content for name, content in written.items() if "0." in name} == {
        "png": png(0),
        "cls": b"3",
        "caption.txt": b"a",
        "caption.npy": saved(0.5),
        "id.bin": b"\0",
        "json": b'{"a":1,"b":{"c":"x"}}',
    }
    assert not tensordb.open("a.tar").source.has_keys
    with tarfile.open("a.tar") as archive:
        data = Path("a.tar").read_bytes()
        assert all(data.startswith(i.tobuf(tarfile.GNU_FORMAT), i.offset) for i in archive)


def test_a_shard_is_copied_with_the_same_names():
    files = {name.lower(): content for name, content in samples(range(3)).items()}
    tensordb.write(pack("a.tar", files), "b.tar", read_back=True)
    assert list(members("b.tar"))[1:-1] == list(files)


@pytest.mark.parametrize("seed", range(12))
def test_any_columns_come_back(seed):
    rng = np.random.default_rng(seed)
    names = ["image", "label", "cls", "png", "PNG", "a/b", "json", "json.a", "x.json.a", "x.json.b"]
    names = rng.permutation([*names, "key", "__empty__", "é" * 99])[: rng.integers(1, 9)].tolist()
    # JSON has only one NaN.
    dtypes = ("bool", "uint64", "int8", "string", "bytes")
    columns = [random_column(rng, name, dtypes, optional=0.6) for name in names]
    batch = random_batch(rng, [*columns, *Schema(["r=records(a=int8)?", "t=string[-1]?"])], 9)
    tensordb.write(batch, "a.tar", shards=seed % 3 or None)
    assert_same(tensordb.open("a.tar").load(), batch)


def test_any_keys_come_back_and_stay_inside():
    keys = [
        "a",
        "a",
        "a",
        "",
        "",
        "c/1.jpg",
        "../..",
        "/x/",
        "__m__/a",
        "%2E",
        "a%_1",
        "é\n\\",
        ".",
    ]
    batch = Batch({"n": np.arange(len(keys)), "key": keys})
    tensordb.write(batch, "a.tar")
    assert_same(tensordb.open("a.tar").load(), batch)
    names = list(members("a.tar"))[1:-1]
    assert len(set(names)) == len(keys)
    assert not any(name[0] in "/_" or ".." in name.split("/") for name in names)


def test_pictures_keep_their_keys_and_classes(cli):
    expected = unpacked(pack("pets.zip", PETS))
    Path("out").mkdir()
    cli.ok("convert", "pets.zip", "-o", "out/pets.tar", "--shards", 4, "--read-back")
    for source in ("out", "out/pets.tar", "out/pets-0000{0..3}-of-00004.tar"):
        found = tensordb.open(source).load()
        assert_same(found, expected)
        assert found.schema["label"].classes == ("bird", "dog")
    before = tree("out")
    cli.ok("convert", "pets.zip", "-o", "out/pets.tar", "--shards", 4, "--resume", notes=...)
    assert tree("out") == before
    Path("out/pets-00002-of-00004.tar").unlink()
    assert "only 3 of its 4 shards" in refusal("out").cause


def test_a_stream_or_a_resumed_part_has_the_same_bytes(tmp_path):
    batch = Batch({"n": [1, 2, 3], "key": ["a", "a", "b"]})
    options = WebDataset.write_options()
    sink = WebDataset().sink(Path("a.tar"), OutputSpec(batch.schema, 3), options)
    writer = sink.open_stream(stream := io.BytesIO())
    writer.write(sink.encode(batch))
    writer.finish()
    stage, [part] = Stage(tmp_path, tmp_path), sink.plan()
    writer = sink.open_part(stage, part, None)
    writer.write(sink.encode(batch[:1]))
    checkpoint = writer.checkpoint()
    writer.write(sink.encode(batch[1:2]))
    writer = sink.open_part(stage, part, checkpoint)
    writer.write(sink.encode(batch[1:]))
    writer.finish()
    assert Path("a.tar").read_bytes() == stream.getvalue()


def test_only_a_shard_as_tensordb_wrote_it_is_overwritten():
    rows = {"x": [1]}
    tensordb.write(rows, "a.tar")
    tensordb.write(rows, "a.tar", overwrite=True)
    with tarfile.open("a.tar", "a") as archive:
        archive.addfile(tarfile.TarInfo("notes.x.cls"))
    for name in ("a.tar", pack("photos.tar", SIDECARS)):
        with pytest.raises(FileExistsError, match="not a complete dataset"):
            tensordb.write(rows, name, overwrite=True)


def test_gnu_tar_can_delete_the_manifest(tmp_path):
    rows = {"x": [bytes([n]) * 3000 for n in range(12)], "cls": list(range(12))}
    tensordb.write(rows, tmp_path / "a.tar")
    assert (tmp_path / "a.tar").stat().st_size % tarfile.RECORDSIZE == 0
    if subprocess.run(["tar", "--delete", "-f", tmp_path / "a.tar", "__tensordb__"]).returncode:
        pytest.skip("this tar cannot delete members")
    assert tensordb.open(tmp_path / "a.tar").load()["x"].tolist() == rows["x"]
