"""Sources and steps as a value that can be saved, iterated, and resumed in mid-epoch."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import islice
from typing import Any

from tensordb.api.dataset import Dataset
from tensordb.api.epochs import HasEpoch
from tensordb.api.layers import picks_of, recipes_of
from tensordb.converters import pipeline_file
from tensordb.converters.job import (
    Job,
    Paths,
    PathText,
    Rows,
    SchemaArgument,
    SourceArgument,
    Texts,
    job_from,
)
from tensordb.converters.output import local_path
from tensordb.core.batch import Batch
from tensordb.core.errors import TensorDBError, UsageError, notify
from tensordb.core.options import check_int
from tensordb.core.schema import Schema
from tensordb.core.urls import shown
from tensordb.engine.batching import Batcher, Mark
from tensordb.engine.flow import RowLosses
from tensordb.engine.ranks import agreed_count, even_shards
from tensordb.engine.recipe import Recipe
from tensordb.steps.row_views import is_endless

_STATE_VERSION = 1


class NoLengthError(UsageError, TypeError):
    """As a ``TypeError``, it tells ``list`` and progress bars to go on without a length."""


class Pipeline(HasEpoch):
    """Iterates `Batch`es, which `workers` threads prepare in the background.

    What it yields depends on its sources, steps and seed alone, so iterating twice gives the same
    twice. For new orders and random draws, use `epoch`, `set_epoch` or the ``repeat`` step.

    Its length is the number of batches in an epoch. If steps drop or add rows, the columns that
    those steps use are read once to count them. An endless pipeline has no length.

    Args:
        sources: As the `source` of `Job`.
        steps: The text of each step.
        batch_size: The rows in each batch. By default, 1.
        workers: How many threads prepare batches. By default, one for each core.
        seed: Fixes every random draw. By default, that of a `Dataset` source, or else 0.
        drop_last: Leave out a last batch that is short, or that of each bucket.

    The other keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write(tensordb.sample("classic", 20), "train_lmdb")
        >>> pipeline = tensordb.Pipeline("train_lmdb", ["shuffle(buffer=100)"], batch_size=8)
        >>> [len(batch) for batch in pipeline]
        [8, 8, 4]
        >>> len(pipeline), len(tensordb.Pipeline("train_lmdb", batch_size=8, drop_last=True))
        (3, 2)
    """

    def __init__(
        self,
        sources: SourceArgument | Dataset,
        steps: Texts = (),
        batch_size: int | None = None,
        workers: int | None = None,
        seed: int | None = None,
        *,
        drop_last: bool = False,
        columns: Texts | None = None,
        rows: Rows | None = None,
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
        **options: Any,
    ) -> None:
        self._open(job_from(sources, locals()), sources if isinstance(sources, Dataset) else None)

    def _open(self, job: Job, dataset: Dataset | None = None) -> None:
        self._job, self.recipe = job, job.absolute().recipe
        if dataset is not None:
            self.recipe = dataset.continued_by(self.recipe)
            self._follow(dataset)
        self.schema: Schema = self.recipe.flow().schema
        if job.batch_size is not None and self.recipe.bucket is not None:
            notify("bucket(…) sets the batch sizes, so batch_size has no effect")
        self.batch_size: int = job.batch_size or 1
        self.drop_last: bool = job.drop_last
        self.workers: int = self.recipe.threads
        self.seed: int = job.selection.seed
        self.steps: tuple[str, ...] = job.selection.steps
        self._default_passes = 0
        self._lengths: dict[tuple[int, int, bool], int] = {}

    def serialize(self, filename: PathText | None = None) -> str:
        """The pipeline as JSON, which is also written to `filename`.

        Relative paths count from the current folder in the text, and from the file in the file.
        """
        if filename is not None:
            path = local_path(filename)
            pipeline_file.save(path, self._job.to_text(path.parent))
        return self._job.to_text()

    @classmethod
    def deserialize(
        cls,
        serialized_pipeline: str | bytes | None = None,
        filename: PathText | None = None,
        *,
        batch_size: int | None = None,
        workers: int | None = None,
        plugins: Paths = (),
    ) -> Pipeline:
        """Load the text, or the file. `batch_size` and `workers` override the saved ones."""
        keywords: dict[str, Any] = {
            "batch_size": batch_size,
            "workers": workers,
            "plugins": plugins,
        }
        if filename is None and serialized_pipeline is not None:
            job = Job.from_text(serialized_pipeline, **keywords)
        elif filename is not None and serialized_pipeline is None:
            job = Job.load(filename, **keywords)
        else:
            raise UsageError(
                "deserialize takes exactly one of serialized_pipeline and filename",
                hint="Give the text, or filename=",
            )
        pipeline = cls.__new__(cls)
        pipeline._open(job)
        return pipeline

    def __iter__(self) -> PipelineIterator:
        return PipelineIterator(self, self._epoch)

    def _count_default_pass(self) -> None:
        self._default_passes += 1
        if self._default_passes == 2 and self.recipe.random_steps():
            notify(
                "this pipeline has random steps, and gave the same batches again. Call "
                "set_epoch(n) on it before each epoch, or set_epoch(0) once to keep them"
            )

    def __len__(self) -> int:
        try:
            return self._length_of(self._epoch or 0)
        except TensorDBError as error:
            raise NoLengthError.from_error(error) from error

    def __bool__(self) -> bool:
        return True  # Otherwise Python would count the batches to decide.

    def _length_of(self, epoch: int) -> int:
        epoch = epoch if self.recipe.random_steps() else 0

        def count(recipe: Recipe) -> int:
            flow = recipe.flow(epoch)
            if is_endless(flow.base):
                raise UsageError("after repeat() the batches never end", hint="Give repeat a count")
            batcher = Batcher(flow, self.batch_size, recipe.bucket, drop_last=self.drop_last)
            return batcher.count(self.workers)

        if (key := (epoch, self.batch_size, self.drop_last)) not in self._lengths:
            self._lengths[key] = agreed_count(self.recipe, count)
        return self._lengths[key]

    def set_epoch(self, number: int) -> None:
        """Choose the epoch that iterating over the pipeline gives and `len` counts.

        At first it is 0, or that of a `Dataset` source, whose `set_epoch` also applies.
        `tensordb.write` writes all the rows of epoch 0, whatever this or `drop_last` says.
        """
        super().set_epoch(number)

    def epoch(self, number: int) -> PipelineIterator:
        """The batches of one epoch: every row once, with that epoch's order and random draws."""
        return PipelineIterator(self, check_int(number, "epoch") or 0)

    @cached_property
    def _identity(self) -> str:
        recipe = self.recipe
        facts = (
            recipe.portable_steps(),
            recipe.rows,
            recipe.seed,
            len(recipe.source),
            recipe.source_starts,
            *((each.portable_steps(), each.rows, each.seed) for each in recipes_of(recipe.source)),
            *picks_of(recipe.source),
        )
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def __repr__(self) -> str:
        sources, steps = (
            list(map(shown, texts)) for texts in (self._job.sources.patterns, self.steps)
        )
        named = sources or "<Dataset>"
        return f"Pipeline({named}, {steps}, batch_size={self.batch_size}, seed={self.seed})"


