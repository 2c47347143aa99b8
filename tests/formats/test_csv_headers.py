"""Which line of a delimited file is its header: found where that is sure, asked where it is not."""

import csv
import re
import warnings

import numpy as np
import pytest

import tensordb
from tensordb import Batch, TensorDBError, TensorDBWarning
from tensordb.codecs.text_cells import needs_quotes
from tensordb.formats.csv.sink import CsvSink
from tests.formats.table_samples import written_in_pieces
from tests.support import assert_same

pytestmark = pytest.mark.filterwarnings("ignore:.*is read as text")

NUMBERS = "id,name,score\n1,ann,1.5\n2,bob,2.5\n"
WORDS = "name,kind,home\nann,cat,here\nbob,dog,there\n"


@pytest.fixture
def table(tmp_path):
    def opened(content, format=None):
        (tmp_path / "t.csv").write_bytes(content.encode())
        return tensordb.open(tmp_path / "t.csv", format=format)

    return opened


def answers(table, content, format=None):
    """The options that the question about this content offers."""
    with pytest.raises(TensorDBError, match="this line may be") as caught:
        table(content, format)
    assert caught.value.kind == "unsupported"
    return re.findall(r'format="(csv:\S+)"', caught.value.hint)


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Scores\n", NUMBERS),
        ("Animals\n", WORDS),
        ("Scores,,\n", NUMBERS),
        ("Scores,,\n,,\n", WORDS),
        ("Our animals,,\n", WORDS),
        ("Animals,,\n", WORDS),
        ("Details,,Values,\n", "n,who,score,home\n1,ann,2,here\n3,bob,4,there\n"),
        ("Our pictures,\n,\n", "path,label\na.jpg,cat\nb.jpg,dog\n"),
        ("Final scores\n\n", "x\n1\n2\n"),
        ("# Source: a tool\n", "x\n1\n2\n"),
        ("\nScores,,\nMarch 2024,,\n,,\n", NUMBERS),
        ("Final scores,,\nExported:,2024-03-01,\n", NUMBERS),
        ("Final scores,,\nDate,2024-03-01,\n,,\n", NUMBERS),
        ("Author,Ann\n\n", NUMBERS),
        ("Scores, March, final\n\n", NUMBERS),
        ("# made by a tool, version 2\n", NUMBERS),
        ("# a comment, with a comma\n", "a,b\n1,2\n3,4\n"),
        ("Sales report,,\n", "region,product,amount\nnorth,tea,1\nsouth,rice,2\n"),
        ("Sales report,,\n", "region,product,day\nnorth,tea,2024-01-31\nsouth,rice,2024-02-01\n"),
        ("Sales report,,\n,,\n", "region,product,buyer\nnorth,tea,ann\nsouth,rice,bob\n"),
        ("Our animals,,\nExported:,2024-03-01,\n,,\n", WORDS),
        ("Final scores,\n", "name,score\nann,1\nbob,2\n"),
        ("Final scores,,,,\n", NUMBERS.replace("\n", ",,\n")),
    ],
)
def test_a_title_that_can_be_nothing_else_is_skipped(table, title, body):
    expected = table(body).load()
    for format in (None, "csv:header"):
        with pytest.warns(TensorDBWarning, match="skipped .* of title"):
            assert_same(table(title + body, format).load(), expected)


