"""Class names are stored with their column, and labels are matched by them."""

import json
import os
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import Batch, Column, TensorDBWarning
from tensordb.core.errors import RecordError, SchemaError, UnsupportedError, UsageError

ANIMALS = ("ant", "cat", "dog")


@pytest.fixture(autouse=True)
def weeks(here):
    files("week1", "ant/1.png", "cat/2.png", "dog/3.png")
    files("week2", "cat/4.png", "dog/5.png")
    files("week3", "bee/6.png", "dog/7.png")


def files(folder, *names):
    for name in names:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix in (".png", ".jpg"):
            Image.new("L", (2, 2)).save(path)
        else:
            path.write_text("0 0.5 0.5 1 1\n")


def stored(path, values, classes, layout="label=int32"):
    column = Column.parse(layout).replace(classes=classes)
    tensordb.write(Batch({column.name: values}, [column]), path)
    return path


def labels(source, **options):
    """The labels and their names, which the dataset and its batches must agree on."""
    dataset = pickle.loads(pickle.dumps(tensordb.open(source, **options)))
    batch = dataset.load()
    assert batch.schema["label"].classes == dataset.schema["label"].classes
    assert batch["label"].dtype == dataset.schema["label"].numpy or batch.schema["label"].optional
    return batch["label"].tolist(), dataset.schema["label"].classes


def test_names_are_no_part_of_equality_or_of_the_text():
    plain = Column("label", "int32")
    named = plain.replace(classes=["a", "b"])
    assert (named, hash(named), str(named)) == (plain, hash(plain), str(plain))
    assert "classes" not in plain.to_json()
    assert Column.from_json(named.to_json()).classes == ("a", "b")
    assert [named.class_name(n) for n in (-1, 0.5, 1, 2)] == [None, None, "b", None]


@pytest.mark.parametrize(
    "output",
    [
        "out_lmdb",
        "out_lmdb --shards 2",
        "out_lmdb --compact",
        "out_lmdb --rows 0:0",
        "out.mindrecord",
        "out.parquet",
        "out.parquet --rows 0:0",
        "out --to bin",
        "out --to bin --rows 0:0",
        "out --to bin --npy label=y",
        "out --to bin -b 2 --last-batch pad",
    ],
)
def test_outputs_store_the_names(cli, output):
    path, *flags = output.split()
    step = "image |= decode | resize([2, 2]) | cast('int32')"
    cli.ok("convert", "week1", "-s", step, "-c", "image,label", "-o", path, *flags)
    numbers = [] if "0:0" in flags else [0, 1, 2]
    assert labels(path) == labels(path, schema="label=int32?") == (numbers, ANIMALS)
    assert labels(path, schema="label=int32[1]")[1] == ANIMALS
    assert json.loads(cli.ok("inspect", path, "--json").out)["columns"][1]["classes"] == [*ANIMALS]


def test_a_bucketed_export_stores_the_names():
    schema = ["ids=int32[-1]", Column("label", "int32", classes=ANIMALS)]
    batch = Batch({"ids": [[1, 2, 3], [1]], "label": [2, 1]}, schema)
    tensordb.write(batch, "out", "bin", steps='bucket("ids", [1, 4], [1, 1])')
    assert labels("out") == ([1, 2], ANIMALS)
    assert labels("out/bucket_4") == ([2], ANIMALS)


@pytest.mark.parametrize("path", ["out_lmdb", "out.parquet"])
def test_very_many_names_of_any_text(path):
    names = tuple(f'猫 "{number}"\n' for number in range(70_000))
    assert labels(stored(path, [69_999], names)) == ([69_999], names)


def test_views_joins_and_python_keep_the_names():
    dataset = tensordb.open("week1", ["label"], rows="1:")
    for number, data in enumerate([dataset, dataset[::-1], dataset[[0]], dataset.load()]):
        tensordb.write(data, f"{number}_lmdb")
        assert labels(f"{number}_lmdb")[1] == ANIMALS
    for join in ("position", "key"):
        assert labels(["x=week1", "label=week1::label"], join=join) == ([0, 1, 2], ANIMALS)


