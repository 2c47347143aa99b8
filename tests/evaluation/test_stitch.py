"""Patches back into pictures."""

import json
import os

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.stitch.pictures import Stitched
from tests.evaluation.runners import NAMINGS, in_batches, leave_results

RANDOM = np.random.default_rng(0)
PICTURES = {
    "moon": RANDOM.integers(0, 256, (11, 14, 3), np.uint8),
    "owl.v2": RANDOM.integers(0, 256, (9, 7, 3), np.uint8),
}
GRID = 'patches("image", size=5, stride=3, edge="pad")'
GREY = 'image |= decode | take(0, 2) | cast("float32") | div(255)'


@pytest.fixture(autouse=True)
def pictures(here):
    (here / "pictures").mkdir()
    for name, pixels in PICTURES.items():
        Image.fromarray(pixels).save(f"pictures/{name}.png")


def export(*steps, **options):
    tensordb.write("pictures", "val", "bin", columns=["image"], steps=steps, **options)
    return np.asarray(tensordb.open("val").load()["image"])


def read(path):
    return np.asarray(Image.open(path))


@pytest.mark.parametrize("runner", NAMINGS)
def test_flat_results_give_the_pictures_back(cli, runner):
    patches = export(GREY, GRID, "image |= reshape(-1)", batch_size=4, last_batch="pad")
    leave_results("out", in_batches(np.vstack([patches, np.ones((3, 25), "f4")]), 4), runner=runner)
    outcome = cli.ok("stitch", "out", "--like", "val", "-o", "whole", "--json")
    assert json.loads(outcome.out).items() >= {"rows": 2, "uncovered_pixels": 0}.items()
    assert sorted(os.listdir("whole")) == ["moon.png", "owl.v2.png"]
    for name, pixels in PICTURES.items():
        assert np.array_equal(read(f"whole/{name}.png"), pixels[..., 0])


@pytest.mark.parametrize("as_pixels", [True, False])
def test_the_size_of_a_picture_is_known_before_it_is_stitched(as_pixels):
    export("image |= decode", GRID)
    stitched = Stitched(Recipe(tensordb.open("val").source), "image", as_pixels, None)
    rows, [name] = np.array([1, 0]), stitched.schema.names
    sizes = [picture.nbytes for picture in stitched.read(rows, [name])[name]]
    assert stitched.row_bytes(rows, [name]).tolist() == sizes


@pytest.mark.parametrize("layout", ["hwc", "chw"])
def test_colour_and_shuffled_patches(cli, layout):
    last = ["image |= chw"] if layout == "chw" else []
    patches = export("image |= decode", GRID, *last, "shuffle(buffer=50)")
    leave_results("out", patches.astype("f4"))
    cli.ok("stitch", "out", "--like", "val", "--peak", 255, "-o", "whole")
    cli.ok("stitch", "val", "-o", "direct")
    cli.ok("stitch", "out", "--like", "val", "-s", "result |= add(0.5)", "--to", "npy", "-o", "raw")
    for name, pixels in PICTURES.items():
        assert np.array_equal(read(f"whole/{name}.png"), pixels)
        assert np.array_equal(read(f"direct/{name}.png"), pixels)
        expected = pixels.transpose(2, 0, 1) if layout == "chw" else pixels
        assert np.array_equal(np.load(f"raw/{name}.npy"), expected + 0.5)


def test_overlaps_are_averaged_and_gaps_are_reported(cli):
    results = RANDOM.random(export(GREY, 'patches("image", size=5, count=4)').shape, np.float32)
    leave_results("out", results)
    names = ["patch_top", "patch_left"]
    places = tensordb.open("val", names).load()
    sums, counts = np.zeros((2, 11, 14))
    for patch, top, left in zip(results[:4], *(places[name][:4] for name in names), strict=True):
        sums[top : top + 5, left : left + 5] += patch
        counts[top : top + 5, left : left + 5] += 1
    cli.ok("stitch", "out", "--like", "val", "--to", "npy", "-o", "raw", notes="no patch covers")
    assert np.array_equal(np.load("raw/moon.npy"), (sums / np.maximum(counts, 1)).astype("f4"))


