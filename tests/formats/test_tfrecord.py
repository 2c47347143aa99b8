import contextlib
import gzip
import zlib

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from tensordb.codecs.protos.messages import message_class
from tensordb.core.errors import FormatError, RecordError, SchemaError, TensorDBError
from tensordb.core.schema import Column
from tensordb.formats.tfrecord import wire
from tensordb.formats.tfrecord.examples import decode_column
from tensordb.formats.tfrecord.framing import masked_crc
from tests.formats.dataset_samples import (
    blobs,
    example,
    field,
    find,
    floats,
    framed,
    ints,
    read,
)


def outcomes(source):
    """Each row's `n`, or None for a bad row."""
    for row in range(len(source)):
        try:
            yield int(read(source, [row])["n"][0])
        except RecordError as error:
            assert f"row {row}" in str(error)
            yield None


@pytest.fixture
def path(tmp_path):
    return tmp_path / "train-00000-of-00001"


def test_the_checksum_is_masked_crc32c():
    assert masked_crc(bytes(8)) == 0x07980329


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_schema_and_values(path, pack):
    bits = np.random.default_rng(0).integers(0, 1 << 32, (3000, 3), dtype=np.uint32)
    bits[0] = 0x7F800001, 0xFFC01234, 0x80000000
    records = [
        example(
            n=ints(-row),
            x=floats(bits[row]),
            tokens=ints(*range(126, 126 + row % 4)),
            name=blobs(b"%d" % row),
            **({"late": blobs(b"a", b"")} if row == 2999 else {}),
        )
        for row in range(3000)
    ]
    path.write_bytes(pack(framed(records)))
    source = find(path)
    assert str(source.schema) == (
        "late=bytes[2]?, n=int64, name=bytes, tokens=int64[-1], x=float32[3]"
    )
    assert read(source)["x"].tobytes() == bits.tobytes()
    batch = read(find(path), [2999, 2048])
    assert batch["n"].tolist() == [-2999, -2048]
    assert batch["name"].tolist() == [b"2999", b"2048"]
    assert batch["tokens"].tolist() == [[126, 127, 128], []]
    assert batch["late"][0].tolist() == [b"a", b""] and batch["late"][1] is None


def test_unpacked_lists(path):
    path.write_bytes(framed([example(n=field(3, b"\x08\x05\x08\x07"))]))
    assert read(find(path))["n"].tolist() == [[5, 7]]


def test_a_declared_schema(path):
    pixels = blobs(bytes(range(6)))
    path.write_bytes(framed([example(n=ints(1, 2, 3, 400), s=blobs("é".encode()), image=pixels)]))
    batch = read(find(path, ["n=int32[2,-1]", "s=string", "image=uint8[2,3]"]))
    assert batch["n"].dtype == np.int32 and batch["n"].tolist() == [[[1, 2], [3, 400]]]
    assert batch["s"].tolist() == ["é"]
    assert batch["image"].tolist() == [[[0, 1, 2], [3, 4, 5]]]
    for misfit in ("n=uint8[4]", "n=int64[3]", "image=float32[-1]"):
        with pytest.raises(RecordError, match="row 0"):
            read(find(path, [misfit]))
    with pytest.raises(SchemaError):
        find(path, ["n=string"])


def test_each_kind_of_damage_costs_one_row(path):
    frames = [bytearray(framed([example(n=ints(row))])) for row in range(10)]
    frames[1][-1] ^= 1
    frames[3][1] ^= 1
    frames[5] = framed([b"\xff\xff"])
    frames[7] = framed([example(n=blobs(b"7"))])
    path.write_bytes(b"".join(frames)[:-2])
    assert list(outcomes(find(path))) == [0, None, 2, None, 4, None, 6, None, 8, None]
    assert list(outcomes(find(path, checksums=False)))[:3] == [0, 1, 2]


def test_sequence_examples_are_refused(path):
    path.write_bytes(framed([example(n=ints(1)) + field(2, field(1, b""))]))
    with pytest.raises(FormatError, match="SequenceExample"):
        find(path)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_no_flipped_bit_reads_as_other_data(tmp_path, pack):
    data = pack(framed([example(n=ints(row)) for row in range(5)]))
    for place in range(len(data)):
        changed = bytearray(data)
        changed[place] ^= 1 << place % 8
        (tmp_path / "a.tfrecord").write_bytes(changed)
        try:
            rows = list(outcomes(find(tmp_path / "a.tfrecord")))
        except TensorDBError:
            continue
        assert None in rows or rows == [0, 1, 2, 3, 4]


