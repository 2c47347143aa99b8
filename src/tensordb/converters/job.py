"""`Job`: what the command line, a pipeline file and the Python functions all come down to."""

from __future__ import annotations

import copy
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from tensordb.converters.output import Execution, Output, local_path, option_files
from tensordb.core.errors import UsageError, located, reading
from tensordb.core.options import as_text, as_texts, check_int
from tensordb.core.schema import Column, Schema
from tensordb.core.text import listed
from tensordb.core.urls import shown, user_path
from tensordb.core.wording import option
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.formats.base.conform import conform
from tensordb.formats.registry import format_named, given_options, options_of, parse_format
from tensordb.formats.source import Source
from tensordb.io.storage import read_header_file
from tensordb.sources.opening import Opened, Sources, inside, is_relative, seen_from
from tensordb.steps.row_views import rows_text

if TYPE_CHECKING:
    from tensordb.converters.report import Report


class OpenData(Protocol):
    """Data that is already open, such as a `Dataset`."""

    @property
    def source(self) -> Source: ...


PathText = str | os.PathLike[str]
Paths = PathText | Sequence[PathText]
SourceArgument = PathText | Iterable[PathText] | Mapping[str, PathText]
SchemaArgument = str | Iterable[Column | str] | Mapping[str, str]
Texts = str | Iterable[str]
Rows = int | slice | range | str | Iterable[int | slice]


