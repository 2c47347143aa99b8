"""Databases as other tools write them, made with py-lmdb and those tools' own encoders."""

import fractions
import io
import json
import pickle
import re
import shlex
import warnings
from contextlib import nullcontext

import lmdb
import msgpack
import numpy as np
import pytest
from PIL import Image

import tensordb
from tensordb.codecs import pictures
from tensordb.core.errors import RecordError, TensorDBWarning
from tensordb.core.wording import for_command_line
from tests.classic import datum, record
from tests.support import assert_same, random_elements

PIXELS = np.arange(3 * 5 * 6, dtype=np.uint8).reshape(3, 5, 6)


@pytest.fixture
def make(tmp_path):
    def build(entries):
        if isinstance(entries, list):
            entries = dict(enumerate(entries))
        path = tmp_path / f"db{len(list(tmp_path.iterdir()))}"
        with (
            lmdb.open(str(path), map_size=1 << 26, sync=False) as env,
            env.begin(write=True) as txn,
        ):
            for key, value in entries.items():
                txn.put(key if isinstance(key, bytes) else str(key).encode(), value)
        return path

    return build


def stored(path):
    with lmdb.open(str(path), readonly=True, lock=False) as env, env.begin() as txn:
        return dict(txn.cursor())


def picture(shade, kind="PNG"):
    file = io.BytesIO()
    Image.new("RGB", (4, 3), (shade, 0, 0)).save(file, kind)
    return file.getvalue()


def load(path, dialect, schema=None, note=None, **options):
    with pytest.warns(TensorDBWarning, match=note) if note else nullcontext():
        dataset = tensordb.open(path, **options)
    assert dataset.source.details()["dialect"] == dialect
    assert schema is None or str(dataset.schema) == schema
    return dataset.load()


def faults(path):
    """What audit() finds, all of which opening tells too."""
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        found = [error.cause for error in tensordb.open(path).source.audit()]
    assert all(any(cause in str(note.message) for note in told) for cause in found)
    return "; ".join(found)


def hint_of(path):
    with for_command_line(), pytest.raises(RecordError) as caught:
        tensordb.open(path).load()
    return shlex.split(re.search(r"--schema (.*)", caught.value.hint)[1])[0]


class TestRealSets:
    @pytest.fixture
    def real(self, shared_data):
        return shared_data / "lmdb"

    def test_caffe(self, real):
        zeros = load(real / "caffe-zeros", "datum", "image=uint8[3,24,32], label=int32")
        assert not zeros["image"].any()
        assert zeros["label"].tolist() == list(range(100))
        schema = "image=uint8[3,84,84], label=int32, key=string"
        frames = load(real / "caffe-game-frames", "datum", schema)
        assert (frames["key"][0], frames["image"][0].sum()) == ("00000000_18.png", 3_701_576)
        assert frames["image"][0, :, 0, 0].tolist() == [255, 176, 128]
        assert frames["label"].tolist() == [1] * 32

    @pytest.mark.parametrize("name", ["caffe-zeros", "caffe-game-frames"])
    def test_caffe_copies_keep_keys_and_values(self, real, cli, tmp_path, name):
        cli.ok("convert", real / name, "-o", tmp_path / "copy", "--to", "lmdb:datum")
        assert list(stored(tmp_path / "copy")) == list(stored(real / name))
        assert_same(load(tmp_path / "copy", "datum"), load(real / name, "datum"))

    def test_ocr(self, real):
        words = load(real / "ocr-words", "ocr", "image=bytes, label=string")
        assert (len(words), words["label"][0], words["label"][4]) == (10, "GRAND", "03/09/2009")
        assert pictures.sniff(words["image"][0]) == "jpg"
        assert pictures.dimensions(words["image"][0]) == (26, 67)
        labels = load(real / "ocr-json-labels", "ocr", "label=string")["label"]
        assert (len(labels), labels[0]) == (10, '{"filename": "1223731.jpg", "text": "GRAND"}')
        lines = load(real / "ocr-text-lines", "ocr", "label=string")["label"]
        assert (len(lines), lines[0]) == (10, "1223731.jpg GRAND\n")
        [cut] = load(real / "ocr-cut-jpeg", "ocr")
        assert (cut["label"], len(cut["image"])) == ("broken", 512)
        with pytest.raises(RecordError, match="truncated"):
            pictures.decode(cut["image"])

    def test_basicsr(self, real):
        batch = load(real / "basicsr-lq", "basicsr", "image=bytes, key=string")
        assert batch["key"].tolist() == ["baboon", "comic"]
        assert list(map(pictures.dimensions, batch["image"])) == [(120, 123), (90, 60)]
        [row] = load(real / "mmagic-lq", "basicsr")
        assert (row["key"], len(row["image"])) == ("baboon", 35_121)
        assert pictures.dimensions(row["image"]) == (120, 125)

    def test_pickles(self, real):
        batch = load(real / "pickle-numpy" / "data.lmdb", "pickle", note="JSON text")
        row = batch[0]
        assert (len(batch), row["energy"], row["origin_file"]) == (100, 1.026, "99.cif")
        assert (row["cart_coords"].dtype, row["cart_coords"].shape) == (np.float64, (15, 3))
        assert json.loads(row["symmetry_dict"])["1"] == "'x, y, z'"
        torch = real / "pickle-torch" / "data.lmdb"
        assert load(torch, "pickle")["pos"].shape == (200, 83, 3)
        values = load(torch, "raw", format="lmdb:raw")["value"]
        assert (len(values), len(values[0])) == (200, 4428)

    def test_letters(self, real):
        batch = load(real / "plain-letters", "raw", "key=string, value=bytes")
        assert ("".join(batch["key"]), b"".join(batch["value"])) == ("0123456789", b"abcdefghij")

    def test_none_has_a_fault(self, real):
        for path in real.glob("*/data.mdb"):
            assert not faults(path.parent)


