"""Pairing results with the truth, through the command and the library."""

import json
import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb.engine import pool
from tensordb.io import storage
from tests.evaluation.runners import NAMINGS, in_batches, leave_results
from tests.formats.memory_storage import MemoryStorage
from tests.support import tree

pytestmark = pytest.mark.usefixtures("here")

RANDOM = np.random.default_rng(0)
CLEAN = RANDOM.random((23, 289), np.float32)
NOISY = (CLEAN + RANDOM.normal(0, 0.1, CLEAN.shape) * RANDOM.random((23, 1))).astype(np.float32)
ROW_PSNR = -10 * np.log10(np.square(NOISY.astype(float) - CLEAN).mean(axis=1))
PSNR = pytest.approx(ROW_PSNR.mean(), rel=1e-12)
LABELS = RANDOM.integers(0, 10, 23).astype(np.int32)
SCORES = RANDOM.random((23, 10), np.float32) + 0.5 * np.eye(10, dtype=np.float32)[LABELS]
TOP1 = (SCORES.argmax(axis=1) == LABELS).mean()


def export(path="val", **options):
    tensordb.write({"x": NOISY, "origin": CLEAN, "label": LABELS}, path, "bin", **options)


def scored(cli, *arguments, truth="val", column="origin", metric="psnr"):
    flags = ("--truth", truth, "--column", column, "--metric", metric, "--json")
    return json.loads(cli.ok("score", "out", *flags, *arguments).out)


def refusal(cli, *arguments, truth="val", column="origin", metric="psnr"):
    return cli.fails("score", "out", "--truth", truth, "-c", column, "-m", metric, *arguments)


@pytest.mark.filterwarnings("ignore:the zoo's main and msame sort names bytewise")
@pytest.mark.parametrize("runner", NAMINGS)
@pytest.mark.parametrize("pattern", ["net_bs1_{index}.bin", "{index}.v1.5.bin"])
def test_results_pair_by_stem_under_every_naming(cli, runner, pattern):
    export(names=pattern, first_index=5)
    leave_results("out", NOISY[:, None], [pattern.format(index=i) for i in range(5, 28)], runner)
    found = scored(cli)
    assert (found["rows"], found["psnr"]) == (23, PSNR)
    assert [entry["row"] for entry in found["worst"]] == ROW_PSNR.argsort()[:5].tolist()


@pytest.mark.parametrize("runner", ["zoo", "msame"])
def test_output_index(cli, runner):
    export()
    leave_results("out", SCORES, runner=runner)
    leave_results("out", NOISY, runner=runner, output=1)
    assert scored(cli, "--output-index", 1)["psnr"] == PSNR
    assert scored(cli, column="label", metric="top1")["top1"] == TOP1
    assert "0000000_output_2.bin" in refusal(cli, "--output-index", 2)


@pytest.mark.parametrize("runner", ["zoo", "ais_bench_npy"])
@pytest.mark.parametrize("last", ["keep", "drop", "pad"])
@pytest.mark.parametrize("size", [4, 20])
def test_the_last_batch(cli, runner, last, size):
    export(batch_size=size, last_batch=last, npy={} if last == "keep" else {"label": "ids.npy"})
    rows = 20 if last == "drop" else 23
    padding = np.full((-23 % size if last == "pad" else 0, 10), np.nan, np.float32)
    leave_results("out", in_batches(np.vstack([SCORES[:rows], padding]), size), runner=runner)
    expected = rows, (SCORES.argmax(axis=1) == LABELS)[:rows].mean()
    for schema in ("result=float32", "result=float32[10]", f"result=float32[{size},10]"):
        found = scored(cli, "--schema", schema, column="label", metric="top1")
        assert (found["rows"], found["top1"]) == expected


