"""``--append``: what the dataset holds afterwards, and what is refused."""

import json
import os
import shutil

import lmdb
import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column, Schema, TensorDBError, TensorDBWarning
from tensordb.converters.changes import appending
from tensordb.converters.staging import Staging
from tests import classic
from tests.converters.stopping import interrupt_after
from tests.examples.manual import save_pictures
from tests.support import assert_same, random_batch, random_column, tree
from tests.test_released_formats import STORED, VERSION_1

LAYOUTS = {
    "db": {},
    "one.mdb": {"compact": True, "key_format": "row-{index:04d}"},
    "shards": {"shards": 3},
}
pytestmark = pytest.mark.usefixtures("here")


def rows(start, stop):
    ids = np.arange(start, stop)
    return {"x": np.float32(ids[:, None] * [1, 0.5]), "label": np.int32(ids)}


def saved(start, stop):
    tensordb.write(rows(start, stop), name := f"{start}-{stop}.npz")
    return name


def labels(path):
    return tensordb.open(path).load()["label"].tolist()


def labelled(numbers, classes, dtype="int32"):
    schema = Schema([Column("label", dtype, classes=classes)])
    return Batch.from_rows([{"label": number} for number in numbers], schema)


def class_names(path):
    dataset = tensordb.open(path)
    [batch] = dataset[::-1].batches(100)
    assert batch.schema["label"].classes == dataset.schema["label"].classes
    return [dataset.schema["label"].class_name(label) for label in labels(path)]


@pytest.mark.parametrize("seed", range(12))
def test_appends_give_the_rows_of_one_write(seed):
    rng = np.random.default_rng(seed)
    name, options = list(LAYOUTS.items())[seed % 3]
    schema = [random_column(rng, f"c{number}", optional=0.3) for number in range(4)]
    pieces = [random_batch(rng, schema, count) for count in rng.choice([0, 1, 9, 120], 4)]
    for piece in pieces:
        tensordb.write(piece, name, "lmdb", append=True, read_back=True, **options)
    assert_same(tensordb.open(name).load(), Batch.concat(pieces))
    assert tensordb.verify(name).ok
    assert [name] == [entry for entry in os.listdir() if not entry.endswith(".json")]


def test_the_classic_loader_reads_the_result_and_old_records_are_left_alone(cli, here):
    cli.ok("create", saved(0, 95), "-o", "db")
    before, inode = classic.items(here / "db"), inode_of("db")
    said = cli.ok("create", saved(95, 130), "-o", "db", "--append").out
    assert said.startswith("Added 35 rows to db (lmdb), which now has 130 rows")
    after = classic.items(here / "db")
    assert [key for key in before if before[key] != after[key]] == [b"0"]
    assert inode_of("db") == inode
    loaded = classic.load(here / "db")
    assert {int(key): int(label) for key, (_, label) in loaded.items()} == {
        n: n for n in range(130)
    }


def inode_of(database):
    return os.stat(f"{database}/data.mdb").st_ino


def test_a_set_gains_shards_and_keeps_the_old_ones(cli):
    cli.ok("create", saved(0, 10), "-o", "db", "--shards", 2)
    before = tree("db")
    cli.ok("create", saved(10, 13), "-o", "db", "--append")
    cli.ok("create", saved(13, 15), "-o", "db", "--append", "--shards", 4)
    after = tree("db")
    assert [name for name in before if before[name] != after[name]] == ["tensordb.json"]
    assert json.loads(after["tensordb.json"])["shards"] == [5, 5, 3, 1, 1]
    assert labels("db") == list(range(15))
    os.rename("db/shard-00003", "db/moved")
    os.rename("db/shard-00004", "db/shard-00003")
    os.rename("db/moved", "db/shard-00004")
    with pytest.raises(TensorDBError, match="this is not the shard 3"):
        labels("db")


