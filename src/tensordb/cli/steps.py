from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command

if TYPE_CHECKING:
    from tensordb.steps.registry import Definition

_WIDTH = 96
_USE = {
    "value": "Use it in a chain: 'COLUMN |= {name}(…)' or 'NEW = COLUMN | {name}(…)'.",
    "rows": "Use it as a step of its own: '{name}(…)'.",
    "plugin": "Use it in a chain if it takes a value, or on its own if it takes a row.",
}


def _names(ctx: click.Context, param: click.Parameter, start: str) -> list[str]:
    from tensordb.steps import registry

    return [step.name for step in registry.definitions() if step.name.startswith(start)]


@tensordb_command("steps", "tensordb steps\ntensordb steps resize")
@click.argument("name", required=False, shell_complete=_names)
@options.plugins
@options.as_json
def command(name: str | None, plugins: tuple[Path, ...], as_json: bool) -> None:
    """List the steps that --step takes, or describe one."""
    from tensordb.steps import registry
    from tensordb.steps.plugins import load_plugin

    for plugin in plugins:
        load_plugin(plugin)
    if name is not None:
        step = registry.named(name)
        console.say(json.dumps(_entry(step), indent=2) if as_json else "\n".join(_page(step)))
    elif as_json:
        console.say(json.dumps({"steps": list(map(_entry, registry.definitions()))}, indent=2))
    else:
        console.say("\n".join(_listing(registry.definitions())))


def _entry(step: Definition) -> dict[str, Any]:
    keys = ("name", "kind", "group", "usage", "summary", "arguments")
    return {key: getattr(step, key) for key in keys}


def _listing(steps: list[Definition]) -> Iterator[str]:
    for group, members in groupby(steps, lambda step: step.group):
        yield click.style(group, bold=True)
        for step in members:
            yield f"  {step.usage}"
            yield from (f"      {line}" for line in textwrap.wrap(step.summary, _WIDTH - 6))
        yield ""
    yield "Change a column with -s 'image |= decode | resize(256)', add one with -s 'b = a | log',"
    yield "or act on rows with -s 'where(label < 5)'. 'tensordb steps NAME' says more about one."


def _page(step: Definition) -> Iterator[str]:
    yield click.style(step.usage, bold=True)
    yield from (f"  {name}: {takes}" for name, takes in step.arguments.items())
    for paragraph in filter(
        None, [*step.help.split("\n\n"), _USE[step.kind].format(name=step.name)]
    ):
        yield f"\n{textwrap.fill(paragraph, _WIDTH)}"