def test_a_declared_schema_names_only_labels_that_have_no_names():
    schema = tensordb.Schema([Column("label", "int32", classes=ANIMALS)])
    tensordb.write({"label": np.int32([2])}, "a_lmdb", schema=schema)
    assert labels("a_lmdb") == ([2], ANIMALS)
    with pytest.warns(TensorDBWarning, match="keeps its own class names"):
        tensordb.write(tensordb.open("week2"), "b_lmdb", schema=schema)
    assert labels("b_lmdb") == ([0, 1], ("cat", "dog"))


def test_a_folder_added_to_a_dataset_takes_its_numbers(cli):
    cli.ok("create", "week1", "-o", "a_lmdb")
    cli.ok("convert", "a_lmdb", "week2", "-o", "b_lmdb", notes="week2 are mapped by class name")
    assert labels("b_lmdb") == ([0, 1, 2, 1, 2], ANIMALS)
    assert "3 classes: ant, cat, dog" in cli.ok("inspect", "a_lmdb").out
    cli.ok("inspect", "a_lmdb", "week1")
    cli.ok("inspect", "a_lmdb", "week2", "-c", "image")


def test_the_first_stored_names_lead_wherever_they_stand():
    tensordb.write("week2", "a_lmdb")
    with pytest.warns(TensorDBWarning, match="new classes come last: bee, ant"):
        found = labels(["week3", "a_lmdb", "week1"])
    assert found == ([2, 1, 0, 1, 3, 0, 1], ("cat", "dog", "bee", "ant"))


def test_folders_alone_are_numbered_in_sorted_order(cli):
    outcome = cli.ok("inspect", "week2", "week3", "--json", notes="the folders differ")
    found = json.loads(outcome.out)
    assert found["classes"] == found["columns"][1]["classes"] == ["bee", "cat", "dog"]


def test_folder_names_that_are_not_utf8_stay_apart():
    for name in ("猫", "狗"):
        files("gbk", os.fsdecode(name.encode("gbk")) + "/1.png")
    with pytest.warns(TensorDBWarning, match="the folders differ"):
        numbers, _ = labels(["gbk", "week2"])
    assert len(set(numbers)) == 4


@pytest.mark.filterwarnings("ignore:the labels of", "ignore:.*to hold the labels of all")
@pytest.mark.parametrize("seed", range(12))
def test_every_row_keeps_its_class_name(seed):
    rng = np.random.default_rng(seed)
    shape = ["", "[2]", "[-1]", "?", "[-1]?"][seed % 5]
    paths, expected, lists = [], [], []
    for number in range(3):
        names = tuple(f"c{n}" for n in rng.permutation(200)[: rng.integers(1, 128)])
        dtype = rng.choice(["int8", "int16", "int64", "float16"] if seed % 2 else ["int8"])
        rows = [rng.integers(-1, len(names), 2 if "[" in shape else ()) for _ in range(5)]
        expected += [(*names, None)[label] for row in rows for label in row.flat]
        rows += [None] * ("?" in shape)
        paths.append(stored(f"{number}_lmdb", rows, names, f"label={dtype}{shape}"))
        lists.append(names)
    dataset = tensordb.open(paths)
    column = dataset.schema["label"]
    cells = [row["label"] for row in dataset if row["label"] is not None]
    assert [column.class_name(label) for cell in cells for label in cell.flat] == expected
    assert column.classes == tuple(dict.fromkeys(name for names in lists for name in names))


@pytest.mark.filterwarnings("ignore:the labels of")
def test_a_label_that_is_too_narrow_is_widened_unless_it_was_declared():
    stored("a_lmdb", [255], tuple(map(str, range(256))), "label=uint8")
    stored("b_lmdb", [0], ("new",), "label=uint8")
    with pytest.warns(TensorDBWarning, match="becomes int32"):
        assert labels(["a_lmdb", "b_lmdb"])[0] == [255, 256]
    with pytest.warns(TensorDBWarning), pytest.raises(SchemaError, match="cannot make it uint8"):
        labels(["a_lmdb", "b_lmdb"], schema="label=uint8")


