"""`inspect MODEL`, `export-bin --model` and `infer`."""

import json
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.formats.results import sink
from tests import model_files
from tests.model_files import identity, linear, node, write_mindir, write_onnx
from tests.support import tree

pytestmark = pytest.mark.usefixtures("here")
X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


def export(data, *inputs, **options):
    model = identity("model.onnx", *inputs)
    return tensordb.write(data, "inputs", "bin", model=model, overwrite=True, **options)


def refusal(data, *inputs, **options):
    with pytest.raises(tensordb.TensorDBError) as caught:
        export(data, *inputs, **options)
    assert not os.path.exists("inputs/tensordb.json")
    return str(caught.value)


def test_inspect_lists_inputs_and_outputs_and_no_weights(cli):
    inputs = [
        ("image", "float16", ["batch", 3, 8, 8]),
        ("w", "float32", [2]),
        ("any", "int64", None),
    ]
    write_onnx("m.onnx", inputs, [("y", "bool", [])], weights={"w": np.ones(2, np.float32)})
    found = json.loads(cli.ok("inspect", "m.onnx", "--json").out)
    assert found["inputs"] == [
        {"name": "image", "dtype": "float16", "shape": [-1, 3, 8, 8]},
        {"name": "any", "dtype": "int64", "shape": None},
    ]
    assert found["outputs"] == [{"name": "y", "dtype": "bool", "shape": []}]
    assert found == tensordb.inspect("m.onnx").to_json()
    assert "image   float16  [-1, 3, 8, 8]" in cli.ok("inspect", "m.onnx").out
    assert "no rows or columns" in cli.fails("inspect", "m.onnx", "--rows", "1")


def test_mindir_is_known_by_its_content_and_its_tuple_is_unpacked():
    write_mindir("net", [("x", "float32", [-1, 4])], [("float32", [-1, 3]), ("int32", [])])
    model = tensordb.inspect("net")
    assert [(t.name, t.layout) for t in model.inputs] == [("x", "float32[-1,4]")]
    assert [t.layout for t in model.outputs] == ["float32[-1,3]", "int32[]"]


def test_the_weights_are_not_loaded():
    weights = {"w": np.zeros(8 << 20, np.float32)}
    write_onnx("m.onnx", [("x", "float32", [1])], [("y", "float32", [1])], weights=weights)
    tensordb.inspect("m.onnx")
    tracemalloc.start()
    tensordb.inspect("m.onnx")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("m.om", b"anything", "that it was compiled from"),
        ("m.onnx", b"IMOD\0\0\0\0", "that it was compiled from"),
        ("m.onnx", b"", "empty"),
        ("m.onnx", b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("m.mindir", b"hello, world", "not an ONNX or MindIR model"),
    ],
)
def test_other_files_are_refused_by_name(cli, name, content, said):
    Path(name).write_bytes(content)
    tensordb.write({"x": X}, "x.npz")
    for command in (["inspect", name], ["export-bin", "x.npz", "--model", name, "-o", "out"]):
        message = cli.fails(*command)
        assert name in message and said in message


def test_a_model_that_is_cut_short_never_gives_part_of_its_signature():
    linear("m.onnx")
    data, complete = Path("m.onnx").read_bytes(), tensordb.inspect("m.onnx")
    for size in range(len(data)):
        Path("m.onnx").write_bytes(data[:size])
        try:
            found = tensordb.inspect("m.onnx")
        except tensordb.TensorDBError:
            continue
        assert (found.inputs, found.outputs) == (complete.inputs, complete.outputs)


def test_columns_match_by_name_and_then_in_order_and_the_rest_are_labels(cli):
    ids = np.arange(12).reshape(4, 3)
    tensordb.write({"label": ids[:, 0], "b": ids + 1, "first": ids, "note": list("wxyz")}, "d.npz")
    identity("bert.onnx", ("a", "int32", [2, 3]), ("b", "float32", [2, 3]))
    said = cli.ok("export-bin", "d.npz", "--model", "bert.onnx", "-o", "in", "--read-back").out
    assert Path("in/first/0000001.bin").read_bytes() == ids[2:].astype(np.int32).tobytes()
    assert Path("in/b/0000000.bin").read_bytes() == (ids[:2] + 1).astype(np.float32).tobytes()
    assert "ais_bench --model bert.om --input in/first,in/b " in said
    assert tensordb.open("in").load()["label"].tolist() == [0, 3, 6, 9]
    assert tensordb.inspect("in").details["feeds"] == ["first -> a", "b -> b"]


