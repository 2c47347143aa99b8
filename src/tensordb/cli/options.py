"""Flags that several commands take, declared once."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click

from tensordb.cli.command import GENERAL, ROWS, RUNNING, SOURCES, GroupedOption
from tensordb.core.urls import as_safe_path

_Function = TypeVar("_Function", bound=Callable[..., Any])
Decorator = Callable[[_Function], _Function]


class _PathOrUrl(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return super().convert(as_safe_path(os.fspath(value)), param, ctx)


PATH = _PathOrUrl(path_type=Path, readable=False)

_rows, _sources, _running = (
    partial(click.option, cls=GroupedOption, heading=heading)
    for heading in (ROWS, SOURCES, RUNNING)
)


def together(*decorators: Callable[[Any], Any]) -> Decorator[Any]:
    def apply(function: Any) -> Any:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def _parse_part(
    ctx: click.Context, param: click.Parameter, text: str | None
) -> tuple[int, int] | None:
    if text is None:
        return None
    index, _, count = text.partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise click.BadParameter(f"{text!r} is not I/N, with I from 0 to N-1, as in 0/4.")
    return int(index), int(count)


def _column_names(
    ctx: click.Context, param: click.Parameter, texts: tuple[str, ...]
) -> tuple[str, ...] | None:
    names = (name.strip() for text in texts for name in text.split(","))
    return tuple(filter(None, names)) if texts else None


def _thresholds(
    ctx: click.Context, param: click.Parameter, texts: Sequence[str]
) -> dict[str, float]:
    bounds = {}
    for text in texts:
        name, _, number = text.rpartition("=")
        try:
            bound = float(number)
        except ValueError:
            bound = math.nan
        if not name.strip() or math.isnan(bound):
            raise click.BadParameter(f"{text!r} is not METRIC=NUMBER, as in psnr=21.5.")
        bounds[name.strip()] = bound
    return bounds


def _negated(ctx: click.Context, param: click.Parameter, value: bool) -> bool:
    return not value


def _formats(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from tensordb.formats.registry import file_formats

    usable = (f for f in file_formats() if param.name != "to" or f.is_writable)
    return [format.name for format in usable if format.name.startswith(start)]


def output(metavar: str, *aliases: str, required: bool = True) -> Decorator[Any]:
    return click.option(
        "-o",
        "--output",
        *aliases,
        "output",
        type=PATH,
        metavar=metavar,
        required=required,
        help="Where to write.",
    )


def model(help: str, required: bool = False) -> Decorator[Any]:
    return click.option("--model", type=PATH, metavar="FILE", required=required, help=help)


def worst(what: str) -> Decorator[Any]:
    help = f"How many of the worst {what} to show. [default: 5]"
    return click.option("--worst", type=click.IntRange(0), default=5, metavar="N", help=help)


thresholds = together(
    click.option(
        "--min",
        "minimum",
        multiple=True,
        metavar="METRIC=N",
        callback=_thresholds,
        help="Exit with 1 if the metric is lower.",
    ),
    click.option(
        "--max",
        "maximum",
        multiple=True,
        metavar="METRIC=N",
        callback=_thresholds,
        help="Exit with 1 if the metric is higher.",
    ),
)
sources = click.argument(
    "patterns", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False)
)
as_json = click.option(
    "--json",
    "as_json",
    cls=GroupedOption,
    heading=GENERAL,
    is_flag=True,
    help="Print the result as JSON.",
)
to_format = click.option(
    "--to",
    metavar="FORMAT",
    shell_complete=_formats,
    help="The format to write. [default: from the output's name]",
)
overwrite = _running("--overwrite", is_flag=True, help="Replace an existing output.")
resume = _running("--resume", is_flag=True, help="Carry on with a stopped job, if there is one.")
seed = _rows(
    "--seed", type=int, default=0, metavar="N", help="Fixes every random draw. [default: 0]"
)
schema = _sources(
    "--schema",
    multiple=True,
    metavar="NAME=LAYOUT",
    help="The layout of a column whose source does not fix it, as in 'x=float32[17,17]'.",
)
steps = _rows(
    "-s", "--step", "steps", multiple=True, metavar="TEXT", help="A step; see 'tensordb steps'."
)
plugins = _rows(
    "--plugin",
    "plugins",
    multiple=True,
    type=PATH,
    metavar="FILE.py",
    help="Load your own steps or metrics.",
)
workers = _running(
    "-j",
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="How many workers. [default: all cores]",
)
no_checksums = _sources(
    "--no-checksums",
    "checksums",
    is_flag=True,
    callback=_negated,
    help="Read without checking stored checksums.",
)
_some_rows = _rows(
    "--rows",
    metavar="ROWS",
    help="Row 7, a slice such as 100:200:2, or a list such as 3,17,42, before any step.",
)
_classes = _sources(
    "--classes",
    metavar="SOURCE",
    type=click.Path(readable=False),
    help="Number classes as in this file of names (one a line), or in this dataset.",
)
_on_error = _rows(
    "--on-error",
    type=click.Choice(["stop", "skip"]),
    default="stop",
    help="Stop at a bad row, or skip and list it. [default: stop]",
)
_max_errors = _rows(
    "--max-errors",
    metavar="N|N%",
    help="With --on-error skip, fail if more than this many rows are bad.",
)
_columns = _rows(
    "-c",
    "--columns",
    multiple=True,
    metavar="A,B",
    callback=_column_names,
    help="Keep these columns, in this order.",
)
_read_back = _running(
    "--read-back", is_flag=True, help="Compare the result with the source before publishing."
)

reading_all_columns = together(
    _some_rows,
    steps,
    schema,
    _sources(
        "--from",
        "format",
        metavar="FORMAT",
        shell_complete=_formats,
        help="Read as this format, as in lmdb:datum.",
    ),
    _sources("--by-position", is_flag=True, help="Match columns in order rather than by name."),
    _sources(
        "--join",
        type=click.Choice(["position", "key"]),
        default="position",
        help="How NAME=PATH sources pair their rows. [default: position]",
    ),
    _sources(
        "--key-replace", multiple=True, metavar="OLD=NEW", help="Edit keys before --join key."
    ),
    _sources(
        "--files", multiple=True, metavar="COLUMN", help="Load the files that a column names."
    ),
    _classes,
    no_checksums,
    _on_error,
    _max_errors,
    plugins,
    seed,
    workers,
)
reading = together(
    _columns,
    reading_all_columns,
)
"""These flags are named as the keywords of `Job`."""

executing = together(
    overwrite,
    _running("--append", is_flag=True, help="Add the rows to the output, creating it if needed."),
    resume,
    _running("--dry-run", is_flag=True, help="Check the job and say what it would write."),
    _read_back,
    _running("--sync", is_flag=True, help="Flush .bin files and pictures to the disk too."),
    _running(
        "--cluster", metavar="ADDRESS", help="Run on this Dask scheduler, or on a 'local' one."
    ),
    _running(
        "--part",
        metavar="I/N",
        callback=_parse_part,
        help="Write one slice; see 'tensordb finalize'.",
    ),
    as_json,
)
editing = together(
    steps,
    _columns,
    _some_rows,
    schema,
    _classes,
    no_checksums,
    _on_error,
    _max_errors,
    plugins,
    seed,
    workers,
    resume,
    click.option("--dry-run", is_flag=True, help="Say how many rows would change or be deleted."),
    _read_back,
    as_json,
)
save_pipeline = _running(
    "--save-pipeline", type=PATH, metavar="FILE", help="Save this job for 'tensordb run'."
)