def test_opening_tells_of_a_cut(path):
    whole = framed([example(n=ints(n)) for n in range(3)])
    path.write_bytes(whole[:-2])
    assert find(path).details()["unreadable_rows"] == 1


@pytest.mark.parametrize("level", [0, 1, 6, 9])
@pytest.mark.parametrize("name", ["x.tfrecord.zz", "x.tfrecord", "part-0"])
def test_zlib_under_any_name(tmp_path, name, level):
    data = framed([example(n=ints(n)) for n in range(3)])
    (tmp_path / name).write_bytes(zlib.compress(data, level))
    source = find(tmp_path / name)
    assert list(outcomes(source)) == [0, 1, 2]
    assert source.details() == {"compression": "zlib"}


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_compressed_streams_may_follow_one_another(path, pack):
    zeros = example(n=ints(1), pad=blobs(bytes(1 << 20)))
    path.write_bytes(pack(framed([example(n=ints(0))])) + pack(framed([zeros])) + bytes(9))
    assert list(outcomes(find(path))) == [0, 1]
    path.write_bytes(path.read_bytes() + b"junk")
    assert list(outcomes(find(path))) == [0, 1, None]


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_file_that_is_cut_anywhere_has_a_bad_row(tmp_path, pack):
    data = pack(framed([example(n=ints(row)) for row in range(5)]))
    for size in range(1, len(data)):
        (tmp_path / "a.tfrecord").write_bytes(data[:size])
        with contextlib.suppress(FormatError):
            assert None in outcomes(find(tmp_path / "a.tfrecord"))


def test_a_sequence_example_is_unsupported_and_not_damaged(path):
    path.write_bytes(framed([field(2, field(1, field(1, b"steps")))]))
    with pytest.raises(FormatError, match="SequenceExample") as caught:
        find(path)
    assert caught.value.kind == "unsupported"


def protobuf_features(record):
    """What protobuf finds in a record: each feature's values, or None if it is a bad row."""
    try:
        parsed = message_class("tensordb.example.Example").FromString(record)
    except (DecodeError, UnicodeDecodeError):
        return None
    features = parsed.features.feature
    if parsed.feature_lists or not parsed.HasField("features") or "" in features:
        return None
    kinds = {name: features[name].WhichOneof("kind") for name in features}
    return {
        name: kind and list(getattr(features[name], kind).value) for name, kind in kinds.items()
    }


def our_features(features, row):
    found = {}
    for at in np.flatnonzero(features.rows == row):
        name, dtype = features.names[at].decode(), wire.DTYPES.get(features.kinds[at])
        found[name] = None
        if dtype:
            [value] = decode_column(features, np.array([row]), dtype, Column(name, dtype, (-1,)))
            found[name] = (value.view("u4") if dtype == "float32" else value).tolist()
    return found


def test_changed_records_are_read_as_protobuf_reads_them():
    random = np.random.default_rng(0)
    valid = [
        example(a=ints(1, -2, 300), b=blobs(b"x", b"", bytes(130)), c=floats(np.ones(2, "f4"))),
        example(a=ints(), b=b"", c=field(3, field(1, b"\1") * 2)),
        example(a=ints(1)) + example(b=blobs(b"y"), a=ints(2)),
    ]
    records = list(valid)
    for _ in range(2000):
        record = bytearray(valid[random.integers(len(valid))])
        place = random.integers(len(record) if random.random() < 0.3 else 30) % len(record)
        byte = random.choice([0, 1, 2, 0x08, 0x0A, 0x12, 0x1A, 0x61, 0x62, 0x80, 0xFF])
        record[place : place + random.choice([0, 1, 1, 1, 2])] = [byte]
        records.append(bytes(record))
    features, errors = wire.parse(records)
    assert 100 < len(errors) < len(records) - 100
    for row, record in enumerate(records):
        try:
            found = None if row in errors else our_features(features, row)
        except RecordError:
            found = None
        assert found == protobuf_features(record), record
