"""What users type: steps, schemas, name patterns, and the pipeline files that hold them."""

import json
from contextlib import suppress
from functools import cache
from itertools import islice

import numpy as np

from fuzz.harness import Target, picture, table
from tensordb import Batch, Column, TensorDBError
from tensordb.converters.job import Job
from tensordb.engine.recipe import Recipe
from tensordb.formats.base.naming import FileNames
from tensordb.formats.lmdb.names import KeyFormat
from tensordb.formats.memory import BatchSource
from tensordb.sources.opening import Opened

_STEPS = [
    "x |= cast(float16) | clip(0, 1.5) | rescale(1 / 255, -1) | round",
    "x |= normalize([0.5, 1], [1, 2], axis=-1) | log | threshold(0.5)",
    "x |= add(1) | sub(2) | mul(3) | div(4) | trunc | argmax(0)",
    "y = label | remap({-1: 2}, default=0) | one_hot(3, uint8)",
    "x |= reshape([-1, 1]) | transpose(1, 0) | flip(0) | take([0, -1], axis=1)",
    "tokens |= pad([4], value=7) | size(0)",
    "image |= decode('rgb') | resize([5, 6], method='linear') | to_tensor | hwc",
    "pixels |= crop(0, 1, 2, 0.5) | center_crop(3) | letterbox([4, 5], 9) | chw",
    "pixels |= luma | encode('png')",
    "x |= gamma(2, 5) | noise(0.1)",
    "patches(pixels, size=2, stride=1, edge='drop', count=3)",
    "where(label < 5 and not (label % 2 in [0, 2] or text == 'a'))",
    "w = (x - x[::-1] * 2) ** 2 / [1, 3] | softmax | sigmoid | minmax(0, 2) | abs | mean(0)",
    "w = concat(tokens[tokens > 1], label // 2 % 3) | pad(9, mode=reflect, align=center) | sum",
    "w = stack(pixels[..., None, :label], pixels[..., None, 1:], axis=-1) | max([0, 1]) | min",
    "pixels |= resize(label + 1, longest=5) | resize(factor=2) | nv12",
    "d = pixels[..., 0] | box_format(cxcywh) | undo_letterbox(8, 4, 6)",
    "d = pixels[..., 0] | detections(pixels[0]) | nms",
    "text |= extract('(.)', 'none')",
    "rename({'x': 'z'})",
    "drop(x, text)",
    "constant('c', [1, 2], int8)",
    "unbatch(x)",
    "shuffle(2)",
    "slice(1, 4, 2)",
    "shard(0, 2)",
    "split('val', 0.5, by=label)",
    "mix([1], until='all')",
    "repeat(2)",
    "bucket(tokens, [2, 4], [2, 1], pad=0)",
]


@cache
def _source():
    pixels = np.arange(4 * 48, dtype=np.uint8).reshape(4, 4, 4, 3)
    return BatchSource(Batch({**table(4), "pixels": pixels, "image": [picture()] * 4}))


def _text(piece):
    return piece.decode(errors="surrogateescape")


def _run(recipe):
    list(islice(recipe.flow().batches(), 1))


def run_step(pieces, folder):
    """A step, a column's layout, and a pattern for names."""
    step, layout, pattern = map(_text, [*pieces, b"", b""][:3])
    with suppress(TensorDBError):
        column = Column.parse(layout)
        assert Column.from_json(column.to_json()) == column
    with suppress(TensorDBError):
        FileNames(pattern, "x").names([0, 10**9], ["a/b.png", ""])
    with suppress(TensorDBError):
        KeyFormat(pattern).keys(range(2), ["a/b.png", ""])
    _run(Recipe(_source(), [step]))


def step_examples(folder):
    yield from ([step.encode()] for step in _STEPS)
    yield [b"", b"x=float32[3,-1]?", b"{index:08d}_{key}"]
    yield [b"", b"meta.name=string", b"{column}-{stem}-{index:03d}.bin"]


def load_pipeline(pieces, folder):
    """Its sources are not opened: a mutated path can name any file on this machine."""
    path = folder / "job.json"
    path.write_bytes(pieces[0])
    job = Job.load(path)
    Job.from_text(job.to_text(folder), str(folder))
    with suppress(TensorDBError):
        job.with_output().output.resolve()
    _run(job.selection.recipe(Opened(_source()), []))


def pipeline_examples(folder):
    reading = {"sources": ["a=db::x", "b/*.npy"], "from": "npy", "schema": ["x=int8[2]"]}
    selecting = {"steps": ["shuffle(2)"], "columns": ["x"], "rows": "1:4:2", "seed": 3}
    output = {"path": "out", "to": "bin", "names": {"": "{index}.bin"}, "first_index": 1}
    for job in (
        {**reading, "join": "key", "checksums": False, "on_error": "skip"},
        {"sources": ["db"], **selecting, "batch_size": 2, "workers": 1, "output": output},
        {"sources": ["db"], "output": {"path": "a.lmdb", "shards": 2, "compact": True}},
    ):
        yield [json.dumps({"version": 1, **job}).encode()]


TARGETS = [
    Target("steps", run_step, step_examples),
    Target("pipeline", load_pipeline, pipeline_examples),
]
