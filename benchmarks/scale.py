"""Show how time and memory grow: jobs of many kinds at 1x and 10x, and opening large sets."""

from __future__ import annotations

import json
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from benchmarks import awkward, options, publishing, synthetic
from benchmarks.cases import formats
from benchmarks.processes import CORES, BenchmarkError, Command, Run, named_arrays, run, tensordb
from benchmarks.results import duration, markdown

_OPEN_FILES = 256
_SIDE = 8
# The name of the output, and rows at 1x: fewer for the writers that take longer over a row.
_WRITERS = {
    "lmdb": ("db", 100_000),
    "mindrecord": ("rows.mindrecord", 100_000),
    "bin": ("export", 20_000),
    "npy": ("image.npy", 200_000),
    "npz": ("rows.npz", 200_000),
    "parquet": ("rows.parquet", 200_000),
    "csv": ("rows.csv", 20_000),
    "jsonl": ("rows.jsonl", 20_000),
    "images": ("pictures", 4_000),
}


@dataclass(frozen=True)
class LargeSet:
    title: str
    format: str
    rows: int
    flags: tuple[object, ...] = ()


def _large_sets(scale: float) -> list[LargeSet]:
    many, shards = _scaled(10_000_000, scale), _scaled(1000, scale)
    batched = ("-b", 1000, "--last-batch", "keep")
    return [
        LargeSet("LMDB", "lmdb", many),
        LargeSet("MindRecord", "mindrecord", many),
        LargeSet(".bin, 1,000 rows a file", "bin", many, batched),
        LargeSet(f"LMDB, {shards:,} shards", "lmdb", 100 * shards, ("--shards", shards)),
        LargeSet(
            f"MindRecord, {shards:,} shards", "mindrecord", 100 * shards, ("--shards", shards)
        ),
    ]


def _scaled(count: int, scale: float) -> int:
    return max(2, round(count * scale))


def _convert(arrays: Path, rows: int, format: str, output: Path, *flags: object) -> Command:
    selection = [*named_arrays(arrays), "--rows", f"0:{rows}"]
    return tensordb("convert", *selection, "--to", format, "-o", output, "--json", *flags)


def _require(done: Run, name: str, wanted: int) -> None:
    if (found := json.loads(done.stdout)[name]) != wanted:
        raise BenchmarkError(f"{name} is {found} where {wanted} was expected")


def _megabytes(done: Run) -> str:
    return f"{done.peak_bytes / 1e6:.0f}"


def writers(folder: Path, scale: float) -> Iterator[list[str]]:
    """Whole processes, so the time a row includes starting up."""
    most = 10 * _scaled(max(rows for _, rows in _WRITERS.values()), scale)
    image = np.random.default_rng(0).integers(0, 256, (most, _SIDE, _SIDE, 3), np.uint8)
    synthetic.save(folder, image=image, label=np.arange(most, dtype=np.int32) % 10)
    for format, (name, full_rows) in _WRITERS.items():
        options.say(f"writing {format}")
        rows, runs = _scaled(full_rows, scale), {}
        flags = ("-c", "image") if format == "npy" else ()  # A .npy file holds one column.
        for count in (rows, 10 * rows):
            with options.scratch(folder) as output:
                runs[count] = run(_convert(folder, count, format, output / name, *flags))
            _require(runs[count], "rows", count)
        times = [duration(done.seconds / count) for count, done in runs.items()]
        yield [format, f"{rows:,}", *times, *map(_megabytes, runs.values())]


def conversions(folder: Path, scale: float) -> Iterator[list[str]]:
    @cache
    def plain(rows: formats.Rows, count: int) -> Path:
        home = folder / f"{rows.name}-{count}"
        home.mkdir()
        rows.make(home, count)
        return home

    def converted(command: Callable[[Path], Command], count: int) -> Run:
        with options.scratch(folder) as output:
            done = run([*command(output), "--json"])
        _require(done, "rows", count)
        return done

    for case in formats.CASES.values():
        options.say(f"converting {case.title}")
        rows = max(10, round(case.count_at_10x * scale / 10))
        runs: dict[str, list[Run]] = defaultdict(list)
        for count in (rows, 10 * rows):
            source = plain(case.rows, count)
            if case.write_flags is not None:
                runs["to"].append(converted(partial(case.writing, source), count))
            with options.scratch(folder) as stored:
                case.store(source, stored)
                runs["from"].append(converted(partial(case.reading, stored), count))
        for direction, both in runs.items():
            job = f"{direction} {case.title}"
            if max(done.peak_bytes for done in both) >= formats.MEMORY_LIMIT_MB * 1e6:
                options.say(f"converting {job}: under {formats.MEMORY_LIMIT_MB} MB: MISSED")
            times = (duration(done.seconds) for done in both)
            yield [job, f"{rows:,}, {case.rows.name}", *times, *map(_megabytes, both)]


