import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb import Batch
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
