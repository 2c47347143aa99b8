"""One target under atheris: ``python -m fuzz.engine NAME FOLDER SECONDS``.

A finding does not end the run. The smallest input for each place that raises is kept in
``FOLDER/findings``, beside its traceback; libFuzzer adds any that kills the process.
"""

import os
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import atheris

_CPU_SECONDS_AN_INPUT = 10
_MEMORY_BYTES = 2 << 30
_LONGEST_INPUT = 1 << 16


class Hang(BaseException):
    """Not an `Exception`, so that no handler in a parser can take it for bad input."""


def _raise_hang(*_: object) -> None:
    raise Hang


def _recording(target: Callable[[bytes], None], findings: Path) -> Callable[[bytes], None]:
    def run(data: bytes) -> None:
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_AN_INPUT)
        try:
            target(data)
        except (Exception, Hang) as error:
            _keep(data, error, findings)
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)

    return run


def _keep(data: bytes, error: BaseException, findings: Path) -> None:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if f"{os.sep}tensordb{os.sep}" in frame.filename]
    frame = (ours or frames)[-1]
    path = findings / f"{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
    if not path.exists() or len(data) < path.stat().st_size:
        path.write_bytes(data)
        report = "".join(traceback.format_exception(error))
        path.with_suffix(".txt").write_text(report, errors="backslashreplace")


def main(name: str, folder: Path, seconds: int) -> None:
    # The hook stays for the whole run, as tensordb imports each format on first use.
    with atheris.instrument_imports(include=["tensordb"], enable_loader_override=False):
        from fuzz.harness import LOW_LIMITS
        from fuzz.mutation import mutate
        from fuzz.targets import TARGETS

        def mutator(data: bytes, longest: int, seed: int) -> bytes:
            return mutate(data, seed, lambda old: atheris.Mutate(old, len(old) + 64))[:longest]

        os.environ.update(LOW_LIMITS)
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        signal.signal(signal.SIGPROF, _raise_hang)
        run = _recording(TARGETS[name], folder / "findings")
        for seed in (folder / "corpus").glob("seed-*"):
            run(seed.read_bytes())
        flags = {
            "max_total_time": seconds,
            "max_len": _LONGEST_INPUT,
            # One change mostly spoils an input, and more on top of it would be wasted.
            "mutate_depth": 1,
            # These two count wall time, so they would blame an input for a busy machine.
            "timeout": 300,
            "report_slow_units": 300,
            "rss_limit_mb": _MEMORY_BYTES >> 20,
            "artifact_prefix": f"{folder / 'findings'}{os.sep}",
            "print_final_stats": 1,
        }
        arguments = [name, str(folder / "corpus"), *(f"-{k}={v}" for k, v in flags.items())]
        atheris.Setup(arguments, run, custom_mutator=mutator)
        atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
