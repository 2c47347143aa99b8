import json
import os
import resource
import subprocess
import sys

import numpy as np
import pytest

from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, SchemaError, TensorDBWarning, UsageError
from tensordb.core.schema import Schema
from tensordb.formats.mindrecord import page_sizes
from tensordb.formats.mindrecord.pages import Geometry
from tensordb.formats.mindrecord.repair import repair
from tensordb.formats.sink import Checkpoint
from tests.fixtures.mindrecord import make
from tests.formats.mindrecord_samples import (
    CLASSES,
    batch_of,
    contents,
    edit_header,
    feed,
    labelled,
    load,
    open_source,
    publish,
    sink_for,
    write,
    write_parts,
)
from tests.support import assert_same

TYPES = batch_of(make.EVERY_TYPE, make.rows_for(make.EVERY_TYPE, 300)).select(make.EVERY_TYPE)


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(page_sizes, "WORKING", Geometry(1 << 14, 1 << 15))


def with_one_large_row(column):
    batch = TYPES.take(np.arange(len(TYPES)))
    batch[200][column] = batch[200][column][:1] * 100_000
    return batch


@pytest.mark.parametrize(("rows", "shards"), [(300, None), (300, 11), (2, 5), (0, None), (0, 2)])
def test_rows_and_column_order_come_back(tmp_path, rows, shards):
    first = write(tmp_path / "a.mindrecord", TYPES[:rows], shards)
    assert first.name == "a.mindrecord" + {None: "", 11: "00"}.get(shards, "0")
    assert_same(load(first), TYPES[:rows])
    assert list(open_source(first).audit()) == []


@pytest.mark.parametrize(
    ("column", "value", "page_size", "most_bytes"),
    [
        ("x=int32", 1, 32 << 10, 50_000),
        ("x=int64[8000]", np.zeros(8000, np.int64), 68 << 10, 90_000),
        ("x=float32[-1]", [1.0], 512 << 10, 550_000),
        ("x=string", "a", 512 << 10, 550_000),
        ("x=bytes", b"a", 32 << 20, 34 << 20),
    ],
)
def test_a_tiny_file_is_as_small_as_appending_allows(
    tmp_path, column, value, page_size, most_bytes
):
    path = write(tmp_path / "a", Batch({"x": [value]}, [column]))
    assert open_source(path).details()["page_size"] == page_size
    assert path.stat().st_size < most_bytes


def test_files_have_the_users_umask(tmp_path):
    before = os.umask(0o002)
    try:
        write(tmp_path / "a", TYPES[:1])
    finally:
        os.umask(before)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o664] * 2


def test_a_large_set_is_written_in_one_pass(tmp_path, small_pages, monkeypatch):
    monkeypatch.delattr(page_sizes, "copy_pages")
    assert_same(load(write(tmp_path / "a", TYPES, shards=2)), TYPES)


@pytest.mark.parametrize("column", ["data", "name"])
def test_one_large_row_widens_the_pages_of_all_shards(tmp_path, small_pages, column):
    batch = with_one_large_row(column)
    first = write(tmp_path / "a", batch, shards=2)
    assert_same(load(first), batch)
    assert 100_000 < open_source(first).details()["page_size"] < 110_000
    assert list(open_source(first).audit()) == []


def test_the_header_grows_with_the_list_of_pages(tmp_path, small_pages):
    batch = Batch({"x": np.arange(120 * 5000, dtype=np.float32).reshape(120, -1)})
    path = write(tmp_path / "a", batch)
    assert open_source(path).details()["header_size"] > 1 << 14
    assert_same(load(path), batch)


@pytest.mark.parametrize("batch", [TYPES, with_one_large_row("name")], ids=["even", "relaid"])
def test_bytes_depend_on_neither_batching_nor_resuming(tmp_path, small_pages, batch):
    write(tmp_path / "whole" / "a", batch)
    for stop, step in [(0, 7), (5, 1), (130, 50), (201, 33), (290, 64)]:
        sink, stage = sink_for(tmp_path / str(stop) / "a", batch)
        writer = sink.open_part(stage, sink.plan()[0], None)
        feed(sink, writer, batch[:stop], step)
        saved = writer.checkpoint()
        assert stop - 70 < saved.rows <= stop
        feed(sink, writer, batch[stop : stop + 60], step)
        writer.close()
        saved = Checkpoint(saved.rows, json.loads(json.dumps(saved.state)))
        publish(sink, stage, write_parts(sink, stage, batch, step, saved))
        assert contents(tmp_path / str(stop)) == contents(tmp_path / "whole")


@pytest.mark.parametrize("rows", [6, 300], ids=["relaid", "in place"])
@pytest.mark.parametrize("call", ["pwrite", "replace"])
def test_commit_can_be_repeated_after_any_step(tmp_path, small_pages, monkeypatch, rows, call):
    batch = with_one_large_row("data")[198:204] if rows == 6 else TYPES
    write(tmp_path / "whole" / "a", batch, shards=3)
    real = getattr(os, call)
    for fatal in range(3):
        sink, stage = sink_for(tmp_path / str(fatal) / "a", batch, shards=3)
        receipts, calls = write_parts(sink, stage, batch), iter(range(fatal))

        def dying(*arguments, calls=calls):
            result = real(*arguments)
            if next(calls, None) is None:
                raise KeyboardInterrupt
            return result

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(os, call, dying)
            sink.commit(stage, receipts)
        publish(sink, stage, receipts)
        assert contents(tmp_path / str(fatal)) == contents(tmp_path / "whole")


