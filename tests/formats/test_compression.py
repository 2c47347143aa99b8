import gzip
import io
import json
import random
import shutil
import subprocess
from contextlib import closing

import numpy as np
import pytest

import tensordb
from tensordb.codecs import pictures
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, LimitError, TensorDBError, UsageError
from tensordb.core.options import Options
from tensordb.formats.contract import Format
from tensordb.formats.csv.format import Csv
from tensordb.formats.jsonl.format import JsonLines
from tensordb.formats.registry import check_writable
from tensordb.formats.sink import OutputSpec
from tensordb.io.compression import _zstd
from tests.formats.dataset_samples import write_mnist
from tests.support import assert_same

zstd = _zstd()
ROWS = Batch({"n": list(range(50)), "text": ["é, a", "b"] * 25})
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 4, "height": 4}],
    "annotations": [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 1, 1]}],
    "categories": [{"id": 1, "name": "cat"}],
}
TEXTS = {
    "a.csv": b"n,text\n1,x\n2,y\n",
    "a.tsv": b"n\ttext\n1\tx,y\n",
    "a.jsonl": b'{"n": 1}\n{"n": 2}\n',
    "a.json": b'[{"n": 1},\n{"n": 2}]',
    "a.txt": b"one line\nand another\n",
    "coco.json": json.dumps(COCO).encode(),
}


def zstd_compress(data):
    return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})


def skippable(data):
    return b"\x5a\x2a\x4d\x18" + len(data).to_bytes(4, "little") + data


def program(command, data):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    return subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout


def noise(rows):
    """Lines that compress so badly that one Zstandard block is longer than a probe's head."""
    generator = random.Random(0)
    return ["".join(generator.choices(list(map(chr, range(48, 91))), k=200)) for _ in range(rows)]


def as_jsonl(texts):
    return "".join(f"{json.dumps({'text': text})}\n" for text in texts).encode()


PACKS = pytest.mark.parametrize(
    ("suffix", "pack"), [(".gz", gzip.compress), (".zst", zstd_compress)], ids=["gz", "zst"]
)


@PACKS
@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.filterwarnings("ignore:.*pictures")
def test_compressed_text_opens_as_the_plain_text_does(tmp_path, name, suffix, pack):
    (tmp_path / name).write_bytes(TEXTS[name])
    (tmp_path / f"{name}{suffix}").write_bytes(pack(TEXTS[name]))
    assert_same(
        tensordb.open(tmp_path / f"{name}{suffix}").load(), tensordb.open(tmp_path / name).load()
    )


def test_mnist_may_be_compressed_with_zstandard(tmp_path):
    write_mnist(tmp_path)
    expected = tensordb.open(tmp_path).load()
    for path in list(tmp_path.iterdir()):
        path.with_name(f"{path.name}.zst").write_bytes(zstd_compress(path.read_bytes()))
        path.unlink()
    assert_same(tensordb.open(tmp_path).load(), expected)


@pytest.mark.parametrize("command", ["gzip", "zstd", "zstd --no-check", "zstd --long", "pzstd -p2"])
def test_what_the_programs_write_is_read_under_any_name(tmp_path, command):
    texts = noise(1000)
    (tmp_path / "part-0").write_bytes(program(f"{command} -c", as_jsonl(texts)))
    assert tensordb.open(tmp_path / "part-0").load()["text"].tolist() == texts


@pytest.mark.parametrize(("suffix", "command"), [(".gz", "gzip"), (".zst", "zstd")])
@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl"])
@pytest.mark.parametrize("rows", [0, 50])
def test_the_programs_read_what_is_written(tmp_path, name, rows, suffix, command):
    for output in (name, name + suffix):
        tensordb.write(ROWS[:rows], tmp_path / output)
    written = (tmp_path / (name + suffix)).read_bytes()
    assert written
    assert program(f"{command} -dc", written) == (tmp_path / name).read_bytes()


def test_pandas_reads_and_writes_gzip(tmp_path):
    pd = pytest.importorskip("pandas")
    tensordb.write(ROWS, tmp_path / "a.csv.gz")
    pd.read_csv(tmp_path / "a.csv.gz").to_csv(tmp_path / "b.csv.gz", index=False)
    assert_same(tensordb.open(tmp_path / "b.csv.gz").load(), ROWS)


@PACKS
def test_frames_follow_one_another_even_in_mid_line(tmp_path, suffix, pack):
    gap = skippable(bytes(70_000)) if suffix == ".zst" else b""
    pieces = [b"", b'{"n": 1}\n{"', b"", b'n": 2}\n']
    (tmp_path / "a").write_bytes(gap + gap.join(map(pack, pieces)) + gap)
    assert tensordb.open(tmp_path / "a").load()["n"].tolist() == [1, 2]


@PACKS
def test_text_that_is_not_recognised_needs_its_format_named(tmp_path, suffix, pack):
    (tmp_path / f"a.tbl{suffix}").write_bytes(pack(b"1|2\n3|4\n"))
    with pytest.raises(FormatError, match=r"starts with b'1\|2.*name its format"):
        tensordb.open(tmp_path / f"a.tbl{suffix}")
    assert len(tensordb.open(tmp_path / f"a.tbl{suffix}", format="csv:pipe,no-header")) == 2