@pytest.mark.parametrize(
    ("row", "shape", "options", "file"),
    [
        ((3, 4, 4), [2, 3, 4, 4], {}, [2, 3, 4, 4]),
        ((3, 4, 4), ["n", 3, "h", "w"], {}, [1, 3, 4, 4]),
        ((3, 4, 4), ["n", 3, 4, 4], {"batch_size": 4}, [4, 3, 4, 4]),
        ((3, 4, 4), [3, 4, 4], {}, [3, 4, 4]),
        ((1, 3, 4, 4), [1, 3, 4, 4], {}, [1, 3, 4, 4]),
        ((4, 5), ["n", 1, "h", "w"], {}, [1, 1, 4, 5]),
        ((16,), [2, 4, 4], {}, [2, 4, 4]),
        ((12,), [8, 3], {"batch_size": 2}, [8, 3]),
        ((), [4], {}, [4]),
        ((), [2, 1], {}, [2, 1]),
        ((5,), None, {}, [1, 5]),
    ],
)
def test_rows_take_the_models_shape(row, shape, options, file):
    values = np.arange(4 * np.prod(row, dtype=int), dtype=np.float32).reshape(4, *row)
    export({"x": values}, ("x", "float32", shape), **options)
    tensordb.infer("inputs", "model.onnx", "golden")
    results = tensordb.open("golden").load()["x_out"]
    assert list(results.shape[1:]) == file
    assert results.tobytes() == values.tobytes()


@pytest.mark.parametrize(
    ("row", "shape", "options", "said"),
    [
        ((4, 4, 3), [1, 3, 4, 4], {}, "x |= chw"),
        ((5, 4, 3), ["n", 3, "h", "w"], {}, "x |= chw"),
        ((3, 4, 5), [1, 4, 5, 3], {}, "x |= hwc"),
        ((6, 6, 3), [1, 3, 4, 4], {}, "resize, and then chw"),
        ((4, 6), [1, 6, 4], {}, "that shape"),
        ((20,), [4, 10], {}, "that shape"),
        ((10,), [4, 10], {"batch_size": 2}, "batch size is 4"),
        ((10,), [3, 10], {}, "drop, or pad"),
        ((10,), [3, 10], {"last_batch": "keep"}, "the model needs complete batches"),
        ((10,), [2, 10], {"npy": {"x": "x"}}, "needs a file a batch"),
    ],
)
def test_rows_that_do_not_fit_are_refused_with_the_fix(row, shape, options, said):
    values = np.zeros((4, *row), np.float32)
    assert said in refusal({"x": values}, ("x", "float32", shape), **options)


@pytest.mark.parametrize(
    ("values", "dtype", "step"),
    [
        ([0.5, 0.1], "float32", 'cast("float32")'),
        ([1, 2**31], "int32", 'cast("int32")'),
        ([1, 2**24 + 1], "float32", 'cast("float32")'),
        ([1.0, 1.5], "int64", 'round | cast("int64")'),
        ([1, -1], "uint8", 'cast("uint8")'),
    ],
)
def test_a_dtype_is_converted_only_where_no_value_changes(values, dtype, step):
    data = {"x": np.array(values)[:, None]}
    message = refusal(data, ("x", dtype, [1, 1]), on_error="skip")
    assert step in message and "row 1" in message
    export(data, ("x", dtype, [1, 1]), rows=0)
    assert Path("inputs/x/0000000.bin").read_bytes() == np.array(values[0], dtype).tobytes()


def test_names_match_in_any_case_and_under_berts_other_names():
    data = {"attention_mask": X, "token_type_ids": X, "b": X, "a": X}
    export(data, *((name, "float32", [1, 4]) for name in ("A", "segment_ids", "input_mask")))
    feeds = ["a -> A", "token_type_ids -> segment_ids", "attention_mask -> input_mask"]
    assert tensordb.inspect("inputs").details["feeds"] == feeds


