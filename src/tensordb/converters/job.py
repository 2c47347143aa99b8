"""A job as plain values: what the command line, a pipeline file and Python all come down to."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from tensordb.core.errors import UsageError
from tensordb.core.sink import WriteOptions
from tensordb.core.threads import usable_cores
from tensordb.engine.recipe import Recipe
from tensordb.engine.skipping import allowed_errors
from tensordb.io.globs import as_path
from tensordb.sources.opening import Opened, Sources

_URL_SCHEME = re.compile(r"[a-z][a-z0-9+]+:", re.IGNORECASE)


@dataclass(frozen=True)
class Selection:
    """What is done to the sources' rows."""

    steps: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    rows: str | None = None
    seed: int = 0
    on_error: str = "stop"
    max_errors: int | str | None = None

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            raise UsageError(f"on_error cannot be {self.on_error!r}", cure="Use stop or skip")
        allowed_errors(self.max_errors, 0)
        if self.max_errors is not None and self.on_error != "skip":
            raise UsageError("it bounds --on-error skip", place="--max-errors", cure="Add that")
        if self.columns is not None and not self.columns:
            raise UsageError("no column is named", place="-c", cure="Name some, or leave it out")

    def recipe(
        self,
        sources: Sources | Opened,
        plugins: Sequence[Path] = (),
        workers: int | None = None,
        *,
        may_skip_all: bool = False,
    ) -> Recipe:
        skipping = self.on_error == "skip"
        if isinstance(sources, Opened):
            opened = sources
        elif sources.format == "sample":
            from tensordb.formats.sample import Sample

            opened = Opened(Sample.named(sources.patterns, self.seed))
        else:
            opened = sources.open(
                skipping=skipping, wanted=self.columns or (), open_all=bool(self.steps)
            )
        recipe = Recipe(
            opened.source,
            self.steps,
            self.columns,
            self.rows,
            self.seed,
            skipping,
            [plugin.absolute() for plugin in plugins],
            opened.starts,
            usable_cores() if workers is None else workers,
            self.max_errors,
            may_skip_all,
            as_path(sources.classes) if isinstance(sources, Sources) and sources.classes else None,
        )
        if not may_skip_all:
            recipe.mention_idle_steps()
        return recipe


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
        cause, cure = "writing to standard output is not supported", "Name a file, or use dump"
    elif _URL_SCHEME.fullmatch(first) and len(path.parts) > 1:
        cause, cure = "writing to a URL is not supported", "Write to a local path, and upload that"
    else:
        return path.expanduser() if first == "~" else path
    raise UsageError(cause, place=str(path).replace(":/", "://", 1), cure=cure, kind="unsupported")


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
