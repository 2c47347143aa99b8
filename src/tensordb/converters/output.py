"""Where a job writes, and how it is run."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

from tensordb.core.errors import UsageError
from tensordb.core.options import File, check_int
from tensordb.core.threads import usable_cores
from tensordb.core.urls import url_in, user_path
from tensordb.core.wording import option
from tensordb.formats.contract import Format
from tensordb.formats.registry import find_option, format_for_output, parse_format
from tensordb.io.globs import as_path


@dataclass(frozen=True)
class Output:
    path: Path
    format: str | None = None
    """Such as ``lmdb:datum``; None to go by the name."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The values that were given for the format's own `write_options`."""
    dialect: str | None = None
    """Used where `format` names none."""
    append: bool = False
    """Whether the rows are added to the dataset at `path`."""

    def __post_init__(self) -> None:
        url = url_in(self.path)
        if url is not None and url.is_web:
            hint = "Write to object storage with s3://, or to a local path"
            raise UsageError("a web server is only read", place=self.path, hint=hint)

    @property
    def is_piped(self) -> bool:
        return self.path == Path("-")

    def resolve(self) -> tuple[Format, str | None]:
        """The format to write, and its dialect."""
        if not self.format:
            return format_for_output(self.path), self.dialect
        format, dialect = parse_format(self.format)
        return format, dialect or self.dialect


def option_files(options: Mapping[str, Any]) -> dict[str, Path]:
    """The files that an output's options name for reading, such as a model, by their keywords."""
    declared = {name: find_option(name, "write")[1] for name in options}
    return {name: as_path(options[name]) for name in options if isinstance(declared[name], File)}


def local_path(given: str | os.PathLike[str]) -> Path:
    """Where the user wants a file written, refusing what only looks like a local path."""
    path = user_path(given)
    if path == Path("-") or url_in(path) is not None:
        cause = "only a dataset can be written to a URL or to standard output"
        raise UsageError(cause, place=path, hint="Name a local file", kind="unsupported")
    return path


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
    stdout: BinaryIO | None = None
    """Where the output ``-`` goes, if not to `sys.stdout`."""

    def __post_init__(self) -> None:
        check_int(self.workers, "workers")
        if self.part is None:
            return
        if isinstance(self.part, str):
            raise UsageError(f"part cannot be {self.part!r}", hint="Give a pair, as in part=(0, 4)")
        index, count = self.part
        if not 0 <= index < count:
            raise UsageError(f"there is no part {index} of {count}", hint="Count from 0, as in 0/4")
        if self.cluster is not None or self.read_back:
            check = f"{option('--resume', True)} {option('--read-back', True)}"
            raise UsageError(
                f"{option('--part')} goes with neither {option('--cluster')} nor "
                f"{option('--read-back')}",
                hint=f"Leave one out. After finalize, {check} checks the complete output",
            )

    @property
    def is_distributed(self) -> bool:
        return self.cluster is not None or self.part is not None

    @property
    def cores(self) -> int:
        return usable_cores() if self.workers is None else max(self.workers, 1)