def test_one_number_for_a_whole_batch_is_refused():
    inputs = ("scale", "float32", []), ("x", "float32", [2, 4])
    assert "one number for a whole batch" in refusal({"x": X, "scale": X[:, 0]}, *inputs)


def test_a_label_never_feeds_an_input_that_takes_several_values():
    data = {"ids": np.ones((2, 3), int), "label": [0, 1]}
    inputs = ("ids", "int64", ["n", "t"]), ("mask", "int64", ["n", "t"])
    assert "no column is left for the model's input 'mask'" in refusal(data, *inputs)


def test_shapes_that_vary_are_checked_in_every_row():
    rows = [np.ones((3, 2, n), np.float32) for n in (2, 3)]
    report = export({"x": rows}, ("x", "float32", [1, 3, "h", "w"]))
    assert "--auto_set_dymshape_mode" in report.details["ais_bench"][0]["command"]
    tensordb.infer("inputs", "model.onnx", "golden")
    assert [row.shape for row in tensordb.open("golden").load()["x_out"]] == [
        (1, 3, 2, 2),
        (1, 3, 2, 3),
    ]
    os.remove("inputs/tensordb.json")
    with pytest.raises(tensordb.TensorDBError, match="row 1"):
        tensordb.write(
            {"x": rows}, "other", "bin", model=identity("m.onnx", ("x", "float32", [1, 3, 2, 2]))
        )


def test_labels_may_vary_in_shape_beside_batched_inputs():
    boxes = [np.ones((n, 4)) for n in (1, 0, 3)]
    export({"x": X[:3], "boxes": boxes}, ("x", "float32", [2, 4]), last_batch="pad", read_back=True)
    assert [len(each) for each in tensordb.open("inputs").load()["boxes"]] == [1, 0, 3]


def test_each_bucket_gets_a_command():
    steps = "bucket(t, [2, 4], [1, 1])"
    report = export({"t": [[1], [1, 2, 3]]}, ("t", "int32", ["n", "length"]), steps=steps)
    assert [run["needs"][-5:] for run in report.details["ais_bench"]] == ["t:1,2", "t:1,4"]
    assert Path("inputs/bucket_2/t/0000000.bin").read_bytes() == np.int32([1, 0]).tobytes()


def test_slices_are_finalized_without_the_model(here):
    tensordb.write({"x": X.astype(float)}, "x.npz")
    identity("model.onnx", ("x", "float32", [2, 4]))
    for index in range(2):
        tensordb.write("x.npz", "inputs", "bin", model="model.onnx", part=(index, 2))
    os.remove("model.onnx")
    assert tensordb.finalize("inputs").details["inputs"][0]["shape"] == [2, 4]


def test_a_saved_pipeline_and_resume_follow_the_model(cli, monkeypatch):
    tensordb.write({"x": X}, "x.npz")
    identity("m.onnx", ("x", "float32", [2, 4]))
    cli.ok(
        "export-bin",
        "x.npz",
        "--model",
        "m.onnx",
        "-o",
        "in",
        "--save-pipeline",
        "jobs/a.json",
        notes="saved",
    )
    assert json.loads(Path("jobs/a.json").read_text())["output"]["model"] == "../m.onnx"
    monkeypatch.chdir("jobs")
    assert "Nothing to do" in cli.ok("run", "a.json", "--resume").out
    identity("../m.onnx", ("x", "float32", [3, 4]))
    assert "another job" in cli.fails("run", "a.json", "--resume")


def test_info_lists(cli):
    tensordb.write({"x": [np.ones((3, 5, n)) for n in (6, 7)], "label": [0, 1]}, "a_lmdb")
    cli.ok("export-bin", "a_lmdb", "--info", "val", "-o", "in")
    assert Path("in/val.info").read_text() == "0 in/x/0000000.bin 6 5\n1 in/x/0000001.bin 7 5\n"
    cli.ok("verify", "in")
    cli.ok("export-bin", "a_lmdb", "-o", "in", "--overwrite")
    assert not os.path.exists("in/val.info")
    Path("in/val.info").write_text("mine")
    assert "val.info" in cli.fails(
        "export-bin", "a_lmdb", "--info", "val", "-o", "in", "--overwrite"
    )
    export({"a": X[:1], "b": X[:1]}, ("b", "float32", [1, 4]), ("a", "float32", [1, 4]), info="l")
    assert Path("inputs/l.info").read_text() == "0 inputs/b/0000000.bin\n0 inputs/a/0000000.bin\n"


