"""What a SOURCE means: finding, joining and declaring."""

import os
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import TensorDBError
from tests.formats.dataset_samples import example, framed, ints


@pytest.fixture(autouse=True)
def _empty_folder(here):
    pass


def column(name, source, **options):
    return tensordb.open(source, **options).load()[name].tolist()


def pictures(folder, *names):
    for shade, name in enumerate(names):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(Path(folder, name), "PNG")


def test_globs_sort_naturally_and_join_end_to_end():
    os.makedirs("a/deep")
    for name in ("a/10", "a/2", "a/deep/1"):
        np.save(name, [int(name.rpartition("/")[2])])
    assert column("data", "a/*.npy") == [2, 10]
    assert column("data", ["a/**/*.npy", "a/2.npy"]) == [2, 10, 1, 2]
    with pytest.raises(FileNotFoundError, match="no file matches"):
        tensordb.open(["a/2.npy", "b/*.npy"])


def test_a_set_counts_once_and_a_folder_with_one_dataset_opens_it():
    tensordb.write({"x": np.arange(9)}, "d/set.mindrecord", shards=3)
    for source in ("d", "d/*", "d/set.mindrecord1", "d/set.mindrecord2.db", ["d/*0", "d/*1"]):
        assert column("x", source) == list(range(9))
    assert column("x", "d/set.mindrecord[02]", only_shards=True) == [0, 1, 2, 6, 7, 8]
    np.savez("d/other.npz", x=[1])
    with pytest.raises(TensorDBError, match=r"several datasets: other\.npz, set\.mindrecord0\."):
        tensordb.open("d")


def test_numbered_siblings_are_mentioned_unless_they_are_read_too():
    for number in range(3):
        tensordb.write({"x": [number]}, f"part.mindrecord{number}", "mindrecord")
    with pytest.warns(tensordb.TensorDBWarning, match="part.mindrecord1"):
        tensordb.open("part.mindrecord0")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert column("x", "part.mindrecord*") == [0, 1, 2]


def test_schemas_that_disagree_are_shown_side_by_side(cli):
    np.savez("a.npz", x=np.int32([1]), y=[0.5])
    np.savez("b.npz", y=[1.5], x=np.int32([2]))
    np.savez("c.npz", p=np.int32([3]), q=[2.5])
    assert column("x", ["a.npz", "b.npz"]) == [1, 2]
    assert column("x", ["a.npz", "c.npz"], by_position=True) == [1, 3]
    assert "  x=int32     p=int32\n  y=float64   q=float64" in cli.fails(
        "inspect", "a.npz", "c.npz"
    )


def test_named_sources_go_side_by_side(cli):
    np.savez("a.npz", x=[1, 2], y=[3, 4])
    np.save("b.npy", [5, 6])
    np.save("c=d.npy", [7, 8, 9])
    assert tensordb.open(["p=a.npz::y", "q=b.npy"])[1] == {"p": 4, "q": 6}
    assert tensordb.open({"q": Path("b.npy")})[0] == {"q": 5}
    assert column("data", "c=d.npy") == [7, 8, 9]
    assert "p=a.npz::x" in cli.fails("inspect", "p=a.npz")
    message = cli.fails("create", "p=b.npy", "q=c=d.npy", "-o", "db")
    assert "p (b.npy) has 2 rows, q (c=d.npy) has 3 rows" in message


def test_joining_by_key(cli):
    pictures("img", "a_img.jpg", "b_img.jpg", "c_img.jpg")
    pictures("mask", "c_gt.png", "a_gt.png")
    flags = ["image=img", "mask=mask", "--join", "key", "--key-replace", "_gt=_img"]
    assert "'b_img' has no partner in mask" in cli.fails("inspect", *flags)
    outcome = cli.ok("create", *flags, "--on-error", "skip", "-o", "db")
    assert "b_img.jpg" in outcome.err
    assert column("mask", "db") == [
        Path("mask", name).read_bytes() for name in ("a_gt.png", "c_gt.png")
    ]