class TestDatum:
    def test_raw_float_and_encoded(self, make):
        rows = [datum(PIXELS.shape, data=(PIXELS + n).tobytes(), label=n - 1) for n in range(12)]
        batch = load(make(rows), "datum", "image=uint8[3,5,6], label=int32")
        assert batch["image"].tolist() == [(PIXELS + n).tolist() for n in range(12)]
        assert batch["label"].tolist() == list(range(-1, 11))
        rows = [datum((n, 1, 1), float_data=[0.5] * n, encoded=False) for n in (1, 2)]
        batch = load(make(rows), "datum", "image=float32[-1,1,1]")
        assert batch["image"].tolist() == [[[[0.5]]], [[[0.5]], [[0.5]]]]
        path = make({"00000000_a.png": datum(data=picture(1), encoded=True, label=0)})
        batch = load(path, "datum", "image=bytes, label=int32, key=string")
        assert batch["image"][0] == picture(1)

    def test_wide_numbers_need_a_schema(self, make):
        path = make([datum(PIXELS.shape, data=PIXELS.astype("<i8").tobytes())])
        with pytest.warns(TensorDBWarning, match="schema="):
            load(path, "datum", "image=bytes")
        declared = tensordb.open(path, schema=["image=int64[3,5,6]"])
        assert declared[0]["image"].tolist() == PIXELS.tolist()

    def test_a_damaged_row_is_named_and_skipped(self, make, cli):
        good = datum(PIXELS.shape, data=PIXELS.tobytes(), label=1)
        path = make([good, good[:-9], datum(PIXELS.shape, data=b"abc"), good, good])
        assert "row 1 (key '1')" in cli.fails("dump", path)
        assert len(load(path, "datum", note="skipped", on_error="skip")) == 3

    def test_a_row_beyond_the_sample(self, make, monkeypatch):
        monkeypatch.setattr("tensordb.formats.lmdb.dialects.common._SAMPLED_ROWS", 2)
        path = make([datum((1, 1, n), data=bytes(n)) for n in (2, 3, 2)])
        assert tensordb.open(path, schema=[hint_of(path)])[1]["image"].shape == (1, 1, 3)

    @pytest.mark.parametrize("image", [{"data": b"ab"}, {"data": picture(1), "encoded": True}])
    def test_float_data_beside_a_picture_is_a_column(self, make, cli, tmp_path, image):
        shape = () if "encoded" in image else (2, 1, 1)
        path = make(
            {f"{n:08d}": datum(shape, **image, label=n, float_data=[1.5, n]) for n in (0, 1)}
        )
        batch = load(path, "datum")
        assert str(batch.schema["float_data"]) == "float_data=float32[2]"
        assert batch["float_data"].tolist() == [[1.5, 0], [1.5, 1]]
        cli.ok("convert", path, "-o", tmp_path / "copy", "--to", "lmdb:datum", "--read-back")
        assert stored(tmp_path / "copy") == stored(path)

    @pytest.mark.parametrize(
        ("usual", "odd", "name", "value"),
        [
            ({}, datum(float_data=[1.5]), "float_data", [1.5]),
            ({"float_data": [1]}, datum(float_data=[2]), "float_data", [1, 2]),
            ({"label": 1}, datum(label=2), "label", [1, 2]),
        ],
    )
    def test_more_numbers_beyond_the_sample(self, make, monkeypatch, usual, odd, name, value):
        row = datum((1, 1, 1), data=b"a", **usual)
        path = make([row, row + odd, row])
        assert load(path, "datum")[name][1].tolist() == value
        monkeypatch.setattr("tensordb.formats.lmdb.dialects.common._SAMPLED_ROWS", 2)
        assert tensordb.open(path, schema=[hint_of(path)])[1][name].tolist() == value

    def test_the_fields_of_a_fork_are_named(self, make):
        path = make([datum((1, 1, 1), data=b"a") + b"\x40\x07"] * 3)
        load(path, "datum", "image=uint8[1,1,1]", note="field 8 .* left out")

    def test_writes_caffes_bytes(self, tmp_path):
        cases = [
            (PIXELS, datum(PIXELS.shape, data=PIXELS.tobytes(), label=-2)),
            (PIXELS[0], datum((1, 5, 6), data=PIXELS[0].tobytes(), label=-2)),
            (PIXELS.astype("f4"), datum(PIXELS.shape, float_data=PIXELS.ravel(), label=-2)),
            (picture(1), datum(data=picture(1), encoded=True, label=-2)),
        ]
        for number, (image, expected) in enumerate(cases):
            tensordb.write([{"y": -2, "x": image}], tmp_path / str(number), format="lmdb:datum")
            assert stored(tmp_path / str(number)) == {b"00000000": expected}

    def test_round_trips(self, here, cli):
        images = random_elements(np.random.default_rng(0), "float32", (5, 2, 3, 40))
        np.savez("in.npz", image=images, label=np.arange(5))
        cli.ok("convert", "in.npz", "-o", "a", "--to", "lmdb:datum", "--read-back", "--shards", 2)
        assert load("a", "datum")["image"].tobytes() == images.tobytes()
        tensordb.write({"image": images[:2], "key": ["z/1.png", "a"]}, "b", format="lmdb:datum")
        assert load("b", "datum")["key"].tolist() == ["00000000_z/1.png", "00000001_a"]
        assert "--read-back" in cli.fails(
            "convert", "b", "-o", "c", "--to", "lmdb:datum", "--read-back"
        )

    @pytest.mark.parametrize(
        ("row", "hint"),
        [
            ({"image": PIXELS.transpose(1, 2, 0)}, r"transpose\(2, 0, 1\)"),
            ({"image": PIXELS.astype("f8")}, "cast"),
            ({"image": PIXELS.ravel()}, "reshape"),
            ({"image": PIXELS, "name": "a"}, r'columns=\["image", "label"\]'),
            ({"image": PIXELS, "label": 2**31}, "int32"),
            ({"image": b"text"}, "no picture"),
        ],
    )
    def test_refusals(self, tmp_path, row, hint):
        with pytest.raises(tensordb.TensorDBError, match=hint):
            tensordb.write([row], tmp_path / "out", format="lmdb:datum")


