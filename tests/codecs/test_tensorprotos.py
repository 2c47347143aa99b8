import numpy as np
import pytest

from tensordb import Batch, Column, Schema, TensorDBError
from tensordb.codecs import tensorprotos, varints
from tensordb.codecs.spans import Spans
from tensordb.codecs.tensorprotos import checksum, wire
from tensordb.core.arrays import offsets_of
from tensordb.core.schema import DTYPES
from tests.classic import generated, record
from tests.support import assert_same, random_batch, random_column, random_elements

STORED = {
    "float32": (1, "float_data"), "int32": (2, "int32_data"), "bool": (5, "int32_data"),
    "uint8": (6, "int32_data"), "int8": (7, "int32_data"), "uint16": (8, "int32_data"),
    "int16": (9, "int32_data"), "int64": (10, "int64_data"), "float16": (12, "int32_data"),
    "float64": (13, "double_data"), "uint32": (10, "int64_data"), "uint64": (10, "int64_data"),
}  # fmt: skip


def decode(value, *columns):
    schema = Schema(columns) if columns else tensorprotos.guess_schema([value])
    return tensorprotos.Decoder(schema).decode([value], schema.names)


def test_the_documented_record_byte_for_byte():
    batch = Batch({"x": np.array([[1, 2]], np.float32), "label": np.array([7])})
    [value] = tensorprotos.encode(batch, tail=checksum.BLANK)
    checksum.stamp([b"0"], [value])
    assert value == bytes.fromhex(
        "0a0f 0a0102 1001 1a08 0000803f 00000040 0a05 1002 220107 957d 01eb1179"
    )


@pytest.mark.parametrize("dtype", STORED)
@pytest.mark.parametrize("shape", [(2, 9), (0, 3), (3, 5000)])
def test_bytes_equal_those_of_the_list_based_writer(dtype, shape):
    array = random_elements(np.random.default_rng(1), dtype, shape)
    array[array != array] = 0  # A Python float cannot carry every NaN.
    number, field = STORED[dtype]
    numbers = array.view(
        {"float16": "uint16", "uint64": "int64", "bool": "uint8"}.get(dtype, dtype)
    )
    if dtype == "int64" and not array.size:
        number, field = STORED["int32"]
    expected = record({"dims": shape, "data_type": number, field: numbers.ravel().tolist()})
    batch = Batch({"x": array[None]})
    assert tensorprotos.encode(batch) == [expected]
    assert_same(decode(expected, batch.schema[0]), batch)


def test_int64_is_stored_as_int32_in_just_the_rows_that_fit():
    batch = Batch({"x": np.array([2**31 - 1, 2**31, -(2**31), -(2**31) - 1])})
    parse = generated("classic").TensorProtos.FromString
    tensors = [parse(bytes(value)).protos[0] for value in tensorprotos.encode(batch)]
    assert [tensor.data_type for tensor in tensors] == [2, 10, 2, 10]
    assert [(t.int32_data or t.int64_data)[0] for t in tensors] == batch["x"].tolist()


def test_text_nulls_and_compact_arrays_as_other_readers_see_them():
    batch = Batch({"s": ["é"], "b": [b"\0"], "n": [None], "x": np.array([[1, 258]], np.int16)})
    assert tensorprotos.encode(batch, compact=True) == [
        record(
            {"data_type": 4, "string_data": ["é".encode()]},
            {"data_type": 4, "string_data": [b"\0"]},
            {},
            {"dims": [2, 2], "data_type": 3, "byte_data": b"\x01\x00\x02\x01"},
        )
    ]


@pytest.mark.parametrize("seed", range(60))
def test_any_schema_comes_back_to_the_bit(seed):
    rng = np.random.default_rng(seed)
    columns = [random_column(rng, f"c{n}", optional=0.25) for n in range(4)]
    columns.append(Column("words", "string", (-1,)))
    columns.append(Column("list", "records", fields=Schema(columns[:2]), optional=seed % 3 == 0))
    batch, compact = random_batch(rng, columns, 7), seed % 2 == 0
    records = list(map(bytes, tensorprotos.encode(batch, compact=compact)))
    decoder = tensorprotos.Decoder(batch.schema)
    assert_same(decoder.decode(records, batch.schema.names), batch)
    rows = [decoder.decode_row(value, batch.schema.names) for value in records]
    assert_same(Batch.from_rows(rows, batch.schema), batch)


@pytest.mark.parametrize("dtype", ["float32", "int32", "float64", "int64"])
def test_unpacked_and_split_fields_decode_in_order(dtype):
    classic = generated("classic")
    number, field = STORED[dtype]
    pieces = [
        classic.UnpackedTensor(dims=[2, 3], data_type=number, **{field: [1, -2]}),
        classic.TensorProto(**{field: [300]}),
        classic.UnpackedTensor(**{field: [4]}),
        classic.TensorProto(**{field: [5, 6]}),
    ]
    tensor = b"".join(piece.SerializeToString() for piece in pieces)
    found = decode(classic.Serialized(protos=[tensor]).SerializeToString())["tensor_0"][0]
    assert (found.dtype, found.tolist()) == (dtype, [[1, -2, 300], [4, 5, 6]])