@pytest.mark.parametrize(
    ("dtype", "wider"),
    [("bool", "int32"), ("uint16", "int32"), ("uint64", "int64"), ("float16", "float32")],
)
def test_narrow_dtypes_widen_with_a_notice(tmp_path, dtype, wider):
    values = np.array([[0, 1, 65504]] * 2).astype(dtype)
    with pytest.warns(TensorDBWarning, match=f"y={dtype} as {wider}"):
        path = write(tmp_path / "a", Batch({"x": values, "y": values[:, 2]}))
    assert_same(load(path), Batch({"x": values.astype(wider), "y": values[:, 2].astype(wider)}))


def test_empty_values_survive_with_a_notice(tmp_path):
    for layout_text, values in [("float32[-1]", [[], [1], []]), ("bytes", [b"", b"a"])]:
        batch = Batch({"x": values}, [f"x={layout_text}"])
        with pytest.warns(TensorDBWarning, match="empty values in x"):
            assert_same(load(write(tmp_path / "a", batch)), batch)
    with pytest.warns(TensorDBWarning, match="empty values in x|fewer types"):
        path = write(tmp_path / "a", Batch({"x": np.zeros((2, 3, 0), np.int32)}))
    assert np.asarray(load(path)["x"]).shape == (2, 3, 0)


@pytest.mark.parametrize(
    ("column", "hint"),
    [("a.b=int32", r'steps=.*"a_b"'), ("x=int32[-1,-1]", "resize"), ("x=string[2]", "columns=")],
)
def test_columns_that_do_not_fit_are_refused_at_once(tmp_path, column, hint):
    with pytest.raises(SchemaError, match=hint):
        sink_for(tmp_path / "a", Batch.empty(Schema([column])))


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("x=int32?", [1, None]),
        ("x=uint64[2]", [[1, 2], [1 << 63, 0]]),
        ("x=uint64[-1]", [[1, 2, 3], [1 << 63]]),
    ],
)
@pytest.mark.filterwarnings("ignore:MindRecord has fewer types")
def test_values_that_do_not_fit_are_refused_by_row(tmp_path, column, values):
    batch = Batch({"x": values}, [column])
    assert len(load(write(tmp_path / "a", batch[:1]))) == 1
    with pytest.raises(SchemaError, match="row 1, column 'x'"):
        write(tmp_path / "b", batch)


def test_a_name_that_mindspore_refuses(tmp_path):
    with pytest.raises(UsageError, match="file name"):
        sink_for(tmp_path / "a&b", TYPES)


def test_an_older_set_is_in_the_way_whatever_its_shard_count(tmp_path):
    write(tmp_path / "train", TYPES[:3], shards=2)
    write(tmp_path / "train7", TYPES[:3])
    (tmp_path / "train8").write_text("notes")
    for shards in (None, 2, 11):
        sink, _ = sink_for(tmp_path / "train", TYPES, shards)
        names = [path.name for path in sink.existing()]
        assert names == ["train0", "train1", "train0.db", "train1.db"]
        assert sink.stored_fingerprint() == ("job" if shards == 2 else None)
    (tmp_path / "train1.db").unlink()
    assert sink_for(tmp_path / "train", TYPES, 2)[0].stored_fingerprint() is None


def test_class_names_come_back_from_every_shard_and_after_repair(tmp_path):
    write(tmp_path / "a", labelled(), shards=2)  # The names alone outgrow the usual header.
    assert open_source(tmp_path / "a1", only_shards=True).schema["label"].classes == CLASSES
    for path in list(tmp_path.iterdir()):
        path.rename(path.with_name(f"new-{path.name}"))
    assert len(repair(open_source(tmp_path / "new-a0"))) == 4
    assert [column.classes for column in load(tmp_path / "new-a0").schema] == [CLASSES, None]


def test_class_names_survive_widening(tmp_path):
    with pytest.warns(TensorDBWarning, match="label=uint8 as int32"):
        path = write(tmp_path / "a", labelled("uint8", ("cat", "dog")))
    assert open_source(path).schema["label"].classes == ("cat", "dog")


@pytest.mark.parametrize("classes", ["{", "[]", '{"label": [1]}', 7])
def test_class_names_that_cannot_be_read_are_damage(tmp_path, classes):
    path = write(tmp_path / "a", TYPES[:1])
    edit_header(path, tensordb={"classes": classes})
    with pytest.raises(FormatError, match="class names") as caught:
        open_source(path)
    assert caught.value.path == str(path)


def test_more_shards_than_open_files(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(300))

    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))

    for command in ("convert x.npy -o a.mindrecord --shards 100", "verify a.mindrecord00"):
        arguments = [sys.executable, "-m", "tensordb", *command.split()]
        subprocess.run(arguments, cwd=tmp_path, preexec_fn=limit, check=True)
    assert load(tmp_path / "a.mindrecord00")["data"].tolist() == list(range(300))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_folder_may_have_any_name_but_a_file_needs_utf8(tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    path = write(tmp_path / odd / "a", TYPES[:3])
    assert list(open_source(path).audit()) == []
    with pytest.raises(UsageError, match="valid UTF-8"):
        sink_for(tmp_path / odd / odd, TYPES)
    renamed = path.rename(path.with_name(odd))
    assert_same(load(renamed), TYPES[:3])
    with pytest.raises(UsageError, match="valid UTF-8"):
        repair(open_source(renamed))
