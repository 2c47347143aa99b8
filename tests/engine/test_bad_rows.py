"""Many bad rows are found in few calls, and each is reported as it would be alone."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb.codecs import pictures
from tensordb.core.bad_rows import map_rows, sift_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.engine.stages import Stages
from tensordb.steps.base import SetColumn
from tensordb.steps.language.formulas import Formula
from tests.engine.flows import flow_of, text
from tests.formats.dataset_samples import example, framed, ints
from tests.support import assert_same

ROWS = 240
RNG = np.random.default_rng(0)
BAD, ALSO_BAD = RNG.random((2, ROWS)) < 0.5
BAD[0] = ALSO_BAD[0] = False
N = np.arange(ROWS)
NUMBERS = {"n": N + 300 * BAD, "f": N + ALSO_BAD / 2, "d": 1 - BAD}
NARROW = 'n |= cast("uint8")'


def lines(name="in.jsonl"):
    return text(name, ("{oops" if BAD[n] else json.dumps({"n": int(n)}) for n in N))


def table():
    cells = (f"{'x' if BAD[n] else n},{'y' if ALSO_BAD[n] else n}" for n in N)
    return text("in.csv", ["a,b", *cells])


def tfrecord():
    records = (b"\xff" if BAD[n] else example(n=ints(int(n))) for n in N)
    Path("in.tfrecord").write_bytes(framed(records))
    return "in.tfrecord"


def picture_list():
    picture = pictures.encode(np.zeros((4, 4, 3), np.uint8), "png")
    for n in N[~BAD]:
        Path(f"{n}.png").write_bytes(picture[:30] if ALSO_BAD[n] else picture)
    return text("list.txt", (f"{n}.png 0" for n in N))


def export():
    tensordb.write({"n": N}, "out", format="bin", batch_size=2)
    for number, file in enumerate(sorted(Path("out/n").iterdir())):
        if BAD[number]:
            file.write_bytes(b"\1" * (16 if ALSO_BAD[number] else 3))
    return "out"


def plain_files():
    Path("in").mkdir()
    for n in N:
        Path(f"in/{n}.bin").write_bytes(bytes(3 if BAD[n] else 8))
    return "in"


def lookup():
    text("keys.jsonl", (json.dumps({"n": int(n), "v": 1}) for n in N))
    return NUMBERS


CSV = {"schema": ["a=int32", "b=int32"]}
JOBS = {
    "JSON Lines": (lines, {}),
    "shuffled": (lines, {"steps": ['shuffle("all")']}),
    "backwards": (lines, {"rows": "::-1"}),
    "repeated": (lines, {"steps": ["repeat(2)", 'shuffle("all")']}),
    "concatenated": (lambda: [lines(), lines("more.jsonl")], {"steps": ['shuffle("all")']}),
    "joined": (lambda: [f"x={lines()}", f"y={tfrecord()}"], {}),
    "CSV": (table, CSV),
    "TFRecord": (tfrecord, {}),
    "pictures": (picture_list, {"steps": ["image |= decode"]}),
    "casts": (NUMBERS, {"steps": [NARROW, 'f |= cast("int8")']}),
    "casts, then a shuffle": (NUMBERS, {"steps": [NARROW, 'shuffle("all")', 'f |= cast("int16")']}),
    "one_hot": (NUMBERS, {"steps": ["n |= one_hot(250)"]}),
    "division": (NUMBERS, {"steps": ["x = n // d"]}),
    "overflow": ({"x": np.int16(np.outer(N * BAD, [0, 1]))}, {"steps": ["x *= 999"]}),
    "export": (export, {}),
    "plain files": (plain_files, {"schema": ["n=int64"]}),
    "remap": (NUMBERS, {"steps": ['d |= remap({1: "one"})']}),
    "texts": ({"t": [("x" if BAD[n] else "1") for n in N]}, {"steps": ['t |= cast("int8")']}),
    "gaps": ({"n": [None if ALSO_BAD[n] else NUMBERS["n"][n] for n in N]}, {"steps": [NARROW]}),
    "ragged": ({"n": [N[: 1 + n % 3] + 300 * BAD[n] for n in N]}, {"steps": [NARROW]}),
    "lookup": (lookup, {"steps": ['lookup("keys.jsonl", on=n)']}),
    "floats": ({"x": 1e300 * BAD + N}, {"steps": ['x |= cast("float32")']}),
    "either": (NUMBERS, {"steps": ["where(f % 1 > 0 or not 1 < n % d + 1)"]}),
    "one value": ({"n": [N[: 1 + BAD[n]] for n in N]}, {"steps": ["where(n == 0)"]}),
    "formula": (NUMBERS, {"steps": ["where(n // d > 3)", 'f |= cast("int16")']}),
    "pieces": (
        {"n": np.stack([N, NUMBERS["n"], N + 400 * ALSO_BAD], axis=1)},
        {"steps": ["unbatch()", NARROW]},
    ),
    "drops among pieces": (
        lambda: lookup() and {"n": np.stack([N + 999 * ALSO_BAD, N], axis=1), "m": NUMBERS["n"]},
        {
            "steps": [
                "unbatch()",
                'lookup("keys.jsonl", on=n, missing="drop")',
                'm |= cast("uint8")',
            ]
        },
    ),
}


def skipping_flow(name):
    source, options = JOBS[name]
    source = source() if callable(source) else source
    return flow_of(source, skipping=True, **options)


@pytest.mark.parametrize("name", JOBS)
def test_bad_rows_are_reported_as_each_would_be_alone(name, here):
    flow = skipping_flow(name)
    strict, everything = replace(flow, skipping=False), range(len(flow.base))
    good, errors = [], []
    for position in everything:
        try:
            good.append(strict.run(everything[position : position + 1]))
        except RecordError as error:
            errors.append(error)
    chunk = flow.run(everything)
    assert len(errors) > ROWS / 5
    assert [str(skipped.error) for skipped in chunk.losses.skipped] == list(map(str, errors))
    assert chunk.losses.dropped.total() == sum(own.losses.dropped.total() for own in good)
    assert_same(chunk.payload, Batch.concat([own.payload for own in good]))
    with pytest.raises(RecordError) as first:
        strict.run(everything)
    assert str(first.value) == str(errors[0])


@pytest.mark.parametrize("name", JOBS)
def test_many_bad_rows_cost_few_calls(name, here, monkeypatch):
    flow, calls = skipping_flow(name), []
    for owner, method in ((Stages, "_read_inputs"), (SetColumn, "__call__"), (Formula, "__call__")):
        real = getattr(owner, method)
        monkeypatch.setattr(owner, method, lambda *a, real=real: calls.append(a) or real(*a))
    flow.run(range(len(flow.base)))
    assert len(calls) < 32


def test_names_for_other_rows_are_not_believed():
    def check(number):
        if number % 3 == 0:
            raise RecordError(f"{number} is bad")

    _, failures = sift_rows(list(range(50)), lambda rows: map_rows(check, rows[::-1]))
    assert {at: e.cause for at, e in failures.items()} == {
        n: f"{n} is bad" for n in range(0, 50, 3)
    }


def test_errors_that_name_nothing_cost_about_one_call_a_row():
    calls = []

    def attempt(rows):
        calls.append(rows)
        raise RecordError("bad")

    assert len(sift_rows(range(4096), attempt)[1]) == 4096
    assert len(calls) < 1.2 * 4096
