from __future__ import annotations

import shlex
from collections.abc import Iterator
from itertools import groupby
from typing import TYPE_CHECKING, Any

import click

from tensordb.cli import console, options
from tensordb.cli.command import FAILED, FOUND_PROBLEM, end_with, tensordb_command
from tensordb.core.location import Location
from tensordb.core.text import pluralize, printable
from tensordb.core.urls import shown

if TYPE_CHECKING:
    from tensordb.reports.verify.findings import Damage, Verification


@tensordb_command(
    "verify",
    """
    tensordb verify train_lmdb
    tensordb verify inputs --schema 'image=float32[1,3,224,224]'
    tensordb verify renamed.mindrecord --repair-index
    """,
    reads=True,
)
@options.sources
@click.option(
    "--repair-index",
    is_flag=True,
    help="First rebuild a MindRecord's missing, stale or renamed .db files.",
)
@options.reading
@options.as_json
def command(repair_index: bool, as_json: bool, **flags: Any) -> None:
    """Decode every row, check every checksum and index, and list all damage. Exit 1 on any."""
    from tensordb.converters.job import job_from
    from tensordb.reports.verify.verification import verify

    with console.progress_bar() as progress:
        found = verify(job_from(flags["patterns"], flags), repair=repair_index, progress=progress)
    if not found.ok:
        end_with(FOUND_PROBLEM if found.damage else FAILED)
    if as_json:
        console.say_json(found.to_json())
    else:
        for line in _lines(found, console.title(flags["patterns"])):
            console.say(printable(shown(line)))


def _lines(found: Verification, name: str) -> Iterator[str]:
    yield from (f"Repaired {path}" for path in found.repaired)
    for hint, problems in groupby(found.damage, lambda damage: damage.cure):
        yield from (f"{_place(damage)}: {damage.cause}" for damage in problems)
        if hint:
            yield f"  {hint}{'' if hint.endswith('?') else '.'}"
    if found.damage or found.repaired:
        yield ""
    yield f"{name}: {_verdict(found)}"
    yield from (f"  Not checked: {note}." for note in found.unchecked)
    for path in found.leftovers:
        yield f"  An unfinished job left files; to remove them: tensordb clean {shlex.quote(path)}"


def _verdict(found: Verification) -> str:
    if not (found.opened or found.damage or found.rows):
        return "not checked"
    problems = pluralize(len(found.damage), "problem")
    verdict = f"damaged, {problems}" if found.damage else "no damage found"
    declined = {(problem.path, problem.row): problem.rows for problem in found.declined}
    unread = min(sum(declined.values()), found.rows)
    verdict += f"; {pluralize(found.rows - unread, 'row')} checked"
    return f"{verdict}, {unread:,} not checked" if unread else verdict


def _place(damage: Damage) -> str:
    if damage.rows > 1:
        start = "" if damage.row is None else f" from row {damage.row}"
        return f"{damage.place}, {pluralize(damage.rows, 'row')}{start}"
    names_row = isinstance(damage.place, Location) and damage.place.row == damage.row
    return damage.place if damage.row is None or names_row else f"{damage.place}, row {damage.row}"
