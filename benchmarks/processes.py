"""Building commands, and running them as complete processes."""

from __future__ import annotations

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1

Command = Sequence[object]


class BenchmarkError(Exception):
    """A command failed, or outputs disagree."""


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    stdout: str


def tensordb(*arguments: object) -> Command:
    return [Path(sys.executable).with_name("tensordb"), *arguments]


def python(*arguments: object) -> Command:
    return [sys.executable, *arguments]


def script(name: str, *arguments: object, interpreter: Path | str = sys.executable) -> Command:
    """A script of this package, such as ``peers/raw_put``."""
    return [interpreter, HERE / f"{name}.py", *arguments]


def named_arrays(folder: Path) -> list[str]:
    """The .npy files of a folder, as NAME=PATH sources."""
    return [f"{path.stem}={path}" for path in sorted(folder.glob("*.npy"))]


def run(command: Command, *, modules: Path | None = None, open_files: int = 0) -> Run:
    """`modules` is searched first for imports, and `open_files` limits descriptors."""
    words = [str(word) for word in command]
    environment = dict(os.environ)
    # An installed package has its bytecode, so a checkout must be allowed to keep its own.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    if modules:
        folders = [str(modules), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
    with tempfile.NamedTemporaryFile("r") as note:
        launcher = [sys.executable, "-IS", str(HERE / "launcher.py"), note.name, str(open_files)]
        done = subprocess.run([*launcher, *words], env=environment, capture_output=True, text=True)
        if done.returncode:
            said = (done.stdout + done.stderr)[-2000:].rstrip()
            raise BenchmarkError(f"exit {done.returncode} from {shlex.join(words)}\n{said}")
        seconds, peak = note.read().split()
    return Run(float(seconds), int(peak), done.stdout)