def test_caffe2_tensors_are_not_taken_for_classic_ones():
    value = record(
        {"dims": [2], "data_type": 13, "double_data": [1.5, 2.5], "name": "8letters"},
        {"data_type": 10, "int64_data": [2**40], "name": "odd"},
        {"dims": [1], "float_data": [3]},
        {"dims": [1, 2], "data_type": 3, "byte_data": b"\x01\xff"},
        {"dims": [1], "data_type": 4, "string_data": [b"\xff\xd8"]},
        {"dims": [2], "data_type": 9, "storage_type": 2, "raw_data": b"\x01\x00\xff\xff"},
        {"dims": [0], "data_type": 13, "name": "8letters"},
        schema="caffe2",
    )
    expected = Batch(
        {
            "tensor_0": np.array([[1.5, 2.5]]),
            "tensor_1": np.array([2**40]),
            "tensor_2": np.array([[3]], np.float32),
            "tensor_3": np.array([[[1, 255]]], np.uint8),
            "tensor_4": [b"\xff\xd8"],
            "tensor_5": np.array([[1, -1]], np.int16),
            "tensor_6": np.empty((1, 0)),
        }
    )
    assert_same(decode(value), expected)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"dims": [3], "data_type": 1, "float_data": [1, 2]},
            "call for 3 values, but the tensor has 2",
        ),
        ({"dims": [1], "data_type": 2, "int32_data": [1, 2]}, "call for 1 values"),
        ({"dims": [1], "data_type": 6, "int32_data": [256]}, "256 is stored as a uint8"),
        ({"dims": [-1], "data_type": 1}, "dims"),
        ({"dims": [2**40, 2**40], "data_type": 1}, "limit"),
    ],
)
def test_dims_and_values_that_disagree_are_refused(fields, cause):
    with pytest.raises(TensorDBError, match=cause):
        decode(record(fields))


def test_a_record_too_long_for_protobuf_is_over_a_limit(monkeypatch):
    monkeypatch.setattr("tensordb.codecs.protos.messages.LONGEST_MESSAGE", 100)
    monkeypatch.setattr("tensordb.codecs.tensorprotos.encoding._LARGEST_RECORD", 100)
    halves = Batch({name: np.zeros((1, 20), "f4") for name in "ab"})
    with pytest.raises(TensorDBError) as writing:
        tensorprotos.encode(halves)
    with pytest.raises(TensorDBError) as reading:
        decode(record({"dims": [40], "data_type": 1, "float_data": [0] * 40}))
    assert writing.value.kind == reading.value.kind == "over a limit"


def test_one_rows_surplus_does_not_fill_the_next_rows_lack():
    records = [
        record({"dims": [2], "data_type": 2, "int32_data": data}) for data in ([1, 2, 3], [4])
    ]
    with pytest.raises(TensorDBError, match="call for 2 values"):
        tensorprotos.Decoder(Schema(["x=int32[2]"])).decode(records, ["x"])


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if "int" in dtype])
def test_varints_across_blocks_agree_with_protobuf(dtype):
    values = random_elements(np.random.default_rng(2), dtype, (270_000,))
    encoded = varints.encode(values, np.array([0]))[0].tobytes()
    message = generated("classic").TensorProto(int64_data=values.astype(np.int64).tolist())
    assert message.SerializeToString().endswith(encoded)
    np.testing.assert_array_equal(varints.decode(encoded, dtype), values)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "uint64"])
def test_each_rows_varints_are_found_across_blocks(dtype):
    rng = np.random.default_rng(3)
    values = random_elements(rng, dtype, (270_000,))
    offsets = np.sort([0, 0, 1 << 16, 1 << 18, 270_000, 270_000, *rng.integers(270_000, size=20)])
    data, places = varints.encode(values, offsets)
    for row in range(len(offsets) - 1):
        found = varints.decode(data[places[row] : places[row + 1]], dtype)
        np.testing.assert_array_equal(found, values[offsets[row] : offsets[row + 1]])
    sizes, counts = np.diff(places).tolist(), np.diff(offsets).tolist()
    np.testing.assert_array_equal(varints.decode_rows(data, sizes, counts, dtype), values)
    assert varints.decode_rows(data, sizes, counts[::-1], dtype) is None


@pytest.mark.parametrize("bits", [7, 8, 14, 15, 21, 22, 28, 29])
def test_varints_of_each_width_agree_with_protobuf(bits):
    rng = np.random.default_rng(bits)
    values = np.append(
        rng.integers(1 << bits, size=3000) >> rng.integers(bits, size=3000), 2**bits - 1
    )
    encoded = varints.encode(values, np.array([0]))[0].tobytes()
    message = generated("classic").TensorProto(int64_data=values.tolist())
    assert message.SerializeToString() == b"\x42" + varints.encode_one(len(encoded)) + encoded
    np.testing.assert_array_equal(varints.decode(encoded, np.int32), values)