def test_another_source_is_told_its_names_and_batching(cli):
    tensordb.write({"label": LABELS}, "labels.npz")
    leave_results("out", in_batches(SCORES, 5), [f"a_{i}.bin" for i in range(1, 6)])
    labels = {"truth": "labels.npz", "column": "label", "metric": "top1"}
    flags = ("--name", "a_{index}.bin", "-b", 5, "--first-index", 1)
    assert scored(cli, *flags, **labels)["top1"] == TOP1
    assert "names such as a_1_0.bin" in refusal(cli, **labels)


def test_a_folder_of_label_files_pairs_by_its_own_names(cli):
    names = [f"task_{3 * i}.bin" for i in range(23)]
    leave_results("labels", LABELS, names, "llnet")
    leave_results("out", SCORES, names)
    flags = ("--truth", "labels", "--schema", "truth=int32", "-m", "top1", "--json")
    assert json.loads(cli.ok("score", "out", *flags).out)["top1"] == TOP1


def test_a_column_folder_and_a_narrowed_export_bring_their_names(cli):
    export(names="n{index:02d}.bin")
    leave_results("out", NOISY, [f"n{i:02d}.bin" for i in range(23)])
    assert scored(cli, truth="val/origin")["psnr"] == PSNR
    assert scored(cli, "--schema", "origin=float32[17,17]")["psnr"] == PSNR
    assert tensordb.score("out", tensordb.open("val", ["origin"]), metrics="psnr")["psnr"] == PSNR
    for changed in (tensordb.open("val")[1:], tensordb.open("val", steps="shuffle(buffer=50)")):
        with pytest.raises(tensordb.TensorDBError, match="not the rows of one export"):
            tensordb.score("out", changed, "origin", "psnr")


def test_one_bucket_at_a_time(cli):
    rows = [{"t": np.arange(n % 7 + 1), "label": np.int32(n % 3)} for n in range(12)]
    step = 'bucket("t", bounds=[4, 8], batch_sizes=[2, 3])'
    tensordb.write(rows, "val", "bin", steps=step, last_batch="pad")
    labels = tensordb.open("val/bucket_8").load()["label"]
    leave_results("out", in_batches(np.eye(3, dtype="f4")[labels], 3))
    assert scored(cli, truth="val/bucket_8", column="label", metric="top1")["top1"] == 1
    assert "one bucket's folder" in refusal(cli, column="label", metric="top1")


@pytest.mark.parametrize("lost", [0, 11, 22])
def test_a_missing_result_is_named(cli, lost):
    export()
    (leave_results("out", NOISY) / f"{lost:07d}_0.bin").unlink()
    assert f"out/{lost:07d}_0.bin: this result is missing" in refusal(cli)
    found = scored(cli, "--on-error", "skip")
    assert (found["rows"], found["skipped"]) == (22, 1)
    with pytest.raises(tensordb.TensorDBError, match="max_errors=0"):
        tensordb.score("out", "val", "origin", "psnr", on_error="skip", max_errors=0)
    refusal(cli, "--on-error", "skip", "--rows", lost)


@pytest.mark.parametrize("layout", ["float32[289]", "float32[-1]"])
def test_a_wrong_size_comes_with_its_likely_cause(cli, layout):
    export(schema=f"origin={layout}")
    for dtype in ("float64", "float16"):
        leave_results("out", NOISY.astype(dtype))
        assert f"Use --schema result={dtype}" in refusal(cli)
        assert scored(cli, "--schema", f"result={dtype}")["psnr"] == pytest.approx(
            ROW_PSNR.mean(), abs=0.1
        )
    for cut in (0, 20):
        leave_results("out", [row[:-1] if n == cut else row for n, row in enumerate(NOISY)])
        assert f"out/{cut:07d}_0.bin" in refusal(cli)


