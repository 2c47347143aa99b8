import msgpack
import numpy as np
import pytest

from tensordb.codecs.mindrecord import blobs, integers, scalars
from tensordb.codecs.mindrecord.framing import PREFIX, record_ends
from tensordb.codecs.spans import Spans, join_parts
from tensordb.core.arrays import offsets_of
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.schema import Schema
from tests.support import assert_same, random_batch


def spans(*records):
    data = np.frombuffer(b"".join(records), np.uint8)
    return Spans.between(data, offsets_of(np.array([len(record) for record in records])))


def packed(values, least_code=0):
    """The format's definition, a value at a time."""
    codes = [
        next(c for c in range(least_code, 4) if max(value, ~value).bit_length() < 8 << c)
        for value in values
    ]
    bits = "".join(f"{code:02b}" for code in codes) + "00" * (-len(codes) % 4)
    return (
        len(values).to_bytes(4, "big")
        + bytes(int(bits[at : at + 8], 2) for at in range(0, len(bits), 8))
        + b"".join(
            value.to_bytes(1 << code, "little", signed=True)
            for value, code in zip(values, codes, strict=True)
        )
    )


def test_a_blob_record_has_the_bytes_that_filewriter_gives_it():
    batch = Batch(
        {"ids": [[1, -2, 300, 70000, 5]], "v": [[1.0]]}, ["ids=int32[-1]", "v=float32[-1]"]
    )
    assert blobs.encode(batch.schema.columns, batch.columns, 1).data.tobytes() == (
        bytes.fromhex(
            "2300000000000000 000000000000000f 00000005 0600 01fe2c0170110100 05"
            "0000000000000004 0000803f"
        )
    )


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize(("rows", "longest"), [(1, 1), (50, 3), (30, 200), (3, 50_000)])
def test_packed_integers_follow_the_definition(dtype, rows, longest):
    random, info = np.random.default_rng(longest), np.iinfo(dtype)
    counts = random.integers(0, longest, rows)
    values = random.integers(info.min, info.max, counts.sum(), dtype)
    values >>= random.integers(0, info.bits, len(values), dtype)
    edges = [info.min, info.max, -129, -128, 127, 128, -32769, -32768, 32767, 32768]
    values[: len(edges)] = edges[: len(values)]
    expected = [packed(row.tolist()) for row in np.split(values, counts.cumsum()[:-1])]
    assert list(map(bytes, join_parts(integers.pack(values, counts)).views())) == expected
    found, found_counts = integers.unpack(spans(*expected), np.dtype(dtype))
    assert found.dtype == dtype
    assert (found.tolist(), found_counts.tolist()) == (values.tolist(), counts.tolist())


def test_integers_may_be_wider_than_they_need_but_not_than_their_field():
    int32 = np.dtype("int32")
    assert integers.unpack(spans(packed([-3, 9], 3)), int32)[0].tolist() == [-3, 9]
    with pytest.raises(RecordError, match="too large for int32"):
        integers.unpack(spans(packed([1 << 31])), int32)


@pytest.mark.parametrize(
    "payload", [b"", b"\xff" * 9, packed([1, 300])[:-1], packed([1, 2]) + b"\0", bytes(5)]
)
def test_damaged_integers_are_refused(payload):
    with pytest.raises(RecordError, match="damaged"):
        integers.unpack(spans(packed([7]), payload), np.dtype("int64"))


SCALARS = Schema(["f=float32", "i=int64", f"{'s' * 40}=string"])


@pytest.mark.parametrize("order", [1, -1], ids=["sorted keys", "other keys"])
def test_scalars_are_cast_by_the_schema_whatever_their_tag(order):
    integers = [0, 127, -32, -33, 255, 256, 65536, 1 << 32, -(1 << 15), -(1 << 31), -(1 << 63)]
    floats = [0.1, 3, -7, 300, -0.0, 1e300, 1.5, 2, 2, 2, 2]
    texts = ["", "a\0b", "é" * 16, "x" * 256, "y" * 70_000, *"abcdef"]
    records = [
        msgpack.packb(dict(list(zip(SCALARS.names, row, strict=True))[::order]))
        for row in zip(floats, integers, texts, strict=True)
    ]
    found = scalars.decode(spans(*records), SCALARS.columns, SCALARS.names)
    with np.errstate(over="ignore"):
        assert found["f"].tobytes() == np.array(floats, np.float32).tobytes()
    assert (found["i"].tolist(), found["s" * 40].tolist()) == (integers, texts)


def test_written_scalars_are_messagepack_and_keep_every_bit():
    nans = np.array([0x7F800001, 0xFFC12345], np.uint32).view(np.float32)
    batch = Batch({"f": nans, "i": [-1, 1 << 62], "s" * 40: ["", "日本"]}, SCALARS)
    records = scalars.encode(SCALARS.columns, batch.columns, 2).after(PREFIX)
    assert [msgpack.unpackb(view)["i"] for view in records.views()] == [-1, 1 << 62]
    assert msgpack.unpackb(records.views()[1])["s" * 40] == "日本"
    found = scalars.decode(records, SCALARS.columns, ["f"])
    assert {name: values.tobytes() for name, values in found.items()} == {"f": nans.tobytes()}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (msgpack.packb({"x": 1 << 31}), "int32 cannot hold the value 2147483648"),
        (msgpack.packb({"x": 1.5}), "int32 cannot hold the value 1.5"),
        (msgpack.packb({"y": 1}), "missing"),
        (msgpack.packb([1]), "not a MessagePack map"),
        (msgpack.packb({"x": 70000})[:-1], "not a MessagePack map"),
    ],
)
def test_damaged_scalars_are_refused(record, cause):
    with pytest.raises(RecordError, match=cause):
        scalars.decode(spans(record), Schema(["x=int32"]).columns, ["x"])


def test_a_walk_is_not_misled_by_a_mean_that_equals_the_first_length():
    page = b"".join(size.to_bytes(8, "little") + bytes(size) for size in (12, 2, 2, 12, 32))
    window = np.frombuffer(page, np.uint8)
    assert record_ends(window, 5, len(page)).tolist() == [20, 30, 40, 60, 100]
    assert record_ends(window, 5, len(page) - 1).tolist() == [20, 30, 40, 60]


@pytest.mark.parametrize("seed", range(20))
def test_one_row_decodes_as_a_batch_does_whatever_the_damage(seed):
    rng = np.random.default_rng(seed)
    codec, arguments, columns = [
        (blobs, [True], ["a=int32[-1]", "b=int64[5]", "c=float32[2,2]", "d=bytes"]),
        (scalars, [], ["f=float32", "i=int32", "s=string", "w=float64"]),
    ][seed % 2]
    batch = random_batch(rng, Schema(columns).columns, 1)
    fields, names = batch.schema.columns, batch.schema.names
    [valid] = codec.encode(fields, batch.columns, 1).after(PREFIX).views()
    for trial in range(100):
        record = bytearray(valid)
        if trial:
            record[rng.integers(len(record))] = rng.integers(256)
        try:
            expected = codec.decode(spans(record), fields, names, *arguments)
        except RecordError:
            with pytest.raises(RecordError):
                codec.decode_one(bytes(record), fields, names, *arguments)
        else:
            found = codec.decode_one(bytes(record), fields, names, *arguments)
            assert_same(Batch.from_rows([found], batch.schema), Batch.of(batch.schema, expected, 1))
