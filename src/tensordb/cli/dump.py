from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command

if TYPE_CHECKING:
    from tensordb.core.batch import Batch


@tensordb_command(
    "dump",
    """
    tensordb dump val.mindrecords --rows 0:3
    tensordb dump pictures.lmdb --rows 7 -c image --raw > seven.jpg
    """,
)
@options.sources
@click.option("--json", "as_json", is_flag=True, help="Print full values, as JSON Lines.")
@click.option("--raw", is_flag=True, help="Write one column's bytes, row after row.")
@options.reading
def command(as_json: bool, raw: bool, **flags: Any) -> None:
    """Show records, with large arrays summarised."""
    from tensordb.cli.reading import recipe_of
    from tensordb.core.errors import UsageError
    from tensordb.core.text import listed

    if as_json and raw:
        raise click.UsageError("--json and --raw exclude each other.")
    recipe = recipe_of(flags)
    flow = recipe.flow()
    if raw and (len(flow.schema) != 1 or flow.schema[0].fields is not None):
        raise UsageError(
            f"--raw writes one column of arrays, text or bytes, not {listed(flow.columns)}",
            hint="Choose one with -c",
        )
    if raw and sys.stdout.isatty():
        raise UsageError("--raw would write binary data to the terminal", hint="Add > FILE")
    losses = recipe.losses_of_counting()
    for batch in flow.batches(losses=losses):
        if raw:
            _write_raw(batch)
        else:
            for text in _as_json(batch) if as_json else _as_text(batch):
                console.say(text)
    console.tell_losses(losses)


def _write_raw(batch: Batch) -> None:
    from tensordb.codecs.raw import encode_value

    column = batch.schema[0]
    values = (value for value in batch.columns[column.name] if value is not None)
    sys.stdout.buffer.writelines(encode_value(column, value) for value in values)


def _as_json(batch: Batch) -> Iterator[str]:
    import json

    from tensordb.codecs.json_values import json_rows

    return map(json.dumps, json_rows(batch))


def _as_text(batch: Batch) -> Iterator[str]:
    from tensordb.core.text import printable
    from tensordb.reports.readable import describe

    for index in range(len(batch)):
        lines = [(c.name, *describe(c, batch.columns[c.name][index])) for c in batch.schema]
        yield f"{printable(batch.place_of(index))}\n{console.table(lines, '  ')}"
