"""Globs: what they match, and that they never lose a file in silence."""

import glob
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import TensorDBError, TensorDBWarning
from tensordb.io.globs import expand_pattern


@pytest.fixture(autouse=True)
def _empty_folder(here):
    pass


def save(*names):
    for number, name in enumerate(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        np.save(name, [number])


def values(source):
    return tensordb.open(source).load()["data"].tolist()


@pytest.fixture
def forbid(monkeypatch):
    """Makes a folder act as one of mode 000 does for a user other than root."""

    def guard(name, folder, denies_itself):
        real = getattr(os, name)

        def guarded(path=".", **options):
            if not isinstance(path, int):
                where = Path(os.path.abspath(path))
                if folder in where.parents or (denies_itself and where == folder):
                    raise PermissionError(13, "Permission denied", os.fspath(path))
            return real(path, **options)

        monkeypatch.setattr(os, name, guarded)

    def forbid(folder):
        for name in ("listdir", "scandir", "stat", "lstat"):
            guard(name, Path(folder).absolute(), "stat" not in name)

    return forbid


@pytest.mark.parametrize("seed", range(5))
def test_matches_are_those_of_the_standard_glob(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        folders = rng.choice(["a", "b", "ab", ".h"], rng.integers(4))
        save(Path(*folders, rng.choice(["1.npy", "10.npy", "a.npy", ".x.npy"])))
    for _ in range(60):
        folders = rng.choice(["**", "*", "a*", "[ab]", "?", "a", ".h"], rng.integers(4))
        pattern = "/".join([*folders, rng.choice(["*.npy", "1.npy", "[0-9]*.npy", ".*.npy"])])
        assert sorted(expand_pattern(pattern)) == sorted(
            set(map(Path, glob.glob(pattern, recursive=True)))
        )


@pytest.mark.parametrize(
    "source", ["d/**/*.npy", "d/**", "d/*/*.npy", "d/*/x.npy", "d/b/*.npy", "d/*", "d/b", "d"]
)
def test_a_folder_that_cannot_be_read_is_an_error(source, forbid):
    save("d/a/x.npy", "d/b/x.npy")
    forbid("d/b")
    with pytest.raises(TensorDBError, match=r"d/b.*permission denied") as caught:
        tensordb.open(source)
    assert caught.value.kind == "environment"


def test_folders_that_a_pattern_does_not_enter_need_not_be_readable(forbid):
    save("d/a/x.npy", "d/lost+found/x.npy", "d/.cache/x.npy")
    forbid("d/lost+found")
    forbid("d/.cache")
    assert values("d/**/*.npy") == [0]


@pytest.mark.parametrize(
    ("link", "source"),
    [
        ("d/2.png", "d/*.png"),
        ("d/2.bin", "d/*.bin"),
        ("d/2.npy", "d/*.npy"),
        ("d/disk2", "d/**/*.npy"),
        ("d/a/disk2", "d/a/*/*.npy"),
        ("d/a/y.npy", "d/a"),
        ("d/a/y.npy", "d/a/y.npy"),
    ],
)
def test_a_broken_link_is_an_error(link, source):
    save("d/0.npy", "d/a/x.npy")
    for number in range(2):
        Image.new("L", (2, 2)).save(f"d/{number}.png")
        Path(f"d/{number}.bin").write_bytes(b"1234")
    os.symlink("gone", link)
    with pytest.raises(FileNotFoundError, match=f"{link}: this is a link to gone"):
        tensordb.open(source)


def test_links_are_followed_but_not_in_circles():
    save("d/a/x.npy", "elsewhere/y.npy")
    os.symlink("../elsewhere", "d/b")
    os.symlink("..", "d/a/up")
    os.symlink("gone", "d/latest.log")
    assert values("d/**/*.npy") == values("d/**/**/*.npy") == [0, 1]


@pytest.mark.parametrize("folder", ["run[1]", "[a-b]", "x/[!1]/y", "what?"])
def test_a_name_that_exists_is_no_glob(folder, cli, monkeypatch):
    save(f"{folder}/1.npy", f"{folder}/2.npy", "run1/3.npy", "a/4.npy", "whats/5.npy")
    for pattern in (f"{folder}/*.npy", f"{glob.escape(folder)}/*.npy", f"**/{folder}/[12].npy"):
        assert values(pattern) == [0, 1]
        assert cli.ok("dump", pattern).out.count("data") >= 1
        cli.ok("verify", pattern)
    monkeypatch.chdir(folder)
    assert values("*.npy") == [0, 1]
    with pytest.raises(FileNotFoundError, match="no such file"):
        tensordb.open("3.npy")


def test_brackets_beside_a_wildcard_and_in_the_folder_of_a_set():
    save("x[1]_a.npy", "x[1]_b.npy")
    assert values("x[1]_*.npy") == [0, 1]
    tensordb.write({"data": [1, 2]}, "run[1]/set.mindrecord", shards=2)
    assert values("run[1]/set.mindrecord") == [1, 2]


def test_folders_among_the_matches_are_read_or_mentioned():
    save("d/train.npy")
    tensordb.write({"data": [7]}, "d/x/train_lmdb")
    assert values("d/**/train*") == [0, 7]
    assert values("d/*/") == [7]
    os.makedirs("pictures/more")
    for name in ("a", "b", "more/c"):
        Image.new("L", (2, 2)).save(f"pictures/{name}.png")
    with pytest.warns(TensorDBWarning, match="only the matching files are read, and not more"):
        assert len(tensordb.open("pictures/*")) == 2
    assert len(tensordb.open("pictures/**")) == 3


def test_another_file_among_bin_files_is_no_row():
    os.mkdir("out")
    for name in ("0.bin", "1.bin", "2.bin", "log.txt"):
        Path("out", name).write_bytes(b"1234")
    with pytest.raises(TensorDBError, match=r"log\.txt"):
        tensordb.open("out/*", schema="x=float32[-1]")
    assert len(tensordb.open("out/*", schema="x=float32[-1]", format="bin")) == 4


def test_a_folder_that_is_matched_under_two_names_gets_a_note():
    save("d/run3/x.npy")
    os.symlink("run3", "d/latest")
    with pytest.warns(TensorDBWarning, match="latest and .*run3 are the same folder"):
        assert values("d/**/*.npy") == [0, 0]