class PipelineIterator(Iterator[Batch]):
    """One pass over a pipeline. `skipped` and `dropped` tell of rows that it did not give."""

    def __init__(self, pipeline: Pipeline, epoch: int | None) -> None:
        self._pipeline, self._is_default_pass = pipeline, epoch is None
        self._start(epoch or 0, None)

    def _start(self, epoch: int, cursors: Sequence[Mark] | None, given: int = 0) -> None:
        pipeline, recipe = self._pipeline, self._pipeline.recipe
        self._epoch, self._given, self._reported = epoch, given, False
        flow = recipe.flow(epoch)
        new_batcher = partial(
            Batcher, flow, pipeline.batch_size, recipe.bucket, drop_last=pipeline.drop_last
        )
        self._batcher = new_batcher(cursors)
        self._first_losses = self._batcher.losses
        self._is_even = bool(even_shards(recipe)) and not is_endless(flow.base)
        self._batches = self._batcher.batches(pipeline.workers)
        if self._is_even:
            self._batches = self._evened(self._batches, new_batcher)

    def _evened(
        self, batches: Generator[Batch, None, None], new_batcher: Callable[[], Batcher]
    ) -> Generator[Batch, None, None]:
        """As many batches as every rank gives: this rank's first ones, or all and then again."""
        length = self._pipeline._length_of(self._epoch)
        for _ in range(length + 1):  # Each round but a resumed one gives a batch at least.
            with closing(batches):
                for batch in islice(batches, max(length - self._given, 0)):
                    self._given += 1
                    yield batch
            if self._given >= length:
                return
            self._batcher = new_batcher()
            batches = self._batcher.batches(self._pipeline.workers)

    def __next__(self) -> Batch:
        try:
            return next(self._batches)
        except StopIteration:
            if not self._reported:
                self._reported = True
                self._losses().notify()
                if self._is_default_pass:
                    self._pipeline._count_default_pass()
            raise
        except BaseException:
            # Else a retry would look like the end.
            self._start(self._epoch, self._batcher.cursors, self._given)
            raise

    def close(self) -> None:
        """Stop preparing batches."""
        self._is_default_pass = False
        self._batches.close()

    @property
    def skipped(self) -> list[str]:
        return self._losses().skipped

    @property
    def dropped(self) -> int:
        return self._losses().dropped.total()

    def state_dict(self) -> dict[str, Any]:
        """The place after the last batch given, as a few JSON values."""
        return {
            "version": _STATE_VERSION,
            "pipeline": self._pipeline._identity,
            "epoch": self._epoch,
            "cursors": [list(cursor) for cursor in self._batcher.cursors],
            **({"batches": self._given} if self._is_even else {}),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place, with any number of workers."""
        if (state.get("version"), state.get("pipeline")) != (
            _STATE_VERSION,
            self._pipeline._identity,
        ):
            raise UsageError(
                "this state is not from this pipeline: its rows, steps or seed differ",
                hint="Load it into a pipeline that is built as that one was",
            )
        self.close()
        cursors = [(position, row) for position, row in state["cursors"]]
        self._start(state["epoch"], cursors, state.get("batches", 0))

    def _losses(self) -> RowLosses:
        losses = self._pipeline.recipe.losses_of_counting()
        losses.add(self._first_losses)
        return losses
