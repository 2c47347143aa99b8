"""Jobs that the processor bounds: pictures, metrics, and starting up."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks import facts
from benchmarks.inputs import Bench
from benchmarks.processes import CORES, Command, Run, python, run, script, tensordb
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import faster, within

_IMAGENET = (
    "image |= decode | resize(256) | center_crop(224)"
    " | normalize([123.675,116.28,103.53], [58.395,57.12,57.375]) | chw"
)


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
        )
        for name, count in (("one worker", 1), ("two workers", 2))
    )
    size = f"{bench.rows('photos'):,} JPEGs"
    yield Race("decode and resize, two workers", size, [Match(two, one, faster(1.7))], bench.tmpfs)


def score(bench: Bench) -> Iterator[Race]:
    def export(folder: Path) -> None:
        """The darkened patches stand in for a model's results, named as LLNet's runner does."""
        source = bench.mindrecord("llnet")
        run(tensordb("export-bin", source, "-c", "origin", "-o", folder / "truth"))
        run(tensordb("export-bin", source, "-c", "noise_darkened", "-o", folder / "inputs"))
        (folder / "inputs" / "noise_darkened").rename(folder / "result_Files")

    def scores(done: Run) -> Facts:
        return facts.printed(done, "rows", "psnr", "ssim")

    folder = bench.made("llnet-scoring", export)
    results, truth = folder / "result_Files", folder / "truth"
    flags = ["--column", "origin", "--metric", "psnr", "--metric", "ssim", "--json"]
    ours = Contender("tensordb", tensordb("score", results, "--truth", truth, *flags), scores)
    loop = script("peers/skimage_score", results, truth / "origin")
    match = Match(ours, Contender("scikit-image loop", loop, scores), faster(10))
    yield Race("score, PSNR and SSIM", f"{bench.rows('llnet'):,} results", [match])


def start_up(bench: Bench) -> Iterator[Race]:
    ours = Contender("tensordb", tensordb("--help"))
    limit = Contender("importing Click", python("-c", "import click"))
    yield Race("tensordb --help", "", [Match(ours, limit, within(2))], repeats=7)
