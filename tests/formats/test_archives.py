"""Archives are judged by the folders that they unpack to."""

import gzip
import io
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import Batch, TensorDBError, TensorDBWarning
from tensordb.codecs import pictures
from tensordb.io import storage
from tensordb.io.archives import inflating
from tensordb.io.archives.members import Kind
from tensordb.io.archives.tars import Tar, TarWalk
from tests.formats.dataset_samples import write_cifar, write_mnist, write_voc
from tests.formats.memory_storage import MemoryStorage
from tests.support import assert_same, tree

pytestmark = pytest.mark.usefixtures("here")
ENDINGS = [".zip", ".tar", ".tar.gz"]


def png(seed):
    return pictures.encode(
        np.random.default_rng(seed).integers(256, size=(9, 9, 3), dtype="u1"), "png"
    )


PETS = {f"{kind}/{n}.png": png([n, len(kind)]) for kind in ("dog", "bird") for n in (10, 2, 1)}


def pack(name, files, method=zipfile.ZIP_DEFLATED):
    """`files` has pairs, or is a dict. A ZipInfo or a TarInfo may stand for a name."""
    pairs = files.items() if isinstance(files, dict) else files
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(name, "w", method) as archive:
            for member, content in pairs:
                archive.writestr(member, content)
        return name
    with tarfile.open(name, "w:gz" if name.endswith("gz") else "w") as archive:
        for member, content in pairs:
            info = tarfile.TarInfo(member) if isinstance(member, str) else member
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return name


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def unpacked(name, below=""):
    shutil.unpack_archive(name, "unpacked", **({"filter": "data"} if _has_filter(name) else {}))
    return tensordb.open(f"unpacked/{below}").load()


def _has_filter(name):
    return not name.endswith(".zip") and hasattr(tarfile, "data_filter")


def assert_like(source, expected):
    found = tensordb.open(source).load()
    assert_same(found, expected)
    assert found.schema.to_json() == expected.schema.to_json()


def refusal(source, **options):
    with pytest.raises(TensorDBError) as caught:
        tensordb.open(source, **options).load()
    return caught.value


def path_of(error):
    return os.path.relpath(error.path)


def link(ending, name, target, kind=tarfile.SYMTYPE):
    if ending == ".zip":
        info = zipfile.ZipInfo(name)
        info.external_attr = 0o120777 << 16
        return info, target.encode()
    info = tarfile.TarInfo(name)
    info.type, info.linkname = kind, target
    return info, b""


@pytest.mark.parametrize("top", ["", "pets"])
@pytest.mark.parametrize("ending", [*ENDINGS, ".tgz"])
def test_class_folders(ending, top):
    files = under(top or ".", PETS) | {".DS_Store": b"x"}
    expected = unpacked(pack(f"pets{ending}", files), top)
    name = pack(f"pets{ending}", files | {"__MACOSX/dog/._1.png": b"x"})
    assert_like(name, expected)
    assert_like(f"{name}/", expected)
    assert tensordb.open(name).schema["label"].classes == ("bird", "dog")


@pytest.mark.parametrize("ending", ENDINGS)
def test_paths_and_globs_lead_inside(ending):
    name = pack(f"pets{ending}", under("pets/train", PETS) | under("pets/val", PETS))
    train = unpacked(name, "pets/train")
    assert f"{name}/pets/train" in refusal(name).hint
    for source in (f"{name}/pets/train", f"{name}/train", f"*{ending}/pets/t*"):
        assert_like(source, train)
    for pattern in ("*/*/dog/*.png", "**/1.png", "pets/val/dog/../bird/2.png"):
        assert_like(f"{name}/{pattern}", tensordb.open(f"unpacked/{pattern}").load())
    for typo in (f"{name}/pets/trian", f"{name}/trian"):
        assert "Did you mean 'train'" in refusal(typo).hint
    assert "no file matches" in refusal("pet*/pets/train").cause


WRITERS = {
    "mnist": write_mnist,
    "voc": write_voc,
    "cifar": lambda folder: write_cifar(folder / "test_batch.bin"),
    "json": lambda folder: (folder / "data.json").write_text('[{"a": 1},\n {"a": 2}]'),
}
OUTPUTS = ["db_lmdb", "a.mindrecord", "a.parquet", "a.npz", "a.csv.gz", "a.jsonl", "a.tar", "bin"]


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("format", [*WRITERS, *OUTPUTS])
def test_every_format_reads_the_same_inside(format, ending):
    Path("data").mkdir()
    if format in WRITERS:
        WRITERS[format](Path("data"))
    else:
        rows = {"x": np.random.default_rng(0).random((300, 200), "f4"), "n": np.arange(300)}
        tensordb.write(rows, f"data/{format}", "bin" if format == "bin" else None, workers=1)
    expected = tensordb.open("data/data.json" if format == "json" else "data").load()
    dataset = tensordb.open(pack(f"data{ending}", tree("data")))
    order = np.random.default_rng(1).permutation(len(expected))
    assert_same(pickle.loads(pickle.dumps(dataset))[order].load(), expected[order])