@pytest.mark.parametrize("name", ["cut.mindrecord", "cut.lmdb", "cut.npz"])
def test_any_dataset_of_patches(name):
    whole = RANDOM.random((3, 8, 9), np.float32)
    tensordb.write({"image": whole}, name, steps=[GRID, "twice = image | mul(2)"])
    with pytest.raises(tensordb.TensorDBError, match="column="):
        tensordb.stitch(name, "whole.npy")
    report = tensordb.stitch(name, "whole.npy", like=tensordb.open(name), column="twice")
    assert (report.rows, report.details["patches"]) == (3, 27)
    assert np.array_equal(np.load("whole.npy"), whole * 2)
    tensordb.stitch(name, "whole", column="image")
    assert sorted(os.listdir("whole")) == [f"000000{n}.png" for n in range(3)]


@pytest.mark.parametrize("to", ["png", "npy"])
def test_output_is_whole_or_absent_and_never_replaced_unasked(cli, here, to):
    out = leave_results("out", export(GREY, GRID))
    command = ("stitch", "out", "--like", "val", "--to", to, "-o")
    cli.ok(*command, "whole")
    assert "--overwrite" in cli.fails(*command, "whole")
    cli.ok(*command, "whole", "--overwrite")
    assert "a source of this job" in cli.fails(*command, "out", "--overwrite")
    (here / "whole/notes.txt").write_text("mine")
    assert "notes.txt" in cli.fails(*command, "whole", "--overwrite")
    (out / "0000025_0.bin").unlink()
    assert "0000025_0.bin: this result is missing" in cli.fails(*command, "again")
    assert sorted(os.listdir()) == ["out", "pictures", "val", "whole"]


def test_another_dataset_of_bin_files_is_not_a_results_folder(cli, here):
    export(GREY, GRID)
    (here / "cifar").mkdir()
    (here / "cifar/data_batch_1.bin").write_bytes(bytes(3 * 3073))
    error = cli.fails("stitch", "cifar", "--like", "val", "-o", "whole", notes="training split")
    assert "it has 3 rows" in error


def test_mistakes(cli):
    patches = export(GREY, GRID)
    leave_results("out", patches.astype("f8"))
    assert "--schema" in cli.fails("stitch", "out", "--like", "val", "-o", "whole")
    assert "patch_source" in cli.fails("stitch", "out", "--like", "pictures", "-o", "whole")
    np.save("few.npy", patches[:3])
    assert "it has 3 rows" in cli.fails("stitch", "few.npy", "--like", "val", "-o", "whole")
    tensordb.write("val", "cut.npz", columns=["image", *tensordb.open("val").source.hidden.names])
    moved = ("-s", "patch_top |= add(9)", "-o", "whole")
    assert "outside its picture" in cli.fails("stitch", "cut.npz", *moved)


def test_results_of_another_size_than_the_patches(cli):
    patches = export(GREY, GRID)
    leave_results("out", patches.repeat(2, axis=1).repeat(2, axis=2))
    command = ("stitch", "out", "--like", "val", "--schema", "result=float32[10,10]", "-o", "whole")
    assert "-s 'result |= resize([5,5])'" in cli.fails(*command)
    cli.ok(*command, "-s", 'result |= resize([5,5], "nearest")')
    assert np.array_equal(read("whole/moon.png"), PICTURES["moon"][..., 0])


def test_a_resize_before_the_export_can_be_undone(cli):
    leave_results("out", export(GREY, GRID, 'image |= resize([10,10], "nearest")'))
    back = 'result |= resize([5,5], "nearest")'
    cli.ok("stitch", "out", "--like", "val", "-s", back, "-o", "whole")
    assert np.array_equal(read("whole/moon.png"), PICTURES["moon"][..., 0])


