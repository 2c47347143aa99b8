"""Chunks stay small in any order of row sizes, and grow again where rows are small."""

import json
import tracemalloc
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.codecs import pictures
from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.schema import Schema
from tensordb.core.threads import map_ahead
from tensordb.engine.pacing import Pace
from tensordb.engine.pool import Pool
from tensordb.engine.recipe import Recipe
from tensordb.evaluation.results.files import ResultOptions
from tensordb.evaluation.results.paired import Paired
from tensordb.formats.bin.export import Export
from tensordb.formats.memory import BatchSource, InMemory
from tensordb.formats.source import Source
from tests.engine.flows import flow_of, text
from tests.formats.dataset_samples import blobs, example, framed
from tests.support import assert_same

CHUNK, LARGE = 1 << 16, 1 << 15
SIZES = [4] * 600 + [LARGE] * 200
# The large rows are 6.5 MB together. A chunk may have a quarter of a megabyte beyond its largest
# piece, which in a join is a whole side.
MOST_IN_A_CHUNK = 9 * CHUNK


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, here):
    monkeypatch.setattr("tensordb.engine.flow._CHUNK_BYTES", CHUNK)
    monkeypatch.setattr("tensordb.engine.pacing._CHUNK_SECONDS", 1e9)


def files(suffix, contents):
    Path("in").mkdir()
    for number, content in enumerate(contents):
        Path(f"in/{number:04d}{suffix}").write_bytes(content)
    return "in"


def picture_folder():
    return files(".png", (b"\x89PNG\r\n\x1a\n" + bytes(size) for size in SIZES))


def picture_list():
    picture_folder()
    return text("list.txt", (f"in/{number:04d}.png 0" for number in range(len(SIZES))))


def samples():
    Path("in").mkdir()
    for number, size in enumerate(SIZES):
        np.save(f"in/{number:04d}.npy", np.zeros(size, np.uint8))
    return "in"


def rows():
    return [{"x": np.zeros(size, np.uint8)} for size in SIZES]


def written(name, **options):
    tensordb.write(rows(), name, **options)
    return name


def tfrecord():
    Path("in.tfrecord").write_bytes(framed(example(x=blobs(bytes(size))) for size in SIZES))
    return "in.tfrecord"


def lines():
    return text("in.jsonl", (json.dumps({"t": "a" * size}) for size in SIZES))


def linked():
    picture_folder()
    return text("in.csv", ["path", *(f"in/{number:04d}.png" for number in range(len(SIZES)))])


def scored(truth):
    Path("results").mkdir()
    for number, size in enumerate(SIZES):
        Path(f"results/{number:04d}_0.bin").write_bytes(bytes(size))
    tensordb.write(truth, "out", "bin", names="{index:04d}.bin")
    export, declared = tensordb.open("out").source, Schema(["result=uint8[-1]"])
    return Recipe(Paired(export, None, Path("results"), ResultOptions(), declared)).flow()


FLOWS = {
    "picture folder": lambda: flow_of(picture_folder()),
    "picture list": lambda: flow_of(picture_list()),
    "npy samples": lambda: flow_of(samples()),
    "bin files": lambda: flow_of(files(".bin", map(bytes, SIZES)), schema=["x=uint8[-1]"]),
    "export": lambda: flow_of(written("out", format="bin")),
    "results": lambda: scored({"x": np.arange(len(SIZES))}),
    "results and their truth": lambda: scored(rows()),
    "linked files": lambda: flow_of(linked(), files=["path"]),
    "iterable": lambda: flow_of(iter(rows())),
    "batch": lambda: flow_of(Batch.from_rows(rows())),
    "concatenation": lambda: flow_of([samples(), "in"]),
    "join": lambda: flow_of(
        [f"a={samples()}::data", "c=in::data", f"b={written('out', format='bin')}"]
    ),
    "strided": lambda: flow_of(samples(), rows="::2"),
    "repeated": lambda: flow_of(samples(), steps=["repeat(2)"]),
    "dataset": lambda: Recipe(tensordb.open(samples())[1:].source).flow(),
    "JSON Lines": lambda: flow_of(lines()),
    "CSV": lambda: flow_of(text("in.csv", ["t", *("a" * size for size in SIZES)])),
    "TFRecord": lambda: flow_of(tfrecord()),
}


def chunks_of(flow, runner=None):
    chunks = list(flow.chunks(range(len(flow.base)), runner or partial(map, flow.run)))
    assert [at for chunk in chunks for at in chunk.span] == list(range(len(flow.base)))
    return chunks


@pytest.mark.parametrize("name", FLOWS)
def test_large_rows_after_small_ones_come_in_small_chunks(name, monkeypatch):
    monkeypatch.setattr("tensordb.formats.base.text_tables._BLOCK_CHARACTERS", LARGE)
    monkeypatch.setattr("tensordb.formats.tfrecord.framing._RUN_BYTES", LARGE)
    flow = FLOWS[name]()
    chunks = chunks_of(flow)
    assert max(chunk.payload.nbytes for chunk in chunks) < MOST_IN_A_CHUNK
    assert max(chunk.rows for chunk in chunks) >= 64
    assert_same(Batch.concat([c.payload for c in chunks]), flow.read(np.arange(len(flow.base))))


def test_the_truth_of_small_results_is_read_many_rows_at_a_time(monkeypatch):
    flow, counts, read = scored(rows()), [], Export.read
    monkeypatch.setattr(Export, "read", lambda *a: counts.append(len(a[1])) or read(*a))
    chunks_of(flow)
    assert max(counts) >= 64


