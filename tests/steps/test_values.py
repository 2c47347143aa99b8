import re

import numpy as np
import pytest

import tensordb
from tensordb.core.errors import RecordError, StepError
from tensordb.core.schema import NUMERIC_DTYPES
from tests.steps.running import identical, run, through

f32, u8, i64 = np.float32, np.uint8, np.int64
GRID = np.arange(24, dtype=np.int16).reshape(2, 4, 3)
BYTES = np.arange(256, dtype=u8)


@pytest.mark.parametrize(
    ("value", "chain", "expected"),
    [
        (np.array([0.1, np.inf]), "cast('float32')", f32([0.1, np.inf])),
        (f32([-0.4, 2.5, 3.5, 300]), "round | clip(0, 255) | cast('uint8')", u8([0, 2, 4, 255])),
        (f32([-1.7, 1.7]), "trunc", f32([-1, 1])),
        (u8([0, 200]), "clip(-5, 100)", u8([0, 100])),
        (["12", "-3"], "cast('int16')", np.int16([12, -3])),
        (u8([1, 2]), "add(-1) | mul(255)", u8([0, 255])),
        (np.uint64([2**64 - 1]), "sub(2**63 + 1)", np.uint64([2**63 - 2])),
        (BYTES, "cast('float32') | div(255)", BYTES.astype(f32) / f32(255)),
        (BYTES, "rescale(1/255)", BYTES.astype(f32) * f32(1 / 255)),
        (BYTES, "rescale(1/127.5, -1)", (BYTES * float(f32(1 / 127.5)) - 1).astype(f32)),
        (GRID, "normalize([1.1, 2, 3], 0.7)", (GRID.astype(f32) - f32([1.1, 2, 3])) / f32(0.7)),
        (u8([[2], [8]]), "normalize([0, 2], [1, 2], axis=0)", f32([[2], [3]])),
        (u8([1, 2]), "log", f32([0, np.log(2)])),
        (f32([0.1, 0.2, np.nan]), "threshold(0.1)", u8([0, 1, 0])),
        (u8([127, 128]), "threshold(127.5)", u8([0, 1])),
        (u8([7, 0, 9]), "remap({7: 0, 0: 7})", u8([0, 7, 9])),
        (i64([7, 0, 9]), "remap({7: 0}, default=-1)", i64([0, -1, -1])),
        (f32([np.nan, 1, 2]), "remap({nan: 0, 2: 5})", f32([0, 1, 5])),
        ("dog", "remap({'cat': 0, 'dog': 1})", np.int32(1)),
        (np.int32(1), "one_hot(3)", np.int32([0, 1, 0])),
        (u8([2, 0]), "one_hot(3, 'float32')", f32([[0, 0, 1], [1, 0, 0]])),
        (f32([[1, 5, 5], [9, 0, 1]]), "argmax", i64([1, 0])),
        (GRID, "reshape(-1, 6)", GRID.reshape(4, 6)),
        (i64([7]), "reshape([])", i64(7)),
        (GRID, "transpose(1, 0, -1)", GRID.transpose(1, 0, 2)),
        (GRID, "chw", GRID.transpose(2, 0, 1)),
        (GRID, "chw | hwc", GRID),
        (GRID[0], "chw", GRID[0]),
        (GRID, "flip(1)", GRID[:, ::-1]),
        (GRID, "take(-1, axis=2)", GRID[..., 2]),
        (GRID, "take([2, 0], axis=1)", GRID[:, [2, 0]]),
        (GRID, "size(1)", i64(4)),
        ("größe", "size", i64(5)),
        (GRID, "pad([-1, 5], value=9)", np.pad(GRID, [(0, 0), (0, 1), (0, 0)], constant_values=9)),
    ],
)
def test_values(value, chain, expected):
    identical(through(value, chain), expected)


@pytest.mark.parametrize(
    ("value", "chain", "expected"),
    [
        (np.float16([1, 60000]), "mul(2)", np.float16([2, np.inf])),
        (np.float16([np.nan, 60000]), "add(60000)", np.float16([np.nan, np.inf])),
        (f32([-3e38]), "div(0.5)", f32([-np.inf])),
        (u8([1, 0]), "log", f32([0, -np.inf])),
        (u8([0, 255]), "rescale(1e38)", f32([0, np.inf])),
        (np.float64([1e300]), "normalize(0, 1)", f32([np.inf])),
        (np.float16([300]), "gamma(2)", np.float16([np.inf])),
    ],
)
def test_a_step_that_makes_infinities_gives_one_note(value, chain, expected):
    name = chain.partition("(")[0]
    ragged, optional = [value, value[:0], value], [value, None, value]
    for rows in ([value] * 3, ragged, optional):
        with pytest.warns(tensordb.TensorDBWarning, match=f"'x': {name} turned finite") as notes:
            identical(run({"x": rows}, f"x |= {chain}")["x"][2], expected)
        assert len(notes) == 1


def test_values_that_were_not_finite_give_no_note():
    assert np.isnan(through(f32([np.inf, np.nan]), "mul(0)")).all()


@pytest.mark.parametrize("value", [np.int32(2**24 + 1), i64(2**63 - 1), i64(-(2**40) - 1)])
def test_a_cast_that_rounds_an_integer_gives_a_note(value):
    with pytest.warns(tensordb.TensorDBWarning, match="cast rounded some integers"):
        identical(through(value, "cast('float32')"), f32(value))
    identical(through(i64(2**40), "cast('float32')"), f32(2**40))


@pytest.mark.parametrize("chain", ["mul(1e-9)", "clip(1e6)"])
def test_a_constant_that_float16_would_destroy_is_refused(chain):
    with pytest.raises(StepError, match="wider dtype"):
        through(np.float16([1]), chain)


