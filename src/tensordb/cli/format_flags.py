"""The flags for the options that formats declare."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import click

from tensordb.cli.command import GroupedOption
from tensordb.core.errors import UsageError
from tensordb.core.options import Choice, Number, Option, is_given
from tensordb.formats.registry import Direction, file_formats, options_of, parse_format

# The keys under which a command's function finds the values.
_PARAMETERS = {"read": "options", "write": "write_options"}


def format_flags(
    direction: Direction, only: str | None, with_plugins: bool
) -> Iterator[GroupedOption]:
    """The flags of the format called `only`, or of all. A flag that several share comes once."""
    formats = list(file_formats(with_plugins)) if only is None else [parse_format(only)[0]]
    owners: dict[str, tuple[Option[Any], list[str]]] = {}
    for format in formats:
        for declared in options_of(format, direction).values():
            owners.setdefault(declared.flag, (declared, []))[1].append(format.title or format.name)
    for declared, titles in owners.values():
        side = "sources" if direction == "read" else "output"
        named = " and ".join(filter(None, [", ".join(titles[:-1]), titles[-1]]))
        heading = None if only else f"Options for {named} {side}"
        yield _flag(declared, _PARAMETERS[direction], heading)


def _flag(declared: Option[Any], parameter: str, heading: str | None) -> GroupedOption:
    def collect(ctx: click.Context, param: click.Parameter, value: Any) -> None:
        try:
            if is_given(value):
                ctx.params.setdefault(parameter, {})[declared.name] = declared.check(value)
        except UsageError as error:
            raise click.BadParameter(f"{error.cause}.") from None

    settings: dict[str, Any] = {"multiple": declared.json_type in (list, dict)}
    if declared.json_type is bool:
        settings["is_flag"] = True
    elif isinstance(declared, Number):
        settings["type"] = click.IntRange(declared.least)
    elif isinstance(declared, Choice):
        settings["type"] = click.Choice(declared.choices)
    return GroupedOption(
        [*filter(None, [declared.short]), declared.flag],
        heading=heading,
        help=declared.help,
        metavar=declared.metavar,
        callback=collect,
        expose_value=False,
        **settings,
    )