@PACKS
def test_a_list_of_pictures_may_be_compressed(tmp_path, suffix, pack):
    (tmp_path / "a.png").write_bytes(pictures.encode(np.zeros((2, 2, 3), np.uint8), "png"))
    (tmp_path / f"train.txt{suffix}").write_bytes(pack(b"a.png 3\n"))
    assert tensordb.open(tmp_path / f"train.txt{suffix}").load()["label"].tolist() == [3]


@PACKS
def test_an_empty_shard_has_no_rows(tmp_path, suffix, pack):
    (tmp_path / f"0.csv{suffix}").write_bytes(pack(b""))
    (tmp_path / f"1.csv{suffix}").write_bytes(pack(TEXTS["a.csv"]))
    with pytest.warns(tensordb.TensorDBWarning, match="1 empty file"):
        assert len(tensordb.open(tmp_path / "*")) == 2


@PACKS
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.txt"])
def test_a_file_that_is_cut_anywhere_is_refused(tmp_path, name, suffix, pack):
    path, data = tmp_path / (name + suffix), pack(TEXTS[name])
    for size in range(4, len(data)):
        path.write_bytes(data[:size])
        with pytest.raises(FormatError, match="stream is damaged or truncated") as caught:
            tensordb.open(path)
        assert caught.value.path == str(path)


@PACKS
@pytest.mark.parametrize("rest", ["cut", "junk"])
def test_damage_after_the_first_frame_is_refused(tmp_path, suffix, pack, rest):
    frame = pack(as_jsonl(noise(1000)))
    (tmp_path / "a").write_bytes(frame + (frame[:-1] if rest == "cut" else b"junk"))
    with pytest.raises(FormatError, match="stream is damaged or truncated"):
        tensordb.open(tmp_path / "a")


@pytest.mark.parametrize("suffix", [".gz", ".zst"])
def test_no_flipped_bit_in_an_output_reads_as_other_rows(tmp_path, suffix):
    path = tmp_path / f"a.jsonl{suffix}"
    tensordb.write(ROWS, path)
    data = path.read_bytes()
    for place in range(4, len(data)):
        changed = bytearray(data)
        changed[place] ^= 1 << place % 8
        path.write_bytes(changed)
        try:
            rows = tensordb.open(path).load()
        except TensorDBError:
            continue
        assert_same(rows, ROWS)


@pytest.mark.parametrize("name", ["a.jsonl.zst", "a.json.zst", "a.tfrecord.zst", "a"])
def test_a_huge_window_is_refused_until_the_limit_is_raised(tmp_path, monkeypatch, name):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    (tmp_path / name).write_bytes(compressor.compress(TEXTS["a.jsonl"]) + compressor.flush())
    with pytest.raises(LimitError, match="TENSORDB_MAX_DECOMPRESSED_BYTES=2147483648"):
        tensordb.open(tmp_path / name)
    monkeypatch.setenv("TENSORDB_MAX_DECOMPRESSED_BYTES", "2147483648")
    assert len(tensordb.open(tmp_path / name, format="jsonl")) == 2


@PACKS
@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.json", "a.txt"])
def test_an_endless_line_is_refused_before_its_end(tmp_path, monkeypatch, name, suffix, pack):
    monkeypatch.setenv("TENSORDB_MAX_DECOMPRESSED_BYTES", "1000000")
    (tmp_path / (name + suffix)).write_bytes(pack(b'{"a": "' + b"a" * 5_000_000) + b"junk")
    with pytest.raises(LimitError):
        tensordb.open(tmp_path / (name + suffix))


def test_a_plugin_that_gzips_is_not_given_other_compressions(tmp_path):
    class Zipping(Format):
        name, gzips = "zipping", True
        detect = open = sink = None

    check_writable(Zipping(), tmp_path / "a.gz")
    with pytest.raises(UsageError, match=r"cannot be written as \.zst\. Use \.gz\.$"):
        check_writable(Zipping(), tmp_path / "a.zst")


@pytest.mark.parametrize("format", [Csv(), JsonLines()])
@pytest.mark.parametrize("cuts", [[], [0], [0, 1, 1, 50]])
def test_a_stream_gets_the_bytes_of_a_file(tmp_path, format, cuts):
    rows = Batch({"2024": ROWS["n"], "text": ROWS["text"]})[: max(cuts, default=0)]
    tensordb.write(rows, tmp_path / "a", format.name)
    sink, stream = format.sink(tmp_path, OutputSpec(rows.schema, None), Options()), io.BytesIO()
    with closing(sink.open_stream(stream)) as writer:
        for start, stop in zip([0, *cuts], cuts, strict=False):
            writer.write(sink.encode(rows[start:stop]))
        writer.finish()
    assert stream.getvalue() == (tmp_path / "a").read_bytes()