def awkward_jobs(folder: Path, scale: float) -> Iterator[list[str]]:
    for case in awkward.CASES:
        options.say(case.title)
        size, runs = _scaled(case.size, scale), []
        for count in (size, 10 * size):
            with options.scratch(folder) as home:
                job = case.prepare(home, count)
                runs.append(run(job.command))
            _require(runs[-1], "rows", job.rows)
        times = (duration(done.seconds) for done in runs)
        yield [case.title, f"{size:,} {case.unit}", *times, *map(_megabytes, runs)]


def openings(folder: Path, scale: float) -> Iterator[list[str]]:
    sets = _large_sets(scale)
    most = max(large.rows for large in sets)
    values = np.random.default_rng(0).random((most, 4), np.float32)
    synthetic.save(folder, number=np.arange(most, dtype=np.int32), values=values)

    def build(large: LargeSet) -> Path:
        home = folder / f"set-{sets.index(large)}"
        home.mkdir()
        output = home / _WRITERS[large.format][0]
        command = _convert(folder, large.rows, large.format, output, *large.flags)
        run(command, open_files=_OPEN_FILES)
        return home

    options.say("writing the large sets")
    with ThreadPoolExecutor(CORES) as pool:
        homes = list(pool.map(build, sets))
    for large, home in zip(sets, homes, strict=True):
        row = large.rows * 7 // 9
        inspected = _best_of_three(tensordb("inspect", home, "--json"))
        _require(inspected, "rows", large.rows)
        dumped = _best_of_three(tensordb("dump", home, "--rows", row, "--json"))
        _require(dumped, "number", row)
        shutil.rmtree(home)
        costs = [cell for r in (inspected, dumped) for cell in (duration(r.seconds), _megabytes(r))]
        yield [large.title, f"{large.rows:,}", *costs]


def _best_of_three(command: Command) -> Run:
    runs = [run(command, open_files=_OPEN_FILES) for _ in range(3)]
    return min(runs, key=lambda done: done.seconds)


def main() -> int:
    sections = (
        (
            f"Writing rows of `image=uint8[{_SIDE},{_SIDE},3]` and a label, start-up included:",
            ["Writer", "Rows at 1x", "A row, 1x", "A row, 10x", "Peak MB, 1x", "Peak MB, 10x"],
            writers,
        ),
        (
            "Converting from and to other libraries' formats, start-up included:",
            ["Conversion", "Rows at 1x", "Time, 1x", "Time, 10x", "Peak MB, 1x", "Peak MB, 10x"],
            conversions,
        ),
        (
            "Jobs on awkward data, start-up included:",
            ["Job", "Size at 1x", "Time, 1x", "Time, 10x", "Peak MB, 1x", "Peak MB, 10x"],
            awkward_jobs,
        ),
        (
            f"Opening large sets of small rows, with at most {_OPEN_FILES} open files:",
            ["Set", "Rows", "`inspect`", "Peak MB", "`dump` of one row", "Peak MB"],
            openings,
        ),
    )
    names = [measure.__name__ for *_, measure in sections]
    flags = options.parser("python -m benchmarks.scale", __doc__)
    flags.add_argument("--only", choices=names, help="measure one table")
    given = options.parse(flags)
    if given.only and given.publish:
        flags.error("the tables are published together; leave out --only")
    texts = []
    for title, header, measure in sections:
        if given.only not in (None, measure.__name__):
            continue
        try:
            with options.scratch(given.tmpfs) as folder:
                texts.append(f"{title}\n\n{markdown(header, list(measure(folder, given.scale)))}")
        except BenchmarkError as error:
            options.say(f"failed: {error}")
            return 1
        print(texts[-1], end="\n\n", flush=True)
    if given.publish:
        text = "\n\n".join([*texts, publishing.describe(publishing.machine())])
        publishing.replace_section(publishing.DOCS / "performance.md", "scale", text)
    return 0


if __name__ == "__main__":
    sys.exit(main())
