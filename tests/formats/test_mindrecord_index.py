import shutil
import sqlite3
from contextlib import closing, nullcontext

import pytest

from tensordb.core.errors import FormatError, OutputExistsError, TensorDBWarning
from tensordb.formats.mindrecord.repair import repair
from tests.formats.mindrecord_samples import (
    FIXTURES,
    contents,
    copied,
    edit_header,
    load,
    open_source,
)
from tests.support import assert_same


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def faults(path, **options):
    return "\n".join(map(str, open_source(path, **options).audit()))


@pytest.mark.parametrize(
    "name", ["types.mindrecord", "appended.mindrecord", "set.mindrecord0", "lone.mindrecord0"]
)
def test_a_rebuilt_index_places_rows_as_filewriter_does(tmp_path, name):
    copied(name.rstrip("0"), tmp_path)
    before, path, index = contents(tmp_path), tmp_path / name, tmp_path / f"{name}.db"
    assert (faults(path), repair(open_source(path))) == ("", [])
    assert contents(tmp_path) == before
    everything = "SELECT * FROM INDEXES ORDER BY ROW_ID"
    theirs, columns = query(index, everything), query(index, "PRAGMA table_info(INDEXES)")
    index.unlink()
    assert "the index is missing" in faults(path)
    assert repair(open_source(path)) == [index]
    assert query(index, everything) == [pytest.approx(row) for row in theirs]
    assert [c[:3] for c in query(index, "PRAGMA table_info(INDEXES)")] == [c[:3] for c in columns]
    assert contents(tmp_path).keys() == before.keys()


@pytest.mark.parametrize(
    ("statement", "fault"),
    [
        ("DELETE FROM INDEXES WHERE ROW_ID = 79", "it has 79 rows, and the data 80"),
        ("UPDATE INDEXES SET PAGE_OFFSET_BLOB = 1 WHERE ROW_ID > 77", "2 rows: row 78 has PAGE_OF"),
        ("UPDATE INDEXES SET label_0 = 9 WHERE ROW_ID = 5", "row 5 has label_0 9, not 1"),
        ("UPDATE INDEXES SET score_0 = 'x' WHERE ROW_ID = 5", "row 5 has score_0 'x'"),
        ("UPDATE INDEXES SET weight_0 = weight_0 + 1", "80 rows"),
        ("UPDATE INDEXES SET name_0 = NULL WHERE ROW_ID = 5", "row 5 has name_0 None"),
        ("UPDATE SHARD_NAME SET NAME = 'other'", "made for a file called 'other'"),
        ("ALTER TABLE INDEXES RENAME big_0 TO other", "cannot be read"),
        ("DROP TABLE INDEXES", "lacks its tables"),
    ],
)
def test_a_wrong_index_is_found_and_repaired(tmp_path, statement, fault):
    path = copied("types.mindrecord", tmp_path)
    query(f"{path}.db", statement)
    assert fault in faults(path)
    disagrees = "disagrees with the data" in faults(path)
    with pytest.warns(TensorDBWarning, match="taken to be right") if disagrees else nullcontext():
        assert len(repair(open_source(path))) == 1
    assert faults(path) == ""


def test_a_renamed_set_gets_new_addresses(tmp_path):
    for old in FIXTURES.glob("set.*"):
        shutil.copy(old, tmp_path / old.name.replace("set", "renamed"))
    path = tmp_path / "renamed.mindrecord1"
    path.chmod(0o640)
    assert "lists the file 'renamed.mindrecord0' as 'set.mindrecord0'" in faults(path)
    assert len(repair(open_source(path, only_shards=True))) == 2
    assert len(repair(open_source(path))) == 4
    assert (faults(path), path.stat().st_mode & 0o777) == ("", 0o640)
    assert edit_header(path)["shard_addresses"] == [f"renamed.mindrecord{n}" for n in range(3)]
    assert_same(load(path), load(FIXTURES / "set.mindrecord0"))


def test_repair_leaves_a_database_or_folder_that_is_not_an_index(tmp_path):
    path, index = copied("types.mindrecord", tmp_path), tmp_path / "types.mindrecord.db"
    index.unlink()
    query(index, "CREATE TABLE annotations(text)")
    before = contents(tmp_path)
    with pytest.raises(OutputExistsError, match="Move it away"):
        repair(open_source(path))
    assert contents(tmp_path) == before
    index.unlink()
    index.mkdir()
    with pytest.raises(OutputExistsError, match="Move it away"):
        repair(open_source(path))


def test_an_index_without_its_data_names_the_missing_file(tmp_path):
    copied("types.mindrecord", tmp_path).unlink()
    with pytest.raises(FormatError, match=r"types\.mindrecord is missing"):
        open_source(tmp_path / "types.mindrecord.db")
