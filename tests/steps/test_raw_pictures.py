import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb.core.errors import RecordError, StepError, TensorDBWarning
from tensordb.core.schema import Column, Schema
from tests.codecs.picture_samples import lossless, noise, paletted, saved, tiff
from tests.steps.running import identical, run, through

MASK = np.array([[0, 1], [15, 255]], np.uint8)
DEPTH = np.array([[0, 1], [200, 5000]], np.uint16)


def files(*names):
    return {"x": [lossless()[name][0] for name in names]}


def test_a_mask_and_a_depth_map():
    mask = paletted(MASK)
    mask.putpalette([0, 0, 0, 128, 0, 0] + [0] * 39 + [192, 128, 128] + [0] * 717 + [224, 224, 192])
    for image, stored, grey in [(mask, MASK, [0, 38, 147, 220]), (DEPTH, DEPTH, [0, 0, 0, 19])]:
        data = saved(image, "PNG")
        identical(through(data, 'decode("raw")'), stored)
        identical(through(np.frombuffer(data, np.uint8), 'decode("raw")'), stored)
        with pytest.warns(TensorDBWarning, match=r'decode\("raw"\)'):
            assert through(data, 'decode("gray")').ravel().tolist() == grey


@pytest.mark.parametrize(
    ("names", "arguments", "layout"),
    [
        (["png palette 4", "bmp grey 8"], "", "uint8[-1,-1]"),
        (["png RGBA 16", "png RGBA 8"], "", "uint16[-1,-1,4]"),
        (["tif of float32", "png grey 16"], "", "float32[-1,-1]"),
        (["png grey 8", "tif of int16"], "dtype='int32'", "int32[-1,-1]"),
        (["png grey 8", "png RGBA 8"], "channels=-1", "uint8[-1,-1,-1]"),
    ],
)
def test_the_first_picture_settles_what_is_not_given(names, arguments, layout):
    result = run(files(*names), f"x |= decode('raw', {arguments})")
    assert result.schema["x"].layout == layout
    for name, values in zip(names, result["x"], strict=True):
        assert np.array_equal(values.squeeze(), lossless()[name][1])


@pytest.mark.parametrize(
    ("names", "hint"),
    [
        (["png grey 8", "png grey 16"], 'dtype="uint16"'),
        (["tif of int16", "png grey 16"], 'dtype="int32"'),
        (["tif of uint32", "tif of int32"], 'dtype="int64"'),
        (["tif of float32", "tif of int32"], 'dtype="float64"'),
        (["tif of int32", "tif of float32"], 'dtype="float64"'),
        (["png palette 8", "png RGB 8"], "channels=-1"),
        (["png RGB 8", "png RGBA 8"], "channels=-1"),
    ],
)
def test_a_later_picture_that_does_not_fit_is_an_error_with_a_fix(names, hint):
    with pytest.raises(RecordError, match=hint):
        run(files(*names), "x |= decode('raw')")
    assert len(run(files(*names), f"x |= decode('raw', {hint})")) == 2


def test_nan_survives_widening():
    values = np.array([[np.nan, -np.inf, 0.5]], np.float32)
    identical(through(tiff(values, 1), "decode('raw', 'float64')"), values.astype(np.float64))


@pytest.mark.parametrize(
    "arguments", ["dtype='uint16'", "'gray', channels=1", "'raw', 'string'", "'raw', channels=0"]
)
def test_arguments_that_cannot_apply_are_refused(arguments):
    with pytest.raises(StepError):
        run(files("png grey 8"), f"x |= decode({arguments})")


def test_a_missing_first_picture_needs_the_layout_declared():
    data, schema = {"x": [None, saved(DEPTH, "PNG")]}, ["x=bytes?"]
    with pytest.raises(StepError, match="channels=1"):
        run(data, "x |= decode('raw')", schema=schema)
    identical(run(data, "x |= decode('raw', 'uint16', 1)", schema=schema)["x"][1], DEPTH)


def test_a_folder_whose_first_picture_is_damaged(cli, here):
    (here / "in").mkdir()
    data = saved(noise(bits=16), "PNG")
    for number, content in enumerate([data[:-200], data, data]):
        (here / "in" / f"{number}.png").write_bytes(content)
    command = ["convert", "in", "-s", 'image |= decode("raw")', "-o", "out_lmdb"]
    assert "0.png" in cli.fails(*command)
    cli.ok(*command, "--on-error", "skip", notes=...)
    rows = tensordb.open("out_lmdb")
    assert len(rows) == 2
    identical(rows[1]["image"], noise(bits=16))


def test_the_note_is_given_once_and_only_by_the_step(cli, here):
    (here / "in").mkdir()
    for number in range(40):
        (here / "in" / f"{number}.png").write_bytes(saved(DEPTH, "PNG"))
    cli.ok("verify", "in")
    command = ["convert", "in", "-s", "image |= decode", "-o", "out_lmdb", "-j", 2]
    assert cli.ok(*command, notes='decode("raw")').err.count("note: ") == 1


def test_verify_accepts_a_picture_that_only_raw_can_decode(cli, here):
    (here / "a.tif").write_bytes(lossless()["tif of float32"][0])
    assert "1 row checked" in cli.ok("verify", "a.tif").out


def test_grey_with_alpha_is_written_as_it_was_read(cli, here):
    values = noise(2)[:3]  # Three rows, which are not three channels.
    (here / "a.png").write_bytes(saved(values, "PNG"))
    cli.ok("convert", "a.png", "-s", 'image |= decode("raw")', "--to", "images", "-o", "out")
    identical(through((here / "out" / "a.png").read_bytes(), 'decode("raw")'), values)


@pytest.mark.parametrize(
    ("step", "kept"),
    [
        ("crop(0, 0, 1, 1)", True),
        ("center_crop(1)", True),
        ("resize(4, 'nearest')", True),
        ("letterbox(4, method='nearest')", True),
        ("resize(4)", False),
        ("letterbox(4)", False),
    ],
)
def test_class_names_stay_where_values_only_move(step, kept):
    schema = Schema([Column("x", "uint8", (2, 2), classes=("sky", "road"))])
    assert bool(run({"x": [MASK]}, f"x |= {step}", schema=schema).schema["x"].classes) == kept


def test_an_imagej_stack_with_one_directory_gets_a_note(cli, here):
    for name, frames in (("one", 1), ("five", 5)):
        description = f"ImageJ=1.11a\nimages={frames}\nslices={frames}\n"
        Image.new("L", (2, 2)).save(f"{name}.tif", description=description)
    cli.ok("dump", "one.tif", "-s", 'image |= decode("raw")')
    cli.ok("dump", "five.tif", "-s", 'image |= decode("raw")', notes="several frames")