def test_doubtful_results_are_refused(cli):
    export()
    leave_results("out", NOISY, runner="msame")
    leave_results("out", NOISY, runner="ais_bench")
    assert "several sets of results" in refusal(cli)
    leave_results("out", NOISY)
    leave_results("out", NOISY, runner="llnet")
    assert "two sets of results" in refusal(cli)
    shutil.rmtree("out")
    with pytest.warns(tensordb.TensorDBWarning, match="collide"):
        export("dotted", names="a.{index:02d}.bin")
    leave_results("out", NOISY, [f"a.{i:02d}.bin" for i in range(23)])
    assert "stems collide" in refusal(cli, truth="dotted")


@pytest.mark.parametrize("runner", ["zoo", "ais_bench_npy"])
def test_pictures_of_many_sizes(cli, here, runner):
    (here / "hr").mkdir()
    pictures = [RANDOM.integers(0, 250, (12 + n, 20 - n, 3), np.uint8) for n in range(3)]
    for name, pixels in zip("cab", pictures, strict=True):
        Image.fromarray(pixels).save(f"hr/{name}.png")
    names = [f"{name}.bin" for name in "cab"]
    leave_results("out", [p[None] + np.float32(2) for p in pictures], names, runner)
    found = scored(cli, "-s", "truth |= decode", truth="hr", column="image", metric="mae")
    assert found["mae"] == 2
    assert "truth |= decode" in refusal(cli, truth="hr", column="image")
    tensordb.write("hr", "val", "bin", steps="image |= decode", names="{stem}.bin")
    for result, truth in tensordb.pairs("out", "val", "image"):
        assert np.array_equal(result, truth + np.float32(2))


def test_steps_see_both_sides_and_the_other_columns(cli):
    export()
    leave_results("out", NOISY * 2)
    found = scored(cli, "-s", "result |= div(2)", "-s", "where(label < 5)", "--rows", "3:")
    kept = ROW_PSNR[3:][LABELS[3:] < 5]
    assert (found["rows"], found["psnr"]) == (len(kept), pytest.approx(kept.mean()))
    assert "no row is left" in refusal(cli, "-s", "where(label > 99)")


def test_thresholds_and_the_report(cli):
    export()
    leave_results("out", NOISY)
    command = ("score", "out", "--truth", "val", "--column", "origin", "-m", "psnr", "-m", "mae")
    shown = cli.ok(*command, "--min", "psnr=20", "--max", "mae=0.1").out
    assert f"psnr  {ROW_PSNR.mean():.6g}" in shown
    assert f"{ROW_PSNR.argmin():07d}_0.bin" in shown
    for bound in (("--min", "psnr=90"), ("--max", "mae=0.001")):
        outcome = cli(*command, *bound, "-q")
        assert outcome.code == 1
        assert "misses" in outcome.err
    assert "Add --metric ssim" in cli.fails(*command, "--min", "ssim=0.5")
    assert "METRIC=NUMBER" in cli.fails(*command, "--min", "psnr")
    leave_results("out", [NOISY[0] * np.nan], ["0000009.bin"])
    outcome = cli(*command, "--min", "psnr=0", "--json", notes="NaN in 1 row")
    found = json.loads(outcome.out)
    assert (outcome.code, found["psnr"], found["worst"][0]["row"]) == (1, "NaN", 9)


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_workers_change_no_bit(monkeypatch, start_method):
    monkeypatch.setattr(pool, "START_METHOD", start_method)
    tensordb.write({"origin": np.tile(CLEAN, (5, 1))}, "val", "bin")
    leave_results("out", np.tile(NOISY, (5, 1)))
    metrics = ["psnr", "ssim", 'ssim(window="gaussian")']
    one, two = (
        tensordb.score("out", "val", metrics=metrics, steps="result |= clip(0, 1)", workers=workers)
        for workers in (1, 2)
    )
    assert one == two == pickle.loads(pickle.dumps(two))
    assert list(one.metrics) == metrics