@pytest.mark.filterwarnings("ignore:the labels of")
def test_labels_of_different_integer_dtypes_stay_integers():
    stored("a_lmdb", [1], ("cat", "dog"), "label=uint64")
    stored("b_lmdb", [0, -1], ("dog",), "label=int8")
    with pytest.warns(TensorDBWarning, match="becomes int64"):
        assert labels(["a_lmdb", "b_lmdb"])[0] == [1, 1, -1]


@pytest.mark.filterwarnings("ignore:the labels of")
def test_a_label_without_a_name_never_gains_one():
    stored("a_lmdb", [-1, 255, 1], ("cat", "dog"))
    stored("b_lmdb", [0, 2], ("dog", "cat"))
    stored("c_lmdb", [0], ("ant",))
    assert labels(["a_lmdb", "b_lmdb"])[0] == [-1, 255, 1, 1, 2]
    with pytest.raises(RecordError, match=r"b_lmdb, row 1.*would become 'ant'"):
        labels(["b_lmdb", "c_lmdb"])


@pytest.mark.filterwarnings("ignore:the labels of")
def test_columns_paired_by_position_are_matched_too():
    stored("a_lmdb", [0], ("cat", "dog"))
    stored("b_lmdb", [0], ("dog",), "target=int32")
    assert labels(["a_lmdb", "b_lmdb"], by_position=True)[0] == [0, 1]


def test_names_that_repeat_cannot_be_matched():
    stored("a_lmdb", [1], ("crane", "crane"))
    stored("b_lmdb", [0], ("dog",))
    assert labels(["a_lmdb", "a_lmdb"])[0] == [1, 1]
    with pytest.raises(SchemaError, match="two classes are named 'crane'"):
        labels(["b_lmdb", "a_lmdb"])


@pytest.mark.parametrize("order", [1, -1])
def test_named_and_unnamed_labels_get_a_note_and_no_names(order):
    tensordb.write("week1", "old_lmdb", steps="label |= add(0)")
    sources = ["old_lmdb", "week2"][::order]
    with pytest.warns(TensorDBWarning, match=r"class names in .*week2 but none in .*old_lmdb"):
        assert labels(sources)[1] is None
    with pytest.warns(TensorDBWarning, match="old_lmdb stores no class names"):
        numbers, names = labels(sources, classes="week1")
    assert (sorted(numbers), names) == ([0, 1, 1, 2, 2], ANIMALS)


def test_rows_without_a_label_do_not_count_as_unnamed():
    found = labels(["week1/ant", "week2"], schema="label=int32?")
    assert found == ([None, 0, 1], ("cat", "dog"))


@pytest.mark.parametrize(
    "content",
    [
        b"ant\ncat\ndog",
        b"\xef\xbb\xbfant\r\ncat \r\ndog\r\n\r\n \r\n",
        "ant\r\ncat\r\ndog\r\n".encode("utf-16"),
    ],
)
def test_a_file_of_names_fixes_the_numbering(content):
    Path("names.txt").write_bytes(content)
    assert labels("week2", classes="names.txt") == ([1, 2], ANIMALS)


def test_a_dataset_fixes_the_numbering(cli):
    stored("train.parquet", [0], ("dog", "bee", "cat"), "y=int64")
    assert labels("week2", classes="week1") == ([1, 2], ANIMALS)
    assert labels(["week2", "week3"], classes="train.parquet")[0] == [2, 0, 1, 0]
    assert labels(["x=week2", "label=week2::label"], classes="week1")[0] == [1, 2]
    found = json.loads(cli.ok("inspect", "week2", "--classes", "week1", "--json").out)
    assert found["classes"] == [*ANIMALS]


