"""What `score` takes as results and as the truth, and the metrics that came with models."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.evaluation.runners import in_batches, leave_results
from tests.model_files import identity, linear

pytestmark = pytest.mark.usefixtures("here")
LABELS = np.array([0, 1, 2, 1, 0, 2])
SCORES = (np.eye(3)[[0, 1, 2, 1, 0, 0]] * 3 + 0.25).astype(np.float32)
NAMES = [f"val_{n}" for n in range(6)]
PAIRS = list(zip(NAMES, LABELS.tolist(), strict=True))[::-1]


def by_stem():
    return leave_results("out", SCORES, [f"{name}.bin" for name in NAMES])


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("map.json", json.dumps({f"{name}.JPEG": label for name, label in PAIRS})),
        ("map.json", json.dumps(dict(PAIRS), indent=1)),
        ("map.json", json.dumps({name: {"label": label} for name, label in PAIRS})),
        ("val_label.txt", "".join(f"{name}.JPEG {label}\n" for name, label in PAIRS)),
        ("labels.txt", "".join(f"{name}\t{label}\r\n" for name, label in PAIRS)),
        ("labels.txt", "".join(f"{name}:{label}\n" for name, label in PAIRS)),
        ("labels", "".join(f"{name}.wav {label}\n" for name, label in PAIRS)),
    ],
)
def test_the_truth_may_be_names_with_labels(file, text):
    Path(file).write_text(text)
    assert tensordb.score(by_stem(), file, metrics="top1")["top1"] == 5 / 6


def test_a_map_is_never_paired_by_its_order(cli):
    Path("map.json").write_text(json.dumps(dict(PAIRS)))
    tensordb.write({"x": SCORES, "key": NAMES}, "in", "bin")
    leave_results("out", SCORES)
    assert 'lookup("map.json")' in cli.fails("score", "out", "--truth", "map.json", "-m", "top1")
    assert tensordb.score("out", "in", "label", "top1", steps='lookup("map.json")')["top1"] == 5 / 6


def test_the_truth_may_be_one_number_a_line():
    Path("labels.txt").write_text("".join(f"{label}\n" for label in LABELS))
    assert (
        tensordb.score(leave_results("out", SCORES), "labels.txt", metrics="top1")["top1"] == 5 / 6
    )


def test_the_label_may_be_in_the_results_name():
    leave_results("out", SCORES, [f"clip{n}_c{label}.bin" for n, label in enumerate(LABELS)])
    step = r'truth = key | extract(r"_c(\d+)") | cast("int64")'
    assert tensordb.score("out", metrics="top1", steps=step)["top1"] == 5 / 6


@pytest.mark.parametrize("ending", ["_0.txt", "_output_0.txt"])
def test_text_results(cli, ending):
    tensordb.write({"label": LABELS}, "in", "bin", batch_size=4, last_batch="keep")
    os.mkdir("out")
    for number, batch in enumerate(in_batches(SCORES, 4)):
        np.savetxt(f"out/{number:07d}{ending}", batch, "%f", newline=" \n")
    assert tensordb.score("out", "in", metrics="top1")["top1"] == 5 / 6
    for text, said in (("1 2 3 4 5", "5 numbers"), ("1 2 3 4 5 x", "not numbers")):
        Path(f"out/0000001{ending}").write_text(text)
        message = cli.fails("score", "out", "--truth", "in", "-m", "top1")
        assert f"0000001{ending}" in message and said in message


@pytest.mark.parametrize(("declared", "stored"), [("float32", "float16"), ("float16", "float16")])
@pytest.mark.parametrize("batch", [2, "n"])
def test_layouts_come_from_the_model(declared, stored, batch):
    masks = np.random.default_rng(0).integers(3, size=(4, 3, 3))
    scores = np.eye(3)[masks].transpose(0, 3, 1, 2).astype(stored)
    tensordb.write({"mask": masks}, "in", "bin", batch_size=2)
    model = identity("m.onnx", ("x", declared, [batch, 3, 3, 3]))
    leave_results("out", in_batches(scores, 2))
    [(result, _), *_] = tensordb.pairs("out", "in", model=model)
    assert (result.dtype, result.shape) == (stored, (3, 3, 3))
    assert tensordb.score("out", "in", metrics="miou(3)", model=model)["miou"] == 1


def test_steps_see_every_output_by_number_and_by_name(cli):
    weights, x = linear("m.onnx"), np.arange(16, dtype=np.float32).reshape(4, 4)
    y = x @ weights + x.mean(axis=1, keepdims=True)
    tensordb.write({"x": x, "y": y}, "in", "bin", model="m.onnx")
    tensordb.infer("in", "m.onnx", "out")
    for step in ("result = logits + total", "result = result_0 + result_1", "result += total"):
        assert tensordb.score("out", "in", "y", "mae", steps=step)["mae"] < 1e-5
    command = ["score", "out", "--truth", "in", "-c", "y", "-m", "mae", "-s", "result = result_2"]
    assert "the model has 2 outputs" in cli.fails(*command)
    os.remove("out/tensordb.json")
    assert tensordb.score("out", "in", "y", "mae", steps="result += result_1")["mae"] < 1e-5


def test_figures_by_class(cli):
    label = tensordb.Column("label", "int64", classes=["ant", "bee", "cat"])
    tensordb.write({"label": LABELS}, "in", "bin", schema=[label])
    command = ["score", leave_results("out", SCORES), "--truth", "in", "--per-class"]
    found = json.loads(cli.ok(*command, "-m", "top1", "-m", "f1(macro)", "-m", "mcc", "--json").out)
    assert found["per_class"][2] == {"class": 2, "name": "cat", "top1": 0.5, "f1": 2 / 3}
    assert found["mcc"] == pytest.approx(18 / (22 * 24) ** 0.5)
    assert "2   0.5  cat" in cli.ok(*command, "-m", "top1").out
    assert "cannot be given by class" in cli.fails(*command, "-m", "mcc")


def test_pearson_cosine_and_mean():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(9, 5)) + 1e6
    results = truth + rng.normal(size=truth.shape)
    tensordb.write({"y": truth}, "in", "bin")
    leave_results("out", results, runner="ais_bench_npy")
    found = tensordb.score("out", "in", metrics=["pearson", "mean"])
    assert found["pearson"] == pytest.approx(np.corrcoef(results.flat, truth.flat)[0, 1], rel=1e-9)
    assert found["mean"] == pytest.approx(results.mean())
    x, y = results - 1e6, truth - 1e6
    cosines = (x * y).sum(axis=1) / np.linalg.norm(x, axis=1) / np.linalg.norm(y, axis=1)
    found = tensordb.score("out", "in", metrics="cosine", steps=["result -= 1e6", "truth -= 1e6"])
    assert found["cosine"] == pytest.approx(cosines.mean())


PLUGIN = """
import tensordb