class TestTensorProtos:
    @pytest.mark.parametrize(
        ("number", "field", "layout"),
        [(2, "int32_data", "int32"), (1, "float_data", "float32"), (10, "int64_data", "int64")],
    )
    def test_a_list_without_dims(self, make, number, field, layout):
        def rows(*lists):
            return [record({"data_type": number, field: v}, schema="caffe2") for v in lists]

        batch = load(make(rows(*[[0, 7, 9]] * 3)), "tensorprotos", f"tensor_0={layout}[3]")
        assert batch["tensor_0"].tolist() == [[0, 7, 9]] * 3
        lists = [[300], [1, 2], [], [4]]
        batch = load(make(rows(*lists)), "tensorprotos", f"tensor_0={layout}[-1]")
        assert batch["tensor_0"].tolist() == lists

    def test_bytes_and_strings_without_dims(self, make):
        texts = {"data_type": 4, "string_data": [b"a", b"b"]}
        path = make([record({"data_type": 3, "byte_data": b"abc"}, texts, schema="caffe2")])
        [row] = load(path, "tensorprotos", "tensor_0=uint8[3], tensor_1=string[2]")
        assert (row["tensor_0"].tobytes(), row["tensor_1"].tolist()) == (b"abc", ["a", "b"])

    def test_a_list_without_dims_beyond_the_sample(self, make, monkeypatch):
        monkeypatch.setattr("tensordb.formats.lmdb.dialects.tensorprotos._SAMPLED_ROWS", 2)
        lists = [[300], [1, 2], [3]]
        path = make([record({"data_type": 2, "int32_data": v}) for v in lists])
        assert tensordb.open(path, schema=[hint_of(path)]).load()["tensor_0"].tolist() == lists

    def test_fields_that_are_not_read_are_named(self, make):
        value = record({"data_type": 2, "int32_data": [1], "float_data": [2]}) + b"\x10\x01"
        load(make([value]), "tensorprotos", note="left out: field 2, float_data of tensor 0")