class Job:
    """Sources, the steps to run on their rows and, after `with_output`, where to write them.

    A job can be run, and saved as a pipeline file for ``tensordb run``. Nothing is opened until
    then. The keywords match the command-line flags; `format` is ``--from``.

    Args:
        source: A path or a glob; a list of those, whose rows are concatenated; a dict of column
            names to paths, whose columns are joined; or a `Dataset`.
        columns: The columns to keep, in this order. By default, all.
        rows: A row number, a slice, or a list or array of row numbers, taken before any step.
        steps: The text of each step, as ``tensordb steps`` lists them.
        seed: Fixes every random draw. By default, that of a `Dataset` source, or else 0.
        on_error: ``"stop"`` at a bad row, or ``"skip"`` and report it.
        max_errors: With ``on_error="skip"``, the most rows that may be bad: ``10`` or ``"0.5%"``.
        plugins: Python files that define steps of your own. They are not saved with the job.
        format: The format of the sources, such as ``"lmdb:datum"``. By default, it is detected.
        schema: The layouts of columns that the source does not fix, as in ``"x=float32[17,17]"``.
        by_position: Match the columns of concatenated sources in order rather than by name.
        join: How joined sources pair their rows: by ``"position"`` or by ``"key"``.
        key_replace: Text to replace in keys before they are paired, as ``"OLD=NEW"``.
        files: Columns of paths, to be replaced by the bytes of those files.
        classes: A text file of class names, or a dataset, by which labels are numbered.
        checksums: Whether stored checksums are checked.
        batch_size: Rows in a batch, for a `Pipeline` and for ``.bin`` output.
        drop_last: Leave out a last batch that is short, wherever `batch_size` applies.
        workers: How many threads or processes to use. By default, one for each core.
        **options: A format's own options for reading, such as MindRecord's ``only_shards``.

    Example:
        >>> _ = tensordb.write(tensordb.sample("llnet", 10), "val.mindrecord")
        >>> job = tensordb.Job("val.mindrecord", columns=["origin"])
        >>> job.with_output("inputs", "bin", batch_size=5).save("job.json")
        >>> tensordb.Job.load("job.json").run().files
        2
    """

    def __init__(
        self,
        source: SourceArgument | OpenData,
        *,
        columns: Texts | None = None,
        rows: Rows | None = None,
        steps: Texts = (),
        seed: int | None = None,
        on_error: str = "stop",
        max_errors: int | str | None = None,
        plugins: Paths = (),
        format: str | None = None,
        schema: SchemaArgument | None = None,
        by_position: bool = False,
        join: str = "position",
        key_replace: Texts | Mapping[str, str] = (),
        files: Texts = (),
        classes: PathText | None = None,
        checksums: bool = True,
        batch_size: int | None = None,
        drop_last: bool = False,
        workers: int | None = None,
        **options: Any,
    ) -> None:
        self.open_data = _open_data(source)
        if seed is None and self.open_data is not None:
            seed = getattr(source, "seed", 0)
        self.sources = Sources(
            as_texts(source) if self.open_data is None else (),
            format,
            as_texts(schema),
            by_position,
            join,
            as_texts(key_replace),
            as_texts(files),
            checksums,
            None if classes is None else as_text(classes),
            given_options(options, "read", _KEYWORDS),
        )
        self.selection = Selection(
            as_texts(steps),
            None if columns is None else as_texts(columns),
            rows_text(rows),
            check_int(seed, "seed", -(2**63)) or 0,
            on_error,
            int(max_errors) if isinstance(max_errors, Integral) else max_errors,
        )
        self.plugins = [Path(plugin) for plugin in as_texts(plugins)]
        self.batch_size = check_int(batch_size, "batch_size", 1)
        self.drop_last = bool(drop_last)
        self.workers = check_int(workers, "workers")
        self.output: Output | None = None

    def with_output(
        self, path: PathText | None = None, format: str | None = None, **options: Any
    ) -> Job:
        """A copy of the job that writes to `path`. What is not given stays as it was.

        Args:
            path: Where to write.
            format: Such as ``"bin"`` or ``"lmdb:datum"``. By default, the name says.
            **options: The format's own options, such as ``shards`` or ``batch_size``. None removes
                one that was given before. ``append=True`` is saved with the job too.
        """
        path = None if path is None else user_path(path)
        earlier = self.output or (None if path is None else Output(path))
        if earlier is None:
            raise UsageError("this job has no output", hint="Call with_output(path) first")
        named = None if path is None or not earlier.format else format_named(path)
        if earlier.format and named in (None, parse_format(earlier.format)[0]):
            format = format or earlier.format
        dialect = options.pop("dialect", None) or earlier.dialect
        append = bool(options.pop("append", earlier.append))
        kept = {name: value for name, value in earlier.options.items() if name not in options}
        options = dict(sorted((kept | given_options(options, "write")).items()))
        return self.changed(output=Output(path or earlier.path, format, options, dialect, append))

    def run(
        self,
        *,
        overwrite: bool = False,
        resume: bool = False,
        dry_run: bool = False,
        read_back: bool = False,
        sync: bool = False,
        cluster: str | None = None,
        part: tuple[int, int] | None = None,
        progress: OnProgress | None = None,
        append: bool = False,
    ) -> Report:
        """Write the output. It appears complete or not at all.

        Args:
            overwrite: Replace an earlier output.
            resume: Continue this job if it was stopped, and do nothing if it has finished.
            dry_run: Check the job and report what it would write.
            read_back: Compare the result with the source before publishing it.
            sync: Also flush ``.bin`` files and pictures to the disk.
            cluster: The address of a Dask scheduler, or ``"local"``.
            part: ``(I, N)`` writes one of N slices, and leaves publishing to `finalize`.
            progress: Called with the number of rows that are done, and their total.
            append: Add the rows to the dataset that tensordb wrote there, or else make it.
        """
        execution = Execution(
            self.workers, overwrite, resume, dry_run, sync, read_back, cluster, part
        )
        # On a copy, so that the next run opens the sources again and sees what has changed.
        job = self.with_output(append=True) if append else self.changed()
        report = job.execute(execution, progress)
        report.losses.notify()
        return report

    def save(self, path: PathText) -> None:
        """Write the job as a pipeline file, in which relative paths count from the file.

        A job with an output is checked first, so that none is saved that cannot run.
        """
        from tensordb.converters import guards, pipeline_file
        from tensordb.converters.plan import make_plan

        path = local_path(path)
        text = self.to_text(path.parent)
        if self.output is not None:
            job = self.changed()
            plan = make_plan(job.recipe, job.final_output(), Execution())
            guards.check_outside(path, plan.sink)
        pipeline_file.save(path, text)

    def to_text(self, folder: PathText | None = None) -> str:
        """The job as the JSON of a pipeline file. Relative paths count from `folder`, if given."""
        from tensordb.converters import pipeline_file

        if self.open_data is not None:
            raise UsageError("a job on open data cannot be saved", hint="Give the job a path")

        def move(path: str) -> str:
            return pipeline_file.as_saved(path if folder is None else seen_from(Path(folder), path))

        job = self._moved(move)
        sources, selection = _given(job.sources), job.selection
        del sources["patterns"]
        keywords = {"source": self.sources.patterns_with(move), **sources, "steps": selection.steps}
        keywords |= {**_given(selection), "batch_size": self.batch_size, "workers": self.workers}
        keywords |= {"seed": selection.seed, "drop_last": self.drop_last or None}
        if job.output is None:
            return pipeline_file.to_text(keywords, None)
        path, options = job.output.path, dict(job.output.options)
        if folder is not None and is_relative(path.as_posix()):
            path = Path(os.path.relpath(path, Path(folder).resolve()))
        keywords["batch_size"] = options.pop("batch_size", self.batch_size)
        place: dict[str, Any] = {
            "path": pipeline_file.as_saved(path.as_posix()),
            "format": job.output.format,
        }
        place["append"] = job.output.append or None
        return pipeline_file.to_text(keywords, {**place, "dialect": job.output.dialect, **options})

    @classmethod
    def load(cls, path: PathText, **keywords: Any) -> Job:
        """Read a pipeline file. Keywords of `Job`, such as `source`, override what it says."""
        with reading(Path(path)):
            data = read_header_file(Path(path))
        with located(Path(path)):
            return cls.from_text(data, os.path.dirname(path), **keywords)

    @classmethod
    def from_text(cls, text: str | bytes, folder: PathText = "", **keywords: Any) -> Job:
        """Read the JSON of a pipeline file, in which relative paths count from `folder`."""
        from tensordb.converters import pipeline_file

        def move(path: str) -> str:
            # A file that was edited on Windows may have its backslashes.
            as_given = os.path.exists(os.path.join(folder, path))
            return inside(os.fspath(folder), path if as_given else path.replace("\\", "/"))

        saved, output = pipeline_file.from_text(text)
        moved = cls(**saved, plugins=keywords.get("plugins") or ())._moved(move, os.fspath(folder))
        sources, steps = moved.sources, moved.selection.steps
        saved |= {"source": sources.patterns, "classes": sources.classes, "steps": steps}
        job = cls(**saved | {name: value for name, value in keywords.items() if value is not None})
        if output is None:
            return job
        path = user_path(output.pop("path").replace("\\", "/"))
        if is_relative(path.as_posix()):
            path = Path(folder, path)
        with located("output"):
            job = job.with_output(path, **output)
        return job.changed(output=job._moved_output(move))

    def __repr__(self) -> str:
        output = "" if self.output is None else f" to {self.output.path}"
        return shown(f"<Job: {listed(self.sources.patterns, 3) or 'open data'}{output}>")

    # ---- The rest is for tensordb's own commands and functions.

    def execute(self, execution: Execution, progress: OnProgress | None) -> Report:
        """As `run`, but the caller tells the user about skipped and dropped rows."""
        from tensordb.converters.run import run

        appends = self.output is not None and self.output.append
        if appends and (execution.overwrite or execution.part is not None):
            other = option("--overwrite", True) if execution.overwrite else option("--part")
            raise UsageError(
                f"{option('--append', True)} does not go with {other}", hint="Leave one out"
            )
        if (execution.resume or execution.part) and self.sources.reads_standard_input:
            raise UsageError(
                "standard input cannot be read again, so its job cannot be continued",
                hint="Save the data to a file first",
            )
        # Workers elsewhere have another current folder.
        job = self if execution.cluster is None else self.absolute()
        if appends:
            from tensordb.converters.changes.appending import append

            return append(job, execution, progress)
        return run(job.recipe, job.final_output(), execution, progress)

    @cached_property
    def recipe(self) -> Recipe:
        """The rows that the job gives. The first use opens the sources."""
        return self.selection.recipe(self.inputs(), self.plugins, self.workers)

    def inputs(self) -> Sources | Opened:
        """The sources to open, or the data that is already open."""
        if self.open_data is None:
            return self.sources
        if late := [name for name in self.source_keywords() if name not in ("schema", "classes")]:
            raise UsageError(
                f"the dataset is already open, so {listed(late)} cannot apply",
                hint="Give that to tensordb.open",
            )
        declared, source = Schema(self.sources.schema), self.open_data.source
        source.schema.require(declared.names)
        opened = self.open_data._replace(source=conform(source, declared))
        return opened if self.sources.classes is None else opened.with_classes(self.sources.classes)

    def source_keywords(self) -> list[str]:
        """The keywords that were given about how to open the sources."""
        return [name for name in _given(self.sources) if name != "patterns"]

    def final_output(self) -> Output:
        """The job's batch size is only a default, for a format with batches and without buckets."""
        output = self.with_output().output
        assert output is not None
        has_batches = "batch_size" in options_of(output.resolve()[0], "write")
        if self.drop_last and has_batches:
            output = replace(output, options={"last_batch": "drop", **output.options})
        if self.batch_size is None or not has_batches or self.recipe.bucket is not None:
            return output
        return replace(output, options={"batch_size": self.batch_size, **output.options})

    def absolute(self) -> Job:
        """The same job from any current folder."""
        job = self._moved(partial(inside, os.getcwd()))
        before, after = ((each.sources, each.selection, each.output) for each in (self, job))
        if before[:2] == after[:2]:  # It then shares the sources that are already open.
            return self if before == after else self.changed(output=job.output)
        return job

    def _moved(self, move: Callable[[str], str], folder: str = "") -> Job:
        """The job with `move` applied to every path that it reads, which counts from `folder`."""
        steps = self.selection.steps
        if steps:
            from tensordb.steps.language.file_names import with_files_moved

            steps = with_files_moved(steps, move, self.plugins)
        return self.changed(
            sources=self.sources.moved(move, folder),
            selection=replace(self.selection, steps=steps),
            output=self._moved_output(move),
        )

    def _moved_output(self, move: Callable[[str], str]) -> Output | None:
        if self.output is None:
            return None
        options = self.output.options
        files = {name: move(options[name]) for name in option_files(options)}
        return replace(self.output, options={**options, **files})

    def changed(self, **changes: Any) -> Job:
        """A copy with other attributes. It shares the sources, if those are already open."""
        job = copy.copy(self)
        vars(job).update(changes)
        if "sources" in changes:
            vars(job).pop("recipe", None)
        return job


_KEYWORDS = set(inspect.signature(Job).parameters) - {"source", "options"}


def job_from(source: SourceArgument | OpenData, given: Mapping[str, Any]) -> Job:
    """The job for a command's flags or a function's ``locals()``, of which it takes its own."""
    keywords = {name: value for name, value in given.items() if name in _KEYWORDS}
    return Job(source, **keywords, **given_options(given.get("options", {}), "read", given))


def _open_data(source: Any) -> Opened | None:
    parts = source.values() if isinstance(source, Mapping) else source
    if isinstance(source, list | tuple | Mapping) and any(map(_open_data, parts)):
        raise UsageError(
            "open datasets cannot be concatenated or joined",
            hint="Give their paths, after writing any that have steps with tensordb.write",
        )
    rows = getattr(source, "source", None)
    # The default for `unused` cannot be pickled, and a pipeline must be.
    return Opened(rows, unused={}) if isinstance(rows, Source) else None


def _given(instance: Sources | Selection) -> dict[str, Any]:
    """The keywords that are not at their defaults."""
    values = {
        field.name: (getattr(instance, field.name), field.default) for field in fields(instance)
    }
    given = {name: value for name, (value, default) in values.items() if value != default}
    options = given.pop("options", {})
    return {**given, **options}
