from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import FOUND_PROBLEM, end_with, tensordb_command
from tensordb.core.text import listed, pluralize
from tensordb.core.urls import shown

if TYPE_CHECKING:
    from tensordb.reports.diff.report import ColumnDiff, Diff


@tensordb_command(
    "diff",
    """
    tensordb diff val.mindrecords val_lmdb
    tensordb diff results expected.npy --schema 'data=float32[289]' --atol 1e-3
    """,
    reads=True,
)
@click.argument("a", type=click.Path(readable=False))
@click.argument("b", type=click.Path(readable=False))
@click.option("--atol", type=float, default=0.0, metavar="X", help="Allow an error of X.")
@click.option("--rtol", type=float, default=0.0, metavar="X", help="Allow X times |B| besides.")
@options.reading
@options.as_json
def command(a: str, b: str, atol: float, rtol: float, as_json: bool, **flags: Any) -> None:
    """Compare the columns and values of two datasets, in any formats. Exit 1 if they differ.

    Exact unless a tolerance is given; NaN equals NaN. Rows, steps and columns apply to both.
    Rows are paired in order, or with --join key by their keys.
    """
    from tensordb.converters.job import job_from
    from tensordb.reports.diff.comparison import diff
    from tensordb.reports.diff.values import Tolerance

    with console.progress_bar() as progress:
        found = diff(job_from(a, flags), job_from(b, flags), Tolerance(atol, rtol), progress)
    if not found.equal:
        end_with(FOUND_PROBLEM)
    console.tell_losses(found.losses)
    if as_json:
        console.say_json(found.to_json())
    else:
        counts = pluralize(found.rows_a, "row"), pluralize(found.rows_b, "row")
        title = console.table([("A", shown(a), counts[0]), ("B", shown(b), counts[1])], right=(2,))
        console.say("\n\n".join([title, *_sections(found), _verdict(found)]))
    if not (found.equal or flags["by_position"] or any(c.a and c.b for c in found.columns)):
        console.note("no column name is on both sides; --by-position pairs them in order")


def _sections(found: Diff) -> Iterator[str]:
    heading = ("column", "A", "B", "rows that differ", "greatest error", "")
    yield console.table([heading, *map(_line, found.columns)], "  ", right=(3,))
    if found.differences:
        lines = [
            (str(d.row), d.column + ("" if d.element is None else str(d.element)), d.a, d.b)
            for d in found.differences
        ]
        yield console.table([("row", "first difference", "A", "B"), *lines], "  ", right=(0,))
    for side, keys in (("A", found.only_in_a), ("B", found.only_in_b)):
        if keys:
            yield f"  only in {side}: {listed(map(repr, keys))}"


def _line(column: ColumnDiff) -> tuple[str, ...]:
    name = " = ".join(dict.fromkeys(side.name for side in (column.a, column.b) if side))
    layouts = (side.layout if side else "-" for side in (column.a, column.b))
    error = "-" if column.max_error is None else f"{column.max_error:.6g}"
    if column.max_error_row is not None:
        error += f" in row {column.max_error_row}"
    rows = f"{column.rows:,}" if column.compared else "-"
    return name, *layouts, rows, error, column.schema or ""


def _verdict(found: Diff) -> str:
    if found.equal:
        within = " within the tolerance" if any(c.max_error for c in found.columns) else ""
        size = f"{pluralize(found.rows, 'row')}, {pluralize(len(found.columns), 'column')}"
        return f"Equal{within}: {size}."
    reasons = []
    if unlike := sum(column.schema is not None for column in found.columns):
        reasons.append(f"the schema in {pluralize(unlike, 'column')}")
    for side, rows in (("A", found.rows_a), ("B", found.rows_b)):
        if extra := rows - found.rows:
            reasons.append(f"{pluralize(extra, 'more row')} in {side}")
    if found.differing_keys:
        reasons.append(f"the names of {found.differing_keys:,} of {pluralize(found.rows, 'row')}")
    if found.differing_rows:
        reasons.append(f"values in {found.differing_rows:,} of {pluralize(found.rows, 'row')}")
    return f"Different: {'; '.join(reasons)}."
