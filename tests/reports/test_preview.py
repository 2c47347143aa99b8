import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw

import tensordb
from tensordb import Batch, Column, Schema
from tensordb.api.dataset import Dataset
from tensordb.codecs import pictures
from tensordb.formats.memory import BatchSource

HWC = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
CHW, GREY = HWC.transpose(2, 0, 1), HWC[:, :, 0]


def shows(sheet, picture):
    """Whether the sheet holds the picture, eight times enlarged."""
    tile = np.broadcast_to(np.atleast_3d(picture), (16, 16, 3)).repeat(8, 0).repeat(8, 1)
    pixels = np.asarray(sheet)
    corners = np.argwhere((pixels == tile[0, 0]).all(axis=2))
    return any(np.array_equal(pixels[y : y + 128, x : x + 128], tile) for y, x in corners)


@pytest.mark.parametrize(
    ("value", "assumed", "picture"),
    [
        (pictures.encode(HWC, "png"), "encoded, 0 to 255", HWC),
        (HWC, "HWC, 0 to 255", HWC),
        (CHW / 255, "CHW, 0 to 1", HWC),
        (CHW[None] / 127.5 - 1, "CHW, -1 to 1", HWC),
        (CHW.reshape(-1), "flat 16x16 CHW, 0 to 255", HWC),
        (GREY[:, :, None].astype("f2"), "grey, 0 to 255", GREY),
        (GREY.reshape(-1) / 255, "flat 16x16 grey, 0 to 1", GREY),
        ((HWC - 100.0) / 50, "HWC, -2 to 3.1", HWC),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_layouts_and_ranges(value, assumed, picture):
    found = tensordb.preview(Dataset(BatchSource(Batch({"x": [value], "label": [3]}))))
    assert {name: str(a) for name, a in found.columns.items()} == {"x": assumed}
    assert shows(found.image, picture)


def test_a_bad_picture_is_a_tile_and_nan_stands_out(cli, here):
    good = pictures.encode(HWC, "png")
    masks = np.zeros((4, 16, 16))
    masks[0, 0, 0] = np.nan
    data = {"image": [good[:70], good, b"text", good], "mask": masks, "name": ["文\x1b"] * 4}
    tensordb.write(data, "a_lmdb")
    found = json.loads(cli.ok("preview", "a_lmdb", "-o", "a.png", "--json").out)
    assert (found["rows"], list(found["columns"])) == (4, ["image", "mask"])
    assert ["row 0" in found["bad"][0], "row 2" in found["bad"][1]] == [True, True]
    with Image.open("a.png") as sheet:
        assert shows(sheet, HWC)
        assert (np.asarray(sheet) == (255, 0, 255)).all(axis=2).sum() == 64


def test_only_the_rows_shown_are_read(cli, here):
    tensordb.write({"x": np.stack([HWC] * 9), "y": np.arange(9)}, "a", format="bin")
    os.remove("a/x/0000003.bin")
    assert tensordb.preview("a", count=3).bad == []
    outcome = cli.ok("preview", "a", "-o", "a.png")
    assert "9 rows" in outcome.out and "0000003.bin" in outcome.err
    with pytest.warns(tensordb.TensorDBWarning):
        assert tensordb.preview("a", steps="where(y > 6)", on_error="skip").rows == 2


def test_refusals_leave_files_alone(cli, here):
    Path("photos").mkdir()
    Path("photos/0.png").write_bytes(pictures.encode(HWC, "png"))
    Path("old.png").write_text("notes")
    for flags in ([], ["--overwrite"]):
        message = cli.fails("preview", "photos", "-o", "old.png", *flags)
        assert "not a PNG" in message
        assert "--overwrite" not in message
    assert "URL" in cli.fails("preview", "photos", "-o", "s3://bucket/new.png")
    old = pictures.encode(HWC, "png")
    Path("old.png").write_bytes(old)
    assert "--overwrite" in cli.fails("preview", "photos", "-o", "old.png")
    assert "source" in cli.fails("preview", "photos", "-o", "photos/0.png", "--overwrite")
    assert ".png" in cli.fails("preview", "photos", "-o", "sheet.jpg")
    assert "count" in cli.fails("preview", "photos", "-o", "new.png", "--count", 0)
    tensordb.write(tensordb.sample("sequences", 30), "photos/.tokens_lmdb")
    message = cli.fails("preview", "photos/.tokens_lmdb", "-o", "old.png", "--overwrite")
    assert "no column looks like pictures" in message
    assert Path("old.png").read_bytes() == old
    cli.ok("preview", "photos", "-o", "old.png", "--overwrite")
    assert Path("old.png").read_bytes() != old
    assert sorted(os.listdir()) == ["old.png", "photos"]


def test_max_errors_bounds_the_rows_that_are_skipped(cli, here):
    tensordb.write({"image": [b"", b"", pictures.encode(HWC, "png")]}, "db_lmdb")
    job = ["preview", "db_lmdb", "-s", "image |= decode", "--on-error", "skip", "-o", "sheet.png"]
    assert "--max-errors 1" in cli.fails(*job, "--max-errors", 1)
    cli.ok(*job, "--max-errors", 2)


@pytest.fixture
def written(monkeypatch):
    """Each line of text that is drawn on a sheet."""
    lines, text = [], ImageDraw.ImageDraw.text

    def spy(pen, place, line, *others):
        lines.append(line)
        text(pen, place, line, *others)

    monkeypatch.setattr(ImageDraw.ImageDraw, "text", spy)
    return lines


@pytest.fixture
def by_class(written):
    """Previews by class, and returns the numbers of the rows on the sheet."""

    def by_class(data, count, **options):
        written.clear()
        found = tensordb.preview(data, count=count, by_class=True, **options)
        rows = [int(line[4:]) for line in written if line.startswith("row ")]
        assert found.rows == len(rows)
        return rows

    return by_class


def labelled(labels, **others):
    return Dataset(BatchSource(Batch({"x": [GREY] * len(labels), "label": labels, **others})))


@pytest.mark.parametrize(
    ("labels", "count", "rows"),
    [
        ([0] * 9 + [1] * 9 + [2] * 9, 6, [0, 1, 9, 10, 18, 19]),
        ([0] * 9 + [1] * 9 + [2] * 9, 4, [0, 1, 9, 18]),
        ([0] * 9 + [1] + [2] * 9, 7, [0, 1, 2, 9, 10, 11, 12]),
        ([10, 2, -1, 2, 10], 24, [2, 1, 3, 0, 4]),
        (["dog", "dog", "dog", "cat"], 3, [3, 0, 1]),
        ([None, None, 1, 1, 0], 3, [4, 2, 0]),
        (["b", None, "b", "a"], 3, [3, 0, 1]),
        ([[1], [1], [0]], 2, [2, 0]),
    ],
)
def test_by_class_shares_the_places_and_groups_the_rows(by_class, labels, count, rows):
    assert by_class(labelled(labels), count) == rows


def test_by_class_prefers_class_names_and_captions_them_first(by_class, written):
    kind = Column("kind", "float32", classes=("cat", "dog"))
    schema = Schema(["x=uint8[16,16]", "label=int64", "n=int64", kind])
    values = [[GREY] * 5, [0, 1, 2, 3, 4], [7] * 5, [np.nan, 1, 1, np.nan, 0]]
    data = Dataset(BatchSource(Batch(dict(zip(schema.names, values, strict=True)), schema)))
    assert by_class(data, 3) == [4, 1, 0]
    assert written[1:4] == ["row 4", "kind 0.0 (cat)", "label 4"]


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "a_lmdb"])
def test_by_class_uses_labels_that_are_left_off_the_sheet(here, by_class, written, name):
    tensordb.write(labelled([0, 0, 0, 1]), name)
    assert by_class(name, 2, columns="x") == [0, 3]
    assert not any("label" in line for line in written)