@pytest.mark.parametrize("name", [name for name in STORED if name.startswith("lmdb")])
def test_a_database_of_version_1_can_be_appended_to(name, here):
    copy = shutil.copy if name.endswith(".mdb") else shutil.copytree
    copy(VERSION_1 / name, name)
    new = STORED["lmdb-keyed.mdb" if name == "lmdb-empty" else name]
    tensordb.write(new, name, append=True)
    assert_same(tensordb.open(name).load(), Batch.concat([STORED[name], new]))
    assert tensordb.verify(name).ok
    [entry] = tensordb.inspect(name).to_json()["history"]
    assert (entry["action"], entry["rows_before"], entry["added"]) == (
        "append",
        len(STORED[name]),
        3,
    )


@pytest.mark.parametrize("pattern", ["{index:03d}_{key}", "{index:03d}/{stem}.bin"])
def test_keys_that_hold_the_rows_keys_go_on_counting(pattern, here):
    first, second = ({"key": [f"d/{n}.a.png" for n in names]} for names in ("ab", "cd"))
    tensordb.write({"key": first["key"] + second["key"]}, "once_lmdb", key_format=pattern)
    tensordb.write(first, "twice_lmdb", key_format=pattern)
    tensordb.write(second, "twice_lmdb", append=True)
    assert list(classic.items(here / "twice_lmdb")) == list(classic.items(here / "once_lmdb"))


def test_steps_and_columns_apply_to_the_new_rows_alone(cli):
    cli.ok("create", saved(0, 4), "-o", "db")
    steps = "-s", "where(label % 2 == 1)", "-s", "label |= mul(-1)", "-s", "spare = x"
    added = cli.ok("create", saved(4, 9), *steps, "-c", "label,x", "-o", "db", "--append", "--json")
    assert labels("db") == [0, 1, 2, 3, -5, -7]
    assert tensordb.open("db").schema.names == ("x", "label")
    assert [json.loads(added.out)[key] for key in ("rows", "added_rows")] == [6, 2]


def test_a_hard_link_keeps_the_old_rows():
    tensordb.write(rows(0, 3), "db.mdb")
    os.link("db.mdb", "backup.mdb")
    tensordb.write(rows(3, 5), "db.mdb", append=True)
    assert (labels("backup.mdb"), labels("db.mdb")) == ([0, 1, 2], [0, 1, 2, 3, 4])


@pytest.mark.parametrize("output", [["db"], ["db", "--shards", 2], ["t.parquet"]])
def test_classes_match_by_name_and_old_numbers_stay(output, cli):
    save_pictures("first", ["dog/1.png", "fox/2.png"])
    save_pictures("second", ["ant/3.png", "fox/4.png"])
    to = ["--to", "lmdb"] if output[0] == "db" else []
    cli.ok("convert", "first", "-o", *output, *to)
    cli.ok("convert", "second", "-o", output[0], "--append", notes="which come last: ant")
    assert labels(output[0]) == [0, 1, 2, 1]
    assert class_names(output[0]) == ["dog", "fox", "ant", "fox"]


def test_named_labels_need_a_class_list_to_join_unnamed_ones(cli, here):
    tensordb.write({"label": np.int32([0, 1])}, "db_lmdb")
    tensordb.write(labelled([0, 1], ("cat", "dog")), "new.parquet")
    command = "create", "new.parquet", "-o", "db_lmdb", "--append"
    assert "--classes FILE" in cli.fails(*command)
    (here / "names.txt").write_text("dog\ncat\n")
    cli.ok(*command, "--classes", "names.txt", notes="stores no class names")
    assert class_names("db_lmdb") == ["dog", "cat", "cat", "dog"]


def test_unnamed_labels_need_a_class_list_to_join_named_ones():
    tensordb.write(labelled([1], ("cat", "dog")), "db_lmdb")
    with pytest.raises(TensorDBError, match='classes="db_lmdb"'):
        tensordb.write({"label": np.int32([0])}, "db_lmdb", append=True)
    with pytest.warns(TensorDBWarning, match="stores no class names"):
        tensordb.write({"label": np.int32([0])}, "db_lmdb", append=True, classes="db_lmdb")
    assert class_names("db_lmdb") == ["dog", "cat"]


