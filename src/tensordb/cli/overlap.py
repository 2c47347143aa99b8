from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import FOUND_PROBLEM, end_with, tensordb_command
from tensordb.core.text import listed, pluralize, printable
from tensordb.core.urls import shown

if TYPE_CHECKING:
    from tensordb.reports.overlap.report import Overlap

_LISTED = 10
_LONGEST_STEPS = 2000


@tensordb_command(
    "overlap",
    """
    tensordb overlap train_lmdb val.parquet -c image
    tensordb overlap photos
    """,
    reads=True,
)
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False), required=False)
@click.option(
    "--label",
    metavar="COLUMN",
    help="The column of labels. [default: the one with class names, or label]",
)
@click.option("--step-a", "steps_a", multiple=True, metavar="TEXT", help="A step for A alone.")
@click.option("--step-b", "steps_b", multiple=True, metavar="TEXT", help="A step for B alone.")
@options.reading
@options.as_json
def command(
    a: str,
    b: str | None,
    label: str | None,
    steps_a: Sequence[str],
    steps_b: Sequence[str],
    as_json: bool,
    **flags: Any,
) -> None:
    """Find the rows of B that also occur in A, or without B the duplicates in A. Exit 1 if any.

    It compares the exact values of the columns in -c, or else of all but the key and the label,
    and points out equal rows whose labels disagree. Rows, steps and columns apply to both.
    """
    from tensordb.converters.job import job_from
    from tensordb.reports.overlap.search import overlap

    jobs = job_from(a, flags), None if b is None else job_from(b, flags)
    with console.progress_bar() as progress:
        found = overlap(*jobs, label, (steps_a, steps_b), progress, None if as_json else _LISTED)
    if found.count:
        end_with(FOUND_PROBLEM)
    console.tell_losses(found.losses)
    if as_json:
        console.say_json(found.to_json())
    else:
        console.say("\n\n".join(_sections(found, a, b)))
        if found.count:
            console.say(_advice(found, b or a, bool(jobs[0].source_keywords())))


def _sections(found: Overlap, a: str, b: str | None) -> Iterator[str]:
    counts = pluralize(found.rows_a, "row"), pluralize(found.rows_b, "row")
    if b is None:
        yield f"{printable(shown(a))}: {counts[0]}"
    else:
        yield console.table([("A", shown(a), counts[0]), ("B", shown(b), counts[1])], right=(2,))
    columns = printable(listed(found.columns))
    if not found.count:
        yield f"No {'duplicates' if b is None else 'overlap'} in {columns}."
        return
    yield _pairs(found, *(("row", "repeats row") if b is None else ("row of B", "row of A")))
    verdict = f"{found.count:,} of {counts[1]}"
    if b is None:
        verdict = f"Duplicates: {verdict} with the same {columns} as an earlier row"
    else:
        verdict = f"Overlap: {verdict} of B with the same {columns} as a row of A"
    if conflicts := found.label_conflicts:
        verdict += f". The labels disagree in {conflicts:,} of them"
    yield f"{verdict}."


def _pairs(found: Overlap, later: str, earlier: str) -> str:
    """Tabulate the pairs that are listed."""
    lines = [
        (
            p.b,
            p.key_b,
            p.label_b,
            p.a,
            p.key_a,
            p.label_a,
            "labels differ" if p.labels_differ else None,
        )
        for p in found.pairs
    ]
    heading = later, "key", "label", earlier, "key", "label", ""
    filled = [at for at in range(len(heading)) if any(line[at] is not None for line in lines)]
    cells = [
        ["" if line[at] is None else str(line[at]) for at in filled] for line in (heading, *lines)
    ]
    table = console.table(cells, "  ", right=(0, filled.index(3)))
    more = found.count - len(lines)
    return f"{table}\n  and {more:,} more, which --json lists" if more else table


def _advice(found: Overlap, source: str, has_flags: bool) -> str:
    if sum(map(len, found.removal)) > _LONGEST_STEPS:
        return "To remove them, convert it with the steps that --json gives as 'removal'."
    steps = [word for step in found.removal for word in ("-s", step)]
    command = shlex.join(["tensordb", "convert", shown(source), *steps, "-o", "OUTPUT"])
    flags = ", run this with the same flags for reading" if has_flags else ""
    return f"To remove them{flags}: {printable(command)}"
