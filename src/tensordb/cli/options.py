"""Flags that several commands take, declared once."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

_Function = TypeVar("_Function", bound=Callable[..., Any])
Decorator = Callable[[_Function], _Function]

PATH = click.Path(path_type=Path, readable=False)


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


def _formats(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from tensordb.formats.registry import FORMATS

    usable = (f for f in FORMATS if param.name != "to" or hasattr(f.module, "SINK"))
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


sources = click.argument(
    "patterns", metavar="SOURCE...", nargs=-1, required=True, type=click.Path(readable=False)
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
to_format = click.option(
    "--to",
    metavar="FORMAT",
    shell_complete=_formats,
    help="The format to write; else by the extension.",
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
seed = click.option(
    "--seed", type=int, default=0, metavar="N", help="Fixes every random draw. [default: 0]"
)
schema = click.option(
    "--schema",
    multiple=True,
    metavar="NAME=LAYOUT",
    help="The layout of a column whose source does not fix it, as in 'x=float32[17,17]'.",
)
steps = click.option(
    "-s", "--step", "steps", multiple=True, metavar="TEXT", help="A step; see 'tensordb steps'."
)
plugins = click.option(
    "--plugin", "plugins", multiple=True, type=PATH, metavar="FILE.py", help="Load your own steps."
)
workers = click.option(
    "-j",
    "--workers",
    type=click.IntRange(0),
    metavar="N",
    help="How many workers. [default: all cores]",
)
batch_size = click.option(
    "-b",
    "--batch-size",
    type=click.IntRange(1),
    metavar="N",
    help="Rows in each .bin file. [default: 1]",
)
last_batch = click.option(
    "--last-batch",
    type=click.Choice(["keep", "drop", "pad"]),
    help="Needed when -b does not divide the rows.",
)
no_checksums = click.option(
    "--no-checksums", is_flag=True, help="Read without checking stored checksums."
)

reading_all_columns = together(
    click.option(
        "--rows", metavar="SLICE", help="Row 7, or a slice such as 100:200:2, before any step."
    ),
    steps,
    schema,
    click.option(
        "--from",
        "format",
        metavar="FORMAT",
        shell_complete=_formats,
        help="Read as this format, as in lmdb:datum.",
    ),
    click.option("--by-position", is_flag=True, help="Match columns in order rather than by name."),
    click.option(
        "--join",
        type=click.Choice(["position", "key"]),
        default="position",
        help="How sources side by side pair their rows. [default: position]",
    ),
    click.option(
        "--key-replace", multiple=True, metavar="OLD=NEW", help="Edit keys before --join key."
    ),
    click.option(
        "--files", multiple=True, metavar="COLUMN", help="Load the files that a column names."
    ),
    click.option(
        "--classes",
        metavar="SOURCE",
        type=click.Path(readable=False),
        help="Number classes as in this file of names (one a line), or in this dataset.",
    ),
    click.option("--only-shards", is_flag=True, help="Read just the named MindRecord shards."),
    click.option(
        "--engine",
        type=click.Choice(["native", "mindspore"]),
        default="native",
        help="What reads MindRecord. [default: native]",
    ),
    no_checksums,
    click.option(
        "--on-error",
        type=click.Choice(["stop", "skip"]),
        default="stop",
        help="Stop at a bad row, or skip and list it. [default: stop]",
    ),
    click.option(
        "--max-errors",
        metavar="N|N%",
        help="With --on-error skip, fail if more than this many rows are bad.",
    ),
    plugins,
    seed,
    workers,
)
reading = together(
    click.option(
        "-c", "--columns", multiple=True, metavar="A,B", help="Keep these columns, in this order."
    ),
    reading_all_columns,
)
"""Passed on whole to `tensordb.cli.reading`."""

executing = together(
    overwrite,
    click.option("--resume", is_flag=True, help="Carry on with a stopped job, if there is one."),
    click.option("--dry-run", is_flag=True, help="Check the job and say what it would write."),
    click.option(
        "--read-back", is_flag=True, help="Compare the result with the source before publishing."
    ),
    click.option("--sync", is_flag=True, help="Flush .bin files and pictures to the disk too."),
    click.option(
        "--cluster", metavar="ADDRESS", help="Run on this Dask scheduler, or on a 'local' one."
    ),
    click.option(
        "--part",
        metavar="I/N",
        callback=_parse_part,
        help="Write one slice; see 'tensordb finalize'.",
    ),
    as_json,
)
save_pipeline = click.option(
    "--save-pipeline", type=PATH, metavar="FILE", help="Save this job for 'tensordb run'."
)

lmdb_layout = together(
    click.option("--key-format", metavar="PATTERN", help="LMDB keys. [default: {index}]"),
    click.option(
        "--compact",
        is_flag=True,
        help="Store integer arrays as raw bytes; the classic loader cannot read those.",
    ),
    click.option(
        "--shards", type=click.IntRange(1), metavar="N", help="Spread the rows over N shards."
    ),
)
bin_layout = together(
    batch_size,
    last_batch,
    click.option(
        "--name",
        "names",
        multiple=True,
        metavar="[COLUMN=]PATTERN",
        help="File names, from {index}, {column} and {stem}. [default: {index:07d}.bin]",
    ),
    click.option(
        "--first-index",
        type=click.IntRange(0),
        metavar="N",
        help="The first file's index. [default: 0]",
    ),
    click.option(
        "--folder",
        "folders",
        multiple=True,
        metavar="COLUMN=NAME",
        help="Rename a column's folder.",
    ),
    click.option(
        "--npy",
        multiple=True,
        metavar="COLUMN=FILE",
        help="Write a column as one [batches, B, ...] array.",
    ),
    click.option(
        "--expect",
        multiple=True,
        metavar="NAME=LAYOUT",
        help="What the model takes, as in 'image=float32[1,3,224,224]'.",
    ),
)