@pytest.mark.parametrize(
    "content",
    [
        "name,tag,\nann,x,left\nbob,y,7\ncy,z,8\n",
        "name,tag,\n\nann,x,left\nbob,y,7\ncy,z,8\n",
        "name,tag,,\nann,x,left,top\nbob,y,7,1\ncy,z,8,2\n",
        "name,,\nann,x,left\nbob,y,right\ncy,z,up\n",
        "Name,,\nann,x,left\nbob,y,7\ncy,z,8\n",
        "name,\nann,left\nbob,7\ncy,8\n",
        "name,size\n\nann,unknown\nbob,7\ncy,8\n",
        "# name,size\nann,unknown\nbob,7\ncy,8\n",
        "Full name,,\nann,1,2\nbob,3,4\ncy,5,6\n",
        "Full name,,\nann,red,x\nbob,blue,y\ncy,green,z\n",
        "Full name,,\nann,red,x\nbob,red,7\ncy,green,8\n",
        "Product name,,\nann,n.a.,tbd\nbob,1,2\ncy,3,4\n",
        "Q1: age,Q2: city,\nunknown,Paris,late\n31,Rome,\n44,Oslo,\n",
        "Q1: age,Q2: city,\nforty,Paris,late\n31,Rome,\n44,Oslo,\n",
        "Age:,City:,\nforty,Paris,late\n31,Rome,\n44,Oslo,\n",
        "name, age, \nann,forty,x\nbob,3,y\ncy,4,z\n",
        "tags\na,b\nc,d\ne,f\n",
        "Tags\na;b\nc;d\ne;f\n",
        "Tags\na\tb\nc\td\ne\tf\n",
        "Review text\nHello, world\nGood, bad\nUp, down\n",
    ],
)
def test_a_line_that_may_be_a_title_or_the_header(table, content):
    is_title, is_not = answers(table, content)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*looks like a header too")
        assert len(table(content, is_not).load()) == 3
    has_numbers = "ann,1" in content
    assert len(table(content, is_title + ",header" * has_numbers).load()) == 2


def test_a_title_above_a_doubtful_header(table):
    content = "Our animals,,\nname,,\nann,x,left\nbob,y,7\n"
    assert answers(table, content) == ["csv:skip=2", "csv:header"]
    with pytest.warns(TensorDBWarning, match="skipped 1 line"):
        assert len(table(content, "csv:header")) == 2


def test_a_sparse_first_row_is_not_taken_for_a_title(table):
    content = "Ann Lee,,\nbob,x,y\ncy,z,7\n"
    is_title, is_not = answers(table, content, "csv:no-header")
    assert (len(table(content, is_title)), len(table(content, is_not))) == (2, 3)
    assert len(table(content.replace("Ann Lee", "ann"), "csv:no-header")) == 3
    assert table(content, "csv:skip=0").schema.names[0] == "Ann Lee"


@pytest.mark.parametrize(
    "content",
    [
        '"3","first title","first text"\n"1","second title","more"\n"2","third title","last"\n',
        '"3","4"\n"5","6"\n',
        '"a.jpg","cat"\n"b.jpg","dog"\n',
        "a.jpg,cat\nb.png,dog\nc.JPEG,ant\n",
        "2024-01-31,cat\n2024-02-01,dog\n",
        "f5a6b7c8d9,cat\n0a1b2c3d4e,dog\n",
        "$1.50,cat\n$12,dog\n",
        "007,cat\n12,dog\n",
        "img_001,cat\nimg_002,dog\n",
        "https://example.org/a,cat\nhttps://example.org/b,dog\n",
        "true,cat\nfalse,dog\n",
        '"[1,2]",cat\n"[3,4]",dog\n',
        "12%,cat\n7%,dog\n",
        ",5,3\n1,2,4\n,6,7\n",
        "1,2,3\n",
    ],
)
def test_a_line_that_may_be_the_header_or_a_row(table, content):
    is_header, is_not = answers(table, content)
    lines = content.count("\n")
    assert (len(table(content, is_header)), len(table(content, is_not).load())) == (
        lines - 1,
        lines,
    )


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("cat,animal\ndog,animal\nant,animal\n", "cat animal"),
        ("sha256,kind\n0a1b2c3d4e,cat\nf5a6b7c8d9,dog\n", "sha256 kind"),
        ("x1,x2\nx3,x4\nx5,x6\n", "x1 x2"),
        ("name,tag,\nann,x,left\nbob,y,right\n", "name tag column_2"),
        ("name,tag,\n\nann,x\nbob,y\n", "name tag"),
        ("name,tag\n\nann,x,\nbob,y,\n", "name tag"),
        ("name\nann,\nbob,\n", "name"),
        ("name,size\r\r\nann,unknown\r\r\nbob,7\r\r\n", "name size"),
        ('"a\nb",size\nann,unknown\nbob,7\n', "a\nb size"),
        ("name,2024-01-31\nann,1\nbob,2\n", "name 2024-01-31"),
        ("image.path,label\na.jpg,cat\nb.jpg,dog\n", "image.path label"),
        ('"id","2024"\n"1","5"\n"2","6"\n', "id 2024"),
        ('"name","2024"\n"ann",5\n"bob",6\n', "name 2024"),
        (",0\na,0.5\nb,0.25\n", "column_0 0"),
        (",2019,2020\nfr,1,3\nde,2,4\n", "column_0 2019 2020"),
        (",0,1\n2,4,5\n0,0,1\n", "column_0 0 1"),
        (",0,1\n0,5,6\n1,7,8\n", "column_0 0 1"),
        (",0,1,2\n9,5,6,1\n4,7,8,1\n", "column_0 0 1 2"),
    ],
)
def test_a_header_needs_no_option(table, content, names):
    dataset = table(content)
    assert (dataset.schema.names, len(dataset.load())) == (tuple(names.split(" ")), 2)


