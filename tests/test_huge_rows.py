"""A huge row is worked on in blocks: in little memory, and with the result that one block gives."""

import json
import tracemalloc

import numpy as np
import pytest

import tensordb
from tensordb import Column, Schema
from tensordb.codecs import json_pieces, json_values, text_cells
from tensordb.core import arrays
from tensordb.core.errors import RecordError
from tensordb.evaluation.compare import measures
from tensordb.evaluation.metrics import similarity
from tensordb.evaluation.metrics.registry import parse_metrics
from tensordb.evaluation.stitch import pictures
from tensordb.formats.base import text_tables
from tensordb.formats.npy.source import ArrayFile
from tensordb.reports.diff import values
from tests.support import random_batch, tree

pytestmark = pytest.mark.usefixtures("here")


def peak_and_result(job):
    tracemalloc.start()
    try:
        result = job()
        return tracemalloc.get_traced_memory()[1], result
    finally:
        tracemalloc.stop()


@pytest.fixture
def use_small_blocks(monkeypatch):
    def use(elements=2000):
        monkeypatch.setattr(arrays, "BLOCK_ELEMENTS", elements)
        monkeypatch.setattr(similarity, "BLOCK_ELEMENTS", elements)

    return use


def figures(text, result, truth):
    [metric] = parse_metrics([text], ()).values()
    with np.errstate(all="ignore"):
        measured = metric.measure(result, truth)
    metric.add(measured.part)
    return [*measured.rows, metric.value()]


def sides(kind):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 200 if kind == "values" else 2, (2, 211, 199, 3), np.uint8)
    if kind == "scores":
        return rng.random((2, 2, 211, 597), np.float32), truth.reshape(2, 211, -1)
    return truth ^ (rng.random(truth.shape) < 0.2), truth


@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        *((m, "values") for m in ("psnr", "mae", "rmse", "cosine", "pearson", "ssim")),
        ('ssim(window="gaussian")', "values"),
        *((m, "labels") for m in ("accuracy", "f1", "mcc", "miou(2)", "dice", "auc")),
        *((m, "scores") for m in ("top1", "accuracy(ignore=0)", "miou(2)", "dice")),
    ],
)
def test_metrics(use_small_blocks, metric, kind):
    result, truth = sides(kind)
    expected = figures(metric, result, truth)
    use_small_blocks()
    peak, found = peak_and_result(lambda: figures(metric, result, truth))
    assert found == pytest.approx(expected, rel=1e-12)
    assert peak < 1.5 * (result.nbytes + truth.nbytes)


def test_a_probability_in_one_block_rules_out_a_third_class_in_another(use_small_blocks):
    result, truth = np.zeros((2, 1, 5000), np.float32)
    result[0, 0], truth[0, -1] = 0.5, 2
    use_small_blocks()
    with pytest.raises(RecordError, match="one probability"):
        figures("accuracy", result, truth)


def test_compare(use_small_blocks):
    ours, golden = np.random.default_rng(0).random((2, 3, 100_000), np.float32)
    ours[1, 5000] = golden[1, 5000] = -np.inf
    ours[2, 70_000] = np.nan
    expected = measures.measure(ours, golden), measures.same_top_class(ours, golden, 10)
    use_small_blocks()
    peak, found = peak_and_result(lambda: measures.measure(ours, golden))
    np.testing.assert_allclose(found, expected[0], rtol=1e-11)
    assert np.array_equal(measures.same_top_class(ours, golden, 10), expected[1])
    assert peak < ours.nbytes


def test_diff(use_small_blocks):
    rng, column = np.random.default_rng(0), Column("x", "int16", (-1,))
    left = tensordb.Ragged(np.zeros(400_000, np.int16), [[0], [2000], [1], [0], [397_999], [0]])
    right = tensordb.Ragged(left.values.copy(), left.shapes)
    right.values[[1999, 2000, *rng.integers(9000, 400_000, 30)]] = np.arange(32, 0, -1)

    def compare():
        found = values.compare(column, left, column, right, values.Tolerance(atol=2))
        return [each.tolist() for each in vars(found).values()]

    expected = compare()
    use_small_blocks()
    peak, found = peak_and_result(compare)
    assert found == expected
    assert peak < left.values.nbytes


