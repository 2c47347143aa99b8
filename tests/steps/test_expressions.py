"""Arithmetic, slices and joins of columns, judged by NumPy."""

import numpy as np
import pytest

from tensordb import TensorDBError, TensorDBWarning
from tests.steps.running import identical, run, through

RNG = np.random.default_rng(0)
ROWS = {
    "a": RNG.normal(size=(3, 2, 3)).astype(np.float32),
    "b": RNG.normal(size=(3, 3)).astype(np.float32),
    "i": RNG.integers(1, 9, size=(3, 3), dtype=np.int32),
    "u": RNG.integers(1, 100, size=(3, 2, 1), dtype=np.uint8),
    "n": np.array([1, 2, 1]),
    "v": [RNG.normal(size=(size, 3)) for size in (2, 0, 4)],
}


@pytest.mark.parametrize(
    "expression",
    [
        "(a - b) * 2", "a / u", "-a", "i // 2 + i % 3", "i ** 2", "u / 127.5 - 1", "u + u", "2 - b",
        "a - [0.5, 1, 2]", "i > 4", "a * (b > 0)", "v * b", "v[:, 1:]", "v[::-1, 0]", "a[..., -1]",
        "a[:, None, :n]", "a[n - 1]", "v[v[:, 0] > 0]", "i[0] + i[1]", "a[0] + v",
    ],
)  # fmt: skip
def test_each_row_is_what_numpy_makes_of_it(expression):
    results = run(ROWS, f"w = {expression}")["w"]
    for row, result in enumerate(results):
        identical(result, eval(expression, {name: values[row] for name, values in ROWS.items()}))


def test_steps_mix_with_arithmetic():
    batch = run(ROWS, 'w = (u | cast("int16")) - 200 | abs | max', "b -= b | mean")
    identical(batch["w"], (200 - ROWS["u"].astype(np.int16)).max(axis=(1, 2)))
    assert np.abs(batch["b"].sum(axis=1)).max() < 1e-6


def test_a_missing_operand_gives_a_missing_result():
    assert run({"x": [1, None], "y": [2, 3]}, "z = x + y")["z"].tolist() == [3, None]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("w = u - 200", "would overflow uint8"),
        ("w = u * u * u", "would overflow uint8"),
        ("w = n * 9223372036854775807", "would overflow int64"),
        ("w = i // (i - i)", "divides by zero"),
        ("w = a + b[:2]", "do not broadcast"),
        ("w = v + a", "do not broadcast"),
        ("w = a[2]", "no entry 2"),
        ("w = v[0]", "no entry 0"),
        ("w = b[0, 0]", "too many indices"),
        ("w = b[[0, 1]]", "take"),
        ("w = a[b > 0]", "cannot select"),
        ("w = a > b | abs", "in brackets"),
        ("w = a + 'x'", "takes numbers"),
        ("w = a + c", "no column 'c'"),
        ("w = 1 + 2", "a column's name belongs here"),
        ("w = concat(a, b)", "cannot join"),
        ("w = stack(a, v)", "differ on axis"),
        ("w = concat(n * 9007199254740993, b)", "cannot hold"),
    ],
)
def test_mistakes(text, said):
    with pytest.raises(TensorDBError, match=said):
        run(ROWS, text)


def test_dividing_floats_by_zero_gives_a_note():
    with pytest.warns(TensorDBWarning, match="inf or NaN"):
        run(ROWS, "w = a / (b - b)")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("concat(a, v)", lambda a, v, **_: np.concatenate([a, v])),
        ("concat([a, u], axis=-1)", lambda a, u, **_: np.concatenate([a, u], -1)),
        ("b | concat(b * 2, i)", lambda b, i, **_: np.concatenate([b, b * 2, i])),
        ("concat(n, i)", lambda n, i, **_: np.append(n, i)),
        ("stack(n, n)", lambda n, **_: np.stack([n, n])),
        ("stack(v, v | flip(0), axis=2)", lambda v, **_: np.stack([v, v[::-1]], 2)),
    ],
)
def test_concat_and_stack(text, expected):
    for row, result in enumerate(run(ROWS, f"w = {text}")["w"]):
        identical(result, expected(**{name: values[row] for name, values in ROWS.items()}))


def test_probabilities_do_not_overflow():
    x = np.float32([[-1000, 0, 1000], [0, np.log(3), -np.inf]])
    np.testing.assert_allclose(through(x, "softmax"), [[0, 0, 1], [0.25, 0.75, 0]], rtol=1e-6)
    np.testing.assert_allclose(through(x, "sigmoid"), [[0, 0.5, 1], [0.5, 0.75, 0]], rtol=1e-6)


def test_exp():
    identical(through(np.float32([0, 1, -np.inf, 100]), "exp"), np.float32([1, np.e, 0, np.inf]))


def test_minmax_and_reductions():
    x = np.uint8([[10, 20, 50], [7, 7, 7]])
    identical(through(x, "minmax(-1, 1, axis=1)"), np.float32([[-1, -0.5, 1], [-1, -1, -1]]))
    identical(through(x, "minmax"), (x.astype(np.float32) - 7) / np.float32(43))
    identical(through(x * 5, "sum"), np.int64(505))
    identical(through(x, "mean(0)"), np.float32([8.5, 13.5, 28.5]))
    identical(through(x, "min(-1)"), np.uint8([10, 7]))
    with pytest.raises(TensorDBError, match="overflow"):
        through(np.int8([-128]), "abs")


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
def test_padding_is_numpys(mode):
    x = ROWS["a"][0]
    identical(through(x, f'pad([5, 9], mode="{mode}")'), np.pad(x, [(0, 3), (0, 6)], mode))
    identical(
        through(x, f'pad([5, -1], mode="{mode}", align="center")'),
        np.pad(x, [(1, 2), (0, 0)], mode),
    )
