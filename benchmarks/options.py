"""What the two entry points share on the command line."""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def parser(program: str, description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(program, description=description)
    flags.add_argument("--scale", type=float, default=1, metavar="F", help="multiply row counts")
    flags.add_argument(
        "--tmpfs", type=Path, default=Path("/dev/shm"), metavar="DIR", help="a folder in memory"
    )
    flags.add_argument("--publish", action="store_true", help="put the results into the manual")
    return flags


def parse(flags: argparse.ArgumentParser) -> argparse.Namespace:
    options = flags.parse_args()
    if options.publish and options.scale != 1:
        flags.error("only full-size results are published; leave out --scale")
    if not options.tmpfs.is_dir():
        flags.error(f"there is no folder {options.tmpfs}; name one in memory with --tmpfs")
    return options


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tensordb-bench-", dir=parent) as folder:
        yield Path(folder).resolve()


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
