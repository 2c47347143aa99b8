"""Finding equal rows, against a plain scan of the same two databases."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import facts, synthetic
from benchmarks.inputs import Bench
from benchmarks.processes import Run, named_arrays, run, script, tensordb
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import within

_Rows = Callable[[Path, int], None]


def _write(make: _Rows, rows: int, shared: int, folder: Path) -> None:
    """Write a training and a validation set that have `shared` rows in common."""
    cut = rows * 9 // 10
    with tempfile.TemporaryDirectory(dir=folder) as raw:
        make(Path(raw), rows)
        for name, part in (("train", f":{cut}"), ("val", f"{cut - shared}:")):
            run(tensordb("create", *named_arrays(Path(raw)), "--rows", part, "-o", folder / name))


def _races(bench: Bench, job: str, ours: Callable[[list[Path], int], Contender]) -> Iterator[Race]:
    for name, make, count in (
        ("pictures", synthetic.byte_rows, bench.rows("uint8") // 4),
        ("tokens", synthetic.token_rows, bench.rows("tokens")),
    ):
        for times in (1, 10):
            shared = max(count * times // 100, 1)
            write = partial(_write, make, count * times, shared)
            with bench.temporary(write) as folder:
                sources, rows = [folder / "train", folder / "val"], count * times + shared
                scan = Contender("a plain scan", script("ours/scan", 256, *sources), baseline=True)
                match = Match(ours(sources, rows), scan, within(2))
                expected = {"rows": rows, "repeated": shared}
                yield Race(
                    f"{job}, {name} at {times}x", f"{rows:,} rows", [match], expected=expected
                )


def unique(bench: Bench) -> Iterator[Race]:
    def counting(sources: list[Path], rows: int) -> Contender:
        def dropped(done: Run) -> Facts:
            return {"repeated": rows - facts.printed(done, "rows")["rows"]}

        return Contender(
            "tensordb", tensordb("inspect", *sources, "-s", "unique", "--json"), dropped
        )

    return _races(bench, "unique", counting)


def overlap(bench: Bench) -> Iterator[Race]:
    def searching(sources: list[Path], _: int) -> Contender:
        def found(done: Run) -> Facts:
            return facts.printed(done, "rows", "repeated")

        return Contender("tensordb", script("ours/overlap", *sources), found)

    return _races(bench, "overlap", searching)
