import gzip
import io
from contextlib import closing

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column, TensorDBWarning
from tensordb.codecs.protos.messages import message_class
from tensordb.core.errors import FormatError, OutputError, RecordError, SchemaError, UsageError
from tensordb.core.schema import DTYPES
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.sink import OutputSpec, Stage
from tensordb.formats.tfrecord import columns, framing
from tensordb.formats.tfrecord.format import TFRecord
from tensordb.io.gzipped import ForwardReader
from tests.formats.dataset_samples import blobs, example, floats, framed, ints
from tests.support import assert_same, random_batch

LABEL = Column("label", "int32", classes=("cat", "dog"))
ROWS = Batch(
    {"text": ["é", ""] * 5, "label": [0, 1] * 5, "key": list("abcdefghij")},
    ["text=string", LABEL, "key=string"],
)
SHAPES = [(), (1,), (0,), (600,), (2, 3), (-1,), (2, -1), (-1, 0), (-1, -1, 2)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train.tfrecord"


def records_in(path):
    return [record for run in framing.runs(ForwardReader(path, False), True) for record in run]


def sink_for(path):
    return TFRecord().sink(path, OutputSpec(ROWS.schema, len(ROWS)), Sharding())


@pytest.mark.filterwarnings("ignore:a tf.Example has no")
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_layout_comes_back_exactly(path, dtype):
    schema = [
        Column(f"c{number}{optional}", dtype, shape, optional)
        for number, shape in enumerate(SHAPES)
        for optional in (False, True)
    ]
    rows = random_batch(np.random.default_rng(0), schema, 20)
    tensordb.write(rows, path)
    assert_same(tensordb.open(path).load(), rows)


def test_the_bytes_of_a_record(path):
    data = {"n": [[], [-1, 300]], "x": [0.5] * 2, "s": ["é"] * 2, "b": [[[1, 255]]] * 2}
    tensordb.write(Batch(data, ["n=int16[-1]", "x=float16", "s=string", "b=uint8[-1,-1]"]), path)
    features = {"n": ints(-1, 300), "x": floats(np.float32(0.5)), "s": blobs("é".encode())}
    features |= {"b": blobs(b"\1\xff"), "b/shape": ints(1, 2)}
    assert path.read_bytes().endswith(framed([example(**features)]))


def test_a_column_of_missing_values_keeps_its_type(path):
    rows = Batch({"n": [None, None]}, ["n=int16[2]?"])
    tensordb.write(rows, path)
    assert_same(tensordb.open(path).load(), rows)


@pytest.mark.parametrize("name", ["train.tfrecord", "train.tfrecord.gz"])
@pytest.mark.parametrize("shards", [None, 3])
def test_keys_and_class_names_are_kept(tmp_path, name, shards):
    tensordb.write(ROWS, tmp_path / name, shards=shards, read_back=True)
    assert len(list(tmp_path.iterdir())) == (shards or 1)
    for source in (name, "train*"):
        rows = tensordb.open(tmp_path / source).load()
        assert_same(rows, ROWS)
        assert rows.schema["label"].classes == LABEL.classes
        assert rows.row_keys.tolist() == list("abcdefghij")


@pytest.mark.filterwarnings("ignore:no rows come from")
@pytest.mark.parametrize("name", ["train.tfrecord", "train.tfrecord.gz"])
def test_fewer_shards_replace_more_shards_than_rows(tmp_path, name):
    for shards in (12, 2):
        tensordb.write(ROWS, tmp_path / name, shards=shards, overwrite=True, read_back=True)
        assert_same(tensordb.open(tmp_path / name).load(), ROWS)
        assert len(list(tmp_path.iterdir())) == shards


def test_no_rows_are_no_bytes(path):
    tensordb.write(ROWS[:0], path, read_back=True)
    assert path.read_bytes() == b""
    assert_same(tensordb.open(path, format="tfrecord", schema=ROWS.schema).load(), ROWS[:0])


@pytest.mark.parametrize(("dtype", "instead"), [("float64", "float32"), ("uint64", "int64")])
def test_numbers_that_no_list_holds_are_bytes_with_a_note(path, dtype, instead):
    values = np.array([2**63 + 2048], dtype)
    with pytest.warns(TensorDBWarning, match=f'decode_raw.*cast."{instead}"'):
        tensordb.write({"x": values}, path)
    assert records_in(path)[0].endswith(example(x=blobs(values.tobytes())))
    with pytest.raises(SchemaError, match="cannot make it float32"):
        tensordb.open(path, schema="x=float32[2]")


def test_a_list_may_be_declared_as_another_dtype(path):
    tensordb.write(ROWS, path)
    rows = tensordb.open(path, schema=["label=int64", "text=bytes"]).load()
    assert (rows["label"].dtype, rows["text"][0]) == (np.int64, "é".encode())


def test_what_cannot_be_written_is_refused(path):
    with pytest.raises(SchemaError, match="list of records"):
        tensordb.write(Batch({"r": [[{"x": 1}]]}, ["r=records(x=int64)"]), path)
    with pytest.raises(SchemaError, match="name of another column"):
        tensordb.write(
            Batch({"a": [[[1]]], "a/shape": [1]}, ["a=int8[-1,-1]", "a/shape=int8"]), path
        )
    with pytest.raises(UsageError, match=r"Use \.gz"):
        tensordb.write(ROWS, f"{path}.zst", "tfrecord")


@pytest.mark.parametrize("name", ["a.tfrecord", "a.tfrecord.gz"])
def test_an_interrupted_output_has_the_same_bytes(tmp_path, name):
    tensordb.write(ROWS, tmp_path / "whole.tfrecord")
    stage, sink = Stage(tmp_path, tmp_path), sink_for(tmp_path / name)

    def write(batch, saved):
        with closing(sink.open_part(stage, sink.plan()[0], saved)) as writer:
            writer.write(sink.encode(batch))
            checkpoint = writer.checkpoint()
            return checkpoint, type(checkpoint)(checkpoint.rows, writer.finish())

    saved, _ = write(ROWS[:3], write(ROWS[:0], None)[0])
    write(ROWS[3:5], saved)  # Killed before this checkpoint was saved.
    _, done = write(ROWS[3:], saved)
    sink.commit(stage, [done])
    unpack = gzip.decompress if name.endswith(".gz") else bytes
    assert unpack(sink.path.read_bytes()) == (tmp_path / "whole.tfrecord").read_bytes()
    sink.path.write_bytes(b"cut")
    with pytest.raises(OutputError, match="cut short"):
        sink.commit(stage, [done])


def test_a_stream_gets_the_bytes_of_a_file(path):
    tensordb.write(ROWS, path)
    sink, stream = sink_for(path), io.BytesIO()
    with closing(sink.open_stream(stream)) as writer:
        for batch in (ROWS[:0], ROWS[:1], ROWS[1:]):
            writer.write(sink.encode(batch))
        writer.finish()
    assert stream.getvalue() == path.read_bytes()


def test_files_may_be_concatenated_and_records_reordered(path):
    tensordb.write(ROWS, path)
    path.write_bytes(framed(records_in(path)[::-1] * 2))
    assert_same(tensordb.open(path).load(), Batch.concat([ROWS[::-1]] * 2))


@pytest.mark.parametrize(
    "other",
    [
        example(label=ints(1), more=ints(2)),
        example(label=ints(1, 2)),
        example(),
        columns.manifest_field(tensordb.Schema(["label=bool"])) + example(label=ints(1)),
    ],
)
def test_a_manifest_does_not_count_once_other_records_are_added(path, other):
    tensordb.write(ROWS.select(["label"]), path)
    path.write_bytes(path.read_bytes() + framed([other]))
    with pytest.warns(TensorDBWarning, match="read as plain features"):
        assert tensordb.open(path).schema["label"].dtype == "int64"


def test_a_manifest_does_not_count_once_its_record_is_rewritten(path):
    tensordb.write(ROWS, path)
    parse = message_class("tensordb.example.Example").FromString
    path.write_bytes(framed([parse(record).SerializeToString() for record in records_in(path)]))
    assert str(tensordb.open(path).schema) == "key=bytes, label=int64, text=bytes"


def test_a_damaged_manifest_is_named(path):
    tensordb.write(ROWS, path)
    path.write_bytes(framed([record.replace(b"int32", b"int16") for record in records_in(path)]))
    with pytest.raises(FormatError, match="manifest does not match its checksum"):
        tensordb.open(path)


@pytest.mark.parametrize("shape", [(3, 1), (-1, -2), (1, 2, 2)])
def test_a_shape_that_does_not_fit_is_a_bad_row(path, shape):
    schema = tensordb.Schema([Column("a", "int32", (-1, -1, 1)[: len(shape)])])
    record = example(**{"a": ints(*range(2 * len(shape) - 2)), "a/shape": ints(*shape)})
    path.write_bytes(framed([columns.manifest_field(schema) + record]))
    with pytest.raises(RecordError, match=r"row 0.*do not make"):
        tensordb.open(path).load()
