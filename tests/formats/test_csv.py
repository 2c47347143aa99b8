import csv
import gzip

import numpy as np
import pytest

import tensordb
from tensordb.codecs.json_values import json_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import TensorDBError, TensorDBWarning
from tensordb.formats.csv.format import Csv
from tensordb.formats.csv.sink import CsvSink
from tensordb.formats.sink import OutputSpec, Stage
from tensordb.io.probe import Probe
from tests.formats.table_samples import AWKWARD_TEXT, random_batch, rows_or_errors
from tests.support import assert_same

CLEAN = "id,name,score\n007,a b.jpg,1.5\n12,é,\n3,c,-2\n"
ROWS = Batch({"id": ["007", "12", "3"], "name": ["a b.jpg", "é", "c"], "score": [1.5, None, -2.0]})


@pytest.fixture
def table(tmp_path):
    def opened(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tensordb.open(path, **options)

    return opened


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,,\n"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace("é,", "é,NA"),
        "sep=|\n" + CLEAN.replace(",", "|"),
        '"id","name","score"\n"007","a b.jpg","1.5"\n"12","é",""\n"3","c","-2"\n',
        'id,name,score\n"007","a b.jpg","1.5"\n"12","é",\n"3","c","-2"\n',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(table, content):
    with pytest.warns(TensorDBWarning, match="'id' is read as text"):
        assert_same(table(content).load(), ROWS)


@pytest.mark.parametrize(
    ("cells", "layout", "values"),
    [
        ("1 -2 +3", "int64", [1, -2, 3]),
        ("1 18446744073709551615", "uint64", [1, 2**64 - 1]),
        ("-1 18446744073709551615", "float64", None),
        ("0.5 9007199254740993", "float64", None),
        ("1 1e3 .5 -inf", "float64", [1, 1000, 0.5, "-Infinity"]),
        ("TRUE false null", "bool?", [True, False, None]),
        ("1 1_0", "string", ["1", "1_0"]),
        ("NA +4930123456", "string", ["NA", "+4930123456"]),
        ('"1" "2"', "string", ["1", "2"]),
        ('"1" 2', "int64", [1, 2]),
        ('"[1,2]" []', "int64[-1]", [[1, 2], []]),
        ("[1] [a]", "string", ["[1]", "[a]"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*is read as text")
def test_types(table, cells, layout, values):
    dataset = table("x\n" + cells.replace(" ", "\n"))
    if values is None:  # No number type holds them all exactly.
        layout, values = "string", cells.split()
    assert dataset.schema["x"].layout == layout
    assert [row["x"] for row in json_rows(dataset.load())] == values


def test_the_last_row_counts_for_the_type_and_is_named(table):
    with pytest.warns(TensorDBWarning, match="line 40002 holds 'oops'"):
        dataset = table("a,b\n" + "1,2\n" * 40_000 + "oops,2.5\n")
    assert str(dataset.schema) == "a=string, b=float64"
    assert dataset[40_000] == {"a": "oops", "b": 2.5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,a\nx,y\n", "'a' twice"),
        ("a.jpg,0\nb.jpg,1\n", "line 1.*csv:no-header"),
        ("a\tb\nx\t1,234\n", 'line 2.*thousands.*schema="b=float64"'),
        ("a;b\n1,5;1.234\n", "line 2.*'1.234'.*thousands"),
        ("a;b\nx;1,5\ny;2.5\n", "line 2.*comma where other rows have a point"),
        ("é,b\nx,y\n".encode("cp1252"), "line 1.*csv:cp1252"),
    ],
)
def test_doubt_is_named(table, content, message):
    with pytest.raises(TensorDBError, match=message):
        table(content, format="csv")


def test_the_hints_work(table):
    headless = "a.jpg,0\nb.jpg,1\n"
    assert table(headless, format="csv:no-header")[0] == {"column_0": "a.jpg", "column_1": 0}
    assert table(headless, format="csv:header")[0] == {"a": {"jpg": "b.jpg"}, "0": 1}
    assert table(headless, schema=["path=string", "y=uint8"])[0] == {"path": "a.jpg", "y": 0}
    assert table("a\tb\nx\t1,234\n", schema=["b=float64"])[0]["b"] == 1.234
    assert table("a\né\n".encode("cp1252"), format="csv:cp1252")[0] == {"a": "é"}


def test_each_bad_line_is_one_row(table):
    content = b'a,b\n1,x\n2\n3,"open\n4,y\n5,\xff\n6,"two\nlines"\n300,z\n007,"Hi" she said\n'
    results = rows_or_errors(table(content, schema=["a=uint8"]))
    good = [result for result in results if isinstance(result, list)]
    assert good == [[1, "x"], [4, "y"], [6, "two\nlines"], [7, '"Hi" she said']]
    causes = {3: "1 cell", 4: "never closed", 6: "UTF-8", 9: "uint8 cannot hold 300"}
    errors = [result for result in results if isinstance(result, str)]
    for error, (line, cause) in zip(errors, causes.items(), strict=True):
        assert f"t.csv, line {line} " in error and cause in error


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
def test_reads_what_the_csv_module_writes(tmp_path, quoting):
    rng = np.random.default_rng(quoting)
    rows = [[n, "".join(rng.choice(list('ab ,;"\n\r'), 6))] for n in range(300)]
    with (tmp_path / "t.csv").open("w", newline="") as file:
        csv.writer(file, quoting=quoting).writerows([["n", "text"], *rows])
    assert rows_or_errors(tensordb.open(tmp_path / "t.csv")) == rows


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_any_text_comes_back_unaided(tmp_path, name):
    for number, text in enumerate(AWKWARD_TEXT):
        for columns in ({"a": [text]}, {text or "a": [text, None]}, {"a": [text], "b": [text]}):
            path = tmp_path / f"{number}-{len(str(columns))}-{name}"
            tensordb.write(columns, path)
            assert_same(tensordb.open(path).load(), Batch(columns))


@pytest.mark.parametrize("lines", [500, 60_000])
def test_the_lines_of_a_long_cell_do_not_choose_the_delimiter(tmp_path, lines):
    batch = Batch({"n": [1, 2], "code": ["some words\tand more\n" * lines, "c"]})
    tensordb.write(batch, tmp_path / "t.csv")
    assert_same(tensordb.open(tmp_path / "t.csv").load(), batch)


def test_any_batch_comes_back(tmp_path):
    for seed in range(150):
        batch, path = random_batch(seed, as_text=True), tmp_path / f"{seed}.csv"
        tensordb.write(batch, path)
        assert_same(tensordb.open(path, schema=batch.schema).load(), batch)
        assert list(json_rows(tensordb.open(path).load())) == list(json_rows(batch))


def test_no_cell_is_a_formula(tmp_path):
    texts = ["=1+1", "+a", "-b", "@c", "\t=d", "7"]
    tensordb.write({"=name": texts, "n": np.arange(-3, 3)}, tmp_path / "t.csv")
    with (tmp_path / "t.csv").open(newline="") as file:
        first, second = zip(*csv.reader(file), strict=True)
    assert first == ("'=name", "'=1+1", "'+a", "'-b", "'@c", "'\t=d", "7")
    assert second == ("n", "-3", "-2", "-1", "0", "1", "2")


def test_a_part_continues_from_its_checkpoint(tmp_path):
    sink = CsvSink(tmp_path / "t.csv", OutputSpec(ROWS.schema, 3))
    stage, [part] = Stage(tmp_path, tmp_path), sink.plan()
    writer = sink.open_part(stage, part, None)
    writer.write(sink.encode(ROWS[:1]))
    saved = writer.checkpoint()
    writer.write(sink.encode(ROWS))
    writer.close()
    writer = sink.open_part(stage, part, saved)
    writer.write(sink.encode(ROWS[writer.rows :]))
    writer.close()
    assert (
        sink.path.read_bytes()
        == """id,name,score\n007,a b.jpg,1.5\n"12",é,\n"3",c,-2.0\n""".encode()
    )


@pytest.mark.parametrize(
    ("name", "content", "claimed"),
    [
        ("data.txt", CLEAN, True),
        ("data", CLEAN.replace(",", "\t"), True),
        ("one.CSV", "a\n", True),
        ("notes.txt", "Hello, world\nGoodbye, moon\n", False),
        ("notes.txt", "Just some words.\nAnd more of them.\n", False),
        ("list.txt", "a.jpg 0\nb.jpg 1\n", False),
        ("list.txt", "a.jpg\t0\nb.jpg\t1\n", False),
        ("big.csv", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", False),
        ("book.csv", "PK\3\4a,b\n1,2\n", False),
        ("empty", "", False),
    ],
)
def test_detection(tmp_path, name, content, claimed):
    (tmp_path / name).write_bytes(content.encode())
    assert Csv().detect(Probe(tmp_path / name)) is claimed


def test_quotes_that_swallow_rows_are_mentioned_and_can_be_turned_off(table):
    content = 'text\tlabel\n"I loved it\t1\nawful\t0\nthe end."\t0\nok\t1\n'
    with pytest.warns(TensorDBWarning, match='line 2 .* format="csv:no-quotes"'):
        assert len(table(content)) == 2
    texts = table(content, format="csv:no-quotes").load()["text"].tolist()
    assert texts == ['"I loved it', "awful", 'the end."', "ok"]


def test_a_title_as_wide_as_the_table(table):
    content = "Results, run 3\npath,label\na.jpg,cat\nb.jpg,dog\n"
    with pytest.warns(TensorDBWarning, match="csv:skip=1"):
        table(content)
    assert table(content, format="csv:skip=1")[0] == {"path": "a.jpg", "label": "cat"}


def test_numbers_between_spaces_are_no_header(table):
    with pytest.raises(TensorDBError, match="csv:space,no-header"):
        table("1 2 3\n4 5 6\n")
    assert list(table("1 2 3\n4 5 6\n", format="csv:space,no-header")[1].values()) == [4, 5, 6]