class TestNumberedKeys:
    def ocr(self, numbers):
        labels = {f"label-{n:09d}": f"文{n}".encode() for n in numbers}
        return labels | {f"image-{n:09d}": picture(n) for n in numbers}

    def test_ocr_counts(self, make):
        entries = self.ocr([1, 2, 3])
        path = make(entries | {"num-samples": b"3"})
        assert load(path, "ocr").to_rows()[2] == {"image": picture(3), "label": "文3"}
        assert not faults(path)
        assert "'num-samples' is missing" in faults(make(entries))
        assert "says 5, but it has 3 rows" in faults(make(entries | {"num-samples": b"5"}))

    def test_ocr_gaps(self, make):
        entries = self.ocr([1, 2, 7]) | {"num-samples": b"3"}
        del entries["image-000000002"]
        path = make(entries)
        batch = load(path, "ocr", "image=bytes?, label=string, key=string", note="is missing")
        assert batch["image"].tolist() == [picture(1), None, picture(7)]
        assert "image is missing in 1 row" in faults(path)

    def test_textzoom(self, make):
        entries = {"image_hr-000000001": picture(1), "image_lr-000000001": picture(2)}
        path = make(entries | {"label-000000001": b"\xff", "num-samples": b"1"})
        with pytest.raises(RecordError, match='schema="label=bytes"'):
            load(path, "ocr", "image_hr=bytes, image_lr=bytes, label=string")
        assert tensordb.open(path, schema=["label=bytes"])[0]["label"] == b"\xff"

    @pytest.mark.parametrize(
        ("prefixes", "names"),
        [
            (["256-"], ["image"]),
            (["128-", "1024-"], ["image_128", "image_1024"]),
            (["hr_128_", "lr_16_", "sr_16_128_"], ["hr_128", "lr_16", "sr_16_128"]),
        ],
    )
    def test_stylegan2(self, make, prefixes, names):
        entries = {
            f"{prefix}{n:05d}": picture(10 * at + n)
            for at, prefix in enumerate(prefixes)
            for n in range(3)
        }
        path = make(entries | {"length": b"3"})
        batch = load(path, "stylegan2", ", ".join(f"{name}=bytes" for name in names))
        for at, name in enumerate(names):
            assert batch[name].tolist() == [picture(10 * at + n) for n in range(3)]
        assert not faults(path)
        assert "'length' is missing" in faults(make(entries))


class TestPictures:
    def test_a_picture_under_each_key(self, make):
        path = make({"ff01": picture(1, "WEBP"), "0a": picture(2, "JPEG"), "length": b"2"})
        batch = load(path, "images", "image=bytes, key=string")
        assert batch.to_rows()[1] == {"image": picture(1, "WEBP"), "key": "ff01"}
        assert_same(load(path, "images", format="lmdb:lsun"), batch)
        load(make([picture(1)]), "images", "image=bytes")

    def test_basicsr_follows_its_listing(self, make):
        path = make({"a.1": picture(1), "b c": picture(2)})
        (path / "meta_info.txt").write_text("b c.png (9,9,3) 1\na.1.png (9,9,3) 1\n")
        assert load(path, "basicsr")["key"].tolist() == ["b c", "a.1"]
        (path / "meta_info.txt").write_text("b c.png (9,9,3)\r\na.1.png (9,9,3)", "utf-8-sig")
        assert load(path, "basicsr")["key"].tolist() == ["b c", "a.1"]
        (path / "meta_info.txt").write_text("gone.png (9,9,3) 1\n")
        assert "'gone' is not in the database" in faults(path)

    def test_older_basicsr(self, make, cli):
        hwc = PIXELS.transpose(1, 2, 0)
        with_meta = make({"a": hwc.tobytes(), "a.meta": b"5, 6, 3"})
        path = make({"a": hwc.tobytes()})
        (path / "meta_info.pkl").write_bytes(pickle.dumps({"keys": ["a"], "resolution": ["3_5_6"]}))
        for each in (with_meta, path):
            batch = load(each, "basicsr", "image=uint8[5,6,3], key=string")
            assert batch["image"].tolist() == [hwc.tolist()]
        (path / "meta_info.pkl").write_bytes(pickle.dumps(fractions.Fraction(1)))
        assert "fractions.Fraction" in cli.fails("inspect", path)


