from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import tensordb_command

if TYPE_CHECKING:
    from tensordb.core.batch import Batch
    from tensordb.engine.flow import Flow, RowLosses

_TERMINAL_ROWS = 10


@tensordb_command(
    "dump",
    """
    tensordb dump val.mindrecords -n 3
    tensordb dump pictures.lmdb --rows 7 -c image --raw > seven.jpg
    """,
    reads=True,
)
@options.sources
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0),
    metavar="N",
    help=f"Show at most N rows. [default: {_TERMINAL_ROWS} on a terminal, otherwise all]",
)
@click.option("--json", "as_json", is_flag=True, help="Print full values, as JSON Lines.")
@click.option("--raw", is_flag=True, help="Write one column's bytes, row after row.")
@options.reading
def command(limit: int | None, as_json: bool, raw: bool, **flags: Any) -> None:
    """Show records, with large arrays summarised."""
    from tensordb.converters.job import job_from
    from tensordb.core.errors import UsageError
    from tensordb.core.text import listed

    if as_json and raw:
        raise click.UsageError("--json and --raw exclude each other.")
    recipe = job_from(flags["patterns"], flags).recipe
    flow = recipe.flow()
    if raw and (len(flow.schema) != 1 or flow.schema[0].fields is not None):
        raise UsageError(
            f"--raw writes one column of arrays, text or bytes, not {listed(flow.columns)}",
            hint="Choose one with -c",
        )
    if raw and console.results().isatty():
        raise UsageError("--raw would write binary data to the terminal", hint="Add > FILE")
    losses = recipe.losses_of_counting()
    is_capped = limit is None and flags["rows"] is None and console.results().isatty()
    limit = _TERMINAL_ROWS if is_capped else limit
    for batch in _all(flow, losses) if limit is None else _first(flow, limit, losses):
        if raw:
            _write_raw(batch)
        elif as_json:
            _write_json(batch)
        else:
            for text in _as_text(batch):
                console.say(text)
    console.tell_losses(losses)
    if is_capped and (rest := _describe_rest(flow)):
        console.note(
            f"showing the first {_TERMINAL_ROWS} {rest}. Use -n N for more and --rows for others, "
            "or send all to a pipe or a file"
        )


def _all(flow: Flow, losses: RowLosses) -> Iterator[Batch]:
    from tensordb.io.phases import phase
    from tensordb.steps.row_views import is_endless

    with phase() as progress:
        yield from flow.batches(losses=losses, progress=None if is_endless(flow.base) else progress)


def _first(flow: Flow, count: int, losses: RowLosses) -> Iterator[Batch]:
    # Where each position gives one row, later rows are not even read, and so cannot fail.
    stop = None if flow.length is None and count else count
    for batch in flow.batches(losses=losses, stop=stop):
        yield batch[:count]
        if (count := count - len(batch)) <= 0:
            return


def _describe_rest(flow: Flow) -> str | None:
    """The end of "the first 10 …", if there are more rows than that."""
    from tensordb.engine.flow import RowLosses
    from tensordb.steps.row_views import is_endless

    if flow.length is not None and not is_endless(flow.base):
        return f"of {flow.length:,} rows" if flow.length > _TERMINAL_ROWS else None
    seen = sum(map(len, _first(flow, _TERMINAL_ROWS + 1, RowLosses())))
    return "rows" if seen > _TERMINAL_ROWS else None


def _write_raw(batch: Batch) -> None:
    from tensordb.codecs.raw import encode_value

    column = batch.schema[0]
    values = (value for value in batch.columns[column.name] if value is not None)
    console.results().buffer.writelines(encode_value(column, value) for value in values)


def _write_json(batch: Batch) -> None:
    from tensordb.codecs.json_pieces import SPACED

    for text in SPACED.rows(batch):
        if isinstance(text, str):
            console.say(text)
        else:
            for piece in text:
                console.say(piece, end="")
            console.say()


def _as_text(batch: Batch) -> Iterator[str]:
    from tensordb.core.text import printable
    from tensordb.reports.readable import describe

    for index in range(len(batch)):
        lines = [(c.name, *describe(c, batch.columns[c.name][index])) for c in batch.schema]
        yield f"{printable(batch.place_of(index))}\n{console.table(lines, '  ')}"