def test_accents_match_however_they_are_composed():
    files("mac", unicodedata.normalize("NFD", "café/1.png"))
    Path("names.txt").write_text("tea\ncafé\n", encoding="utf-8")
    assert labels("mac", classes="names.txt")[0] == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cat\ndog\ncat\n", "line 3: 'cat' is also on line 1"),
        ("cat\n\ndog\n", "line 2: the line is blank"),
        ("\n", "lists no classes"),
        ("cat\nDog\n", "lacks 'dog'.*Did you mean 'Dog'"),
    ],
)
def test_a_list_that_leaves_a_number_open_is_refused(text, message):
    Path("names.txt").write_text(text)
    with pytest.raises((UsageError, SchemaError), match=message):
        labels("week2", classes="names.txt")


def test_a_class_without_rows_need_not_be_listed():
    files("week2", "annotations/all.json")
    with pytest.warns(TensorDBWarning, match="skipped 1 file"):
        assert labels("week2", classes="week1") == ([1, 2], ANIMALS)


@pytest.mark.parametrize("heading", ["class_name", "# pets", "Classes of 2024"])
def test_a_likely_heading_gets_a_note(heading):
    Path("names.csv").write_text(f"{heading}\ncat\ndog\n")
    with pytest.warns(TensorDBWarning, match=f"'{heading}' is taken as class 0"):
        assert labels("week2", classes="names.csv")[0] == [1, 2]


def test_a_list_from_a_spreadsheet_has_one_column():
    Path("names.csv").write_text('"ant, red",\n"cat",\ndog,\n,\n')
    assert labels("week2", classes="names.csv") == ([1, 2], ("ant, red", "cat", "dog"))
    Path("names.csv").write_text("cat,0\ndog,1\n")
    with pytest.raises(UsageError, match="line 1: the line has several columns"):
        labels("week2", classes="names.csv")


def test_pictures_without_keys_are_written_into_folders_named_by_class():
    schema = ["image=uint8[2,2]", Column("label", "int32", classes=("cat", "dog"))]
    batch = Batch({"image": np.zeros((2, 2, 2), np.uint8), "label": [0, 1]}, schema)
    tensordb.write(batch, "out", "images")
    assert labels("out") == ([0, 1], ("cat", "dog"))
    schema[1] = schema[1].replace(classes=("../cat", "dog"))
    tensordb.write(Batch(batch.columns, schema), "numbered", "images")
    assert sorted(os.listdir("numbered")) == ["0", "1"]


def test_classes_needs_names_to_take_and_labels_to_number(cli):
    np.save("x.npy", [1])
    assert "no column of labels" in cli.fails("inspect", "week2", "--classes", "x.npy")
    assert "no such file" in cli.fails("inspect", "week2", "--classes", "nothing.txt")
    for source in ("x.npy", "week1/ant", "x=week3"):
        cli.ok("inspect", source, "--classes", "week1", notes="--classes has no effect")


def test_resume_notices_another_list_of_classes(cli):
    job = ["create", "week2", "--classes", "names.txt", "-o", "db"]
    Path("names.txt").write_text("ant\ncat\ndog\n")
    cli.ok(*job)
    assert "Nothing to do" in cli.ok(*job, "--resume").out
    for changed in ("ant\ndog\ncat\n", "ant\ncat\ndog\neel\n", "cat\ndog\n"):
        Path("names.txt").write_text(changed)
        cli.fails(*job, "--resume")


def test_a_saved_pipeline_finds_its_list_from_any_folder(cli, monkeypatch):
    Path("names.txt").write_text("ant\ncat\ndog\n")
    job = ["create", "week2", "--classes", "names.txt", "-o", "db"]
    cli.ok(*job, "--save-pipeline", "p/job.json", notes="saved the pipeline")
    monkeypatch.chdir("week3")
    cli.ok("run", "../p/job.json", "-o", "again_lmdb")
    assert labels("again_lmdb") == ([1, 2], ANIMALS)