def peak_of(flow):
    tracemalloc.start()
    try:
        count = sum(map(len, flow.batches()))
        return count, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def flat_pictures():
    tiny, large = (pictures.encode(np.zeros((n, n, 3), np.uint8), "png") for n in (2, 100))
    return {"image": [tiny] * 600 + [large] * 400}


NUMBERS = {"n": np.arange(1000), "size": np.repeat([1, 4000], [600, 400])}
LATE = "where(n >= 600)"


@pytest.mark.parametrize(
    ("data", "steps"),
    [
        (flat_pictures, ["image |= decode"]),
        (flat_pictures, ["image |= decode", "shuffle(2)"]),
        (flat_pictures, ["image |= decode", "patches(image, size=2, stride=1, count=3)"]),
        (NUMBERS, [LATE, "n |= one_hot(4000)"]),
        (NUMBERS, [LATE, 'constant("x", 1, "int64[4000]")']),
        (NUMBERS, ["x = n | reshape([1]) | pad([size])"]),
        (NUMBERS, ["size |= zeros"]),
        (NUMBERS, ["copies()"]),
        (NUMBERS, ["n -= 600", 'n |= cast("uint16")', "n |= one_hot(16000)"]),
    ],
)
def test_steps_that_enlarge_rows_stop_in_time(data, steps):
    @tensordb.step(returns="int64[-1]")
    def zeros(size):
        return np.zeros(size, np.int64)

    @tensordb.step(returns=["x=int64[1000]"])
    def copies(row):
        return [{"x": np.zeros(1000, np.int64)}] * (row["size"] // 1000)

    flow = flow_of(data() if callable(data) else data, steps=steps, skipping=True)
    next(flow.batches())  # Imports, and the block that primes the allocator, do not count.
    count, peak = peak_of(flow)
    assert count >= 400
    assert peak < 3 << 20  # The large rows are 12 MB together.


class Unmeasured(InMemory):
    """As a format from another package, which says nothing of its rows' sizes."""

    schema = Schema(["x=bytes"])

    def __init__(self):
        self.reads = []

    def __len__(self):
        return len(SIZES)

    def read(self, rows, columns):
        self.reads.append(sum(SIZES[row] for row in rows))
        return Batch.of(self.schema, {"x": objects(bytes(SIZES[row]) for row in rows)}, len(rows))


class Measured(Unmeasured):
    def row_bytes(self, rows, columns):
        return np.array(SIZES)[rows]


def test_rows_of_known_size_are_read_once_and_never_too_many():
    source = Measured()
    chunks_of(Recipe(source).flow())
    assert max(source.reads) <= 4 * CHUNK + LARGE
    assert sum(source.reads) == sum(SIZES)


def test_rows_of_unknown_size_are_read_a_few_at_a_time():
    source = Unmeasured()
    assert Source.row_bytes(source, np.arange(2), ["x"]) is None
    chunks_of(Recipe(source).flow())
    assert max(source.reads) <= 32 * LARGE
    assert sum(source.reads) < 2 * sum(SIZES)


def test_rows_that_are_asked_for_by_number_are_never_refused():
    assert len(Recipe(Measured()).flow().read(np.arange(len(SIZES)))) == len(SIZES)


@pytest.mark.parametrize("seed", range(3))
def test_workers_and_threads_give_the_same_rows_whatever_is_refused(seed):
    rng = np.random.default_rng(seed)
    sizes = np.repeat(rng.choice([1, LARGE], 12), rng.integers(1, 150, 12))
    batch = Batch({"x": [bytes([n % 256]) * size for n, size in enumerate(sizes)]})
    flow = Recipe(BatchSource(batch)).flow()
    with closing(Pool(flow.run, 3)) as pool:
        for runner in (pool.map, flow.in_threads(3)):
            assert_same(Batch.concat([chunk.payload for chunk in chunks_of(flow, runner)]), batch)


def test_threads_prepare_only_what_is_affordable():
    begun = []
    for result in map_ahead(lambda n: begun.append(n) or n, range(20), 4, lambda _: 1):
        assert max(begun) <= result + 1


def paced(rows, seconds, workers=1):
    """The sizes of the chunks of a job in which a chunk of n rows takes `seconds(n)`."""
    pace, sizes, done = Pace(range(rows)), [], 0
    for span in pace.spans():
        sizes.append(len(span))
        if len(sizes) - done == workers:
            pace.finished(0, seconds(sizes[done]))
            done += 1
    return sizes


def test_the_clock_keeps_slow_rows_in_short_chunks_but_not_slow_chunks(monkeypatch):
    monkeypatch.setattr("tensordb.engine.pacing._CHUNK_SECONDS", 0.25)
    assert len(paced(1000, lambda rows: 2 + rows / 1000)) < 8
    assert max(paced(1000, lambda rows: rows / 100)) <= 25
    assert max(paced(1000, lambda rows: rows)) <= 4
    assert paced(8, lambda rows: rows, workers=4) == [1] * 8


def test_the_next_part_starts_with_the_chunk_size_that_the_last_one_reached():
    flow = flow_of({"x": np.arange(2000)})
    parts, runner = (range(1000), range(1000, 2000)), partial(map, flow.run)
    first, second = (list(flow.chunks(part, runner)) for part in parts)
    assert len(first[0].span) == 1
    assert len(second[0].span) > 100
