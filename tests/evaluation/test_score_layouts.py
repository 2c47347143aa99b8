"""Results that are misread get an error with the right advice; a bad model gets its bad score."""

import json
import os

import numpy as np
import pytest

import tensordb
from tests.evaluation.misread import CASES, follow_advice, leave_case, logits, softmax
from tests.evaluation.runners import in_batches, leave_results

pytestmark = pytest.mark.usefixtures("here")

ALIKE = ["accuracy", "top1", "f1(micro)"]
READ_AS_THEY_ARE = [
    case
    for case in CASES
    if case[2:] == ("f4", "plain", None) and case[1] not in ("background first", "percent")
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def leave(results, truth):
    np.save("truth.npy", truth)
    leave_results("out", results)


def follow(cli, metrics, *flags):
    return follow_advice(cli, metrics, *flags, truth="truth.npy")


def scores(cli, metrics, *flags, truth="truth.npy", notes=()):
    named = [word for metric in metrics for word in ("-m", metric)]
    outcome = cli.ok("score", "out", "--truth", truth, *named, *flags, "--json", notes=notes)
    return list(json.loads(outcome.out).values())[1 : 1 + len(metrics)]


def refusal(cli, metric, *flags):
    return cli.fails("score", "out", "--truth", "truth.npy", "-m", metric, *flags)


def test_class_numbers_as_int64_are_advised_as_such(cli):
    labels = np.arange(20) % 10
    leave(labels, labels)
    assert "Use --schema result=int64" in refusal(cli, "accuracy")
    assert "Use --schema result=int64" in refusal(cli, "accuracy", "--schema", "result=int32")
    assert follow(cli, ["accuracy"]) == ([1], ["--schema", "result=int64"])
    with pytest.raises(tensordb.TensorDBError, match="int64"):
        tensordb.pairs("out", "truth.npy")


def test_one_probability_for_a_binary_truth(cli):
    labels = np.arange(20) % 2
    leave((labels * 0.8 + 0.1).astype("f4"), labels)
    assert follow(cli, ["accuracy", "top1", "f1", "auc", "dice", "miou(2)"]) == ([1] * 6, [])


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_perfect_model_scores_1_once_the_advice_is_followed(cli, rng, case):
    labels = np.arange(20) % case[0]
    flags = leave_case(rng, case, labels, labels, batch_size=rng.choice([1, 8]))
    assert follow_advice(cli, ALIKE, *flags)[0] == [1, 1, 1]


@pytest.mark.parametrize("case", READ_AS_THEY_ARE, ids=str)
@pytest.mark.parametrize("model", ["next class", "constant", "random"])
def test_a_bad_model_gets_its_bad_score(cli, rng, case, model):
    classes = case[0]
    labels = np.arange(40) % classes
    predicted = {
        "next class": (labels + 1) % classes,
        "constant": labels * 0,
        "random": rng.integers(0, classes, 40),
    }[model]
    leave_case(rng, case, labels, predicted)
    flags = ["-s", "result |= threshold(0)"] if case[1].endswith("logit") else []
    # Naming the next of several classes looks like other numbering, so it may get a note.
    notes = ... if model == "next class" else ()
    found = scores(cli, ALIKE, *flags, truth="val", notes=notes)
    assert found == [(labels == predicted).mean()] * 3


@pytest.mark.parametrize("case", CASES[::3], ids=str)
def test_a_few_perfect_rows_are_enough(cli, rng, case):
    labels = np.array([1, 0, 7, 4, 9]) % case[0]
    assert follow_advice(cli, ["accuracy"], *leave_case(rng, case, labels, labels))[0] == [1]


def test_a_rare_class_shows_the_dtype_too(cli):
    labels = (np.arange(3000) == 2345).astype("i4")
    leave(in_batches(labels, 100), labels)
    assert follow(cli, ["f1"], "-b", 100) == ([1], ["-b", 100, "--schema", "result=int32"])


def test_two_logits_are_ranked_by_their_difference(cli, rng):
    labels = np.arange(60) % 2
    leave(logits(rng, labels, 2).astype("f4"), labels)
    assert follow(cli, ["auc", "accuracy"]) == ([1, 1], [])


def test_auc_takes_single_logits_uncut(cli, rng):
    labels = np.arange(60) % 2
    leave((labels - rng.random(60) - 5).astype("f4"), labels)
    assert follow(cli, ["auc"]) == ([1], [])
    cut = ("-m", "auc", "-s", "result |= threshold(-5)")
    cli.ok("score", "out", "--truth", "truth.npy", *cut, notes="uncut scores")


@pytest.mark.parametrize("metric", ["top1", "top5", "accuracy", "f1(macro)", "miou(20)", "dice"])
def test_a_label_without_a_score_stops_every_metric(cli, rng, metric):
    labels = np.where(np.arange(2000) == 1234, 12, np.arange(2000) % 10)
    leave(in_batches(logits(rng, labels % 10, 10).astype("f4"), 500), labels)
    assert "the label is 12, and there are 10 scores" in refusal(cli, metric, "-b", 500)


@pytest.mark.parametrize(
    ("size", "flags", "fix"),
    [
        (4, ["--on-error", "skip"], ["-b", "4"]),
        (4, [], ["-b", "4"]),
        (1, ["-b", 2], ["-b", "1"]),
    ],
)
def test_a_wrong_batch_size(cli, rng, size, flags, fix):
    labels = rng.integers(0, 2, 80)
    leave(in_batches(np.eye(2, dtype="f4")[labels], size), labels)
    assert follow(cli, ["accuracy"], *flags) == ([1], flags + fix)


def test_files_that_count_from_1(cli, rng):
    labels = rng.integers(0, 10, 30)
    np.save("truth.npy", labels)
    leave_results("out", labels.astype("f4"), [f"{n:07d}.bin" for n in range(1, 31)])
    assert "--first-index 1" in refusal(cli, "accuracy", "--on-error", "skip")


def test_a_lone_batch_that_may_be_padded(cli, rng):
    labels = np.arange(16) % 2
    leave([np.eye(2, dtype="f4")[labels]], labels)
    assert "16 rows or, with padding, 32" in refusal(cli, "accuracy", "-b", 32)
    assert follow(cli, ["accuracy"], "-b", 32, "--schema", "result=float32[2]")[0] == [1]
    tensordb.write({"y": labels}, "val", "bin", batch_size=32, last_batch="keep")
    leave_results("out", [np.eye(2, dtype="f4")[np.r_[labels, labels * 0]]])
    assert follow_advice(cli, ["accuracy"])[0] == [1]


@pytest.mark.parametrize("shape", [(8, 9), (4, 4), (30,)])
@pytest.mark.parametrize("form", ["first", "last", "int64", "uint8", "half", "one-hot truth"])
def test_segmentation(cli, rng, shape, form):
    labels = rng.integers(0, 4, (6, *shape))
    last = logits(rng, labels, 4).astype("f4")
    first = np.ascontiguousarray(np.moveaxis(last, -1, 1))
    results = {
        "last": last,
        "half": first.astype("f2"),
        "int64": labels,
        "uint8": labels.astype("u1"),
    }
    if form == "half" and len(shape) == 1:
        results[form] = last.astype("f2")
    truth = np.moveaxis(np.eye(4)[labels], -1, 1) if form == "one-hot truth" else labels
    leave(results.get(form, first), truth)
    assert follow(cli, ["miou(4)", "accuracy", "dice", "f1(macro)"])[0] == [1] * 4


@pytest.mark.parametrize("void", [255, -1, -100])
@pytest.mark.parametrize("as_scores", [False, True])
def test_labels_to_leave_out(cli, rng, void, as_scores):
    labels = rng.integers(0, 3, (5, 6, 7))
    results = np.moveaxis(logits(rng, labels, 3), -1, 1) if as_scores else labels
    leave(results.astype("f4"), np.where(rng.random(labels.shape) < 0.1, void, labels))
    for metric in ("accuracy", "dice", "f1(macro)", "miou(3)"):
        assert f"ignore={void}" in refusal(cli, metric)
    texts = ("accuracy({})", "dice({})", "f1(macro, {})", "miou(3, {})")
    assert follow(cli, [text.format(f"ignore={void}") for text in texts]) == ([1] * 4, [])
    assert "every label is ignored" in refusal(cli, f"accuracy([0, 1, 2, {void}])")


@pytest.mark.parametrize(
    "form", ["chw", "hwc", "declared chw", "declared wrongly", "bgr", "to 1", "tanh", "half"]
)
def test_pictures_in_another_arrangement(cli, rng, form):
    hwc = rng.integers(0, 256, (4, 10, 12, 3)).astype("f4")
    chw = hwc.transpose(0, 3, 1, 2)
    results = {
        "hwc": hwc,
        "bgr": hwc[..., ::-1],
        "to 1": hwc / 255,
        "tanh": hwc / 127.5 - 1,
        "half": hwc.astype("f2"),
    }
    leave(results.get(form, chw), chw if form == "hwc" else hwc)
    shape = {"declared chw": "[3,10,12]", "declared wrongly": "[10,12,3]"}.get(form)
    flags = ["--schema", f"result=float32{shape}"] if shape else []
    assert follow(cli, ["psnr(255)"], *flags)[0] == [100]


@pytest.mark.parametrize("model", ["noise", "black", "dark", "noisy", "negative", "diverged"])
def test_bad_pictures_get_their_bad_score(cli, rng, model):
    truth, noise = rng.random((2, 4, 10, 12, 3), "f4")
    results = {"noise": noise, "black": truth * 0, "negative": 1 - truth, "diverged": noise * 1e20}
    results |= {"dark": truth**5, "noisy": truth + noise - 0.5}
    leave(results[model], truth)
    mae = np.abs(results[model].astype(float) - truth).mean()
    assert follow(cli, ["mae"]) == ([pytest.approx(mae)], [])


@pytest.mark.parametrize("width", [1, 2])
def test_nan_is_a_wrong_class_in_every_metric(width):
    labels = np.array([0, 0, 1, 1])
    results = np.eye(2, dtype="f4")[labels][:, -width:]
    results[0] = np.nan
    leave(results, labels)
    with pytest.warns(tensordb.TensorDBWarning, match="NaN in 1 row"):
        found = tensordb.score("out", "truth.npy", metrics=[*ALIKE, "miou(2)", "auc"])
    assert list(found.metrics.values())[:4] == [0.75] * 4
    assert np.isnan(found["auc"])


def test_a_fixed_name_serves_one_file(cli):
    labels = np.arange(6) % 3
    np.save("truth.npy", labels)
    leave_results("out", [np.eye(3, dtype="f4")[labels]], ["input.bin"])
    assert os.listdir("out") == ["input_0.bin"]
    assert follow(cli, ["top1"], "--name", "input.bin", "-b", 6)[0] == [1]
    flags = ("--name", "input.bin", "-b", 6, "--first-index", 1)
    cli.ok("score", "out", "--truth", "truth.npy", "-m", "top1", *flags, notes="--first-index")
    assert "every file the same name" in refusal(cli, "top1", "--name", "input.bin")


@pytest.mark.parametrize("form", ["chw", "bgr"])
def test_patches_that_differ_mostly_in_brightness(cli, rng, form):
    truth = (rng.random((30, 1, 1, 1)) * 0.9 + rng.random((30, 6, 7, 3)) * 0.1).astype("f4")
    leave(truth.transpose(0, 3, 1, 2) if form == "chw" else truth[..., ::-1], truth)
    assert follow(cli, ["psnr"])[0] == [100]


def test_npy_files_that_are_named_bin(cli, rng):
    labels = np.arange(20) % 10
    np.save("truth.npy", labels)
    for path in list(
        leave_results("out", logits(rng, labels, 10), runner="ais_bench_npy").glob("*/*")
    ):
        path.rename(path.with_suffix(".bin"))
    assert follow(cli, ["top1"]) == ([1], [])


@pytest.mark.parametrize("declared", [None, "uint8", "int8"])
@pytest.mark.parametrize("share", [0.02, 0.3, 0.9])
def test_masks_of_0_and_255_are_thresholded(cli, rng, declared, share):
    masks = (rng.random((20, 8, 8)) < share).astype("u1")
    leave(masks * 255, masks)
    flags = ["--schema", f"result={declared}"] if declared else []
    right = ["--schema", "result=uint8", "-s", "result |= threshold(127)"]
    assert follow(cli, ["dice"], *flags) == ([1], right)


@pytest.mark.parametrize(
    ("codes", "metric", "step"),
    [
        ((-1, 1), "accuracy", "remap({-1: 0})"),
        ((1, 2), "auc", "remap({2: 1}, default=0)"),
        ((0, 255), "auc", "remap({255: 1}, default=0)"),
    ],
)
@pytest.mark.parametrize("mistakes", [0, 40, 100])
def test_two_classes_under_other_numbers(cli, codes, metric, step, mistakes):
    labels = np.arange(200) % 2
    leave((labels ^ (np.arange(200) < mistakes)).astype("f4"), np.take(codes, labels))
    assert follow(cli, [metric]) == ([1 - mistakes / 200], ["-s", f"truth |= {step}"])


def test_auc_pools_the_classes_of_a_one_hot_truth(cli, rng):
    labels = np.arange(50) % 10
    leave(softmax(rng, labels, 10).astype("f4"), np.eye(10, dtype="i8")[labels])
    assert scores(cli, ["auc"]) == [1]
    assert "truth |= argmax" in refusal(cli, "accuracy")


def test_masks_of_a_line_are_not_refused_as_one_hot(cli):
    masks = np.eye(8, dtype="u1")[np.arange(30)[:, None].repeat(8, axis=1) % 8]
    leave(masks.astype("f4"), masks)
    assert scores(cli, ["dice", "accuracy"]) == [1, 1]
    masks = np.stack([np.eye(8, dtype="u1")] * 30)
    leave(masks.astype("f4"), masks)
    assert scores(cli, ["dice"], notes="looks one-hot") == [1]


def test_a_biased_regressor_gets_its_score_and_a_note(cli, rng):
    truth = rng.uniform(-1, 1, 200).astype("f4")
    results = (truth + 1) / 3 + 0.1
    leave(results, truth)
    mae = np.abs(results - truth).mean()
    assert scores(cli, ["mae"], notes="rescale(2, -1)") == [pytest.approx(mae)]


def test_grades_that_are_often_too_high_get_their_score_and_a_note(cli, rng):
    grades, too_high = rng.integers(0, 4, 200), rng.random(200) < 0.7
    leave(np.eye(5, dtype="f4")[grades + too_high], grades)
    assert scores(cli, ["accuracy"], notes="add(1)") == [(~too_high).mean()]


def test_classes_of_a_large_model_are_not_taken_for_bytes(cli):
    labels = np.arange(20) % 2
    leave(np.eye(200, dtype="f4")[np.r_[199, labels[1:]]], labels)
    assert scores(cli, ["accuracy"]) == [0.95]


@pytest.mark.parametrize(
    ("results", "truth", "expected", "finding"),
    [
        (np.arange(40) % 4, np.arange(40) % 4 + 1, 0, "count from 1"),
        (np.arange(40) % 2, np.arange(40) % 2 * 255, 0.5, "the truth has 255"),
        (np.arange(40) % 3, np.r_[-9, np.arange(1, 40) % 3], 0.975, "ignore=-9"),
        (np.full(40, 1e-42), np.arange(40) % 2, 0.5, "look like int32"),
    ],
)
def test_as_declared_makes_a_note_of_each_finding(cli, results, truth, expected, finding):
    leave(results.astype("f4"), truth)
    error = refusal(cli, "accuracy")
    assert finding in error and "--as-declared" in error
    assert scores(cli, ["accuracy"], "--as-declared", notes=finding) == [expected]


def test_as_declared_in_python_and_for_what_cannot_be_scored(cli):
    leave(np.full(4, 1e-42, "f4"), np.arange(4))
    with pytest.warns(tensordb.TensorDBWarning, match="look like int32"):
        assert len(list(tensordb.pairs("out", "truth.npy", as_declared=True))) == 4
    leave(np.eye(4, 2, dtype="f4"), np.array([0, 1, 0, 7]))
    error = refusal(cli, "accuracy", "--as-declared")
    assert "the label is 7" in error and "--as-declared" not in error