@tensordb.metric(lower_is_better=True)
def margin(result, truth, scale: float = 1):
    return scale * (result.max() - result[truth])

@tensordb.metric(pooled=True)
def mcc(results, truths):
    return results.shape[1] * truths.sum()

@tensordb.metric
def broken(result, truth):
    return 1 / int(truth != 2)
"""


def test_metrics_from_a_plugin(cli, monkeypatch):
    monkeypatch.setattr("tensordb.evaluation.score._ROWS_WORTH_WORKERS", 2)
    Path("mine.py").write_text(PLUGIN)
    tensordb.write({"label": LABELS}, "in", "bin")
    command = ["score", leave_results("out", SCORES), "--truth", "in", "--plugin", "mine.py"]
    found = json.loads(
        cli.ok(*command, "-m", "mcc", "-m", "margin(scale=2)", "--json", "-j", 2).out
    )
    assert (found["mcc"], found["margin"], found["worst"][0]["row"]) == (18, 1, 5)
    assert "must be a number" in cli.fails(*command, "-m", "margin('x')")
    message = cli.fails(*command, "-m", "broken")
    assert "0000002_0.bin" in message and "mine.py, line 14" in message


@pytest.mark.parametrize("extension", ["", ".png", ".mhd"])
def test_names_may_have_dots_in_their_stems(extension):
    names = [f"scan.{side}" for side in "abcdef"]
    leave_results("out", SCORES, [f"{name}.bin" for name in names], "msame")
    labels = {name + extension: int(label) for name, label in zip(names, LABELS, strict=True)}
    Path("map.json").write_text(json.dumps(labels))
    assert tensordb.score("out", "map.json", metrics="top1")["top1"] == 5 / 6


def test_a_line_with_two_labels_is_refused(cli):
    Path("labels.txt").write_text("".join(f"{name}.png {label} 1\n" for name, label in PAIRS))
    said = cli.fails("score", by_stem(), "--truth", "labels.txt", "-m", "top1")
    assert "line 1" in said and "several values after the name" in said


def test_results_may_have_the_extension_that_name_gives():
    os.mkdir("out")
    for name, scores in zip(NAMES, SCORES, strict=True):
        scores.tofile(f"out/{name}.output")
    Path("map.json").write_text(json.dumps(dict(PAIRS)))
    assert tensordb.score("out", "map.json", None, "top1", name="{stem}.output")["top1"] == 5 / 6


@pytest.mark.parametrize("extension", ["png", "tif", "mat"])
def test_files_of_a_known_kind_are_never_read_as_raw_results(cli, extension):
    os.mkdir("out")
    for name, scores in zip(NAMES, SCORES, strict=True):
        scores.tofile(f"out/{name}.{extension}")
    Path("map.json").write_text(json.dumps(dict(PAIRS)))
    command = ["score", "out", "--truth", "map.json", "-m", "top1", "--name"]
    assert "is missing" in cli.fails(*command, f"{{stem}}.{extension}")


def test_a_metric_may_name_its_own_columns(cli):
    tensordb.write({"label": LABELS, "other": LABELS[::-1], "note": NAMES}, "truth.npz")
    leave_results("out", SCORES)
    for number, scores in enumerate(SCORES):
        np.roll(scores, 1).tofile(f"out/{number:07d}_1.bin")
    metrics = ["top1", "top1(result=result_1, truth=other)", "mean(result=best)"]
    steps = "best = result | max"
    score = tensordb.score("out", "truth.npz", "label", metrics, steps=steps)
    assert score.metrics == dict(zip(metrics, [5 / 6, 2 / 6, 3.25], strict=True))
    command = ["score", "out", "--truth", "truth.npz", "-c", "label", "-m"]
    assert cli(*command, metrics[1], "--min", f"{metrics[1]}=0.5").code == 1
    assert "Did you mean 'other'" in cli.fails(*command, "top1(truth=othr)")
    assert "metrics take numbers" in cli.fails(*command, "top1(truth=note)")