@pytest.mark.parametrize(
    ("format", "options"),
    [("bin", {}), ("lmdb", {"shards": 2}), ("npy:folder", {}), ("mindrecord", {})],
)
def test_a_dataset_may_be_the_top_of_an_archive(format, options, cli):
    tensordb.write(
        {"data": np.arange(6.0).reshape(3, 2)},
        "data/a" if format == "mindrecord" else "data",
        format,
        **options,
    )
    name = pack("data.tgz", tree("data"))
    assert_like(name, tensordb.open("data").load())
    for command in ("inspect", "verify", "stats"):
        cli.ok(command, name)


@pytest.mark.filterwarnings("ignore:.* class")
def test_several_archives_are_concatenated():
    names = [pack(f"{n}.zip", under(".", PETS) | {f"{n}/0.png": png(n)}) for n in range(2)]
    for format in (None, "images"):
        dataset = tensordb.open(names, format=format)
        assert (len(dataset), dataset.schema["label"].classes) == (14, ("0", "1", "bird", "dog"))


def test_a_new_process_finds_the_archive_from_the_path_alone():
    dataset = tensordb.open(pack("pets.tar.gz", PETS))
    code = "import pickle, sys; print(len(pickle.load(sys.stdin.buffer)[5]['image']))"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(dataset))
    assert int(printed) == len(PETS["dog/10.png"])


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_archive_may_lie_in_any_storage(ending, here):
    expected = unpacked(pack(f"pets{ending}", PETS))
    pack("outer.zip", {f"pets{ending}": Path(f"pets{ending}").read_bytes()})
    nowhere = here.with_name(f"{here.name}-in-memory")
    with storage.mounted(nowhere, MemoryStorage(nowhere, tree(here))):
        assert_like(nowhere / f"pets{ending}", expected)
        assert_like(nowhere / "outer.zip", expected)


def test_a_folder_may_be_named_as_an_archive():
    expected = unpacked(pack("pets.zip", PETS))
    assert_like(shutil.move("unpacked", "folder.zip"), expected)


def test_a_zip_that_starts_with_an_array_is_a_folder_only_with_a_slash():
    np.save("a.npy", np.arange(3))
    pack("arrays.zip", dict.fromkeys(["0.npy", "1.npy"], Path("a.npy").read_bytes()))
    assert tensordb.open("arrays.zip").format == "npz"
    assert tensordb.open("arrays.zip/").load()["key"].tolist() == ["0.npy", "1.npy"]


@pytest.mark.parametrize("name", ["a.zip", "stored.zip", "a.tar.gz"])
def test_any_order_of_reading_inflates_a_few_times_at_most(name, monkeypatch):
    for cache in (inflating._blocks, inflating._restart_points):
        cache.clear()
        monkeypatch.setattr(cache, "_most", 3)
    made, next_block = [], inflating._Inflater.next_block
    monkeypatch.setattr(
        inflating._Inflater, "next_block", lambda s: made.append(1) or next_block(s)
    )
    rng = np.random.default_rng(0)
    content = rng.integers(4, size=32 * inflating.BLOCK_BYTES, dtype="u1").tobytes()
    pack(name, {"x": content}, zipfile.ZIP_STORED if "stored" in name else zipfile.ZIP_DEFLATED)
    for offset, size in rng.integers([len(content) + 9, 300_000], size=(500, 2)).tolist():
        with storage.open_file(f"{name}/x") as file:
            assert file.read(offset, size) == content[offset : offset + size]
    assert len(made) < 6 * 33


