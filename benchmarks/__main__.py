"""Run tensordb and its peers in pairs, check that their outputs agree, and print the ratios.

A full run needs about 20 GB in --tmpfs, or 3 GB when --data is elsewhere.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path

from benchmarks import options, publishing
from benchmarks.cases import BENCHMARKS
from benchmarks.inputs import Bench
from benchmarks.processes import HERE, BenchmarkError
from benchmarks.race import MAX_PAIRS, MIN_PAIRS, hold
from benchmarks.results import Row, table


def main() -> int:
    flags = options.parser("python -m benchmarks", __doc__)
    flags.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    flags.add_argument(
        "--seconds",
        type=float,
        default=8,
        metavar="S",
        help=f"go beyond {MIN_PAIRS} pairs, up to {MAX_PAIRS}, until a row has taken this long",
    )
    flags.add_argument(
        "--disk", type=Path, default=Path("/var/tmp"), metavar="DIR", help="a folder on a disk"
    )
    flags.add_argument("--data", type=Path, metavar="DIR", help="keep generated inputs here")
    flags.add_argument(
        "--peers",
        type=Path,
        default=HERE.parent / ".venv-peers",
        metavar="DIR",
        help="the environment that has Lance, MDS and litdata",
    )
    given = options.parse(flags)
    if unknown := [name for name in given.names if name not in BENCHMARKS]:
        flags.error(f"there is no benchmark {unknown[0]!r}; use {', '.join(BENCHMARKS)}")

    chosen = [name for name in BENCHMARKS if name in given.names or not given.names]
    results: dict[str, list[Row]] = {}
    with options.scratch(given.tmpfs) as tmpfs, options.scratch(given.disk) as disk:
        data = (given.data or tmpfs).resolve() / f"scale-{given.scale:g}"
        data.mkdir(parents=True, exist_ok=True)
        bench = Bench(given.scale, data, tmpfs / "output", disk / "output", given.peers.resolve())
        for name in chosen:
            start = time.perf_counter()
            try:
                races = BENCHMARKS[name](bench)
                results[name] = [row for race in races for row in hold(race, given.seconds)]
            except BenchmarkError as error:
                options.say(f"{name} failed: {error}")
            else:
                ratios = ", ".join(row.ratio for row in results[name])
                options.say(f"{name} took {time.perf_counter() - start:.0f} s: {ratios}")

    print(table([row for rows in results.values() for row in rows], targets=True))
    if given.publish and results:
        publishing.publish(results, list(BENCHMARKS), bench.peers)
    return 0 if len(results) == len(chosen) else 1


if __name__ == "__main__":
    sys.exit(main())