def test_pairs():
    export(batch_size=4, last_batch="keep")
    leave_results("out", in_batches(SCORES, 4))
    results, truths = zip(*tensordb.pairs("out", "val", "label"), strict=True)
    assert np.array_equal(results, SCORES)
    assert np.array_equal(truths, LABELS)


def test_results_convert_into_pictures(cli):
    leave_results("out", CLEAN)
    step = 'result |= mul(255) | round | clip(0, 255) | cast("uint8")'
    layout = ("--schema", "result=float32[17,17]")
    cli.ok(
        "convert", "out", *layout, "-s", step, "--to", "images", "--name", "{stem}", "-o", "seen"
    )
    pixels = np.asarray(Image.open("seen/0000011_0.png"))
    assert np.array_equal(pixels.ravel(), np.rint(CLEAN[11] * 255))


def test_an_exports_own_npy_file_is_no_truth(cli):
    export(batch_size=4, last_batch="pad", npy={"label": "labels.npy"})
    leave_results("out", in_batches(np.vstack([SCORES, SCORES[:1]]), 4))
    message = cli.fails("score", "out", "--truth", "val/labels.npy", "-m", "top1")
    assert "--truth val --column label" in message
    assert scored(cli, column="label", metric="top1")["top1"] == pytest.approx(TOP1)


@pytest.mark.parametrize("sizes", [(6, 6), (6, 7)])
def test_results_take_the_shape_that_steps_give_the_truth(cli, sizes):
    pictures = [RANDOM.random((5, width, 3), np.float32) for width in sizes]
    tensordb.write({"origin": pictures}, "val", "bin")
    leave_results("out", [np.ascontiguousarray(p.transpose(2, 0, 1)) for p in pictures])
    assert scored(cli, "-s", "truth |= chw", metric="mae")["mae"] == 0
    assert scored(cli, "-s", "truth |= chw", "-s", "result |= clip(0, 1)", metric="mae")["mae"] == 0


@pytest.mark.parametrize(
    ("metric", "result", "truth", "note"),
    [
        ("top5", SCORES[:, :3], LABELS % 3, "counts every label as right"),
        ("psnr(255)", NOISY, CLEAN, "flatters"),
        ("psnr", NOISY * 255, (CLEAN * 255).astype(np.uint8), "peak=255"),
        ("psnr", NOISY, CLEAN, ()),
    ],
)
def test_likely_mistakes_get_a_note(cli, metric, result, truth, note):
    tensordb.write({"y": truth}, "val", "bin")
    leave_results("out", result[:, None])
    cli.ok("score", "out", "--truth", "val", "-m", metric, notes=note)


def test_any_storage_can_supply_the_results(here):
    export()
    leave_results("out", NOISY, runner="msame")
    nowhere, files = here.with_name(f"{here.name}-in-memory"), tree(here)
    with storage.mounted(nowhere, MemoryStorage(nowhere, files)):
        found = tensordb.score(nowhere / "out", nowhere / "val", "origin", "psnr")
    assert found["psnr"] == PSNR
    files["val/origin/0000003.bin"] *= 2
    with storage.mounted(nowhere, MemoryStorage(nowhere, files)):
        [damage] = tensordb.verify(nowhere / "val").damage
    assert "twice too large" in str(damage)


@pytest.mark.parametrize(
    ("results", "keywords", "hint"),
    [
        (LABELS.astype("i8"), {}, 'Use schema="result=int64". .* as_declared=True goes on'),
        (np.eye(11, dtype="f4")[LABELS + 1], {}, r'Add steps="truth \|= add\(1\)"'),
        (SCORES, {"name": "input.bin"}, "^name=: .* the same name"),
        (SCORES, {"minimum": {"auc": 0.5}}, "Add 'auc' to metrics"),
    ],
)
def test_hints_name_keywords_in_python(results, keywords, hint):
    export()
    leave_results("out", results)
    with pytest.raises(tensordb.TensorDBError, match=hint):
        tensordb.score("out", "val", "label", "accuracy", **keywords)
