"""A job as plain values: what the command line, a pipeline file and Python all come down to."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import MISSING, dataclass, field, fields
from pathlib import Path
from typing import Any

from tensordb.core.errors import UsageError
from tensordb.core.sink import WriteOptions
from tensordb.core.threads import usable_cores
from tensordb.formats.opening import Opened, Sources
from tensordb.steps.recipe import Recipe


@dataclass(frozen=True)
class Selection:
    """What is done to the sources' rows."""

    steps: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    rows: str | None = None
    seed: int = 0
    on_error: str = "stop"

    def __post_init__(self) -> None:
        if self.on_error not in ("stop", "skip"):
            raise UsageError(f"on_error cannot be {self.on_error!r}", cure="Use stop or skip")
        if self.columns is not None and not self.columns:
            raise UsageError("no column is named", place="-c", cure="Name some, or leave it out")

    def recipe(
        self, sources: Sources | Opened, plugins: Sequence[Path] = (), workers: int | None = None
    ) -> Recipe:
        skipping = self.on_error == "skip"
        if isinstance(sources, Opened):
            opened = sources
        elif sources.format == "sample":
            from tensordb.converters.samples import Sample

            opened = Opened(Sample.named(sources.patterns, self.seed))
        else:
            # A step may need any column, so only without steps is it known which are wanted.
            opened = sources.open(
                skipping=skipping, wanted=() if self.steps else self.columns or ()
            )
        return Recipe(
            opened.source,
            self.steps,
            self.columns,
            self.rows,
            self.seed,
            skipping,
            [plugin.absolute() for plugin in plugins],
            opened.starts,
            usable_cores() if workers is None else workers,
        )


@dataclass(frozen=True)
class Output:
    path: Path
    format: str | None = None
    """As ``--to`` spells it; None to go by the name."""
    options: WriteOptions = field(default_factory=WriteOptions)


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