def packed_array(array):
    return {b"nd": True, b"type": array.dtype.str, b"shape": array.shape, b"data": array.tobytes()}


ENCODERS = [
    *(("pickle", lambda value, p=protocol: pickle.dumps(value, p)) for protocol in range(2, 6)),
    ("msgpack", lambda value: msgpack.packb(value, default=packed_array)),
]


@pytest.mark.parametrize(("dialect", "dumps"), ENCODERS)
class TestSerialized:
    def test_dicts(self, make, dialect, dumps):
        rows = [{"x": PIXELS[:, :n], "meta": {"n": n, "tags": ["a"] * n}} for n in range(5)]
        rows[3]["note"] = "rare"
        path = make(dict(enumerate(map(dumps, rows))) | {"length": dumps(5)})
        schema = "x=uint8[3,-1,6], meta.n=int64, meta.tags=string[-1], note=string?"
        assert_same(load(path, dialect, schema), tensordb.Batch.from_rows(rows))
        assert not faults(path)

    def test_tuples_and_bookkeeping(self, make, dialect, dumps):
        entries = {key: dumps((picture(n), n)) for n, key in enumerate([b"b", b"a"])}
        path = make(entries | {"__keys__": dumps(list(entries)), "__len__": dumps(3)})
        batch = load(path, dialect, "image=bytes, label=int64, key=string", note="says 3")
        assert batch.to_rows()[0] == {"image": picture(0), "label": 0, "key": "b"}
        assert faults(path) == "the count key '__len__' says 3, but it has 2 rows"
        load(make([dumps(["a", 1.5])]), dialect, "field_0=string, field_1=float64")
        load(make([dumps([1, 2]), dumps([3, 4])]), dialect, "value=int64[2]")

    def test_what_fits_no_column_is_json(self, make, dialect, dumps):
        rows = [{"uneven": [[1], [2, 3]], "table": {1: "a"}, "mixed": m} for m in (1, {"a": 2})]
        with pytest.warns(TensorDBWarning, match="JSON text.*uneven, table, mixed"):
            batch = load(make(list(map(dumps, rows))), dialect)
        assert list(batch.to_rows()[1].values()) == ["[[1], [2, 3]]", '{"1": "a"}', '{"a": 2}']

    @pytest.mark.parametrize(
        ("odd", "name", "value"),
        [
            ({"x": [1, 2, 3]}, "x", [1, 2, 3]),
            ({"x": [0.5, 1]}, "x", [0.5, 1]),
            ({"x": "text"}, "x", '"text"'),
            ({}, "x", None),
            ({"x": [1, 2], "y": {"z": 1}}, "y", '{"z": 1}'),
            ({"x": [1, 2], "y": 5}, "y", 5),
        ],
    )
    def test_the_hint_for_a_row_beyond_the_sample(
        self, make, monkeypatch, dialect, dumps, odd, name, value
    ):
        monkeypatch.setattr("tensordb.formats.lmdb.dialects.common._SAMPLED_ROWS", 2)
        path = make([dumps(row) for row in ({"x": [1, 2]}, odd, {"x": [3, 4]})])
        cured = tensordb.open(path, schema=[hint_of(path)]).load()[name][1]
        assert np.asarray(cured).tolist() == value


def test_refused_pickles_are_named(make, cli):
    foreign = pickle.dumps({"x": fractions.Fraction(1, 2)})
    path = make([pickle.dumps({"x": 1}), foreign])
    assert re.search(r"row 1 .*fractions\.Fraction", cli.fails("dump", path))
    assert load(path, "pickle", note="skipped", on_error="skip")["x"].tolist() == [1]
    listing = pickle.dumps(fractions.Fraction(1, 2))
    assert "fractions.Fraction" in faults(make({0: pickle.dumps(1), "__keys__": listing}))