def test_gzip_streams_may_follow_one_another():
    expected, data = unpacked(pack("a.tar", PETS)), Path("a.tar").read_bytes()
    pieces = [gzip.compress(data[at : at + 700]) for at in range(0, len(data), 700)]
    Path("a.tgz").write_bytes(b"".join(pieces) + bytes(99))
    assert_like("a.tgz", expected)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_headers_are_read_as_tarfile_reads_them(format):
    rng = np.random.default_rng(format)
    with tarfile.open("a.tar", "w", format=format, pax_headers={"comment": "c"}) as archive:
        for _ in range(200):
            parts = (
                ["a", "é", "\udcff", " ."][rng.integers(4)] * int(rng.integers(1, 37))
                for _ in range(3)
            )
            info = tarfile.TarInfo("/".join(parts))
            info.type = [b"0", b"0", b"5", b"2"][rng.integers(4)]
            info.size, info.mtime = int(rng.integers(1100)) * info.isreg(), rng.choice([1, 1.5])
            archive.addfile(info, io.BytesIO(bytes(info.size)))
    with tarfile.open("a.tar") as archive, Tar(Path("a.tar")).open() as file:
        walk = TarWalk(Path("a.tar"), file)
        assert [(m.name.rstrip(b"/"), m.kind == Kind.STORED, m.offset, m.size) for m in walk] == [
            (os.fsencode(info.name), info.isreg(), info.offset_data, info.size) for info in archive
        ]


@pytest.mark.parametrize("ending", ENDINGS)
def test_names_never_lead_outside(ending):
    Path("secret.png").write_bytes(png(9))
    name = pack(f"a{ending}", {"../secret.png": png(1), "/b.png": png(2), "./c.png": png(3)})
    with pytest.warns(TensorDBWarning, match="'..' is left out of names such as ../secret.png"):
        found = tensordb.open(name).load()
    assert found["image"].tolist() == [png(2), png(3), png(1)]
    assert not storage.exists(f"{name}/../secret.png")


def test_names_in_other_encodings():
    pack("a.zip", {"cat\\1.png": png(1), "dXX/1.png": png(2), "eY/1.png": png(3)})
    data = Path("a.zip").read_bytes().replace(b"dXX/", "dé/".encode()).replace(b"eY/", b"e\x82/")
    Path("a.zip").write_bytes(data)
    assert tensordb.open("a.zip").schema["label"].classes == ("cat", "dé", "eé")
    assert_like("a.tar", unpacked(pack("a.tar", {"a\udce9/1.png": png(1), "b/1.png": png(2)})))


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("ending", ENDINGS)
def test_the_last_member_of_a_name_counts(ending):
    name = pack(f"a{ending}", [*PETS.items(), ("dog/1.png", png(7))])
    with pytest.warns(TensorDBWarning, match="only the last member of each name is read: dog/1"):
        assert_like(name, unpacked(name))


@pytest.mark.parametrize("ending", ENDINGS)
def test_links_are_not_followed_and_not_lost(ending):
    Path("secret.png").write_bytes(png(9))
    links = [
        link(ending, "dog/3.png", "../../secret.png"),
        link(ending, "dog/4.png", "dog/1.png", b"1"),
    ]
    name = pack(f"a{ending}", [*PETS.items(), *links])
    with pytest.warns(TensorDBWarning, match="2 links are not followed"):
        assert f"{name}/dog/3.png, row 5: this is a link" in str(refusal(name))
    for source in (f"{name}/dog/*.png", f"{name}/dog/3.png"):
        assert "3.png: this is a link" in str(refusal(source))
    name = pack(f"b{ending}", [*PETS.items(), link(ending, "cat", "dog")])
    with pytest.warns(TensorDBWarning, match="1 link is not followed: cat"):
        assert f"{name}/cat: this is a link" in str(refusal(name))


def test_members_that_cannot_be_unpacked():
    pack("a.zip", {"a.csv": b"a\n1\n"}, zipfile.ZIP_BZIP2)
    assert "a.zip/a.csv: this member is sparse, or is compressed" in str(refusal("a.zip"))
    data = bytearray(Path(pack("b.zip", {"a.csv": b"a\n1\n"})).read_bytes())
    data[data.index(b"PK\1\2") + 8] |= 1
    Path("b.zip").write_bytes(data)
    assert "b.zip/a.csv: this member is encrypted" in str(refusal("b.zip"))


def test_an_archive_that_expands_too_far_is_refused_by_its_headers(monkeypatch):
    info = tarfile.TarInfo("a.csv")
    info.size = 1 << 32
    Path("a.tgz").write_bytes(gzip.compress(info.tobuf() + bytes(1 << 20)))
    with zipfile.ZipFile("a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", bytes(1 << 20))
        archive.infolist()[0].file_size = 1 << 30
    for name in ("a.tgz", "a.zip"):
        error = refusal(name)
        assert (error.kind, path_of(error)) == ("over a limit", name)
        assert "TENSORDB_MAX_EXPANSION" in error.hint
    monkeypatch.setenv("TENSORDB_MAX_EXPANSION", str(1 << 30))
    assert refusal("a.tgz").kind == refusal("a.zip").kind == "damaged"


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_cut_archive_is_never_a_smaller_dataset(ending):
    data = Path(pack(f"a{ending}", PETS)).read_bytes()
    end = 6 * 1024 + 512 if ending == ".tar" else len(data)
    for size in range(512, end, 128):
        error = refusal(_written(f"{size}{ending}", data[:size]))
        assert (error.kind, path_of(error)) == ("damaged", f"{size}{ending}")
        assert ending == ".zip" or ".png" in error.cause


