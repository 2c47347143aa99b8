"""Binding and running row-local steps on one batch, with no source or flow around them."""

import io
from itertools import count

import numpy as np
from PIL import Image

from tensordb.core.batch import ORIGIN, Batch
from tensordb.core.randomness import Randomness
from tensordb.steps.base import Context
from tensordb.steps.language.binding import bind


def batch_of(data, schema=None):
    batch = data if isinstance(data, Batch) else Batch(data, schema)
    if batch.origin is None:
        batch.origin = np.zeros(len(batch), ORIGIN)
        batch.origin["row"] = np.arange(len(batch))
    return batch


def bound(text, data, schema=None, seed=0, streams=None):
    batch, streams = batch_of(data, schema), streams or count()
    context = Context(
        batch.schema, seed, lambda: Randomness(seed, next(streams)), lambda: batch[:1]
    )
    return bind(text, context)


def run(data, *texts, schema=None, seed=0):
    """The result, checked against the schema that each step promised."""
    batch, streams = batch_of(data, schema), count()
    for text in texts:
        step = bound(text, batch, seed=seed, streams=streams)
        batch = step(batch).select(step.schema.names)
        assert batch.schema == step.schema
        checked = Batch(batch.columns, step.schema)
        for name, values in batch.columns.items():
            assert (type(values), values.dtype) == (type(checked[name]), checked[name].dtype)
            assert len(values) == len(batch)
    return batch


def through(value, chain):
    """One row's value after a chain."""
    return run({"x": [value]}, f"x |= {chain}")["x"][0]


def identical(ours, theirs):
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    np.testing.assert_array_equal(ours, theirs)
    assert ours.dtype == object or ours.tobytes() == theirs.tobytes()


def picture(rng, height, width, channels=(3,)):
    return rng.integers(0, 256, (height, width, *channels), dtype=np.uint8)


def encoded(pixels, format="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()