def test_more_classes_than_the_dtype_counts_are_refused():
    tensordb.write(labelled([1], tuple(map(str, range(128))), "int8"), "db_lmdb")
    with pytest.raises(TensorDBError, match="int8 cannot count 129 classes"):
        tensordb.write(labelled([0], ("new",)), "db_lmdb", append=True)


@pytest.mark.parametrize("name", ["db_lmdb", "t.parquet"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": np.int64([1, 2])}, r'int32 here, and int64.*cast\(\\?"int32'),
        ({"x": np.float32([[1, 2, 3]] * 2)}, r"float32\[2\] here, and float32\[3\]"),
        ({"x": np.float32([[[1, 2]]] * 2)}, r"float32\[2\] here, and float32\[1,2\]"),
        ({"x": [np.float32([1, 2]), np.float32([1])]}, r"row 1.*shape \[1\], not \[2\]"),
        ({"label": [np.int32(1), None]}, "row 1"),
        ({"more": [1, 2]}, "have more=int64, which it does not"),
        ({"label": None}, "lack label=int32"),
    ],
)
def test_columns_must_agree(name, changes, message):
    tensordb.write(rows(0, 3), name)
    before = tree(".")
    new = {name: values for name, values in (rows(3, 5) | changes).items() if values is not None}
    with pytest.raises(TensorDBError, match=message):
        tensordb.write(new, name, append=True)
    assert tree(".") == before


@pytest.mark.filterwarnings("ignore:.*read as whole numbers")
def test_times_in_another_unit_are_refused():
    arrow = pytest.importorskip("pyarrow")
    tensordb.write(arrow.table({"t": arrow.array([1], arrow.timestamp("ms"))}), "t.parquet")
    with pytest.raises(TensorDBError, match=r"timestamp\[ms\] here, and timestamp\[us\]"):
        later = arrow.table({"t": arrow.array([1], arrow.timestamp("us"))})
        tensordb.write(later, "t.parquet", append=True)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--compact"], "has no --compact"),
        (["--shards", 2], "has no --shards"),
        (["--key-format", "{index:08d}"], "has '{index}' for --key-format"),
        (["--to", "parquet"], "it is lmdb, so rows cannot be appended as parquet"),
        (["--to", "lmdb:datum"], "lmdb:datum has no place"),
        (["--overwrite"], "--append does not go with --overwrite"),
        (["--part", "0/2"], "--append does not go with --part"),
    ],
)
def test_flags_that_would_change_the_layout_are_refused(flags, message, cli):
    cli.ok("create", saved(0, 3), "-o", "db")
    source, before = saved(3, 5), tree(".")
    assert message in cli.fails("convert", source, "-o", "db", "--append", *flags)
    assert tree(".") == before


def another_tools_database():
    classic.put("db", {n: classic.record({"data_type": 2, "int32_data": [n]}) for n in range(3)})


def with_another_tools_entry():
    tensordb.write(rows(0, 3), "db", "lmdb")
    classic.put("db", {"__len__": b"3"})


def with_a_note_inside():
    tensordb.write(rows(0, 3), "db", "lmdb")
    shutil.copy(__file__, "db/notes.txt")


def a_folder_of_something_else():
    save_pictures("db", ["cat/1.png"])


@pytest.mark.parametrize(
    "make",
    [
        another_tools_database,
        with_another_tools_entry,
        with_a_note_inside,
        a_folder_of_something_else,
    ],
)
def test_what_is_not_only_ours_is_refused_and_points_to_convert(make, cli):
    make()
    source, before = saved(3, 5), tree(".")
    assert "tensordb convert" in cli.fails("create", source, "-o", "db", "--append", notes=...)
    assert "tensordb convert" in cli.fails("edit", "db", "-s", "slice(1)", notes=...)
    assert tree(".") == before


