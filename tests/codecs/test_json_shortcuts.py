"""Each quick way to read or write numbers gives what the general way gives."""

import random

import numpy as np
import pytest

from tensordb.codecs import json_columns, plain_rows
from tensordb.codecs.json_pieces import COMPACT, SPACED
from tensordb.codecs.json_values import json_rows
from tensordb.codecs.plain_data import integers_of
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import INTEGER_DTYPES, Column, Schema
from tensordb.formats.base import json_guess

INTEGERS = sorted(INTEGER_DTYPES)
POWERS = [sign * 2**bits for sign in (1, -1) for bits in (0, 7, 8, 15, 16, 31, 32, 53, 63, 64)]
EDGES = [power + step for power in POWERS for step in (-1, 0, 1)]
ODD = [True, False, None, 1.0, 0.5, 1e300, float("inf"), 10**400, "NaN", "1", [], [1], {}]


def random_value(rng, shape):
    if rng.random() < 0.04:
        return rng.choice(rng.choice([EDGES, ODD]))
    if not shape:
        return rng.randrange(2)
    size = rng.randrange(3) if shape[0] < 0 or rng.random() < 0.03 else shape[0]
    return [random_value(rng, shape[1:]) for _ in range(size)]


def random_columns():
    rng = random.Random(0)
    for _ in range(3000):
        dtype = rng.choice([*INTEGERS, "bool", "float32", "float64", "string"])
        shape = rng.choice([(), (0,), (1,), (3,), (-1,), (2, 2), (-1, 2)])
        column = Column("x", dtype, shape, rng.random() < 0.2)
        shape = (4,) if rng.random() < 0.1 else shape
        yield column, [random_value(rng, shape) for _ in range(rng.randrange(4))]


def outcome(function, *arguments):
    try:
        result = function(*arguments)
    except RecordError as error:
        return str(error), error.hint, error.kind
    cells = [np.asarray(cell) for cell in result]
    held = result.dtype if isinstance(result, np.ndarray | Ragged) else list(map(type, result))
    return type(result), held, [(cell.dtype, cell.shape, repr(cell.tolist())) for cell in cells]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_are_kept_or_refused(dtype):
    bounds = np.iinfo(dtype)
    for number in EDGES:
        array = integers_of([1, number], np.dtype(dtype))
        if bounds.min <= number <= bounds.max:
            assert (array.dtype, array.tolist()) == (dtype, [1, number])
        else:
            assert array is None


def test_json_arrays_at_once_are_as_row_by_row(monkeypatch):
    def outcomes():
        return [outcome(json_columns.values_from_json, *case) for case in random_columns()]

    quick = outcomes()
    monkeypatch.setattr(json_columns, "_stacked", lambda column, values: None)
    assert quick == outcomes()


def test_plain_integers_are_as_any_other_cell(monkeypatch):
    def outcomes():
        for column, values in random_columns():
            layout = plain_rows.RowLayout([{"x": None}], Schema([column]), complete=False)
            for value in values:
                yield outcome(layout.cells, {"x": value}, Schema([column]))

    quick = list(outcomes())
    monkeypatch.setattr(plain_rows, "_integer_cell", lambda column, value: None)
    assert quick == list(outcomes())


def test_a_list_of_integers_is_guessed_as_its_items_are():
    def guessed(values):
        guess = json_guess.ValueGuess("x")
        for value in values:
            guess.add(value)
        return guess.dtype

    rng = random.Random(0)
    for _ in range(1000):
        numbers = rng.choices(EDGES, k=rng.randint(1, 3))
        assert guessed([numbers]) == guessed(numbers)


@pytest.mark.parametrize("writer", [COMPACT, SPACED])
def test_rows_of_integers_are_written_as_dumps_would(writer):
    rng = np.random.default_rng(0)
    for _ in range(100):
        arrays, rows = {}, rng.integers(4)
        for name in rng.permutation(["a", "100%", "%d", 'é"\u2028'])[: rng.integers(1, 4)]:
            dtype, shape = rng.choice(INTEGERS), rng.integers(4, size=rng.integers(3))
            bounds = np.iinfo(dtype)
            arrays[str(name)] = rng.integers(bounds.min, bounds.max, (rows, *shape), str(dtype))
        schema = Schema(Column(name, a.dtype.name, a.shape[1:]) for name, a in arrays.items())
        batch = Batch.of(schema, arrays, rows)
        assert list(writer.rows(batch)) == list(map(writer.dumps, json_rows(batch)))
