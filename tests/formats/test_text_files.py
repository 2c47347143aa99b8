import errno
import gzip
import os
import tempfile
from contextlib import closing

import pytest

import tensordb
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, LimitError, OutputError, reading
from tensordb.core.options import Options
from tensordb.formats.csv.format import Csv
from tensordb.formats.jsonl.format import JsonLines
from tensordb.formats.sink import OutputSpec, Stage
from tensordb.io.files import opened
from tensordb.io.spool import Spool
from tensordb.io.text_files import read_lines
from tests.support import assert_same

ROWS = Batch({"n": list(range(50)), "text": ["é, a", "b"] * 25})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_however_saved(tmp_path, encoding, ending):
    lines = ["a b.jpg 0", "", "猫.jpg\u2028 1"]
    (tmp_path / "t").write_bytes(ending.join([*lines, ""]).encode(encoding))
    assert list(read_lines(tmp_path / "t")) == lines


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a\n\xe9\n", "line 2.*UTF-8"),
        ("a\nb".encode("utf-16")[:-1], "line 2.*UTF-8"),
        (gzip.compress(b"a\n" * 99, mtime=0)[:-9], "gzip"),
    ],
)
def test_damage_is_named(tmp_path, content, message):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(FormatError, match=message):
        list(read_lines(tmp_path / "t"))


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORDB_MAX_DECOMPRESSED_BYTES", "100")
    (tmp_path / "t").write_text("a" * 1000)
    with pytest.raises(LimitError):
        list(read_lines(tmp_path / "t"))


@pytest.mark.parametrize(("name", "format"), [("a.csv", "csv"), ("a.tsv", "csv"), ("a", "jsonl")])
def test_a_gz_name_gets_the_same_text_gzipped(tmp_path, name, format):
    for output in (name, f"{name}.gz", f"other-{name}.GZ"):
        tensordb.write(ROWS, tmp_path / output, format, read_back=True)
    zipped = (tmp_path / f"{name}.gz").read_bytes()
    assert gzip.decompress(zipped) == (tmp_path / name).read_bytes()
    assert zipped == (tmp_path / f"other-{name}.GZ").read_bytes()
    assert zipped[3:8] == bytes(5), "the header holds a name or a time"
    assert_same(tensordb.open(tmp_path / f"{name}.gz").load(), ROWS)


@pytest.mark.parametrize("format", [Csv, JsonLines])
def test_an_interrupted_gzip_output_has_the_same_bytes(tmp_path, format):
    stage = Stage(tmp_path, tmp_path)
    sink = format().sink(tmp_path / "a.gz", OutputSpec(ROWS.schema, len(ROWS)), Options())

    def write(batch, saved):
        with closing(sink.open_part(stage, sink.plan()[0], saved)) as writer:
            writer.write(sink.encode(batch))
            return writer.checkpoint()

    sink.commit(stage, [write(ROWS, None)])
    uninterrupted = sink.path.read_bytes()
    saved = write(ROWS[:7], None)
    write(ROWS[7:20], saved)  # Killed before this checkpoint was saved,
    done = write(ROWS[7:], saved)
    sink.path.write_bytes(uninterrupted[:30])  # and again while compressing.
    sink.commit(stage, [done])
    assert sink.path.read_bytes() == uninterrupted
    write(ROWS[:7], None)
    with pytest.raises(OutputError, match="cut short"):
        sink.commit(stage, [done])


def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "pwrite", no_space)
    with pytest.raises(OutputError, match=r"No space left.*TMPDIR") as caught, reading("a.csv"):
        Spool().append(1)
    assert (caught.value.path, caught.value.kind) == (str(tmp_path), "environment")


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_path_that_is_not_utf8(tmp_path, suffix):
    if suffix == ".parquet":
        pytest.importorskip("pyarrow")
    path = tmp_path / os.fsdecode(b"caf\xe9") / (os.fsdecode(b"\xff") + suffix)
    path.parent.mkdir()
    tensordb.write(ROWS, path, read_back=True)
    assert_same(tensordb.open(path).load(), ROWS)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_a_reader_that_is_left_halfway_holds_no_descriptor(tmp_path, compress):
    (tmp_path / "t").write_bytes(compress(b"a\nb\n"))
    lowest_free = os.open(tmp_path, os.O_RDONLY)
    os.close(lowest_free)
    lines = read_lines(tmp_path / "t")
    assert next(lines) == "a"
    with opened(tmp_path) as descriptor:
        assert descriptor <= lowest_free


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-16", "utf-32", "utf-8-sig"])
@pytest.mark.parametrize("name", ["name", "名前", "łata", "上"])
def test_any_first_character_in_any_unicode_encoding(tmp_path, encoding, name):
    (tmp_path / "a.csv").write_bytes(f"{name},label\nanna,1\nbert,2\n".encode(encoding))
    assert tensordb.open(tmp_path / "a.csv")[1] == {name: "bert", "label": 2}
