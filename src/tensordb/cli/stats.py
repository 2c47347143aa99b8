from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command
from tensordb.core.text import listed, pluralize, printable

if TYPE_CHECKING:
    from tensordb.core.schema import Column
    from tensordb.reports.stats.moments import Spread
    from tensordb.reports.stats.summary import ColumnStats, Stats

_MOST_LINES = 20
_COMMONEST, _RAREST = 10, 3
_BAR = 32
_LONGEST_NAME = 40
_FIGURES = ("min", "max", "mean", "std")


@tensordb_command(
    "stats",
    """
    tensordb stats train_lmdb
    tensordb stats photos -s 'image |= decode' --per-channel -1
    """,
    reads=True,
)
@options.sources
@click.option(
    "--per-channel",
    type=int,
    metavar="AXIS",
    help="Also along this axis of a row's value (0 for CHW, -1 for HWC), as a normalize step.",
)
@options.reading
@options.as_json
def command(per_channel: int | None, as_json: bool, **flags: Any) -> None:
    """Show each column's range, mean, spread, NaN and Inf, lengths and classes."""
    from tensordb.converters.job import job_from
    from tensordb.reports.stats.summary import stats

    with console.progress_bar() as progress:
        found = stats(job_from(flags["patterns"], flags).recipe, per_channel, progress)
    console.tell_losses(found.losses)
    if as_json:
        console.say_json(found.to_json())
    else:
        title = f"{console.title(flags['patterns'])}: {pluralize(found.rows, 'row')}"
        console.say("\n\n".join([title, *_sections(found)]))


def _sections(found: Stats) -> Iterator[str]:
    columns = list(found.columns.values())
    if columns:
        yield _overview(columns)
    if measured := [line for column in columns for line in _lengths(column)]:
        heading = ("length", "in", "min", "max", "mean", "")
        yield console.table([heading, *measured], "  ", right=(2, 3, 4))
    for column in columns:
        if column.classes and (column.column.classes or len(column.classes) < column.count):
            yield _histogram(column.column, column.classes)
        elif names := column.column.classes:
            total = pluralize(len(names), "class", "classes")
            yield printable(f"  {column.column.name}: {total}: {listed(names)}")
        if column.channels:
            yield _channels(column, column.channels)


def _overview(columns: list[ColumnStats]) -> str:
    counts = {"NaN": "nan", "Inf": "inf"}
    if any(column.column.optional for column in columns):
        counts["null"] = "nulls"
    lines = [("column", "layout", *_FIGURES, *counts)]
    for found in columns:
        column = found.column
        applies = {"nan": column.is_float, "inf": column.is_float, "nulls": column.optional}
        odd = (f"{getattr(found, key):,}" if applies[key] else "-" for key in counts.values())
        layout = column.layout if column.fields is None else column.dtype
        lines.append((column.name, layout, *_figures(found), *odd))
    return console.table(lines, "  ", right=range(2, len(lines[0])))


def _lengths(found: ColumnStats) -> Iterator[tuple[str, ...]]:
    column, shapes = found.column, found.shapes
    if found.lengths is not None and found.lengths.count:
        unit = "elements" if column.numeric else column.dtype.replace("string", "characters")
        remark = ""
        if shapes and (len(column.shape) > 1 or not column.numeric):
            least, greatest = shapes
            remark = f"shape {least}" if least == greatest else f"shape {least} to {greatest}"
        yield column.name, unit, *_figures(found.lengths)[:3], remark


def _histogram(column: Column, classes: dict[Any, int]) -> str:
    from tensordb.reports.stats.summary import class_name

    total, most = sum(classes.values()), max(classes.values())
    block = "█" if (console.results().encoding or "").lower().startswith("utf") else "#"

    def line(value: Any) -> tuple[str, ...]:
        count, label = classes[value], _shortened(class_name(value) or '""')
        figures = f"{count:,}", f"{count / total:.1%}", block * -(-_BAR * count // most)
        if column.classes is None:
            return label, *figures
        return label, _shortened(column.class_name(value) or "(no name)"), *figures

    title = f"  {printable(column.name)}: {pluralize(len(classes), 'class', 'classes')}"
    if len(classes) <= _MOST_LINES:
        lines = list(map(line, classes))
    else:
        ranked = sorted(classes, key=lambda value: -classes[value])
        gap = ("...", *[""] * (len(line(ranked[0])) - 1))
        lines = [*map(line, ranked[:_COMMONEST]), gap, *map(line, ranked[-_RAREST:])]
        title += ", the commonest and the rarest"
    right = (0, 2, 3) if column.classes else (0, 1, 2) if column.numeric else (1, 2)
    text = f"{title}\n{console.table(lines, '    ', right)}"
    if absent := [name for n, name in enumerate(column.classes or ()) if n not in classes]:
        text += f"\n    no rows: {printable(listed(map(_shortened, absent)))}"
    return text


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 3] + "..."


def _channels(found: ColumnStats, channels: list[Spread]) -> str:
    lines = [(str(number), *_figures(c)) for number, c in enumerate(channels[:_MOST_LINES])]
    text = [
        f"  {printable(found.column.name)}: {pluralize(len(channels), 'channel')}",
        console.table([("channel", *_FIGURES), *lines], "    ", right=range(5)),
    ]
    if len(channels) > len(lines):
        text.append(f"    and {len(channels) - len(lines):,} more; --json has them all")
    if found.normalize:
        text.append(f"    -s {printable(shlex.quote(found.normalize))}")
        if not all(channel.std for channel in channels):
            text.append("    A channel that never varies is divided by 1.")
    return "\n".join(text)


def _figures(spread: Spread) -> tuple[str, ...]:
    return tuple(_number(getattr(spread, name)) for name in _FIGURES)


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.1f}" if 1e4 <= abs(value) < 1e15 else f"{value:,.6g}"