def test_dump_and_stats_show_names_beside_the_numbers(cli):
    stored("db_lmdb", [0, 1, -1], ("a\x1b[2J\nb", "cat", "dog"))
    dumped, figures = cli.ok("dump", "db_lmdb").out, cli.ok("stats", "db_lmdb").out
    assert "1 (cat)\n" in dumped
    assert "-1\n" in dumped
    assert " 1  cat " in figures
    assert "no rows: dog" in figures
    for text in (dumped, figures, cli.ok("inspect", "db_lmdb").out):
        assert r"a\x1b[2J\nb" in text
    assert cli.ok("dump", "db_lmdb", "--json", "--rows", "1").out == '{"label": 1}\n'
    found = json.loads(cli.ok("stats", "db_lmdb", "--json").out)["columns"]["label"]
    assert (found["classes"], found["class_names"][1]) == ({"-1": 1, "0": 1, "1": 1}, "cat")


def test_preview_captions_show_names(cli, monkeypatch):
    from tensordb.reports.preview import sheet

    captions, draw = [], sheet.draw

    def spy(heading, cells):
        captions.extend(cell.caption[1] for cell in cells)
        return draw(heading, cells)

    monkeypatch.setattr(sheet, "draw", spy)
    cli.ok("preview", "week2", "-o", "sheet.png")
    assert captions == ["label 0 (cat)", "label 1 (dog)"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("Annotations/1.xml JPEGImages/1.jpg ImageSets/Main/train.txt", "Pascal VOC"),
        ("JPEGImages/1.jpg SegmentationClass/1.png SegmentationObject/1.png", "Pascal VOC"),
        ("annotations/instances.json val2017/1.jpg", "COCO"),
        ("images/1.jpg labels/1.txt", "YOLO"),
        ("images/1.jpg masks/1_mask.png", "annotations or targets"),
        ("train_images/1.jpg train_masks/1.png", "annotations or targets"),
        ("image/1.jpg mask/1.png", "annotations or targets"),
        ("low/1.png low/2.png high/1.png high/2.png", "annotations or targets"),
        ("origin/1.png noisy/1.png", "annotations or targets"),
        ("val/1.png test/2.png", "splits"),
        ("trainA/1.png trainB/2.png", "splits"),
        ("seg_train/1.png seg_test/2.png", "splits"),
        ("cat/1.png dog/2.png annotations/1.xml", "holds annotations"),
    ],
)
def test_parts_of_a_dataset_are_not_taken_for_classes(names, message):
    files("root", *names.split())
    with pytest.raises(UnsupportedError, match=message):
        tensordb.open("root")


@pytest.mark.parametrize(
    "names",
    [
        "cat/1.png dog/1.png",
        "train/1.png bus/1.png",
        "low/1.png high/2.png",
        "mask/1.png no_mask/1.png",
        "masks/1.png gloves/2.png photos/3.png hats/4.png",
        "valid/1.png invalid/1.png",
    ],
)
def test_classes_may_have_such_names_too(names):
    files("root", *names.split())
    assert labels("root")[1] == tuple(sorted(os.listdir("root")))


def test_a_list_of_classes_settles_that_folders_are_classes():
    files("root", "low/1.png", "high/1.png")
    Path("names.txt").write_text("low\nhigh\n")
    assert labels("root", classes="names.txt") == ([1, 0], ("low", "high"))


def test_a_lone_folder_of_images_gets_a_note():
    files("root", "images/1.png")
    with pytest.warns(TensorDBWarning, match="every label is 0"):
        tensordb.open("root")


def test_a_class_folder_that_cannot_be_reached_is_an_error(cli, monkeypatch):
    Path("week2/ant").symlink_to("unmounted")
    assert "week2/ant: this is a link" in cli.fails("inspect", "week2")
    scandir = os.scandir

    def deny(path):
        if Path(path).name == "ant":
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", deny)
    assert "week1/ant: cannot be read" in cli.fails("inspect", "week1")