@pytest.mark.parametrize(
    ("value", "chain", "error", "said"),
    [
        (f32([1, 1.5]), "cast('int32')", RecordError, "fraction of 1.5.*round or trunc"),
        (i64(256), "cast('uint8')", RecordError, r"256 would overflow uint8.*clip\(0, 255\)"),
        (np.float64(1e5), "cast('float16')", RecordError, "overflow"),
        (f32([1, np.nan]), "cast('int32')", RecordError, "nan"),
        ("cat", "cast('int32')", RecordError, "'cat'"),
        (u8([1, 250]), "add(10)", RecordError, r"250 \+ 10 would overflow"),
        (u8([1]), "mul(0.5)", StepError, "cast"),
        (u8([1]), "remap({255: -1})", StepError, "cannot hold -1"),
        ("cow", "remap({'cat': 0})", RecordError, "no entry for 'cow'"),
        (i64(-1), "one_hot(3)", RecordError, "-1 is not one of"),
        (GRID, "pad(1)", StepError, "never cuts"),
    ],
)
def test_refusals(value, chain, error, said):
    with pytest.raises(error, match=said) as caught:
        through(value, chain)
    assert error is StepError or caught.value.place == "column 'x'"


@pytest.mark.parametrize("old", NUMERIC_DTYPES)
def test_a_cast_to_an_integer_keeps_the_value_or_refuses(old):
    edges = {s * 2**b + d for s in (1, -1) for b in (0, 7, 8, 15, 31, 32, 63, 64) for d in (-1, 0)}
    with np.errstate(all="ignore"):
        values = [np.array(float(n) if "float" in old else n % 2**64).astype(old) for n in edges]
    for new in NUMERIC_DTYPES[1:9]:
        for value in values:
            if np.iinfo(new).min <= value.item() <= np.iinfo(new).max:
                assert through(value, f"cast('{new}')").item() == value.item()
            else:
                with pytest.raises(RecordError):
                    through(value, f"cast('{new}')")


@pytest.mark.parametrize(
    "chain",
    [
        "cast('float64') | mul(3) | log",
        "size(0) | add(1)",
        "reshape(-1) | pad(40, value=-1) | cast('float16')",
        "transpose | take(0)",
        "normalize([1, 2], [3, 4])",
        "resize([3, 4]) | flip(0)",
    ],
)
@pytest.mark.parametrize("lengths", [[3, 1, 5, 3], [4, 4, 4], [2, None, 4, None], [None]])
def test_every_kind_of_column_gives_what_each_row_gives_alone(chain, lengths):
    rng = np.random.default_rng(0)
    rows = [None if n is None else rng.random((n, 2), dtype=f32) for n in lengths]
    schema = ["x=float32[-1,2]" + "?" * (None in lengths)]
    for row, result in zip(
        rows, run({"x": rows}, f"x |= {chain}", schema=schema)["x"], strict=True
    ):
        if row is None:
            assert result is None
        else:
            identical(result, through(row, chain))


def test_many_blocks_and_untouched_input():
    x = np.random.default_rng(0).random((3000, 50, 2), dtype=f32)
    x.flags.writeable = False
    identical(
        run({"x": x}, "x |= normalize([1, 2], 2) | flip(0)")["x"], (x - f32([1, 2]))[:, ::-1] / 2
    )


def test_sequences_are_padded_at_once():
    data = {"x": [[1, 2], [], [3]]}
    assert run(data, "x |= pad(3, -1)")["x"].tolist() == [[1, 2, -1], [-1, -1, -1], [3, -1, -1]]
    with pytest.raises(RecordError, match=r"\[2\] is larger than \[1\]"):
        run(data, "x |= pad(1)")


def test_sizes_from_another_column():
    data = {"x": np.arange(12).reshape(2, 6), "n": [2, 3]}
    assert [row.shape for row in run(data, "x |= reshape(n, -1)")["x"]] == [(2, 3), (3, 2)]
    assert run(data, "x |= take(n - 1)")["x"].tolist() == [1, 8]
    assert run(data, "x |= pad(3 * n)")["x"].sizes.tolist() == [6, 9]


def test_a_copied_column_is_its_own():
    result = run({"a": np.zeros(2)}, "b = a")
    result[0]["b"] = 1
    assert (result["a"].tolist(), result["b"].tolist()) == ([0, 0], [1, 0])


@pytest.mark.parametrize("dtype", ["int16", "int32", "uint32", "int64", "uint64"])
def test_the_clip_that_cast_suggests_works(here, dtype):
    np.save("x.npy", np.float32([1e30, -1e30]))
    with pytest.raises(RecordError) as refusal:
        tensordb.open("x.npy", steps=f'data |= cast("{dtype}")').load()
    clip = re.search(r"clip\(.*?\)", str(refusal.value))[0]
    highest = tensordb.open("x.npy", steps=f'data |= {clip} | cast("{dtype}")')[0]["data"]
    assert int(highest) == pytest.approx(np.iinfo(dtype).max, rel=1e-6)


def test_text_beyond_every_float_is_not_infinity(here):
    tensordb.write({"x": ["-inf", "1e400"]}, "x.lmdb")
    numbers = tensordb.open("x.lmdb", steps='x |= cast("float32")')
    assert numbers[0]["x"] == -np.inf
    with pytest.raises(RecordError, match="overflow"):
        numbers[1]


def test_a_value_that_a_step_cannot_take_is_not_called_damaged():
    with pytest.raises(RecordError) as raised:
        through(i64(256), "cast('uint8')")
    assert (raised.value.kind, raised.value.column) == ("usage", "x")