@pytest.mark.parametrize("names", ["col001 col002", "ResNet101 ResNet152", "2024-01-31 2024-02-01"])
def test_quotes_around_every_cell_do_not_make_numbers_text(table, tmp_path, names):
    first, second = names.split()
    rows = table(f'"{first}","{second}"\n"1","2.5"\n"3","4.5"\n').load()
    assert_same(rows, Batch({first: [1, 3], second: [2.5, 4.5]}))
    texts = Batch({first: ["1", "3"], second: ["2.5", "4.5"]})
    tensordb.write(texts, tmp_path / "own.csv")
    assert_same(tensordb.open(tmp_path / "own.csv").load(), texts)


CELLS = ["ann", "Bob", "left", "", "7", "2.5", "a.jpg", "2024-01-31", "id_001", "true", "[1]"]


def test_no_row_is_lost_below_a_header_of_words(tmp_path):
    """However the file is quoted and spaced, and whichever names are left empty."""
    rng, path, read = np.random.default_rng(0), tmp_path / "t.csv", 0
    for _ in range(400):
        width = rng.integers(1, 5)
        header = [name if at == 0 or rng.random() < 0.6 else "" for at, name in enumerate("abcd")]
        rows = [[rng.choice(CELLS[:3]), *rng.choice(CELLS, width - 1)] for _ in range(4)]
        with path.open("w", newline="") as file:
            writer = csv.writer(
                file,
                delimiter=rng.choice([*",;\t"]),
                quoting=int(rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
                lineterminator=rng.choice(["\n", "\r\n", "\r\r\n"]),
            )
            writer.writerows([header[:width], *[[]] * (rng.random() < 0.3), *rows])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*looks like a header too")
            try:
                dataset = tensordb.open(path)
                read += 1
            except TensorDBError as error:
                assert "csv:header" in error.hint
                dataset = tensordb.open(path, format="csv:header")
        assert dataset.load()["a"].tolist() == [row[0] for row in rows], path.read_text()
    assert read > 300


@pytest.mark.filterwarnings("ignore:.*looks like a header too")
def test_our_own_header_is_never_misread(tmp_path):
    rng = np.random.default_rng(0)
    texts = [*filter(None, CELLS), "007", "# a", "a\nb", "http://a/b", "a@b.org", "5%", "Two words"]
    for number in range(300):
        names = rng.choice(texts, rng.integers(1, 4), replace=False).tolist()
        rows = rng.integers(4)
        columns = {
            name: rng.integers(999, size=rows)
            if rng.random() < 0.3
            else [name, *rng.choice(texts, 2), None][:rows]
            for name in names
        }
        batch, path = Batch(columns), tmp_path / f"{number}.csv"
        written_in_pieces(CsvSink, path, batch, 10)
        try:
            dataset = tensordb.open(path)
        except TensorDBError as error:
            # With every cell of the first row quoted, other programs' rows look the same.
            assert "csv:header" in error.hint
            assert not rows or all(needs_quotes(name) for name in names), path.read_text()
            dataset = tensordb.open(path, format="csv:header")
        assert (dataset.schema.names, len(dataset)) == (batch.schema.names, rows), path.read_text()