@pytest.mark.parametrize("damage", [b"x", bytes(512)])
def test_a_damaged_tar_header_is_not_the_end(damage):
    data = bytearray(Path(pack("a.tar", PETS)).read_bytes())
    data[2048 : 2048 + len(damage)] = damage
    assert "after the member dog/2.png" in refusal(_written("a.tar", data)).cause


@pytest.mark.parametrize("ending", [".zip", ".tar.gz"])
def test_a_changed_byte_never_changes_the_rows_in_silence(ending):
    data = Path(pack(f"a{ending}", PETS)).read_bytes()
    expected = unpacked(f"a{ending}")
    for at in {*range(0, len(data), 23), *range(len(data) - 140, len(data))}:
        changed = data[:at] + bytes([data[at] ^ 0x55]) + data[at + 1 :]
        try:
            found = tensordb.open(_written(f"{at}{ending}", changed)).load()
        except (TensorDBError, TensorDBWarning):
            continue
        assert_same(found, expected)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_checksum_is_checked(method, cli):
    def damaged(name, files):
        data = bytearray(Path(pack(name, files, method)).read_bytes())
        data[data.index(b"PK\1\2") + 16] ^= 1
        return _written(name, data)

    name = damaged("a.zip", PETS)
    assert "a.zip/dog/10.png, row 5: this member is damaged" in str(refusal(name))
    cli.ok("create", name, "-o", "db", "--on-error", "skip", notes=...)
    assert len(tensordb.open("db")) == 5
    np.save("x.npy", np.random.default_rng(0).random((99, 999)))
    error = refusal(damaged("b.zip", {"x.npy": Path("x.npy").read_bytes()}) + "/x.npy")
    assert path_of(error) == "b.zip/x.npy" and "checksum" in error.cause


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_archive_that_changes(ending):
    tensordb.write({"x": np.arange(4)}, "old_lmdb")
    tensordb.write({"x": np.arange(900)}, "new_lmdb")
    name = pack(f"db{ending}", tree("old_lmdb"))
    dataset = tensordb.open(name)
    pack(name, {"notes.txt": b"a", **tree("new_lmdb")})
    with pytest.raises(TensorDBError, match="was changed"):
        dataset.load()
    assert len(tensordb.open(name)) == 900
    dataset = tensordb.open(pack(name, PETS))
    pack(name, PETS | {"dog/1.png": bytes(9999)})
    with pytest.raises(TensorDBError, match="was changed"):
        dataset[0]


@pytest.mark.parametrize("ending", ENDINGS)
def test_resuming_notices_another_archive(ending, cli):
    name = pack(f"pets{ending}", PETS)
    cli.ok("create", name, "-o", "db")
    before = os.stat("db/data.mdb").st_mtime_ns
    cli.ok("create", name, "-o", "db", "--resume", notes=...)
    assert os.stat("db/data.mdb").st_mtime_ns == before
    cli.ok("create", f"{name}/dog", "-o", "dogs")
    assert "have changed" in cli.fails("create", f"{name}/bird", "-o", "dogs", "--resume")
    pack(name, PETS | {"dog/1.png": png(8)})
    assert "have changed" in cli.fails("create", name, "-o", "db", "--resume")


def test_an_archive_is_never_overwritten(cli):
    tensordb.write(Batch({"x": [1]}), "rows.jsonl")
    before = Path(pack("pets.tar", PETS)).read_bytes()
    assert "a source of this job" in cli.fails(
        "convert", "pets.tar/dog", "-o", "pets.tar", "--overwrite"
    )
    assert "not a complete dataset" in cli.fails(
        "convert", "rows.jsonl", "-o", "pets.tar", "--overwrite"
    )
    cli.fails("convert", "rows.jsonl", "-o", "pets.tar/a.csv", "--overwrite")
    assert Path("pets.tar").read_bytes() == before
    pack("table.tar.gz", {"cifar-10/a.jsonl": b'{"x": 1}\n'})
    assert "already exists, and" in cli.fails(
        "convert", "rows.jsonl", "-o", "table.tar.gz", "--to", "jsonl", "--overwrite"
    )


def _written(name, data):
    Path(name).write_bytes(data)
    return name