@pytest.mark.parametrize("output", ["t.csv", "t.jsonl", "t.tfrecord", "-", "s3://bucket/t.parquet"])
def test_an_output_that_could_not_be_appended_to_later_is_not_made(output, cli):
    source = saved(0, 3)
    assert "tensordb convert" in cli.fails("convert", source, "-o", output, "--append")
    assert os.listdir() == [source]


def test_a_dataset_is_not_appended_to_itself_nor_while_a_program_writes_to_it(cli):
    cli.ok("create", saved(0, 3), "-o", "db")
    assert "a source of this job" in cli.fails("create", "db", "-o", "db", "--append")
    with lmdb.open("db"):
        assert "has this database open" in cli.fails("create", "0-3.npz", "-o", "db", "--append")
    assert labels("db") == [0, 1, 2]


def test_a_damaged_first_record_does_not_get_a_new_checksum(here):
    tensordb.write({"text": ["first", "second"]}, "db.mdb")
    (here / "db.mdb").write_bytes((here / "db.mdb").read_bytes().replace(b"first", b"fIrst"))
    with pytest.raises(TensorDBError, match="does not match its checksum"):
        tensordb.write({"text": ["third"]}, "db.mdb", append=True)


def test_a_dry_run_changes_nothing(cli):
    cli.ok("create", saved(0, 3), "-o", "db")
    source, before = saved(3, 5), tree(".")
    said = cli.ok("create", source, "-o", "db", "--append", "--dry-run").out
    assert said.startswith("Would add 2 rows to db (lmdb), which would then have 5 rows")
    assert tree(".") == before


@pytest.mark.parametrize("name", ["db_lmdb", "t.parquet"])
def test_a_script_that_always_resumes_can_run_again_from_the_top(name, cli):
    sources = saved(0, 3), saved(3, 5), saved(5, 9)
    for done in range(4):
        for number, source in enumerate(sources[: done + 1]):
            said = cli.ok("convert", source, "-o", name, "--append", "--resume").out
            assert said.startswith("Nothing to do") == (number < done)
    cli.ok("edit", name, "-s", "where(label != 4)")
    assert "Nothing" in cli.ok("convert", sources[1], "-o", name, "--append", "--resume").out
    cli.ok("convert", sources[1], "-o", "copy.arrow")
    assert "Nothing" in cli.ok("convert", "copy.arrow", "-o", name, "--append", "--resume").out
    assert labels(name) == [0, 1, 2, 3, 5, 6, 7, 8]
    cli.ok("convert", sources[0], "-o", name, "--append", notes="added again")
    assert labels(name)[-4:] == [8, 0, 1, 2]


def test_resume_adds_a_source_that_differs_in_one_value(cli):
    values = np.zeros(1 << 17, np.int32)
    for change in (0, 1):
        values[1 << 15] = change
        np.save("week.npy", values)
        cli.ok("create", "label=week.npy", "-o", "db", "--append", "--resume")
    assert np.flatnonzero(labels("db")).tolist() == [5 << 15]


def test_the_job_that_made_a_dataset_does_not_take_the_longer_one_for_its_own(cli):
    cli.ok("create", saved(0, 3), "-o", "db")
    cli.ok("create", saved(3, 5), "-o", "db", "--append")
    for source in ("0-3.npz", "3-5.npz"):
        assert "finished by another job" in cli.fails("create", source, "-o", "db", "--resume")