@pytest.mark.parametrize("names", ["{index:07d}.bin", "{stem}.npy"])
def test_infer_writes_what_a_runner_would(cli, names):
    weights = linear("m.onnx")
    data = {"x": X[:5], "key": [f"{letter}.jpg" for letter in "abcde"]}
    tensordb.write(data, "in", "bin", model="m.onnx", last_batch="pad", names=names)
    assert (
        "*_1.bin  total   float32[2]" in cli.ok("infer", "in", "--model", "m.onnx", "-o", "g").out
    )
    stems = list("ace") if "stem" in names else [f"{n:07d}" for n in range(3)]
    assert set(tree("g")) == {"tensordb.json", *(f"{s}_{k}.bin" for s in stems for k in (0, 1))}
    logits = np.concatenate([np.fromfile(f"g/{stem}_0.bin", np.float32) for stem in stems])
    np.testing.assert_allclose(
        logits.reshape(6, 3), np.vstack([X[:5] @ weights, [0] * 3]), atol=1e-5
    )


def test_infer_replaces_only_its_own_results(cli):
    linear("m.onnx")
    tensordb.write({"x": X}, "in", "bin", model="m.onnx")
    command = ["infer", "in", "--model", "m.onnx", "-o"]
    cli.ok(*command, "g")
    assert "--overwrite" in cli.fails(*command, "g")
    assert "Nothing to do" in cli.ok(*command, "g", "--resume").out
    cli.ok(*command, "g", "--overwrite")
    Path("g/0000009_0.bin").write_text("from the device")
    before = tree(".")
    assert "0000009_0.bin" in cli.fails(*command, "g", "--overwrite")
    assert "a source of this job" in cli.fails(*command, "in", "--overwrite")
    assert tree(".") == before


def test_infer_carries_on_after_an_interruption(monkeypatch):
    linear("m.onnx", batch=1)
    tensordb.write({"x": X}, "in", "bin", model="m.onnx")
    tensordb.infer("in", "m.onnx", "clean")
    write = sink._ResultsWriter.write

    def interrupted(self, batch):
        if self._written:
            raise KeyboardInterrupt
        write(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("tensordb.converters.parts._CHECKPOINT_SECONDS", 0)
        patch.setattr(sink._ResultsWriter, "write", interrupted)
        tensordb.infer("in", "m.onnx", "g")
    assert not os.path.exists("g")
    tensordb.infer("in", "m.onnx", "g", resume=True)
    assert tree("g") == tree("clean")


def test_infer_names_the_file_that_does_not_fit_or_fails(cli):
    linear("m.onnx", batch=4)
    tensordb.write({"x": X}, "short", "bin", batch_size=4, last_batch="keep")
    message = cli.fails("infer", "short", "--model", "m.onnx", "-o", "g")
    assert "0000001.bin" in message and "export-bin with --model" in message
    nodes = [node("Gather", ["w", "i"], "y")]
    write_onnx("m.onnx", [("i", "int64", [1])], [("y", "float32", [1])], nodes, {"w": X[0]})
    tensordb.write({"i": [0, 99]}, "in", "bin", model="m.onnx")
    assert "0000001.bin: the model failed" in cli.fails(
        "infer", "in", "--model", "m.onnx", "-o", "g"
    )
    assert not os.path.exists("g")


def test_telemetry_is_off_before_onnxruntime_is_loaded():
    model_files.linear("m.onnx")
    tensordb.write({"x": X}, "in", "bin", model="m.onnx")
    Path("onnxruntime.py").write_text(
        "import os\nraise SystemExit(os.environ.get('ORT_DISABLE_TELEMETRY'))"
    )
    code = "import tensordb; tensordb.infer('in', 'm.onnx', 'g')"
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, env=environment)
    assert ran.stderr == b"1\n"


def test_a_missing_runtime_names_its_extra(cli, monkeypatch):
    linear("m.onnx")
    tensordb.write({"x": X}, "in", "bin", model="m.onnx")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "'.[onnx]'" in cli.fails("infer", "in", "--model", "m.onnx", "-o", "g")