def test_columns_of_two_sizes_get_a_note(cli):
    tensordb.write("pictures", "cut.lmdb", steps=[GREY, GRID, "big = image | resize([10,10])"])
    cli.ok("stitch", "cut.lmdb", "--column", "big", "-o", "whole", notes="'image' are 5x5")


def test_a_white_picture_gets_a_note(cli):
    leave_results("out", export(GREY, GRID) * 255)
    command = ("stitch", "out", "--like", "val", "-o")
    cli.ok(*command, "white", notes="--peak")
    cli.ok(*command, "whole", "--peak", 255)


def test_one_array_needs_pictures_of_one_size(cli):
    export(GREY, GRID)
    assert "--to npy -o DIR" in cli.fails("stitch", "val", "-o", "whole.npy")


def test_pictures_that_were_one_row_stay_apart():
    pictures = RANDOM.random((2, 3, 6, 6), np.float32)
    steps = ["unbatch()", 'patches("x", size=3, stride=3)']
    tensordb.write({"x": pictures}, "val", "bin", steps=steps)
    tensordb.stitch("val", "whole.npy")
    assert np.array_equal(np.load("whole.npy"), pictures.reshape(6, 6, 6))


def test_joined_sets_of_patches_get_a_note(cli):
    for name in "ab":
        tensordb.write({"x": RANDOM.random((1, 6, 6))}, f"{name}.npz", steps='patches("x", size=3)')
    cli.ok("stitch", "?.npz", "-o", "both", notes="2 patches at each place")


def test_small_square_patches_with_channels_first():
    pixels = RANDOM.random((1, 8, 8, 3), np.float32)
    tensordb.write({"x": pixels}, "val", "bin", steps=['patches("x", 4, 4)', "x |= chw"])
    tensordb.stitch("val", "whole.npy")
    assert np.array_equal(np.load("whole.npy"), pixels.transpose(0, 3, 1, 2))


def test_results_with_their_channels_first_are_noticed(cli):
    patches = export("image |= decode", GRID)
    leave_results("out", np.ascontiguousarray(patches.transpose(0, 3, 1, 2), "f4"))
    command = ("stitch", "out", "--like", "val", "--peak", 255, "-o", "whole")
    assert "--schema 'result=float32[3,5,5]'" in cli.fails(*command)
    cli.ok(*command, "--schema", "result=float32[3,5,5]")
    assert np.array_equal(read("whole/moon.png"), PICTURES["moon"])


def test_integer_results_are_not_read_as_floats(cli):
    leave_results("out", export("image |= decode", GRID).astype("i4"))
    assert "--schema result=int32" in cli.fails("stitch", "out", "--like", "val", "-o", "whole")


def test_values_that_a_png_loses_get_a_note(cli):
    patches = export(GREY, GRID)
    command = ("stitch", "out", "--like", "val", "--overwrite", "-o", "whole")
    leave_results("out", patches * 2 - 1)
    cli.ok(*command, notes="clipped to black")
    cli.ok(*command, "-s", "result |= rescale(0.5, 0.5)")
    patches[-1] = np.nan
    leave_results("out", patches)
    cli.ok(*command, notes="NaN")


def test_a_fixed_name_serves_one_file(cli):
    patches = export(GREY, GRID, batch_size=29, names="input.bin")
    leave_results("out", [patches], ["input.bin"])
    cli.ok("stitch", "out", "--like", "val", "-o", "whole")
    cli.ok("stitch", "out", "--like", "val", "--name", "input.bin", "-o", "named")
    assert np.array_equal(read("named/moon.png"), PICTURES["moon"][..., 0])


def test_flags_that_cannot_apply_get_a_note(cli):
    export(GREY, GRID)
    cli.ok("stitch", "val", "-b", 4, "-o", "whole", notes="no effect")
    cli.ok("stitch", "val", "-o", "one.png", notes="will be a folder")