def test_a_stopped_append_is_resumed_and_cannot_be_finalized(cli, here, monkeypatch):
    tensordb.write(tensordb.sample("classic", 5), "db_lmdb")
    tensordb.write(tensordb.sample("classic", 40, seed=1), "new.npz")
    command, before = ("create", "new.npz", "-o", "db_lmdb", "--append", "-j", 1), tree("db_lmdb")
    with monkeypatch.context() as patch:
        interrupt_after(patch, 20)
        assert "--resume" in cli(*command).err
    assert "--resume" in cli.fails("finalize", "db_lmdb")
    assert "cannot carry on" in cli.fails(*command[:4], "--overwrite", "--resume")
    assert tree("db_lmdb") == before
    spans = interrupt_after(monkeypatch, None)
    cli.ok(*command, "--resume")
    assert spans[0].start > 0 and Staging.left_at(here / "db_lmdb") is None
    assert_same(tensordb.open("db_lmdb")[5:].load(), tensordb.open("new.npz").load())


@pytest.mark.parametrize("step", ["label |= one_hot(3)", "where(label == 1)"])
def test_a_step_may_use_labels_only_if_their_numbers_are_the_datasets(step, cli, here):
    save_pictures("first", ["cat/1.png", "dog/2.png"])
    save_pictures("second", ["dog/3.png", "fox/4.png"])
    (here / "names.txt").write_text("cat\ndog\nfox\n")
    flags = "-s", step, "-c", "label", "--classes", "names.txt"
    cli.ok("create", "first", "-o", "db", "--append", *flags)
    assert "--classes FILE" in cli.fails("create", "second", "-o", "db", "--append", *flags[:4])
    cli.ok("create", "second", "-o", "db", "--append", *flags)
    assert (
        labels("db")
        == tensordb.open(["first", "second"], steps=step, classes="names.txt")
        .load()["label"]
        .tolist()
    )


def test_a_csv_is_read_in_the_types_of_the_dataset(cli, here):
    tensordb.write({"s": ["a"], "x": np.float32([0.5]), "label": np.int8([1])}, "db_lmdb")
    (here / "new.csv").write_text("label,s,x\n2,1.50,3\n")
    stepped = cli.fails("create", "new.csv", "-o", "db_lmdb", "--append", "-s", "slice(0)")
    assert "--schema s=string" in stepped
    cli.ok("create", "new.csv", "-o", "db_lmdb", "--append")
    expected = Batch({"s": ["a", "1.50"], "x": np.float32([0.5, 3]), "label": np.int8([1, 2])})
    assert_same(tensordb.open("db_lmdb").load(), expected)
    with pytest.raises(TensorDBError, match="schema="):
        tensordb.write(tensordb.Pipeline("new.csv"), "db_lmdb", append=True)


@pytest.mark.filterwarnings("ignore:MindRecord has fewer types")
@pytest.mark.parametrize("dtype", ["bool", "uint8", "float16", "uint64"])
def test_a_format_that_widens_a_dtype_takes_it_again(dtype):
    for values in ([0, 1], [1]):
        tensordb.write({"label": np.array(values, dtype)}, "m.mindrecord", append=True)
    assert labels("m.mindrecord") == [0, 1, 1]


def test_resume_knows_the_rows_that_a_plain_job_wrote(cli):
    cli.ok("create", saved(0, 3), "-o", "db")
    for source in ("0-3.npz", saved(3, 6), "0-3.npz"):
        cli.ok("create", source, "-o", "db", "--append", "--resume")
    assert labels("db") == list(range(6))


def test_a_saved_pipeline_appends(cli):
    cli.ok(
        "create", saved(0, 3), "-o", "db", "--append", "--save-pipeline", "job.json", notes="saved"
    )
    assert "does not go with --overwrite" in cli.fails("run", "job.json", "--overwrite")
    cli.ok("run", "job.json", "--source", saved(3, 5))
    assert tensordb.Job.load("job.json", source=saved(5, 6)).run().rows == 6


def test_a_dataset_that_another_job_makes_meanwhile_is_appended_to(monkeypatch):
    make = appending._make

    def too_late(*arguments):
        tensordb.write(rows(0, 2), "db_lmdb")
        return make(*arguments)

    monkeypatch.setattr(appending, "_make", too_late)
    tensordb.write(rows(2, 3), "db_lmdb", append=True)
    assert labels("db_lmdb") == [0, 1, 2]
