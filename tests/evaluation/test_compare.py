import itertools
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.evaluation.compare import comparison
from tests.evaluation.runners import NAMINGS, leave_results
from tests.model_files import identity, linear

pytestmark = pytest.mark.usefixtures("here")
RNG = np.random.default_rng(0)
GOLDEN = RNG.normal(size=(5, 1, 40)).astype(np.float32)
NOISY = GOLDEN + RNG.normal(size=GOLDEN.shape).astype(np.float32) * np.float32(0.002)


def by_the_formulas(x, y):
    x, y = x.astype(float).ravel(), y.astype(float).ravel()
    scaled = [np.maximum((v - v.min()) / np.ptp(v), np.finfo(np.float32).eps) for v in (x, y)]
    p, q = (v / v.sum() for v in scaled)
    return {
        "cosine": x @ y / np.linalg.norm(x) / np.linalg.norm(y),
        "relative_error": np.linalg.norm(x - y) / np.linalg.norm(y),
        "kl": (p * np.log(p / q)).sum(),
        "max_error": np.abs(x - y).max(),
    }


def compared(ours, golden, **options):
    leave_results("ours", ours)
    leave_results("golden", golden)
    return tensordb.compare("ours", "golden", **options)


@pytest.mark.parametrize(("ours", "theirs"), list(itertools.product(NAMINGS, repeat=2)))
@pytest.mark.parametrize("names", ["{}.bin", "sample_{}.bin", "img{}.v2.bin"])
def test_the_worst_of_each_measure_under_any_two_namings(ours, theirs, names):
    inputs = [names.format(n) for n in range(5)]
    leave_results("ours", NOISY, inputs, ours)
    leave_results("golden", GOLDEN, inputs, theirs)
    found = tensordb.compare("ours", "golden")
    each = list(map(by_the_formulas, NOISY, GOLDEN))
    for name in each[0]:
        worst = (min if name == "cosine" else max)(figures[name] for figures in each)
        values = [output[name] for output in found.outputs]
        assert (min if name == "cosine" else max)(values) == pytest.approx(worst, rel=1e-9)
    assert found.ok and found.files * len(found.outputs) == 5


def test_a_bad_file_fails_and_is_named(cli):
    bad = NOISY.copy()
    bad[3] = bad[3, :, ::-1]
    compared(bad, GOLDEN)
    outcome = cli("compare", "ours", "golden", "--json")
    found = json.loads(outcome.out)
    [output] = found["outputs"]
    assert (outcome.code, found["ok"], found["rows"]) == (1, False, 5)
    assert (output["top_class"], output["failed_files"]) == (0.8, 1)
    assert output["worst"][0]["file"] == "ours/0000003_0.bin"
    assert "cosine is" in outcome.err and "1 file failed" in cli("compare", "ours", "golden").out
    cli.ok(
        "compare",
        "ours",
        "golden",
        "--min",
        "cosine=-1",
        "--max",
        "kl=9",
        "--max",
        "relative_error=9",
    )


def test_marks_can_be_added_but_only_in_their_direction(cli):
    compared(NOISY, GOLDEN)
    assert cli("compare", "ours", "golden", "--max", "max_error=0.001").code == 1
    assert "cannot have a maximum" in cli.fails("compare", "ours", "golden", "--max", "cosine=1")


@pytest.mark.parametrize(
    ("ours", "golden", "ok"),
    [
        ([0, 0], [0, 0], True),
        ([2, 2], [2, 2], True),
        ([1, 2, -np.inf], [1, 2, -np.inf], True),
        ([], [], True),
        ([0, 0], [1, 2], False),
        ([1, 2], [0, 0], False),
        ([1, np.nan], [1, 2], False),
        ([1, np.nan], [1, np.nan], False),
        ([1, np.inf], [1, 2], False),
    ],
)
def test_zeros_infinities_and_nan(ours, golden, ok):
    others = [np.float32([1, 2.3])] * 2
    found = compared([*others, np.float32(ours)], [*others, np.float32(golden)])
    assert found.ok == ok
    json.dumps(found.to_json(), allow_nan=False)


@pytest.mark.parametrize("dtypes", [("float16", "float32"), ("float32", "float16")])
def test_float16_against_float32(dtypes):
    found = compared(GOLDEN.astype(dtypes[0]), GOLDEN.astype(dtypes[1]))
    assert found.ok and found.outputs[0].dtypes == dtypes


@pytest.mark.parametrize("dtype", ["float16", "int32"])
def test_files_that_are_not_float32_need_a_model_or_a_schema(dtype):
    values = (GOLDEN * 9).astype(dtype)
    with pytest.raises(tensordb.TensorDBError, match=f"look like {dtype}"):
        compared(values, values)
    for told in (
        {"schema": f"golden={dtype}"},
        {"model": identity("m.onnx", ("x", dtype, [1, 40]))},
    ):
        assert tensordb.compare("ours", "golden", **told).outputs[0].dtypes == (dtype, dtype)


