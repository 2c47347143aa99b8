"""Fuzz tensordb's parsers, and print the executions and findings of each target.

Once a finding is fixed, copy its input to tests/fixtures/fuzz/TARGET/, where the tests replay it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from fuzz.targets import TARGETS

_ROOT = Path(__file__).resolve().parents[1]


class Result(NamedTuple):
    executions: int
    findings: list[Path]


def prepare(name: str, folder: Path) -> None:
    """The corpus of earlier runs is kept, and their findings join it to be tried again."""
    corpus, findings = folder / "corpus", folder / "findings"
    corpus.mkdir(parents=True, exist_ok=True)
    for finding in _inputs_in(findings):
        finding.replace(corpus / finding.name)
    shutil.rmtree(findings, ignore_errors=True)
    findings.mkdir()
    for number, seed in enumerate(TARGETS[name].seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)


def fuzz(name: str, folder: Path, seconds: int) -> Result:
    command = [sys.executable, "-m", "fuzz.engine", name, str(folder), str(seconds)]
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    log = folder / "log"
    with log.open("wb") as file:
        ended = subprocess.run(command, cwd=_ROOT, env=environment, stdout=file, stderr=file)
    count = re.search(rb"number_of_executed_units: (\d+)", log.read_bytes())
    findings = _inputs_in(folder / "findings") + ([log] if ended.returncode else [])
    return Result(int(count[1]) if count else 0, findings)


def _inputs_in(findings: Path) -> list[Path]:
    return sorted(path for path in findings.glob("*") if path.suffix != ".txt")


def main() -> int:
    parser = argparse.ArgumentParser("python -m fuzz", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    parser.add_argument(
        "--folder", type=Path, default=_ROOT / "build" / "fuzz", help="for corpora and findings"
    )
    options = parser.parse_args()
    if unknown := set(options.names) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    folders = {name: options.folder.absolute() / name for name in options.names or TARGETS}
    for name, folder in folders.items():
        prepare(name, folder)
    found = False
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda name: fuzz(name, folders[name], options.seconds), folders)
        for name, (executions, findings) in zip(folders, results, strict=True):
            counts = f"{name:<16}{executions:>12,} executions{len(findings):>4} findings"
            print(counts, *findings, sep="\n    ", flush=True)
            found = found or bool(findings)
    return int(found)


if __name__ == "__main__":
    sys.exit(main())
