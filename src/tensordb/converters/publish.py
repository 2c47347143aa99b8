"""The end of a job: making the parts one output, or clearing them away."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tensordb.converters import guards
from tensordb.converters.changes.dataset import undo_stopped_append
from tensordb.converters.output import place_of_output
from tensordb.converters.parts import Receipt
from tensordb.converters.plan import Change
from tensordb.converters.replacing import check_replaceable
from tensordb.converters.report import Report
from tensordb.converters.staging import Staging
from tensordb.converters.target import Target
from tensordb.core.errors import (
    FormatError,
    MissingError,
    OutputError,
    RecordError,
    notify,
    without_notes,
)
from tensordb.core.text import listed
from tensordb.core.wording import command, option, worded
from tensordb.formats.sink import Checkpoint, Sink
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.files import STAGE_SUFFIX, no_longer_complete, usage_below
from tensordb.io.remote.refreshing import refresh_urls


def publish(
    sink: Sink,
    staging: Staging,
    inherited: bool,
    check: Callable[[Source], None] | None = None,
    change: Change | None = None,
) -> Report:
    """Commit and publish. `check` gets the staged dataset, and may stop it by raising.

    `inherited` says that other processes wrote some parts, so that files may have been lost since.
    """
    record = staging.record()
    assert record is not None
    target, budget, losses = record.target, record.budget, record.losses
    receipts = [Receipt.load(staging, part) for part in sink.plan()]
    if missing := [number for number, receipt in enumerate(receipts) if not receipt.done]:
        raise _unfinished(sink.path, missing, record.slices)
    parts = [receipt.saved for receipt in receipts if receipt.saved is not None]
    if budget is not None:  # Each run of a resumed job has only seen its own bad rows.
        skipped = [message for receipt in receipts for message in receipt.losses.skipped]
        budget.check(len(skipped), skipped, sum(receipt.positions for receipt in receipts))
        budget.check_something_is_left(sum(part.rows for part in parts), len(skipped), skipped)
    names = sink.commit(staging.stage, parts)
    details = {"rows": sum(part.rows for part in parts), **sink.summary(parts)}
    out = staging.stage.out
    staged = out if staging.root == sink.path else out / sink.name_to_open(names[-1])
    if inherited:
        sink.check_staged(staging.stage, parts)
        if sink.reads_back and details["rows"]:
            _check_last_rows(target, staged, parts, details["rows"])
    if check is not None:
        check(target.open(staged))
    for receipt in receipts:
        losses.add(receipt.losses)
    if not {"files", "bytes"} <= details.keys():
        files, size = usage_below(out)
        details = {"files": files, "bytes": size, **details}
    if change is not None:
        change.put_in_place(sink, staging, names, details["rows"])
    else:
        old = []
        if not staging.has_claimed_output(record.identity.fingerprint, record.overwrite):
            refresh_urls()
            old = check_replaceable(sink, target.format, record.overwrite, staging.new_files)
        staging.publish(old, names, sync=record.sync or sink.synced)
    counts = {key: details.pop(key) for key in ("rows", "files", "bytes")}
    schema = target.spec.schema
    return Report(
        sink.path, target.format, schema, "written", **counts, losses=losses, details=details
    )


def finalize(path: Path) -> Report | None:
    """Publish an output that ``--part`` jobs wrote. None if only its last renames were left."""
    began = time.perf_counter()
    staging = Staging.left_at(path)
    if staging is None:
        raise _nothing_staged(path)
    with guards.writing(path), staging.claimed():
        record, report = staging.record(), None
        if staging.is_publishing:
            staging.finish_publishing()
        elif record is None:
            staging.remove()
            raise _nothing_staged(path)
        elif record.entry["action"] != "write":
            raise _unfinished(path, [], None)
        else:
            report = publish(record.target.sink(staging.path), staging, inherited=True)
            report.seconds = time.perf_counter() - began
        staging.remove()
    return report


def leftovers(path: Path) -> list[Staging]:
    """The stagings of the output `path`, and of any outputs in it if it is a folder."""
    found = [Staging.left_at(path)]
    if path.is_dir():
        names = (
            entry.name[1:].removesuffix(STAGE_SUFFIX) for entry in path.glob(f".?*{STAGE_SUFFIX}")
        )
        found += [Staging(path / name, path) for name in sorted(names)]
        found += [
            Staging(home.parent, home.parent) for home in sorted(path.glob(f"*/{STAGE_SUFFIX}"))
        ]
    return [staging for staging in found if staging is not None and staging.exists()]


def clean(path: Path, dry_run: bool = False) -> Iterator[Staging]:
    """Remove the `leftovers` of stopped jobs, giving each once it is gone."""
    for staging in leftovers(path):
        if staging.is_busy():
            notify(f"{staging.path}: its job is still running, so it is left alone")
            continue
        is_named = path.name not in ("", "..") and staging.path == place_of_output(path)
        if not is_named and _awaits_finalize(staging):
            finalizing, cleaning = (command(name, staging.path) for name in ("finalize", "clean"))
            notify(
                f"{staging.path}: all its parts are written, so it is kept. Publish it with "
                f"'{finalizing}', or discard it with '{cleaning}'"
            )
            continue
        if not dry_run:
            with guards.writing(staging.path), staging.claimed():
                record = staging.record()
                if record is not None and record.entry["action"] == "append":
                    undo_stopped_append(staging.path)
                staging.discard()
        yield staging


def _awaits_finalize(staging: Staging) -> bool:
    record = staging.record()
    if record is None or staging.is_publishing or record.entry["action"] != "write":
        return False
    with without_notes():
        parts = record.target.sink(staging.path).plan()
    return all(Receipt.load(staging, part).done for part in parts)


def _check_last_rows(target: Target, staged: Path, parts: Sequence[Checkpoint], rows: int) -> None:
    """Find lost and cut files, at far less than the cost of reading everything."""
    try:
        written = target.open(staged)
        if len(written) < rows:
            raise FormatError("some of its rows are missing", place=staged)
        # A last batch that was dropped leaves fewer rows than the parts took.
        ends = np.cumsum([part.rows for part in parts if part.rows]).clip(max=rows)
        for last in (ends - 1).tolist():
            written.read_row(last, written.schema.names)
    except (FormatError, MissingError, RecordError) as error:
        raise no_longer_complete(error.place or staged, error.cause) from error


def _unfinished(path: Path, missing: list[int], slices: int | None) -> OutputError:
    if slices is None:
        hint = f"Run it again with {option('--resume', True)}"
        return OutputError("its job did not end", place=path, hint=hint)
    indexes = sorted({number % slices for number in missing})
    wanted = [f"{index}/{slices}" for index in indexes]
    first = worded(f"--part {wanted[0]}", f"part={indexes[0], slices}")
    return OutputError(
        f"these parts are missing: {listed(wanted, 100)}",
        place=path,
        hint=f"Run the job with {first}{' and so on' if wanted[1:] else ''} first",
    )


def _nothing_staged(path: Path) -> OutputError:
    return OutputError(
        "there is no unfinished output to finalize"
        + (": it is published" if storage.exists(path) else ""),
        place=path,
        hint=f"Give the path that the jobs with {option('--part')} wrote to",
    )