def test_skipping_keeps_sides_aligned_and_lists_each_row(cli):
    pictures("img", *(f"{n}.png" for n in range(40)))
    for bad in (0, 17, 18):
        Path(f"img/{bad}.png").write_bytes(Path(f"img/{bad}.png").read_bytes()[:40])
    np.save("y.npy", np.arange(40))
    job = ["convert", "image=img", "label=y.npy", "-s", 'image |= decode("gray")', "-o", "out.npz"]
    assert "0.png" in cli.fails(*job)
    errors = cli.ok(*job, "--on-error", "skip").err.splitlines()
    assert [line.split("/")[1].split(".")[0] for line in errors[:-1]] == ["0", "17", "18"]
    assert errors[-1] == "3 rows skipped"
    with np.load("out.npz") as out:
        assert out["image"][:, 0, 0].tolist() == out["label"].tolist()
        assert len(out["label"]) == 37


def test_files_loads_what_a_column_names(cli):
    pictures("d", "sub/a b.png")
    Path("d/list.csv").write_text("path,label\nsub\\a b.png,3\ngone.png,4\n")
    dataset = tensordb.open("d/list.csv", files="path")
    assert dataset[0] == {"path": Path("d/sub/a b.png").read_bytes(), "label": 3}
    assert "gone.png" in cli.fails("dump", "d/list.csv", "--files", "path")


def test_schema_narrows_and_reshapes_but_never_converts(cli):
    tensordb.write({"x": [np.arange(4.0), np.arange(6.0)], "b": [b"\1\0", b"\2\0"]}, "db", "lmdb")
    assert tensordb.open("db", schema="x=float64[2,2]")[0]["x"].tolist() == [[0, 1], [2, 3]]
    assert tensordb.open("db", schema={"x": "float64[-1,2]"})[1]["x"].shape == (3, 2)
    assert column("b", "db", schema="b=int16") == [1, 2]
    assert "row 1" in cli.fails("dump", "db", "--schema", "x=float64[2,2]")
    assert 'cast("float32")' in cli.fails("dump", "db", "--schema", "x=float32[-1]")
    assert "no column 'z'" in cli.fails("dump", "db", "--schema", "z=int8")


def test_a_forward_only_file_serves_any_order():
    data = np.arange(64 << 17, dtype=np.int32).reshape(64, -1) >> 17
    np.savez_compressed("big.npz", x=data)
    dataset = tensordb.open("big.npz")
    order = [row for pair in zip(range(63, 43, -1), range(20), strict=True) for row in pair]
    assert [dataset[row]["x"][0] for row in order] == order


def test_a_set_goes_by_the_name_it_was_written_under():
    tensordb.write({"x": np.arange(12)}, "s.mindrecord", shards=12)
    os.symlink("s.mindrecord03", "link1")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert column("x", "s.mindrecord") == column("x", "link1") == list(range(12))


def test_a_glob_that_the_shell_expanded_keeps_keys_and_mentions_its_order(cli):
    names = ["a/1.png", "a/10.png", "a/2.png", "b/1.png"]
    pictures("p", *names)
    with pytest.warns(tensordb.TensorDBWarning, match=r"10\.png before .*a/2\.png"):
        assert column("key", [f"p/{name}" for name in names]) == names


def test_guessed_types_come_from_all_files():
    for name, cells in (("a", "1,1,1"), ("b", "1.5,007,")):
        Path(f"{name}.csv").write_text(f"x,y,z\n{cells}\n")
    assert [column(name, "*.csv") for name in "xyz"] == [[1.0, 1.5], ["1", "007"], [1, None]]
    for name, values in (("a", [1]), ("b", [2, 3]), ("c", [4, 5, 6])):
        Path(f"{name}.tfrecord").write_bytes(framed([example(ids=ints(*values))]))
    assert column("ids", "*.tfrecord") == [[1], [2, 3], [4, 5, 6]]


