import pytest

from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.mindrecord import page_sizes
from tensordb.formats.mindrecord.pages import Geometry
from tensordb.formats.mindrecord.repair import repair
from tests.formats.mindrecord_samples import add_hash, contents, load, open_source, write

ALGORITHMS = ["sha256", "sha384", "sha512", "sha3_256", "sha3_384", "sha3_512"]


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(page_sizes, "WORKING", Geometry(1 << 14, 1 << 15))
    return write(tmp_path / "a", Batch({"data": [b"first", b"second"], "n": [1, 2]}))


def hashed(path, algorithm="sha256"):
    for file in path.parent.iterdir():
        add_hash(file, algorithm)


def flip(path, at):
    data = bytearray(path.read_bytes())
    data[data.index(at) if isinstance(at, bytes) else at] ^= 1
    path.write_bytes(data)


def faults(path):
    return [(error.kind, error.path) for error in open_source(path).audit()]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_flipped_value_is_damage(cli, path, algorithm):
    hashed(path, algorithm)
    assert "Not checked" not in cli.ok("verify", path).out
    flip(path, b"second")
    assert faults(path) == [("damaged", str(path))]
    assert cli("verify", path).code == 1


@pytest.mark.parametrize("at", [-5, -8, -9, 9000], ids=["length", "long", "digest", "hole"])
def test_other_changes_are_damage_too(path, at):
    hashed(path)
    flip(path, at)
    assert faults(path) == [("damaged", str(path))]


def test_a_row_that_ends_like_a_trailer_is_not_one(tmp_path):
    path = write(tmp_path / "a", Batch({"text": ["x" * 32 + "\0\0\0 HASH"]}))
    assert path.read_bytes().endswith(b"HASH")
    assert faults(path) == []


def test_a_custom_hash_is_not_checked(path):
    hashed(path, "md5")
    assert faults(path) == []
    assert open_source(path).unchecked()
    path.with_name("a.db").unlink()
    with pytest.raises(UnsupportedError, match="custom function"):
        repair(open_source(path))


def test_repair_renews_the_hashes(path):
    hashed(path, "sha3_384")
    flip(path.with_name("a.db"), -9)
    assert faults(path) == [("damaged", f"{path}.db")]
    path.with_name("a.db").rename(path.with_name("b.db"))
    path = path.rename(path.with_name("b"))
    for changed in repair(open_source(path)):
        assert changed.read_bytes().endswith(b"\0\0\0\x30HASH")
    assert faults(path) == open_source(path).unchecked() == []
    assert list(load(path)["data"]) == [b"first", b"second"]


def test_repair_does_not_hide_damage(path):
    hashed(path)
    flip(path, b"second")
    path = path.rename(path.with_name("b"))
    before = contents(path.parent)
    with pytest.raises(FormatError, match="does not match"):
        repair(open_source(path))
    assert contents(path.parent) == before
