"""Adding rows to a large LMDB, against writing those rows alone."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks import synthetic
from benchmarks.inputs import Bench
from benchmarks.processes import Run, named_arrays, run, tensordb
from benchmarks.race import Contender, Facts, Match, Race
from benchmarks.results import within

_Rows = Callable[[Path, int], None]
_NEW_ROWS = 1000


def append(bench: Bench) -> Iterator[Race]:
    for kind, make, rows, layouts in (
        ("tokens", synthetic.token_rows, 500_000, (None, 8)),
        ("float32", synthetic.float_rows, 10_000, (None,)),
    ):
        new = named_arrays(bench.made(f"new-{kind}", partial(make, rows=_NEW_ROWS)))
        # On the file system that the large databases are on.
        alone = bench.data / "appended-alone"
        writing = tensordb("create", *new, "-o", alone / "db", "--json")
        other = Contender("writing the rows alone", writing, _written, baseline=True)
        for shards in layouts:
            for times in (1, 10):
                old = max(round(rows * bench.scale), 10)
                write = partial(_write, make, old, times, shards)
                with bench.temporary(write) as folder:
                    database = folder / "db"
                    adding = tensordb("create", *new, "-o", database, "--append", "--json")
                    yield Race(
                        f"append, {kind}{', sharded' if shards else ''} at {times}x",
                        f"{_NEW_ROWS:,} rows to {old * times:,}",
                        [Match(Contender("tensordb", adding, _written), other, within(2))],
                        alone,
                        expected={"new rows": _NEW_ROWS},
                    )


def _write(make: _Rows, rows: int, times: int, shards: int | None, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder) as raw:
        make(Path(raw), rows)
        flags = ["-s", f"repeat({times})", *(["--shards", shards] if shards else [])]
        run(tensordb("create", *named_arrays(Path(raw)), *flags, "-o", folder / "db"))


def _written(done: Run) -> Facts:
    report = json.loads(done.stdout)
    return {"new rows": report.get("added_rows", report["rows"])}
