"""Jobs that the processor bounds: pictures, metrics, and starting up."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

from benchmarks import facts
from benchmarks.inputs import Bench
from benchmarks.processes import CORES, Command, Run, python, run, script, tensordb
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import faster, within
from tensordb.steps.builtin.images.preprocessing import plain_steps

_IMAGENET = (
    "image |= decode | resize(256) | center_crop(224)"
    " | normalize([123.675,116.28,103.53], [58.395,57.12,57.375]) | chw"
)
_RESNET_50 = {
    "image_processor_type": "ConvNextImageProcessor",
    "size": 224,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


def _export_photos(bench: Bench, step: str, *flags: object) -> Command:
    photos = bench.raw("photos")
    return tensordb(
        "export-bin", photos, "-c", "image,label", "-s", step, "-o", bench.tmpfs, *flags
    )


def imagenet(bench: Bench) -> Iterator[Race]:
    def written(_: Run) -> Facts:
        return facts.of_bin_files(bench.tmpfs)

    command = _export_photos(bench, _IMAGENET)
    with_opencv = Contender("tensordb with OpenCV", command, written)
    without = Contender("tensordb without OpenCV", command, written, bench.hiding_opencv())
    pipeline = script("peers/mind_imagenet", bench.raw("photos"), bench.tmpfs, CORES)
    peer = Contender("MindSpore's pipeline", pipeline, written)
    yield Race(
        "ImageNet recipe",
        f"{bench.rows('photos'):,} JPEGs",
        [
            Match(with_opencv, peer, faster(1.7), "OpenCV"),
            Match(without, peer, faster(1), "no OpenCV"),
        ],
        bench.tmpfs,
        memory_limit_mb=300,
    )


def workers(bench: Bench) -> Iterator[Race]:
    step = "image |= decode | resize(256) | center_crop(224)"
    one, two = (
        Contender(
            name,
            _export_photos(bench, step, "-j", count),
            lambda _: facts.of_bin_files(bench.tmpfs),
            baseline=True,
        )
        for name, count in (("one worker", 1), ("two workers", 2))
    )
    size = f"{bench.rows('photos'):,} JPEGs"
    yield Race("decode and resize, two workers", size, [Match(two, one, faster(1.7))], bench.tmpfs)


def preprocess(bench: Bench) -> Iterator[Race]:
    def configure(folder: Path) -> None:
        (folder / "preprocessor_config.json").write_text(json.dumps(_RESNET_50))

    call = f'preprocess("{bench.made("resnet-50", configure)}/preprocessor_config.json")'
    ours, peer = (
        Contender(
            name,
            _export_photos(bench, f"image |= {step}"),
            lambda _: facts.of_bin_files(bench.tmpfs),
        )
        for name, step in (
            ("tensordb", call),
            ("its steps written out", " | ".join(plain_steps(call))),
        )
    )
    size = f"{bench.rows('photos'):,} JPEGs"
    yield Race("preprocess", size, [Match(ours, peer, faster(1))], bench.tmpfs, memory_limit_mb=300)


def tokenize(bench: Bench) -> Iterator[Race]:
    rows, folder = bench.rows("sentences"), bench.raw("sentences")
    files = folder / "sentences.txt", folder / "vocab.txt"

    def sums(done: Run) -> Facts:
        return facts.printed(done, "rows", "input_ids", "attention_mask", "token_type_ids")

    ours = Contender("tensordb", script("ours/tokens", *files), sums)
    call = script("peers/batch_tokens", *files)
    peer = Contender("the tokenizer's batch call", call, sums, baseline=True)
    yield Race(
        "tokenize", f"{rows:,} sentences", [Match(ours, peer, within(1.3))], memory_limit_mb=300
    )


def _result_count(bench: Bench) -> int:
    """A quarter of LLNet's rows, since the loops would take a minute over all of them."""
    return bench.rows("llnet") // 4


def _llnet_results(bench: Bench) -> Path:
    def export(folder: Path) -> None:
        """The darkened patches stand in for a model's results, named as LLNet's runner does."""
        source = bench.mindrecord("llnet"), "--rows", f"0:{_result_count(bench)}"
        run(tensordb("export-bin", *source, "-c", "origin", "-o", folder / "truth"))
        run(tensordb("export-bin", *source, "-c", "noise_darkened", "-o", folder / "inputs"))
        (folder / "inputs" / "noise_darkened").rename(folder / "result_Files")

    return bench.made("llnet-scoring", export)


def compare(bench: Bench) -> Iterator[Race]:
    def worst(done: Run) -> Facts:
        found = json.loads(done.stdout)
        figures = found.get("outputs", [found])[0]
        names = ("cosine", "relative_error", "kl", "max_error", "top_class")
        return {"rows": found["rows"], **{name: figures[name] for name in names}}

    folder = _llnet_results(bench)
    folders = folder / "result_Files", folder / "truth" / "origin"
    # Dark patches are far from the clean ones, so the marks are set where all pass.
    marks = ["--min", "cosine=-1", "--max", "relative_error=inf", "--max", "kl=inf"]
    ours = Contender("tensordb", tensordb("compare", *folders, *marks, "--json"), worst)
    loop = Contender("NumPy loop", script("peers/numpy_compare", *folders), worst)
    size = f"{_result_count(bench):,} results"
    yield Race("compare", size, [Match(ours, loop, faster(5))], memory_limit_mb=100)


def score(bench: Bench) -> Iterator[Race]:
    def scores(done: Run) -> Facts:
        return facts.printed(done, "rows", "psnr", "ssim")

    folder = _llnet_results(bench)
    results, truth = folder / "result_Files", folder / "truth"
    flags = ["--column", "origin", "--metric", "psnr", "--metric", "ssim", "--json"]
    ours = Contender("tensordb", tensordb("score", results, "--truth", truth, *flags), scores)
    loop = script("peers/skimage_score", results, truth / "origin")
    match = Match(ours, Contender("scikit-image loop", loop, scores), faster(10))
    yield Race("score, PSNR and SSIM", f"{_result_count(bench):,} results", [match])


def start_up(bench: Bench) -> Iterator[Race]:
    ours = Contender("tensordb", tensordb("--help"))
    limit = Contender("importing Click", python("-c", "import click"), baseline=True)
    yield Race("tensordb --help", "", [Match(ours, limit, within(2))])
