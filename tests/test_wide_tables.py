"""Ten times the columns is ten times the work, which is counted here rather than timed."""

import json
import sys

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column, Schema
from tensordb.steps import fusing
from tests.support import assert_same

pytestmark = pytest.mark.usefixtures("here")

NARROW, WIDE = 30, 300


def lines_run(job):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += 1
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        job()
    finally:
        sys.settrace(earlier)
    return count


def each(flag, pattern, names):
    return [word for name in names for word in (flag, pattern.replace("NAME", name))]


COMMANDS = {
    "csv": lambda names: ["convert", "a.npz", "-o", "out.csv", "-j0", "--overwrite"],
    "parquet": lambda names: ["convert", "a.npz", "-o", "out.parquet", "-j0", "--overwrite"],
    "stats": lambda names: ["stats", "a.npz", "-j0"],
    "groups": lambda names: ["dump", "groups.npz", "-c", ",".join(names)],
    "schema": lambda names: ["dump", "a.npz", *each("--schema", "NAME=int64?", names)],
    "null groups": lambda names: ["dump", "null.jsonl", *each("--schema", "NAME.x=int8?", names)],
    "join": lambda names: ["dump", *(f"{name}=one.npy" for name in names)],
    "diff": lambda names: ["diff", "groups.npz", "groups.npz", "-j0", "-c", ",".join(names)],
    "steps": lambda names: ["dump", "a.npz", *each("-s", "NAME |= add(1)", names)],
    "unbatch": lambda names: ["dump", "groups.npz", "-s", "unbatch()"],
}


@pytest.mark.parametrize("case", COMMANDS)
def test_work_is_linear_in_the_columns(cli, here, case):
    def work(count):
        names = [f"c{number}" for number in range(count)]
        np.save("one.npy", [1])  # One row is one chunk, however slow the machine is.
        np.savez("a.npz", **dict.fromkeys(names, np.arange(1)))
        np.savez("groups.npz", **{f"{name}.x": np.ones((1, 2)) for name in names})
        (here / "null.jsonl").write_text(json.dumps(dict.fromkeys(names)) + "\n")
        return lines_run(lambda: cli.ok(*COMMANDS[case](names)))

    for _ in range(2):  # Imports, some of which only replacing an output needs.
        work(2)
    least, narrow, wide = work(2), work(NARROW), work(WIDE)
    assert (wide - least) / (WIDE - 2) < 1.2 * (narrow - least) / (NARROW - 2)


def test_sources_may_lack_thousands_of_declared_columns(cli, here):
    names = [f"c{number}" for number in range(1200)]
    (here / "a.jsonl").write_text(json.dumps({"id": 0, **dict.fromkeys(names, 7)}) + "\n")
    np.savez("b.npz", id=[1], c0=np.int8([5]))
    cli.ok(
        "convert", "a.jsonl", "b.npz", "-o", "out.jsonl", *each("--schema", "NAME=int64?", names)
    )
    second = json.loads((here / "out.jsonl").read_text().splitlines()[1])
    assert second == {"id": 1, **dict.fromkeys(names), "c0": 5}


def test_a_group_has_its_members_in_the_order_of_the_schema():
    names = ["a.z", "a/", "a", "a-b", "a.b.c", "ab.c", "a.", "a.b"]
    schema = Schema(Column(name, "int8") for name in names)
    for group in [*names, "", "ab", "b"]:
        assert schema.group(group) == tuple(n for n in names if n.startswith(f"{group}."))


def test_many_columns_are_replaced_or_added_at_once():
    schema = Schema(["a=int8", "b=int8"])
    changed = schema.with_columns(
        Column.parse(c) for c in ["c=int8", "a=bool", "c=bytes", "d=bool"]
    )
    assert str(changed) == "a=bool, b=int8, c=bytes, d=bool"
    assert (changed.names, changed.position("d"), "c" in schema) == (tuple("abcd"), 3, False)


@pytest.mark.parametrize("seed", range(20))
def test_fused_steps_give_what_single_ones_do(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    names, steps = list("abcd"), []
    tensordb.write({name: rng.random(9) for name in names}, "in.npz")
    for number in range(40):
        x, y, target = rng.choice(names, 3)
        if number % 13 == 12:
            steps.append(f"where({x} != {y} + 1)")
        elif rng.random() < 0.3:
            names.append(f"n{number}")
            steps.append(f"n{number} = {x} - {y}")
        else:
            steps.append(f"{target} = ({x} + {y}) | cast('float{rng.choice([32, 64])}')")
    columns = rng.choice(names, 4, replace=False).tolist()
    fused = tensordb.open("in.npz", steps=steps, columns=columns).load()
    monkeypatch.setattr(fusing, "_WORTH_FUSING", 1000)
    assert_same(fused, tensordb.open("in.npz", steps=steps, columns=columns).load())


def test_a_step_that_nothing_needs_is_left_out_of_a_fused_run():
    tensordb.write({"x": np.arange(3), "text": ["a", "b", "c"]}, "in.npz")
    steps = ['bad = text | cast("int64")', *(f"x{n} = x + {n}" for n in range(20))]
    assert len(tensordb.open("in.npz", steps=steps, columns=["text", "x3", "x4"]).load()) == 3


def test_sparse_keys_are_read_as_dense_ones_are(here):
    rows = [{"id": n, f"k{n}": [n, 0.5, "a", [1, 2], None][n % 5]} for n in range(40)]
    (here / "in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    found = tensordb.open("in.jsonl").load()
    assert_same(found, Batch.from_rows(rows, found.schema))