class Declined:
    def __reduce__(self):
        return np.ndarray, ((1,),)


def doubled(times):
    return [doubled(times - 1)] * 2 if times else [1]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


PLAIN = pickle.dumps({"x": 1})


@pytest.mark.parametrize(
    ("good", "bad", "kind"),
    [
        (PLAIN, pickle.dumps(fractions.Fraction(1)), "unsupported"),
        (PLAIN, pickle.dumps(Declined()), "unsupported"),
        (PLAIN, b"\x80\x02K\x01Q.", "unsupported"),  # A persistent id.
        (PLAIN, PLAIN + PLAIN, "unsupported"),
        (PLAIN, pickle.dumps({"x": 1, b"x": 2}), "unsupported"),
        (PLAIN, pickle.dumps(nested(40)), "over a limit"),
        (PLAIN, pickle.dumps(doubled(25)), "over a limit"),
        (PLAIN, b"\x80\x02\xff.", "damaged"),
        (msgpack.packb({"x": 1}), msgpack.packb(nested(40)), "over a limit"),
        (datum((1, 1, 1), data=b"a"), datum((1, 1, 200), data=bytes(200)), "over a limit"),
        (
            record({"dims": [1], "data_type": 1, "float_data": [1]}),
            record({"dims": [1] * 17, "data_type": 1, "float_data": [1]}),
            "over a limit",
        ),
    ],
    ids=range(11),
)
def test_an_error_has_the_same_kind_on_opening_and_in_a_row(make, monkeypatch, good, bad, kind):
    monkeypatch.setenv("TENSORDB_MAX_ELEMENTS", "100")
    with pytest.raises(tensordb.TensorDBError) as caught:
        tensordb.open(path := make([bad, bad]))
    assert (caught.value.kind, caught.value.path) == (kind, str(path))
    dataset = tensordb.open(make([good, bad, good]))
    with pytest.raises(tensordb.TensorDBError) as caught:
        dataset.load()
    assert (caught.value.kind, caught.value.row, caught.value.key) == (kind, 1, "1")


def test_bookkeeping_that_is_declined_is_not_called_damaged(make):
    path = make({0: PLAIN, "__keys__": pickle.dumps(range(1))})
    with pytest.warns(TensorDBWarning, match="builtins.range"):
        assert [error.kind for error in tensordb.open(path).source.audit()] == ["unsupported"]


def test_a_field_called_key_does_not_hide_the_keys_in_silence(make):
    load(make({"a": pickle.dumps({"key": "a"})}), "pickle", "key=string")
    load(make({"a": pickle.dumps({"key": "C major"})}), "pickle", note="own keys are in no column")


def test_unsupported_dtypes_are_left_out(make):
    path = make([pickle.dumps({"x": 1, "when": np.zeros(2, "M8[s]")})])
    with pytest.warns(TensorDBWarning, match="'when' is left out"):
        load(path, "pickle", "x=int64")


def test_pyarrow_serialize_is_named(make, cli):
    pyarrow = pytest.importorskip("pyarrow")
    value = bytes(16) + pyarrow.schema([("list", pyarrow.int64())]).serialize().to_pybytes()
    path = make([value])
    assert "pyarrow.serialize" in cli.fails("inspect", path)
    assert load(path, "raw", format="lmdb:raw")["value"][0] == value


def test_raw(make):
    assert len(load(make({}), "raw", "key=string, value=bytes")) == 0
    batch = load(make({b"\xfe": b"", b"\xff": b"1", rb"\xff": b"2", rb"\x5cxff": b"3"}), "raw")
    assert batch["key"].tolist() == [r"\x5cx5cxff", r"\x5cxff", r"\xfe", r"\xff"]
    assert batch["value"].tolist() == [b"3", b"2", b"", b"1"]


@pytest.mark.parametrize(
    "dialect", ["datum", "ocr", "basicsr", "stylegan2", "images", "msgpack", "pickle"]
)
def test_a_wrong_dialect_says_so(make, cli, dialect):
    message = cli.fails("inspect", make([b"some text"]), "--from", f"lmdb:{dialect}")
    assert f"not in the {dialect} dialect" in message