@pytest.mark.parametrize("length", [1, 2000, 200_000])
@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (b"\x80", "cut short"),
        (b"\x80" * 11 + b"\x01", "runs on"),
        (b"\x85\x80\x80\x80\x10", "4294967301 is stored as a int32"),
    ],
)
def test_damaged_varints_are_refused_at_any_length(length, ending, cause):
    data = b"\x81\x01" * length + ending
    with pytest.raises(TensorDBError, match=cause):
        varints.decode(data, np.int32)
    value = wire.serialize(wire.INT32, [length + 1], [data])
    with pytest.raises(TensorDBError, match=cause):
        tensorprotos.Decoder(Schema(["x=int32[-1]"])).decode_row(value, ["x"])


@pytest.mark.parametrize("repeats", [1, 1000, 50_000])
@pytest.mark.parametrize("true", [2, 256, -1])
def test_any_number_but_zero_is_a_true_bool(true, repeats):
    value = record({"dims": [2 * repeats], "data_type": 5, "int32_data": [0, true] * repeats})
    assert decode(value)["tensor_0"].view(np.uint8).tolist() == [[0, 1] * repeats]


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except TensorDBError as error:
        return error.cause


@pytest.mark.parametrize("seed", range(40))
def test_the_quick_paths_give_what_protobuf_does_whatever_the_damage(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    batch = random_batch(rng, [random_column(rng, f"c{n}") for n in range(seed % 3 + 1)], 4)
    valid, names = list(map(bytes, tensorprotos.encode(batch))), batch.schema.names
    records = []
    for value in map(bytearray, valid * 40):
        value[rng.integers(len(value))] = rng.choice([0, 1, 2, 10, 0x80, rng.integers(256)])
        records.append(bytes(value))
    quick = tensorprotos.Decoder(batch.schema)
    assert_same(quick.decode(valid, names), batch)
    batches = [outcome(quick.decode, [valid[0], value], names) for value in records]
    rows = [outcome(quick.decode_row, value, names) for value in records]

    monkeypatch.setattr("tensordb.codecs.tensorprotos.framing._walk", lambda record: None)
    monkeypatch.setattr("tensordb.codecs.tensorprotos.decoding._decode_together", lambda *_: None)
    plain = tensorprotos.Decoder(batch.schema)
    for value, found, row in zip(records, batches, rows, strict=True):
        expected = outcome(plain.decode, [valid[0], value], names)
        if isinstance(expected, str):
            assert found == row == expected
        else:
            assert_same(found, expected)
            assert_same(Batch.from_rows([row], batch.schema), expected[1:])


def joined(records):
    sizes = np.array(list(map(len, records)))
    return Spans.between(np.frombuffer(b"".join(records), np.uint8), offsets_of(sizes))


@pytest.mark.parametrize("shape", ["2,3", "-1,-1"])
@pytest.mark.parametrize("dtype", STORED)
def test_records_in_one_buffer_give_what_they_give_apart_whatever_the_damage(dtype, shape):
    rng = np.random.default_rng(len(dtype))
    columns = {"x": random_elements(rng, dtype, (6, 2, 3)), "label": np.arange(6) * 50}
    batch = Batch(columns, Schema([f"x={dtype}[{shape}]", "label=int64"]))
    valid, names = list(map(bytes, tensorprotos.encode(batch))), batch.schema.names
    decoder = tensorprotos.Decoder(batch.schema)
    assert_same(decoder.decode_joined(joined(valid), names), batch)
    for row in rng.integers(len(valid), size=200):
        records = list(map(bytearray, valid))
        records[row][rng.integers(len(valid[row]))] = rng.choice([0, 1, 0x80, rng.integers(256)])
        records = list(map(bytes, records))
        found = outcome(decoder.decode_joined, joined(records), names)
        expected = outcome(tensorprotos.Decoder(batch.schema).decode, records, names)
        if isinstance(found, str):
            assert found == expected
        elif found is not None:
            assert_same(found, expected)


def test_records_of_one_length_may_have_their_tensors_at_different_places():
    batch = Batch({"a": np.array([[1, 300], [1, 2]] * 3), "b": np.array([[3, 4], [3, 400]] * 3)})
    records = list(map(bytes, tensorprotos.encode(batch)))
    assert len(set(map(len, records))) == 1
    found = tensorprotos.Decoder(batch.schema).decode_joined(joined(records), ["b", "a"])
    assert_same(found, batch.select(["b", "a"]))


def test_usual_records_are_cut_up_without_protobuf(monkeypatch):
    batch = Batch({"ids": [[1, 300], [5], [70_000] * 200], "jpeg": [b"a", b"bc", bytes(999)]})
    records, decoder = (
        list(map(bytes, tensorprotos.encode(batch))),
        tensorprotos.Decoder(batch.schema),
    )
    parsed, parse = [], wire.parse
    monkeypatch.setattr(wire, "parse", lambda value: parsed.append(bytes(value)) or parse(value))
    assert_same(decoder.decode(records, batch.schema.names), batch)
    assert not set(parsed) & set(records)