def test_a_device_may_narrow_integers():
    labels = np.arange(10).reshape(5, 2)
    found = compared(labels.astype(np.int32), labels, model=identity("m.onnx", ("x", "int64", [2])))
    assert found.ok and found.rows == 10 and "top_class" not in found.outputs[0].figures


def test_text_results():
    os.mkdir("ours")
    for number, values in enumerate(GOLDEN):
        np.savetxt(f"ours/{number:07d}_output_0.txt", values, "%f")
    assert tensordb.compare("ours", leave_results("golden", GOLDEN)).outputs[0]["max_error"] < 1e-6


def test_every_output_counts_and_padding_does_not():
    linear("m.onnx", batch=4)
    tensordb.write({"x": GOLDEN[:, 0, :4]}, "in", "bin", model="m.onnx", last_batch="pad")
    tensordb.infer("in", "m.onnx", "golden")
    shutil.copytree("golden", "ours")
    last = np.fromfile("ours/0000001_0.bin", np.float32)
    last[3:] = np.arange(9)
    last.tofile("ours/0000001_0.bin")
    found = tensordb.compare("ours", "golden")
    assert (found.ok, found.rows, found.outputs[0]["top_class"]) == (True, 5, 1)
    np.float32([9, 0, 9, 0]).tofile("ours/0000000_1.bin")
    found = tensordb.compare("ours", "golden", "m.onnx")
    assert [(output.name, not output.missed) for output in found.outputs] == [
        ("logits", True),
        ("total", False),
    ]


@pytest.mark.parametrize("side", ["ours", "golden"])
def test_a_missing_file_is_an_error_unless_the_rest_is_asked_for(cli, side):
    compared(NOISY, GOLDEN)
    os.remove(f"{side}/0000002_0.bin")
    assert f"{side}/0000002_0.bin: this result of the input '0000002' is missing" in cli.fails(
        "compare", "ours", "golden"
    )
    assert "4 rows" in cli.ok("compare", "ours", "golden", "--common", notes="1 file").out


def test_mistakes_are_errors_and_not_verdicts(cli):
    compared(NOISY, GOLDEN)
    assert "with itself" in cli.fails("compare", "ours", "./ours")
    linear("two.onnx")
    assert "0000000_1.bin: this result of the input" in cli.fails(
        "compare", "ours", "golden", "--model", "two.onnx"
    )
    leave_results("named", NOISY, [f"{letter}.bin" for letter in "abcde"])
    assert "no result has the stem" in cli.fails("compare", "named", "golden", "--common")
    Path("ours/0000004_0.bin").write_bytes(NOISY[4].tobytes()[:80])
    assert "0000004_0.bin: it has 20 float32 values" in cli.fails("compare", "ours", "golden")
    leave_results("ours", NOISY, runner="llnet")
    assert "cannot be paired" in cli.fails("compare", "ours", "golden")


def test_workers_change_nothing(monkeypatch):
    monkeypatch.setattr(comparison, "_TASK_FILES", 2)
    alone = compared(NOISY, GOLDEN, workers=1).to_json()
    assert tensordb.compare("ours", "golden", workers=2).to_json() == alone


def test_all_of_a_short_last_batch_counts():
    linear("m.onnx", batch="n")
    options = {"model": "m.onnx", "batch_size": 4, "last_batch": "keep"}
    tensordb.write({"x": GOLDEN[:, 0, :4]}, "in", "bin", **options)
    tensordb.infer("in", "m.onnx", "golden")
    shutil.copytree("golden", "ours")
    assert tensordb.compare("ours", "golden").rows == 5
    (np.fromfile("ours/0000001_0.bin", np.float32) * np.float32([1, 1, -9])).tofile(
        "ours/0000001_0.bin"
    )
    assert not tensordb.compare("ours", "golden").ok


def test_empty_files_do_not_pass():
    with pytest.raises(tensordb.TensorDBError, match="every file is empty"):
        compared(GOLDEN[:, :0], GOLDEN[:, :0])
    some = [GOLDEN[0], GOLDEN[1, :0]]
    model = identity("model.onnx", ("x", "float32", [1, 40]))
    with pytest.raises(tensordb.TensorDBError, match="it is empty, and the output has the shape"):
        compared(some, some, model=model, common=True)


def test_a_mark_that_no_output_can_have_is_refused():
    with pytest.raises(tensordb.TensorDBError, match="there is no top_class"):
        compared(GOLDEN[:, :, :1], GOLDEN[:, :, :1], minimum={"top_class": 1})


def test_a_model_with_too_few_outputs_is_named_as_the_cause():
    for folder in ("ours", "golden"):
        leave_results(folder, GOLDEN)
        shutil.copy(f"{folder}/0000000_0.bin", f"{folder}/0000000_1.bin")
    model = identity("model.onnx", ("x", "float32", [1, 40]))
    with pytest.raises(tensordb.TensorDBError, match="Check that it is the right model"):
        tensordb.compare("ours", "golden", model=model)
