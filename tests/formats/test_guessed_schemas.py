"""Text files that are concatenated give what one file of all their rows would."""

import itertools
import json

import pytest

import tensordb
from tensordb.codecs.json_values import json_rows

BLANKS_AND_VALUES = [
    ([], [{"src": "a"}]),
    (None, [{"src": "a"}]),
    (None, 7),
    (None, True),
    ([], [1, 2]),
    ([], ["a"]),
    ([], [[1, 2], [3, 4]]),
    ([[]], [[1.5]]),
    (None, {"w": 1, "size": {"h": 2}}),
    ([{"src": None}], [{"src": 1}]),
    ([{"tags": []}], [{"tags": [{"n": 1}]}]),
    ([{"at": None}], [{"at": {"x": 1}}]),
    ([{"a": 1}], [{"a": 1.5, "b": "t"}]),
    (1, 2**63),
    (1, 0.5),
]


def assert_reads_as_one_file(folder, suffix, header, lines):
    for number, order in enumerate(itertools.permutations(lines)):
        one = folder / f"{number}{suffix}"
        one.write_text(header + "".join(order))
        for at, line in enumerate(order):
            (folder / f"{number}-{at}{suffix}").write_text(header + line)
        apart, together = tensordb.open(f"{folder}/{number}-*"), tensordb.open(one)
        assert set(apart.schema) == set(together.schema)
        assert list(json_rows(apart.load())) == list(json_rows(together.load()))


@pytest.mark.parametrize("values", [*BLANKS_AND_VALUES, (None, [], [1])], ids=str)
def test_json_lines(tmp_path, values):
    lines = [json.dumps({"x": value, "id": n}) + "\n" for n, value in enumerate(values)]
    assert_reads_as_one_file(tmp_path, ".jsonl", "", lines)


@pytest.mark.parametrize(
    "cells",
    [
        ("", "7"),
        ("NA", "1.5"),
        ("", "true"),
        ("", "text"),
        ("", "[1]"),
        ("[]", '"[{""src"":""a""}]"'),
        ("", "[]", "[[1]]"),
    ],
    ids=str,
)
def test_csv(tmp_path, cells):
    lines = [f"{n},{cell}\n" for n, cell in enumerate(cells)]
    assert_reads_as_one_file(tmp_path, ".csv", "id,x\n", lines)


def test_a_csv_file_with_only_a_header(tmp_path):
    assert_reads_as_one_file(tmp_path, ".csv", "id,x\n", ["", "1,2.5\n"])
