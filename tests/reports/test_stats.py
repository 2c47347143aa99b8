import json
import shlex
import statistics

import numpy as np
import pytest

import tensordb
from tensordb import Batch
from tensordb.api.dataset import Dataset
from tensordb.core.schema import NUMERIC_DTYPES
from tensordb.formats.memory import BatchSource
from tests.support import random_elements


def stats_of(columns, schema=None, **options):
    return tensordb.stats(Dataset(BatchSource(Batch(columns, schema))), **options).columns


@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_any_bits_agree_with_exact_arithmetic(dtype):
    values = random_elements(np.random.default_rng(1), dtype, (200, 7))
    found = stats_of({"x": values})["x"]
    with np.errstate(invalid="ignore"):
        finite = values[np.isfinite(values)].tolist()
    assert (found.count, found.min, found.max) == (1400, min(finite), max(finite))
    assert found.nan + found.inf == 1400 - len(finite)
    assert found.mean == pytest.approx(statistics.mean(finite), rel=1e-12)
    unit = max(map(abs, finite))
    assert found.std == pytest.approx(np.std(np.array(finite, float) / unit) * unit, rel=1e-12)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("float64", 1e15), ("int64", -(2**63)), ("uint64", 2**64 - 10)]
)
def test_a_large_offset_costs_no_digits(dtype, offset):
    small = np.random.default_rng(2).integers(10, size=(300, 500))
    found = stats_of({"x": small.astype(dtype) + np.array(offset, dtype)})["x"]
    assert (found.min, found.max) == (offset, offset + 9)
    assert found.std == pytest.approx(small.std(), rel=1e-13)


def test_nan_inf_nulls_and_nothing():
    found = stats_of(
        {"odd": [np.nan, np.inf, 2.0], "nan": [np.nan] * 3, "maybe": [None, 1, 3], "e": [[]] * 3},
        ["odd=float16", "nan=float32", "maybe=int8?", "e=float32[-1]"],
    )
    assert (found["odd"].nan, found["odd"].inf, found["odd"].max, found["odd"].std) == (1, 1, 2, 0)
    assert (found["nan"].nan, found["nan"].min, found["nan"].mean) == (3, None, None)
    assert (found["maybe"].nulls, found["maybe"].mean) == (1, 2)
    assert (found["e"].count, found["e"].lengths.max) == (0, 0)
    assert stats_of({"x": np.zeros((0, 3))})["x"].mean is None


def test_lengths_classes_and_records():
    rows = [
        {"t": "文字", "r": np.ones((1, 5)), "boxes": [{"w": 1}, {"w": 5}]},
        {"t": "abcd", "r": np.ones((3, 2)), "boxes": []},
        {"t": "abcd", "r": np.ones((2, 2)), "boxes": [{"w": 3}]},
    ]
    found = tensordb.stats(Dataset(BatchSource(Batch.from_rows(rows)))).to_json()["columns"]
    assert found["t"]["lengths"] == {"min": 2, "max": 4, "mean": 10 / 3}
    assert found["t"]["classes"] == {"abcd": 2, "文字": 1}
    assert (found["r"]["min_shape"], found["r"]["max_shape"]) == ([1, 2], [3, 5])
    assert (found["boxes"]["lengths"]["max"], found["boxes.w"]["mean"]) == (2, 3)
    assert stats_of({"id": np.arange(40_000)})["id"].classes is None


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_the_printed_step_normalizes(cli, here, axis):
    x = np.random.default_rng(3).normal(np.arange(4) * 50, 3, (60, 3, 5, 4)).astype(np.float32)
    tensordb.write({"an image": x, "label": np.arange(60) % 3}, "a.npz")
    text = cli.ok("stats", "a.npz", "--per-channel", axis).out
    flags = shlex.split(next(line for line in text.splitlines() if "normalize" in line))
    others = tuple({0, 1, 2, 3} - {axis % 3 + 1})
    before = tensordb.stats("a.npz", per_channel=axis).columns["an image"].channels
    assert [c.std for c in before] == pytest.approx(x.std(others, dtype=float), rel=1e-12)
    after = json.loads(cli.ok("stats", "a.npz", *flags, "--per-channel", axis, "--json").out)
    channels = after["columns"]["an image"]["per_channel"]
    assert channels["mean"] == pytest.approx([0] * len(before), abs=1e-5)
    assert channels["std"] == pytest.approx([1] * len(before), abs=1e-5)
    assert "label: 3 classes" in text and "33.3%" in text


def test_channels_of_varying_pictures():
    rows = [np.arange(n * 6).reshape(n, 2, 3) for n in (1, 4)]
    found = stats_of({"x": rows}, per_channel=-1)["x"]
    assert [c.mean for c in found.channels] == np.concatenate(rows).mean((0, 1)).tolist()
    with pytest.warns(tensordb.TensorDBWarning, match="axis 0 varies"):
        assert stats_of({"x": rows}, per_channel=0)["x"].channels is None
    with pytest.raises(tensordb.TensorDBError, match="decode"):
        stats_of({"x": [b"a"]}, per_channel=0)


def test_the_command_takes_rows_and_steps_and_refuses_an_endless_stream(cli, here):
    tensordb.write({"x": np.arange(100)}, "a.npz")
    found = json.loads(
        cli.ok("stats", "a.npz", "--rows", "10:", "-s", "where(x < 20)", "--json").out
    )
    assert (found["rows"], found["columns"]["x"]["mean"]) == (10, 14.5)
    assert "never end" in cli.fails("stats", "a.npz", "-s", "repeat()")