def test_arrays_can_be_chosen_from_an_archive_of_several_lengths(cli):
    np.savez("d.npz", train=[1, 2, 3], test=[4])
    np.savez("e.npz", train=[1, 2, 3], version=2)
    assert "NAME=d.npz::ARRAY" in cli.fails("inspect", "d.npz")
    assert column("test", "d.npz", columns=["test"]) == [4]
    assert column("x", "x=e.npz::train") == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("text\nhello, world\nfoo, bar\n", "may be a title"), ("a.png,cat\nb.png,dog\n", "file name")],
)
def test_a_table_whose_first_lines_are_ambiguous_loses_no_row(text, cause, cli):
    Path("t.csv").write_text(text)
    assert cause in cli.fails("dump", "t.csv")
    dialect = "csv:tsv" if "title" in cause else "csv:no-header"
    assert len(tensordb.open("t.csv", format=dialect)) == 2


def test_a_declared_dtype_settles_a_join_if_no_value_changes():
    np.save("a.npy", np.array([1, 2], np.uint8))
    np.save("b.npy", np.array([3, 300], np.int32))
    assert column("data", ["a.npy", "b.npy"], schema="data=int32") == [1, 2, 3, 300]
    with pytest.raises(TensorDBError, match=r"b.npy, row 1.*uint8 cannot hold the value 300"):
        column("data", ["a.npy", "b.npy"], schema="data=uint8")


def test_a_column_that_one_source_lacks_is_declared_optional_or_left_out():
    Path("a.jsonl").write_text('{"n": 1}\n')
    Path("b.jsonl").write_text('{"n": 2, "z": 7}\n')
    assert column("z", "*.jsonl", schema="z=int64?") == [None, 7]
    assert column("n", "*.jsonl", columns="n") == [1, 2]
    with pytest.raises(TensorDBError, match="disagree"):
        tensordb.open("*.jsonl")


def test_keys_that_belie_pairing_by_position_are_mentioned():
    pictures("i", "a.png", "b.png", "c.png")
    pictures("m", "a.png", "c.png", "d.png")
    with pytest.warns(tensordb.TensorDBWarning, match="row 1 pairs 'b' .* 'c' .*join=\"key\""):
        tensordb.open({"image": "i", "mask": "m"})


def test_masked_elements_are_not_stored_as_data():
    with pytest.raises(TensorDBError, match="masked"):
        tensordb.write({"a": np.ma.array([[1, 2]], mask=[[0, 1]])}, "a_lmdb")


def test_one_step_renames_all_that_mindrecord_cannot_name(cli):
    tensordb.write({"image/encoded": [b"a"], "image/class": [1]}, "a_lmdb")
    convert = "convert", "a_lmdb", "-o", "a.mindrecord"
    cli.ok(*convert, "-s", cli.fails(*convert).split("-s '")[1].rstrip("'.\n"))
    assert tensordb.open("a.mindrecord").schema.names == ("image_encoded", "image_class")


@pytest.mark.parametrize("pattern", ["year=2020/*.npy", "year=*/0.npy", "year=202?/*"])
def test_a_glob_may_start_at_a_folder_with_an_equals_sign(cli, pattern):
    os.mkdir("year=2020")
    np.save("year=2020/0.npy", [7, 8])
    assert column("data", pattern) == column("x", f"x={pattern}") == [7, 8]
    cli.ok("create", pattern, "-o", "db", "--save-pipeline", "job.json", notes="saved")
    cli.ok("run", "job.json", "--overwrite")
    assert column("data", "db") == [7, 8]


@pytest.mark.parametrize("flag", ["--by-position", "--join key", "--only-shards", "--engine"])
def test_a_reading_flag_without_effect_gets_a_note(cli, flag):
    np.save("x.npy", [7])
    flags = [flag, "mindspore"] if flag == "--engine" else flag.split()
    outcome = cli.ok("dump", "x.npy", "--json", *flags, notes=f"{flag} has no effect")
    assert outcome.out == '{"data": 7}\n'


@pytest.mark.parametrize("empty", ["0.npy", "2.npy"])
def test_a_shard_without_rows_need_not_agree_with_the_others(empty):
    np.save("1.npy", [[7, 8]])
    np.save(empty, [])
    assert column("data", "*.npy") == [[7, 8]]
