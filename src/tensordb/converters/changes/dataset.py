"""The dataset that a job changes: finding it, holding its lock, and swapping the new one in."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from tensordb.converters import guards
from tensordb.converters.output import Output, place_of_output
from tensordb.converters.replacing import NewFiles, check_replaceable
from tensordb.converters.report import Report
from tensordb.converters.staging import Staging
from tensordb.core.errors import (
    OutputExistsError,
    UnsupportedError,
    UsageError,
    reading,
    without_notes,
)
from tensordb.core.options import is_given
from tensordb.core.wording import command
from tensordb.formats.contract import Format
from tensordb.formats.history import JobEntry, OwnOutput
from tensordb.formats.registry import file_formats
from tensordb.formats.sink import OutputSpec, Sink
from tensordb.formats.source import ReadOptions
from tensordb.io.files import entries_below, is_local
from tensordb.io.stamp import Stamp
from tensordb.io.stopped_swaps import finish_stopped_swaps


class Existing:
    """One of tensordb's outputs, as it was when it was opened."""

    def __init__(self, format: Format, own: OwnOutput) -> None:
        self.format, self.own, self.path, self.source = format, own, own.path, own.source
        self.history = own.source.history()
        self._stamps = [Stamp(file) for file in own.source.fingerprint_files()]
        spec = OutputSpec(
            own.source.schema, len(own.source), own.source.has_keys, dialect=own.dialect
        )
        self.sink = format.sink(own.path, spec, format.write_options(**own.options))

    @property
    def output(self) -> Output:
        """Where and how it is written again."""
        options = {name: value for name, value in self.own.options.items() if is_given(value)}
        return Output(self.path, self.format.name, options, self.own.dialect)

    def check_unchanged(self) -> None:
        for stamp in self._stamps:
            stamp.check()

    def files_to_replace(self, sink: Sink, new_files: NewFiles = tuple) -> list[Path]:
        """Raise if `sink` would replace anything but the dataset."""
        try:
            return check_replaceable(sink, self.format.name, True, new_files)
        except OutputExistsError as error:
            error.hint = (
                f"Move that away yourself, or write a new dataset with {command('convert')}"
            )
            raise

    def finished_before(self) -> Report:
        files, size = self.source.disk_usage()
        schema, rows = self.source.schema, len(self.source)
        return Report(self.path, self.format.name, schema, "finished before", rows, files, size)

    def swap_in(self, sink: Sink, staging: Staging, names: Sequence[str]) -> None:
        self.check_unchanged()
        old = self.files_to_replace(sink, staging.new_files)
        files = (os.path.relpath(file, staging.out) for file, _ in entries_below(staging.out))
        for name in chain(files, names):  # A private dataset stays private.
            with suppress(FileNotFoundError, NotADirectoryError):
                shutil.copymode(staging.root / name, staging.out / name)
        # Always flushed: unlike a new output, this one cannot be made again after a power cut.
        staging.swap(old, {staging.out / name: staging.root / name for name in names}, sync=True)


@dataclass(frozen=True)
class Held:
    """A dataset that no other job can change for now, unless this is a dry run."""

    dataset: Existing
    staging: Staging
    stopped: JobEntry | None
    """A job that was stopped before it changed the dataset, and has left its work."""
    just_ended: bool
    """Whether the last job in the history was stopped before it could report its success."""

    def jobs_since(self, fingerprint: str, resume: bool) -> list[JobEntry] | None:
        """Return the jobs after this one if it has finished already, or None if it must run."""
        history = self.dataset.history
        runs = [at for at, entry in enumerate(history) if entry.get("fingerprint") == fingerprint]
        if not runs or (self.stopped or {}).get("fingerprint") == fingerprint:
            return None
        since = history[runs[-1] + 1 :]
        return since if resume or (self.just_ended and not since) else None


@contextmanager
def holding(
    path: Path, expected: Format | None, options: ReadOptions, dry_run: bool
) -> Iterator[Held | None]:
    """Lock and open the dataset at `path`. None if tensordb did not write what is there."""
    if path == Path("-") or not is_local(path):
        raise UsageError(
            "only a dataset on a local disk can be changed, since that takes a lock and renames",
            place=path,
            hint=f"Copy it to one with {command('convert')}, or write a new dataset",
            kind="unsupported",
        )
    path = place_of_output(path)
    with guards.writing(path), ExitStack() as stack:
        # The format decides where the lock is. Lock the likely place, and move if that is wrong.
        root = path.parent if os.access(path.parent, os.W_OK) or not path.is_dir() else path
        staging, just_ended = Staging.left_at(path) or Staging(path, root), False
        while True:
            if dry_run:
                finish_stopped_swaps(path)
            else:
                stack.enter_context(staging.claimed())
                stack.callback(_remove_if_unused, staging)
                staging.check_alone()
                just_ended |= staging.publish_stopped_job()
            if (dataset := _find(path, expected, options)) is None:
                yield None
                return
            path, expected = dataset.path, dataset.format
            if (path, root := dataset.sink.root_of(path)) == (staging.path, staging.root):
                break
            stack.close()
            staging = Staging(path, root)
        dataset.files_to_replace(dataset.sink)
        record = staging.record()
        is_change = record is not None and record.entry["action"] != "write"
        if record is not None and is_change and record.target.spec.history == dataset.history:
            record, just_ended = None, True
            if not dry_run:
                staging.forget()
        yield Held(dataset, staging, None if record is None else record.entry, just_ended)


def not_ours(path: Path, verb: str) -> UnsupportedError:
    return UnsupportedError(
        f"tensordb cannot show that it wrote this, so it does not {verb} it: writing another "
        "tool's files again could lose what tensordb does not read",
        place=path,
        hint=f"Make a copy with {command('convert')}, and {verb} that",
    )


def require_history(format: Format, dialect: str | None, path: Path, verb: str) -> None:
    if not format.keeps_history(dialect):
        name = ":".join(filter(None, (format.name, dialect)))
        raise UnsupportedError(
            f"{name} has no place to record that tensordb wrote it, so tensordb does not {verb} it",
            place=path,
            hint=f"Write a new dataset with {command('convert')}. To be changed later, it has to "
            "be in a format that keeps a history, such as lmdb or parquet",
        )


def undo_stopped_append(path: Path) -> None:
    with without_notes():
        dataset = _find(path, None, ReadOptions())
    if dataset is not None and dataset.own.extension is not None:
        dataset.own.extension.discard()


def _find(path: Path, expected: Format | None, options: ReadOptions) -> Existing | None:
    others = (format for format in file_formats() if format is not expected)
    with reading(path):
        for format in chain(filter(None, [expected]), others):
            if (own := format.own_output(path, options)) is None:
                continue
            if own.path != path and not format.in_sets:
                raise UsageError(
                    "this is only one shard, and a dataset is changed as a whole",
                    place=path,
                    hint=f"Name {own.path}",
                )
            return Existing(format, own)
    return None


def _remove_if_unused(staging: Staging) -> None:
    if staging.record() is None and not staging.is_publishing:
        staging.remove()
