"""A job as plain values: what the command line, a pipeline file and Python all come down to."""

from __future__ import annotations

import os
import re
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from tensordb.core.errors import UsageError
from tensordb.core.sink import WriteOptions
from tensordb.core.threads import usable_cores

_URL_SCHEME = re.compile(r"[a-z][a-z0-9+]+:", re.IGNORECASE)


@dataclass(frozen=True)
class Output:
    path: Path
    format: str | None = None
    """As ``--to`` spells it; None to go by the name."""
    options: WriteOptions = field(default_factory=WriteOptions)

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", local_path(self.path))


def local_path(path: Path) -> Path:
    """Where the user wants a file written, refusing what only looks like a local path."""
    first = path.parts[0] if path.parts else ""
    if path == Path("-"):
        cause, hint = "writing to standard output is not supported", "Name a file, or use dump"
    elif _URL_SCHEME.fullmatch(first) and len(path.parts) > 1:
        cause, hint = "writing to a URL is not supported", "Write to a local path, and upload that"
    else:
        return path.expanduser() if first == "~" else path
    raise UsageError(cause, place=str(path).replace(":/", "://", 1), hint=hint, kind="unsupported")


def place_of_output(path: Path) -> Path:
    """A path with a name of its own. A link stays, and the output goes where it leads."""
    return Path(os.path.realpath(path)) if path.is_symlink() or path.name in ("", "..") else path


@dataclass(frozen=True)
class Execution:
    """How a job is run. Nothing here changes what it writes."""

    workers: int | None = None
    overwrite: bool = False
    resume: bool = False
    dry_run: bool = False
    sync: bool = False
    read_back: bool = False
    cluster: str | None = None
    part: tuple[int, int] | None = None
    """(I, N): do the I-th of N slices of the plan, and leave publishing to `finalize`."""

    @property
    def cores(self) -> int:
        return usable_cores() if self.workers is None else max(self.workers, 1)


def given_fields(instance: Any) -> dict[str, Any]:
    """A dataclass's fields, less those at their defaults."""
    given = {}
    for declared in fields(instance):
        factory = declared.default_factory
        default = declared.default if factory is MISSING else factory()
        if (value := getattr(instance, declared.name)) != default:
            given[declared.name] = value
    return given
