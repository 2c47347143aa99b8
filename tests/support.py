"""Comparisons and seeded data that many tests share."""

import re
import sys
from pathlib import Path

import numpy as np

from tensordb import Batch, Column, Schema
from tensordb.core.schema import DTYPES

ROOT = Path(__file__).resolve().parents[1]
COMMAND = [sys.executable, "-m", "tensordb"]

_TEXTS = ["", "a", "007", "naïve 文字", "two\nlines", "=1+1", "tab\t", '"quoted", too']


def assert_same(actual, expected):
    """Two batches have the same schema, and the same bits in every value."""
    assert actual.schema == expected.schema
    assert len(actual) == len(expected)
    for column in expected.schema:
        pairs = zip(actual.columns[column.name], expected.columns[column.name], strict=True)
        for row, (got, wanted) in enumerate(pairs):
            _assert_same_value(got, wanted, f"row {row} of {column}")


def _assert_same_value(got, wanted, place):
    if isinstance(wanted, Batch):
        assert_same(got, wanted)
    elif isinstance(wanted, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), place
        if wanted.dtype == object:
            assert got.tolist() == wanted.tolist(), place
        else:
            assert got.tobytes() == wanted.tobytes(), place
    else:
        assert (type(got), got) == (type(wanted), wanted), place


def tree(folder):
    """Every file below a folder, hidden ones too, with its bytes."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def blocks(page, language):
    """The code blocks of a page of the manual."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def random_elements(rng, dtype, shape):
    """Any bit pattern at all: extremes, NaN payloads and -0.0 among them."""
    count = int(np.prod(shape))
    if dtype == "string":
        return np.array([_TEXTS[n] for n in rng.integers(len(_TEXTS), size=count)], object).reshape(
            shape
        )
    if dtype == "bytes":
        return np.array([rng.bytes(n) for n in rng.integers(9, size=count)], object).reshape(shape)
    if dtype == "bool":
        return rng.integers(2, size=count).astype(bool).reshape(shape)
    values = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize + 8), dtype, count).copy()
    small = rng.random(count) < 0.3
    values[small] = rng.choice([0, -0.0, 1, 100], size=small.sum()).astype(dtype)
    return values.reshape(shape)


def random_column(rng, name, dtypes=DTYPES, shapes=((), (3,), (2, 3), (-1,), (2, -1)), optional=0):
    dtype = str(rng.choice(dtypes))
    shape = () if dtype in ("string", "bytes") else shapes[rng.integers(len(shapes))]
    return Column(name, dtype, shape, bool(rng.random() < optional))


def random_batch(rng, schema, rows):
    def value(column):
        if column.optional and rng.random() < 0.3:
            return None
        if column.fields is not None:
            return random_batch(rng, column.fields, rng.integers(3))
        shape = tuple(rng.integers(4) if size < 0 else size for size in column.shape)
        return random_elements(rng, column.dtype, shape)[()]

    schema = Schema(schema)
    return Batch.from_rows([{c.name: value(c) for c in schema} for _ in range(rows)], schema)
