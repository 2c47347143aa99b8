"""Opening, reading and auditing a dataset, to list all its damage."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tensordb.converters.job import Job
from tensordb.converters.publish import leftovers
from tensordb.core.errors import (
    ROW_ERRORS,
    MissingError,
    TensorDBError,
    UncheckableError,
    UnsupportedError,
    UsageError,
    notify,
    reading,
)
from tensordb.core.urls import shown
from tensordb.core.wording import option
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.skipping import SkippedRow
from tensordb.formats.base.unrecognised import UnrecognisedError
from tensordb.formats.contract import Format
from tensordb.formats.registry import companion_of, file_formats, format_named, formats_of
from tensordb.formats.source import Source, stored_sources
from tensordb.io import storage
from tensordb.io.files import is_local
from tensordb.io.globs import expand_pattern
from tensordb.reports.verify.findings import Damage, Verification
from tensordb.reports.verify.rows import DATA_ERRORS, RowCheck
from tensordb.sources.opening import Argument, Opened, Sources
from tensordb.steps.row_views import require_end

_RowProblem = tuple[str, str | None, int | None]
"""A cause, with the path and the row that it was found at."""


def verify(job: Job, *, repair: bool = False, progress: OnProgress | None = None) -> Verification:
    """Check the rows of `job`. With `repair`, first rebuild the indexes that need it."""
    sources, selection = job.inputs(), job.selection
    if selection.on_error == "skip":
        options = f"{option('--on-error')} and {option('--max-errors')}"
        notify(f"{options} have no effect: verify always lists every bad row")
    verifier = _Verifier(job, repair, progress)
    found = verifier.found
    if isinstance(sources, Opened):
        verifier.check(sources)
        paths = [source.path for source in stored_sources(sources.source)]
    else:
        patterns = [Argument.parse(text).pattern for text in sources.patterns]
        paths = [path for text in patterns for path in expand_pattern(text) or [Path(text)]]
        if verifier.check(sources) is None and selection.rows is None:
            verifier.check_each(sources, paths)
        if not sources.checksums:
            found.unchecked.append("stored checksums were skipped, as asked")
    if selection.rows is not None or selection.columns is not None:
        found.unchecked.append("only the chosen rows and columns were read")
    found.unchecked = list(dict.fromkeys([*found.describe_declined(), *found.unchecked]))
    stagings = (staging for path in filter(is_local, paths) for staging in leftovers(path))
    found.leftovers = list(dict.fromkeys(str(staging.path) for staging in stagings))
    return found


class _Verifier:
    def __init__(self, job: Job, repair: bool, progress: OnProgress | None) -> None:
        self.job, self.repair, self.progress = job, repair, progress
        self.selection = replace(job.selection, on_error="skip")
        self.found = Verification()
        self._listed: dict[tuple[str, str], tuple[TensorDBError, Damage]] = {}
        self._is_first = True  # Only the first opening has the options as the user gave them.

    def check(self, sources: Sources | Opened) -> Source | None:
        """Check a source and return it, or return None if it is too damaged to open."""
        opened = self._open(sources)
        self._is_first = False
        if opened is not None and self.repair and self._repair(opened.source):
            opened = self._open(sources)
        if opened is None:
            return None
        recipe = self.selection.recipe(
            opened, self.job.plugins, self.job.workers, may_skip_all=True
        )
        before = len(self.found.damage)
        try:
            self._read(recipe)
        except DATA_ERRORS as error:
            if _is_mistyped(error, self.job.plugins):
                raise
            self.found.opened &= self._list(error).kind == "damaged"
            self.found.unchecked.append("the steps could not start, so the rows were not read")
        self._audit(opened.source)
        damage = self.found.damage
        damage[before:] = sorted(damage[before:], key=lambda d: (d.row is None, d.row or 0))
        return opened.source

    def check_each(self, sources: Sources, paths: Sequence[Path]) -> None:
        """Check each file alone, so that one that does not open cannot hide other damage."""
        covered: set[Path] = set()
        for path in paths:
            try:
                if path in covered or companion_of(path):
                    continue
                alone = replace(sources, patterns=(str(path),), join="position")
                if len(paths) > 1 and (source := self.check(alone)) is not None:
                    covered.update(source.fingerprint_files())
                    continue
                for format, shard in _shards_of(path):
                    if shard not in covered:
                        covered.add(shard)
                        options = {**alone.options, **format.one_shard_options}
                        self.check(replace(alone, patterns=(str(shard),), options=options))
            except TensorDBError as error:
                self.found.unchecked.append(f"{path} could not be read on its own: {error.cause}")

    def _open(self, sources: Sources | Opened) -> Opened | None:
        if isinstance(sources, Opened) or not sources.are_files:
            recipe = self.selection.recipe(sources, may_skip_all=True)
            return Opened(recipe.source, recipe.source_starts)
        try:
            return sources.open(skipping=True, mention_unused=self._is_first)
        except DATA_ERRORS as error:
            patterns = [Argument.parse(text).pattern or "''" for text in sources.patterns]
            if _is_mistyped(error, patterns) or _is_unreadable(error):
                raise
            self.found.opened &= self._list(error).kind == "damaged"
            self.found.unchecked.append("the rows of a dataset that does not open")
            return None

    def _repair(self, source: Source) -> bool:
        before, has_index = len(self.found.repaired), False
        for member in stored_sources(source):
            try:
                with reading(member.path):
                    repaired = [format.repair(member) for format in formats_of(member)]
                has_index |= any(files is not None for files in repaired)
                self.found.repaired += (str(file) for files in repaired for file in files or ())
            except DATA_ERRORS as error:
                has_index = True
                note = f"the index of {member.path} cannot be rebuilt: {error.cause}"
                self.found.unchecked.append(note)
        if not has_index:
            raise UsageError(
                "there is no index here that can be rebuilt",
                place=source.path,
                hint=f"Use {option('--repair-index', True)} on a MindRecord",
            )
        return len(self.found.repaired) > before

    def _read(self, recipe: Recipe) -> None:
        flow = recipe.flow()
        require_end(flow.base, "verify")
        # The source row at each position, unless a step has reordered them.
        numbers = recipe.source_rows if len(flow.steps) == len(recipe.steps) else None
        # A picture folder decodes its own pictures, in its audit.
        is_audited = all(format.audits_pictures for format in formats_of(recipe.source))
        check = RowCheck(flow, decode_pictures=not is_audited)
        # Threads help only where Pillow or a step releases the GIL.
        heavy = flow.steps or any(column.dtype == "bytes" for column in flow.schema)
        for positions, error in check.run(recipe.threads if heavy else 0, self.progress):
            damage = self._list(error)
            if not damage.rows and numbers is not None:
                damage.row = int(numbers[positions.start])
            damage.rows += len(positions)
        for skipped in recipe.losses_of_counting().skipped:
            assert isinstance(skipped, SkippedRow)
            problem = self._list(skipped.error)
            problem.row, problem.rows = skipped.error.row, 1
        self.found.rows += len(flow.base)

    def _audit(self, source: Source) -> None:
        bad_rows: set[_RowProblem] = set()
        for error, problem in self._listed.values():
            if problem.rows:
                places = (error.path, error.row), (error.path, None), (None, None)
                bad_rows.update((error.cause, *place) for place in places)
        try:
            with reading(source.path):
                for error in source.audit():
                    self._list_unless_known(error, bad_rows)
                self.found.unchecked += source.unchecked()
                source.history()
        except DATA_ERRORS as error:
            self._list_unless_known(error, bad_rows)

    def _list_unless_known(self, error: TensorDBError, bad_rows: set[_RowProblem]) -> None:
        """An audit may meet again what reading the rows has already shown."""
        place = (error.path, error.row) if isinstance(error, ROW_ERRORS) else (None, None)
        if bad_rows and isinstance(error, UncheckableError):
            self.found.unchecked.append(f"{error.place}: {error.cause}")
        elif (error.cause, *place) not in bad_rows:
            problem = self._list(error)
            if error.row is not None:
                problem.row, problem.rows = error.row, 1

    def _list(self, error: TensorDBError) -> Damage:
        key = error.place or "", error.cause
        if key not in self._listed:
            self._listed[key] = error, Damage.of(error)
            self.found.add(self._listed[key][1])
        return self._listed[key][1]


def _is_mistyped(error: TensorDBError, arguments: Iterable[str | Path]) -> bool:
    """Whether it is a path that the user gave that is missing, and not a part of a dataset."""
    missing = (os.path.abspath(shown(str(path))) for path in arguments if not storage.exists(path))
    return isinstance(error, MissingError) and os.path.abspath(error.path or "") in missing


def _is_unreadable(error: TensorDBError) -> bool:
    """Whether a file is forbidden or in an unsupported format, rather than damaged."""
    # A file that is named as a dataset or a shard was one once, even if its signature is gone.
    path = Path(error.path or "")
    was_valid = isinstance(error, UnrecognisedError) and (format_named(path) or _shards_of(path))
    denied = isinstance(error.__cause__, PermissionError)
    return denied or (isinstance(error, UnsupportedError) and not was_valid)


def _shards_of(path: Path) -> list[tuple[Format, Path]]:
    return [(format, shard) for format in file_formats() for shard in format.shards(path)]