def test_by_class_comes_after_rows_and_steps(by_class):
    data = labelled([0] * 4 + [1] * 4 + [2] * 4, n=list(range(12)))
    assert by_class(data, 4, rows="6:") == [6, 7, 8, 9]
    assert by_class(data, 3, steps="where(n % 4 == 3)") == [3, 7, 11]
    assert by_class(data, 2, steps="label = n | clip(0, 1)") == [0, 1]
    shuffled = by_class(data, 6, steps="shuffle(buffer=12)")
    assert [row // 4 for row in shuffled] == [0, 0, 1, 1, 2, 2]
    assert shuffled == by_class(data, 6, steps="shuffle(buffer=12)", workers=0) != by_class(data, 6)


def test_by_class_tells_apart_the_rows_that_one_row_became():
    packed = {"x": [np.stack([GREY, GREY, 255 - GREY])], "label": [[0, 0, 1]]}
    data = Dataset(BatchSource(Batch(packed)))
    found = tensordb.preview(data, count=2, by_class=True, steps="unbatch()")
    assert shows(found.image, GREY) and shows(found.image, 255 - GREY)


def test_by_class_reads_pictures_only_to_show_them_and_replaces_skipped_ones(here, by_class):
    tensordb.write(labelled([0] * 4 + [1] * 4), "a", format="bin")
    os.remove("a/x/0000003.bin")
    assert by_class("a", 4) == [0, 1, 4, 5]
    os.remove("a/x/0000004.bin")
    with pytest.warns(tensordb.TensorDBWarning, match="cannot show .*0000004.bin"):
        assert by_class("a", 4) == [0, 1, 4, 5]
    with pytest.warns(tensordb.TensorDBWarning, match="cannot show .*0000004.bin"):
        assert by_class("a", 4, on_error="skip") == [0, 1, 5, 6]
    os.remove("a/label/0000001.bin")
    with pytest.warns(tensordb.TensorDBWarning, match="cannot show .*0000001.bin"):
        assert by_class("a", 2, rows=":3") == [0, 2]
    with pytest.raises(tensordb.TensorDBError, match=r"0000001\.bin"):
        by_class("a", 2, rows=1)
    with pytest.raises(tensordb.TensorDBError, match="more rows are bad than"):
        by_class("a", 4, on_error="skip", max_errors=1)


def test_by_class_says_when_classes_are_left_out(cli, here):
    tensordb.write(labelled([2, 1, 0]), "a_lmdb")
    job = ["preview", "a_lmdb", "--by-class", "-o", "a.png", "--overwrite", "--count"]
    cli.ok(*job, 3)
    cli.ok(*job, 2, notes="has 3 classes, but --count 2 leaves room for only the first 2")
    assert "never end" in cli.fails(*job, 2, "-s", "repeat()")
    assert "no rows to show" in cli.fails(*job, 2, "-s", "where(label > 2)")


@pytest.mark.parametrize("others", [{"y": [0]}, {"label": [0.5]}, {"label": [[0, 1]]}])
def test_by_class_needs_a_column_of_classes(cli, here, others):
    tensordb.write({"x": [GREY], **others}, "a_lmdb")
    message = cli.fails("preview", "a_lmdb", "--by-class", "-o", "a.png")
    assert "--by-class: no column gives each row one class" in message
    assert not os.path.exists("a.png")
    with pytest.raises(tensordb.TensorDBError, match=r"^by_class=True: .* named label"):
        tensordb.preview("a_lmdb", by_class=True)


@pytest.mark.parametrize(
    ("key", "pattern"),
    [
        ("cat/1.png", 'key "cat/1.png"'),
        ("imagenet/training/n01/IMG_0042.JPEG", r"\.\.\./n01/IMG_0042\.JPEG"),
        ("a_long_name/" * 99 + "n01/IMG_0042.JPEG", r"\.\.\./n01/IMG_0042\.JPEG"),
        ("x" * 99 + "_0042/image.png", r"\.\.\.x+_0042/image\.png"),
        ("x" * 99 + "_0042.JPEG", r"\.\.\.x+_0042\.JPEG"),
        ("文" * 99 + "_0042.JPEG", r"\.\.\.(\\u6587)+_0042\.JPEG"),
    ],
    ids=["short", "folders", "very long", "long folder", "no slash", "escaped"],
)
def test_a_long_key_keeps_its_end(written, key, pattern):
    tensordb.preview(labelled(["y" * 99], key=[key]))
    assert re.fullmatch(r'label "y+\.\.\.', written[-2])
    assert re.fullmatch(pattern, written[-1])
