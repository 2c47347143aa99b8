"""A job from start to end: check, stage, write the parts, commit, publish."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from tensordb.converters import guards
from tensordb.converters.executors.local import write_locally
from tensordb.converters.fingerprint import identify
from tensordb.converters.output import Execution, Output, option_files
from tensordb.converters.parts import Receipt
from tensordb.converters.piping import check_pipeable, pipe
from tensordb.converters.plan import Plan, make_plan
from tensordb.converters.progress import ProgressTracker
from tensordb.converters.publish import publish
from tensordb.converters.read_back import read_back
from tensordb.converters.record import JobRecord
from tensordb.converters.replacing import check_replaceable
from tensordb.converters.report import Report
from tensordb.converters.resuming import State, not_finished, open_finished, state_of
from tensordb.converters.staging import Staging
from tensordb.core.errors import (
    FormatError,
    RemoteError,
    UsageError,
    WorkerError,
    notify,
)
from tensordb.core.urls import url_in
from tensordb.core.wording import option
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.formats.history import JobEntry
from tensordb.formats.registry import formats_of
from tensordb.formats.sink import Part
from tensordb.io.remote.refreshing import refresh_urls


def run(
    recipe: Recipe,
    output: Output,
    execution: Execution,
    progress: OnProgress | None = None,
    history: Sequence[JobEntry] = (),
) -> Report:
    began = time.perf_counter()
    check_repeatable(recipe, execution)
    if output.is_piped:
        check_pipeable(output, execution)
    elif execution.cluster is not None and url_in(output.path) is None:
        output = replace(output, path=output.path.absolute())
    plan = make_plan(recipe, output, execution, history)
    if output.is_piped:
        report = pipe(plan, execution, progress)
        _check_sources_unchanged(plan)
    else:
        report = _write_files(plan, execution, progress)
    report.seconds = time.perf_counter() - began
    return report


def check_repeatable(recipe: Recipe, execution: Execution) -> None:
    if not _is_repeatable(recipe) and (execution.resume or execution.part):
        raise UsageError(
            "data in memory cannot be told from other data, so its job cannot be continued",
            hint="Leave out resume and part, or write from files",
        )


def _write_files(plan: Plan, execution: Execution, progress: OnProgress | None) -> Report:
    with guards.writing(plan.path):
        staging = Staging.of(plan.path, plan.sink.root_of(plan.path))
        guards.mention_output_inside_source(plan.path, plan.recipe.source)
        if execution.dry_run:
            return _dry_run(plan, staging, execution)
        return _run(plan, staging, execution, progress)


def _dry_run(plan: Plan, staging: Staging, execution: Execution) -> Report:
    if _check_state(plan, staging, execution, None) is State.FINISHED:
        return _finished_before(plan, execution)
    return planned(plan, staging)


def planned(plan: Plan, staging: Staging) -> Report:
    guards.check_room(plan.sink, staging.home)
    size, files = plan.sink.footprint()
    return _report(plan, "planned", plan.target.spec.rows, files=files, bytes=size)


def _run(plan: Plan, staging: Staging, execution: Execution, progress: OnProgress | None) -> Report:
    if not staging.home.exists():
        # Before the lock is made, so that a refusal or a finished job needs no right to write.
        staging.check_alone()
        if _check_state(plan, staging, execution, None) is State.FINISHED:
            return _finished_before(plan, execution)
    with staging.claimed(shared=execution.part is not None):
        return run_claimed(plan, staging, execution, progress)


def run_claimed(
    plan: Plan, staging: Staging, execution: Execution, progress: OnProgress | None
) -> Report:
    """Write and publish, for a caller that holds the lock."""
    with staging.turn("setup"), _tidying(staging, keep=lambda _: staging.record() is not None):
        if _set_up(plan, staging, execution) is State.FINISHED:
            staging.remove()
            return _finished_before(plan, execution)
    keeps = execution.resume or execution.part is not None
    with _tidying(staging, keep=lambda error: keeps or _can_be_resumed(plan, error)):
        index, count = execution.part or (0, 1)
        parts = plan.parts[index::count]
        inherited = any(Receipt.load(staging, part).saved for part in parts)
        _write(plan, staging, parts, execution, progress)
        _check_sources_unchanged(plan)
        if execution.part is not None:
            return _slice_report(plan, staging, parts)
        check = partial(read_back, plan, execution.cores) if execution.read_back else None
        report = publish(plan.sink, staging, inherited, check, plan.change)
    staging.remove()
    return report


def _check_state(
    plan: Plan, staging: Staging, execution: Execution, earlier: JobRecord | None
) -> State:
    """Unless the job has finished before, raise if it may not write its output."""
    fingerprint = plan.identity.fingerprint
    # An append, an edit or a resumed upload has already checked what it may replace.
    if plan.change is not None or staging.has_claimed_output(fingerprint, execution.overwrite):
        return State.FRESH if earlier is None else state_of(plan, execution, earlier)
    state = state_of(plan, execution, earlier)
    if state is State.FINISHED:
        return state
    named = option_files(plan.target.options).values()
    guards.check_not_a_source(plan.sink, chain(named, plan.recipe.files()))
    resumed = execution.resume and plan.sink.stored_fingerprint() is not None
    check_replaceable(plan.sink, plan.target.format, execution.overwrite or resumed, plan.new_files)
    if resumed and not execution.overwrite:
        raise not_finished(plan)
    return state


def _set_up(plan: Plan, staging: Staging, execution: Execution) -> State:
    """Get the staging folder ready for parts, unless the job has finished before."""
    staging.check_alone()
    staging.publish_stopped_job()
    earlier = staging.record()
    state = _check_state(plan, staging, execution, earlier)
    if state is State.FINISHED:
        return state
    if state is State.ABANDONED:
        resume = option("--resume", True)
        notify(f"{plan.path}: discarding an unfinished job's leftovers; {resume} would use them")
    overwrite, sync, budget = execution.overwrite, execution.sync, plan.flow.budget
    if earlier is not None and state is State.RESUMABLE:
        staging.store(replace(earlier, overwrite=overwrite, sync=sync, budget=budget))
    else:
        slices, losses = execution.part and execution.part[1], plan.recipe.losses_of_counting()
        staging.begin(
            JobRecord(plan.identity, plan.target, overwrite, sync, slices, budget, losses)
        )
        with _tidying(staging, keep=lambda _: False):
            guards.check_room(plan.sink, staging.home)
    plan.sink.prepare(staging.stage)
    return state


def _write(
    plan: Plan,
    staging: Staging,
    parts: Sequence[Part],
    execution: Execution,
    progress: OnProgress | None,
) -> None:
    tracker = ProgressTracker(plan, staging, parts, progress)
    tracker.poll()
    parts = [part for part in parts if not Receipt.load(staging, part).done]
    if execution.cluster is None:
        write_locally(plan, staging, parts, execution.cores, tracker)
        return
    from tensordb.converters.executors.cluster import connected, write_on_cluster

    with connected(execution.cluster, execution.cores) as client:
        write_on_cluster(client, plan, staging, parts, tracker)


@contextmanager
def _tidying(staging: Staging, keep: Callable[[BaseException], bool]) -> Iterator[None]:
    """After a failure, leave nothing behind but what another run can use."""
    try:
        yield
    except BaseException as error:
        if staging.home.exists() and not (staging.is_publishing or keep(error)):
            staging.remove()
        raise


def _can_be_resumed(plan: Plan, error: BaseException) -> bool:
    stopped = isinstance(error, KeyboardInterrupt | WorkerError | RemoteError)
    return stopped and _is_repeatable(plan.recipe)


def _is_repeatable(recipe: Recipe) -> bool:
    return all(format.is_repeatable for format in formats_of(recipe.source))


def _check_sources_unchanged(plan: Plan) -> None:
    target = plan.target
    refresh_urls()
    now = identify(plan.recipe, target.format, target.spec.dialect, target.options)
    if not now.has_sources_of(plan.identity):
        raise FormatError(
            "it changed while it was being read, so the output could mix old rows and new",
            place=plan.recipe.source.path,
            hint="Run the job again once nothing else writes to it",
            kind="environment",
        )


def _finished_before(plan: Plan, execution: Execution) -> Report:
    written = open_finished(plan)
    if execution.read_back and not execution.dry_run:
        read_back(plan, execution.cores, written)
        notify(f"{plan.path}: it reads back as its source")
    files, size = written.disk_usage()
    return _report(plan, "finished before", len(written), files=files, bytes=size)


def _slice_report(plan: Plan, staging: Staging, parts: Sequence[Part]) -> Report:
    rows = sum(Receipt.load(staging, part).rows for part in parts)
    details = {"parts": len(parts), "planned_parts": len(plan.parts)}
    return _report(plan, "slice written", rows, details=details)


def _report(plan: Plan, status: str, rows: int | None, **fields: Any) -> Report:
    return Report(plan.path, plan.target.format, plan.target.spec.schema, status, rows, **fields)
