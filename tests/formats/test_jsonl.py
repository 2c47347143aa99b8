import json

import numpy as np
import pytest

import tensordb
from tensordb.codecs.json_values import json_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError
from tensordb.formats.jsonl import source as jsonl
from tensordb.io.probe import Probe
from tests.formats.table_samples import random_batch, rows_or_errors
from tests.support import assert_same


@pytest.fixture
def lines(tmp_path):
    def opened(*texts, encoding="utf-8", **options):
        (tmp_path / "t.jsonl").write_bytes("\r\n".join(texts).encode(encoding))
        return tensordb.open(tmp_path / "t.jsonl", **options)

    return opened


@pytest.mark.parametrize(
    ("values", "schema"),
    [
        ("1 2.5", "x=float64"),
        ('"NaN" 1', "x=float64"),
        ('"NaN" "a"', "x=string"),
        ('"007" null', "x=string?"),
        ("1 18446744073709551615", "x=uint64"),
        ("[1,2] [3,4]", "x=int64[2]"),
        ("[] [[1,2]] []", "x=int64[-1,2]"),
        ('null {"a":1,"b":{"c":true}}', "x.a=int64?, x.b.c=bool?"),
        ('[] [{"a":1},{"b":"t"}]', "x=records(a=int64?, b=string?)"),
    ],
)
def test_types(lines, values, schema):
    dataset = lines(*(f'{{"x": {value}}}' for value in values.split()))
    assert str(dataset.schema) == schema
    assert len(dataset.load()) == len(values.split())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_encodings_blank_lines_and_absent_keys(lines, encoding):
    dataset = lines('{"a": "é"}', "", " ", '{"b": 2, "a": "c"}', encoding=encoding)
    assert_same(dataset.load(), Batch({"a": ["é", "c"], "b": [None, 2]}))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"x": 1', "not JSON"),
        ("[1]", "not an object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"x": "a"}', "float64 cannot hold 'a'"),
        ('{"x": [[1], []]}', "cannot hold"),
        ('{"x": 9007199254740993}', "cannot hold 9007199254740993"),
        ('{"x": -1e999}', "beyond the largest float"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_line_is_one_row(lines, line, cause):
    first, error, last = rows_or_errors(lines('{"x": 0.5}', "", line, '{"x": 2}'))
    assert (first, last) == ([0.5], [2])
    assert "t.jsonl, line 3 " in error and cause in error


def test_a_spelled_infinity_is_a_value(lines):
    dataset = lines('{"x": Infinity}', '{"x": "-Infinity"}', '{"x": 1e308}')
    assert dataset.load()["x"].tolist() == [np.inf, -np.inf, 1e308]


def test_a_rounded_float_is_no_integer(lines):
    good, bad = rows_or_errors(lines('{"x": 2.0}', '{"x": 9007199254740993.0}', schema=["x=int64"]))
    assert good == [2] and "int64 cannot hold" in bad


def test_a_json_document_is_told_apart(lines):
    with pytest.raises(FormatError, match=r"line 1.*one complete object on each line"):
        lines("{", '  "a": 1', "}")


def test_a_declared_string_keeps_any_value(lines):
    dataset = lines('{"x": 1}', '{"x": "a"}', '{"x": {"b": [[1], []]}}', schema=["x=string"])
    assert list(dataset.load()["x"]) == ["1", "a", '{"b":[[1],[]]}']


def test_the_spelling_of_values(tmp_path):
    columns = {
        "f": np.array([[0.1, -0.0, np.nan, np.inf, -np.inf]], np.float32),
        "b": [b"\xff\0"],
        "g": {"r": [[{"n": 2**64 - 1}]], "none": [None]},
    }
    tensordb.write(columns, tmp_path / "t.jsonl")
    assert (tmp_path / "t.jsonl").read_text() == (
        '{"f":[0.10000000149011612,-0.0,"NaN","Infinity","-Infinity"],"b":"/wA=",'
        '"g.r":[{"n":18446744073709551615}],"g.none":null}\n'
    )


def test_any_batch_comes_back(tmp_path):
    for seed in range(150):
        batch, path = random_batch(seed, as_text=True), tmp_path / f"{seed}.jsonl"
        tensordb.write(batch, path)
        assert_same(tensordb.open(path, schema=batch.schema, format="jsonl").load(), batch)
        written = list(map(json.loads, path.read_text("utf-8").splitlines()))
        assert list(json_rows(tensordb.open(path, format="jsonl").load())) == written


@pytest.mark.parametrize(
    ("name", "content", "claimed"),
    [
        ("data", '{"a": 1}\n{"a": 2}\n', True),
        ("empty.jsonl", "", True),
        ("config.json", '{\n  "a": 1\n}\n', False),
        ("letter.rtf", "{\\rtf1 words}", False),
        ("big.jsonl", "version https://git-lfs.github.com/spec/v1\n", False),
    ],
)
def test_detection(tmp_path, name, content, claimed):
    (tmp_path / name).write_text(content)
    assert jsonl.detect(Probe(tmp_path / name)) is claimed
