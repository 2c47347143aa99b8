import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.codecs import pictures

MARKS = np.arange(200, dtype=np.float32)[:, None] + np.full((200, 16), 0.25, np.float32)
DATA = {"x": MARKS, "y": np.arange(200, dtype=np.int32)}


def damage(cli, *arguments):
    outcome = cli("verify", *arguments, "--json")
    assert outcome.code == 1, outcome.err or outcome.out
    return json.loads(outcome.out)["damage"]


def spoil(path, *rows):
    data = Path(path).read_bytes()
    for row in rows:
        data = data.replace(MARKS[row].tobytes(), MARKS[row + 1].tobytes())
    Path(path).write_bytes(data)


def cut(path):
    os.truncate(path, os.path.getsize(path) // 2)


def png(seed):
    return pictures.encode(
        np.random.default_rng(seed).integers(256, size=(9, 9), dtype="u1"), "png"
    )


@pytest.mark.parametrize("format", ["lmdb", "bin", "mindrecord", "npz", "parquet", "jsonl"])
def test_sound_data_passes_and_says_what_was_not_checked(cli, here, format):
    tensordb.write(DATA, "a", format=format)
    out = cli.ok("verify", "a").out
    assert "no damage found; 200 rows" in out
    assert ("Not checked" in out) == (format in ("mindrecord", "parquet", "jsonl"))


def test_every_bad_row_is_listed_once(cli, here):
    tensordb.write(DATA, "a_lmdb")
    spoil("a_lmdb/data.mdb", 150, 151, 7)
    assert [fault["row"] for fault in damage(cli, "a_lmdb")] == [7, 150, 151]
    assert [fault["row"] for fault in damage(cli, "a_lmdb", "--rows", "100::2")] == [150]
    assert len(damage(cli, "a_lmdb", "-s", "where(y > 3)", "-s", "shuffle(buffer=50)")) == 3
    assert "a_lmdb, row 150 (key '150')" in cli("verify", "a_lmdb").out
    assert "checksums were skipped" in cli.ok("verify", "a_lmdb", "--no-checksums").out
    assert not tensordb.verify(tensordb.open("a_lmdb")[100:]).ok


def test_a_bad_shard_does_not_hide_the_rest(cli, here):
    tensordb.write(DATA, "a_lmdb", shards=4)
    shards = sorted(here.glob("a_lmdb/*/data.mdb"))
    cut(shards[1])
    spoil(shards[3], 170)
    assert [(f["row"], f["rows"]) for f in damage(cli, "a_lmdb")] == [(50, 50), (170, 1)]
    shards[2].unlink()
    assert "missing" in damage(cli, "a_lmdb")[0]["cause"]


def test_what_does_not_open_is_damage_unless_it_is_foreign(cli, here):
    for name in ("a_lmdb", "b_lmdb", "c_lmdb"):
        tensordb.write(DATA, name)
    cut("a_lmdb/data.mdb")
    spoil("c_lmdb/data.mdb", 9)
    assert [fault["row"] for fault in damage(cli, "*_lmdb")] == [None, 9]
    Path("a_lmdb/data.mdb").write_bytes(bytes(8192))
    assert len(damage(cli, "a_lmdb")) == 1
    tensordb.write(DATA, "export", format="bin")
    cut("export/tensordb.json")
    assert "manifest" in damage(cli, "export")[0]["cause"]
    tensordb.write(DATA, "set/m.mindrecord", shards=2)
    os.remove("set/m.mindrecord1")
    assert "m.mindrecord1" in str(damage(cli, "set/m.mindrecord0"))
    Path("junk").write_bytes(bytes(range(256)))
    Path("empty").mkdir()
    np.save("objects.npy", np.array([{}]))
    for source in ("nowhere", "no*thing", "junk", "empty", "objects.npy", "."):
        cli.fails("verify", source)
    cli.fails("verify", "b_lmdb", "-c", "z")
    cli.fails("verify", "b_lmdb", "--plugin", "nowhere.py")
    cli.fails("verify", "b_lmdb", "--repair-index")


@pytest.mark.parametrize("ours", [True, False])
def test_bin_folders(cli, here, ours):
    tensordb.write(DATA, "a", format="bin")
    flags = [] if ours else ["--schema", "x=float32[16]", "--schema", "y=int32"]
    if not ours:
        for file in filter(Path.is_file, Path("a").iterdir()):
            file.unlink()
    cli.ok("verify", "a", *flags)
    cut("a/x/0000003.bin")
    cut("a/y/0000003.bin")
    os.remove("a/y/0000020.bin")
    Path("a/x/notes.txt").write_text("hello")
    os.rename("a/x/0000030.bin", "moved.bin")
    os.symlink(here / "moved.bin", "a/x/0000030.bin")
    found = [(fault["place"], fault["row"]) for fault in damage(cli, "a", *flags)]
    assert found[:3] == [("a/x/0000003.bin", 3), ("a/y/0000003.bin", 3), ("a/y/0000020.bin", 20)]
    assert sorted(found[3:]) == [("a/x/0000030.bin", None), ("a/x/notes.txt", None)]


def test_gaps_and_differing_names(cli, here):
    for name in ("x/0", "x/1", "x/3", "y/a", "y/b", "y/c"):
        Path(f"in/{name}").parent.mkdir(parents=True, exist_ok=True)
        Path(f"in/{name}.bin").write_bytes(b"1")
    gap, names = damage(cli, "in", "--schema", "x=uint8", "--schema", "y=uint8")
    assert "2 is missing" in gap["cause"] and "names differ" in names["cause"]


def test_a_file_of_many_rows_is_one_fault(cli, here):
    tensordb.write(DATA, "a", format="bin", batch_size=50)
    spoil("a/x/0000002.bin", 120)
    assert [(fault["row"], fault["rows"]) for fault in damage(cli, "a")] == [(100, 50)]


def test_pictures_are_decoded_in_any_format(cli, here):
    images = [png(seed) for seed in range(8)]
    images[2], images[5] = images[2][:60], b"<html>"
    blobs = [b"\xff\xd8\xff by chance", *[b"other bytes"] * 7]
    tensordb.write({"image": images, "blob": blobs}, "a.mindrecord")
    assert [fault["row"] for fault in damage(cli, "a.mindrecord")] == [2, 5]
    Path("photos").mkdir()
    for number, data in enumerate(images):
        Path(f"photos/{number}.png").write_bytes(data)
    np.save("y.npy", np.arange(8))
    for source in (["photos"], ["photos", "-s", "image |= decode"], ["image=photos", "y=y.npy"]):
        assert [fault["row"] for fault in damage(cli, *source)] == [2, 5]


def test_a_row_over_a_limit_is_not_checked_rather_than_damaged(cli, here, monkeypatch):
    large = pictures.encode(np.zeros((100, 100), np.uint8), "png")
    tensordb.write({"image": [png(0), large, large]}, "a_lmdb")
    monkeypatch.setenv("TENSORDB_MAX_ELEMENTS", "9000")
    out = cli.ok("verify", "a_lmdb").out
    assert "no damage found; 1 row checked, 2 not checked" in out
    assert "and 1 more (over a limit)" in out and "TENSORDB_MAX_ELEMENTS" in out
    found = tensordb.verify("a_lmdb")
    assert found.damage == []
    assert [(p.kind, p.path, p.row, p.key, p.column) for p in found.declined] == [
        ("over a limit", "a_lmdb", row, str(row), "image") for row in (1, 2)
    ]


@pytest.mark.parametrize("format", ["lmdb", "bin", "mindrecord", "npz", "parquet"])
def test_a_dataset_over_a_limit_is_neither_damaged_nor_passed(cli, here, monkeypatch, format):
    tensordb.write(DATA, "a", format=format)
    monkeypatch.setenv("TENSORDB_MAX_ELEMENTS", "10")
    outcome = cli("verify", "a")
    assert outcome.code == 2
    assert "a: not checked" in outcome.out and "TENSORDB_MAX_ELEMENTS=16" in outcome.out


def test_places_do_not_depend_on_what_a_path_looks_like(cli, here):
    path = Path("run: 2, row 9/a.jsonl")
    path.parent.mkdir()
    path.write_text('{"y": 1}\n{"y": \n{"y": 3}\n')
    [fault] = damage(cli, path, "-s", "where(y > 0)", "-s", "shuffle(buffer=2)")
    assert (fault["place"], fault["path"]) == (f"{path}, line 2 (row 1)", str(path))
    assert (fault["row"], fault["kind"]) == (1, "damaged")


def test_a_real_cut_jpeg(cli, shared_data):
    assert "truncated" in damage(cli, shared_data / "lmdb/ocr-cut-jpeg")[0]["cause"]


def test_indexes_are_repaired(cli, here):
    for name in "ab":
        tensordb.write(DATA, f"{name}.mindrecord")
    os.remove("a.mindrecord.db")
    shutil.move("b.mindrecord", "c.mindrecord")
    shutil.move("b.mindrecord.db", "c.mindrecord.db")
    sources = "a.mindrecord", "c.mindrecord"
    assert all("--repair-index" in fault["cure"] for fault in damage(cli, *sources))
    out = cli.ok("verify", *sources, "--repair-index").out
    assert "Repaired a.mindrecord.db" in out and "Repaired c.mindrecord.db" in out
    assert tensordb.verify(sources, repair_index=True).repaired == []


def test_leftovers_are_mentioned(cli, here):
    tensordb.write(DATA, "a_lmdb")
    tensordb.write(DATA, "a.npz")
    tensordb.write("a.npz", "a_lmdb", overwrite=True, shards=2, part=(0, 2))
    assert "tensordb clean a_lmdb" in cli.ok("verify", "a_lmdb").out


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.jsonl", "a.mdb", "a.mindrecord"])
def test_a_destroyed_signature_is_damage_where_the_name_tells_the_format(cli, here, name):
    tensordb.write({"x": np.arange(50.0)}, name)
    with open(name, "r+b") as file:
        file.write(bytes(range(1, 33)))
    assert cli("verify", name).code == 1


@pytest.mark.parametrize(
    ("format", "shard", "named"),
    [("lmdb", "a/shard-0000{}/data.mdb", "a"), ("mindrecord", "a{}", "a1")],
)
@pytest.mark.parametrize("size", [0, 100])
def test_one_bad_shard_does_not_hide_another(cli, here, format, shard, named, size):
    tensordb.write(DATA, "a", format, shards=4)
    os.truncate(shard.format(0), size)
    cut(shard.format(2))
    places = " ".join(fault["place"] for fault in damage(cli, named))
    assert [shard.format(n) in places for n in range(4)] == [True, False, True, False]