@pytest.fixture
def use_small_pieces(monkeypatch):
    def use(size):
        for module in (json_pieces, text_cells):
            monkeypatch.setattr(module, "PIECE_BYTES", size)
        monkeypatch.setattr(json_values, "_BYTES_AT_ONCE", 1)
        monkeypatch.setattr(json_values, "_BYTES_A_COLUMN", 1)
        for name in ("_HUGE_BATCH", "_APPENDED_BYTES"):
            monkeypatch.setattr(text_tables, name, size)

    return use


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "npz"])
def test_text_is_the_same_in_pieces(cli, here, use_small_pieces, use_small_blocks, suffix):
    rng = np.random.default_rng(0)
    texts = ["=" + 'naïve "文字"\n\u2028' * 90, "[" + "1," * 300 + "1]", "plain" * 99]
    columns = {"text": texts, "blob": [b"\xf8" + rng.bytes(size) + b"." for size in (0, 999, 1300)]}
    if suffix != "npz":
        layouts = ["a=float32[3,200]", "b=bool[700]?", "c=string[2,9]", "d=bytes[20]", "e=uint64?"]
        others = random_batch(rng, layouts, 3)
        records = [random_batch(rng, ["x=float16[300]", "y=string?"], n) for n in (0, 1, 5)]
        rows = [
            {"text": text, "blob": blob, "r": own, **row}
            for text, blob, own, row in zip(*columns.values(), records, others, strict=True)
        ]
        schema = Schema(["text=string", "blob=bytes", "r=records(x=float16[300],y=string?)"])
        columns = tensordb.Batch.from_rows(rows, [*schema, *others.schema])
    tensordb.write(columns, "in.parquet")

    def written():
        cli.ok("convert", "in.parquet", "-o", f"out.{suffix}", "-j0", "--overwrite")
        return (here / f"out.{suffix}").read_bytes(), cli.ok("dump", "in.parquet", "--json").raw

    expected = written()
    use_small_pieces(402)
    use_small_blocks(100)
    assert written() == expected


@pytest.mark.parametrize("output", ["out.csv", "out.jsonl"])
def test_text_takes_little_memory(cli, monkeypatch, use_small_pieces, output):
    row = np.random.default_rng(0).random((1, 300, 400))
    np.save("in.npy", row)
    use_small_pieces(6000)
    command = "convert", "in.npy", "-o", output, "-j0", "--overwrite"
    cli.ok(*command)  # Imports.
    assert peak_and_result(lambda: cli.ok(*command))[0] < 2 * row.nbytes


def test_invalid_text_in_a_huge_row_is_an_error(here, use_small_pieces):
    use_small_pieces(402)
    with pytest.raises(tensordb.TensorDBError, match=r"row 1.*not valid Unicode"):
        tensordb.write({"text": ["a", "a" * 1000 + "\ud800"]}, "out.jsonl", workers=0)
    assert not (here / "out.jsonl").exists()


LEAVING_A_GAP = "where(patch_top != 21)", "where(patch_top != 24)"


def cut_patches(cli, *steps):
    np.savez("in.npz", image=np.random.default_rng(0).random((2, 50, 41, 3), np.float32))
    steps = ("patches(image, size=8, stride=3)", *steps)
    cli.ok("convert", "in.npz", "-o", "patches.npz", *(w for step in steps for w in ("-s", step)))


@pytest.mark.parametrize("to", ["png", "npy"])
@pytest.mark.parametrize("steps", [(), ("image |= chw", "shuffle(buffer=99)", *LEAVING_A_GAP)])
def test_stitching_in_bands(cli, monkeypatch, to, steps):
    cut_patches(cli, *steps)

    def stitched(folder):
        report = cli.ok("stitch", "patches.npz", "--to", to, "-o", folder, "--json", notes=...)
        return tree(folder), json.loads(report.out)["uncovered_pixels"]

    expected = stitched("whole")
    monkeypatch.setattr(pictures, "_BAND_ELEMENTS", 1)
    assert stitched("bands") == expected


def test_stitching_reads_each_row_twice(cli, monkeypatch):
    cut_patches(cli)
    read, counts = ArrayFile.read, {}

    def counting(source, rows, columns):
        counts[columns[0]] = counts.get(columns[0], 0) + len(rows)
        return read(source, rows, columns)

    monkeypatch.setattr(ArrayFile, "read", counting)
    cli.ok("stitch", "patches.npz", "-o", "out", "-j0", notes=...)
    rows = len(tensordb.open("patches.npz"))
    assert (counts["image"], max(counts.values())) == (rows + 1, 2 * rows + 1)
