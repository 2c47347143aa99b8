"""A source and the text of its steps, from which any process can build the same flow."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.core.arrays import Array, Indices, digest
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, StepError, UsageError, notify
from tensordb.core.randomness import Randomness
from tensordb.core.schema import Schema
from tensordb.core.wording import option, worded
from tensordb.engine.choices import Choice, differs_by_epoch, make_choice
from tensordb.engine.flow import Flow, RowLosses
from tensordb.engine.row_counts import RowCounts, as_source, count_rows
from tensordb.engine.skipping import ErrorBudget
from tensordb.formats.source import Source, stored_sources
from tensordb.io.remote.refreshing import UrlHandover
from tensordb.steps.base import Choose, Context, Reorder, SetColumn, Step, Transform, Upstream
from tensordb.steps.row_views import WithOrigin, chosen_rows, pick

if TYPE_CHECKING:
    from tensordb.sources.opening import Named
    from tensordb.steps.builtin.buckets import Bucket

_MAX_CACHED_COUNTS = 16
_MAX_CACHED_CHOICE_ROWS = 1 << 22
_MAX_BAD_FIRST_ROWS = 1000


@dataclass(frozen=True)
class _BoundStep:
    step: Step
    random_steps: int
    """The number of random steps up to and including this one. With any, epochs differ."""
    inputs: Sequence[Path | Source]


@dataclass
class Recipe:
    """A source, and the steps to run on it.

    Bound steps hold closures, so they are not pickled. Each process binds the text again. The step
    language is imported only when there are steps, to keep other commands quick to start.
    """

    source: Source
    steps: Sequence[str] = ()
    columns: Sequence[str] | None = None
    rows: str | None = None
    seed: int = 0
    skipping: bool = False
    plugins: Sequence[Path] = ()
    source_starts: tuple[int, ...] = (0,)
    threads: int = 0
    """The number of threads for passes that count rows."""
    max_errors: int | str | None = None
    may_skip_all: bool = False
    """Lifts the limits on skipped rows, for a check that lists them all."""
    class_list: Path | None = None
    """The path given as `classes`. Like a source, it must not be overwritten."""
    named: Sequence[Named] = ()
    """The SOURCE arguments. Data that was already open has none."""
    source_by_epoch: Upstream | None = None
    """Gives `source` in any epoch, if it is a dataset with random steps of its own."""
    earlier_random_steps: int = 0
    """How many that dataset has. The steps here must not repeat their draws."""
    stored_origins: Callable[[Array], Array] | None = None
    """As in `Context`."""
    _counts: dict[tuple[int, int, bool], RowCounts] = field(
        default_factory=dict, init=False, repr=False
    )
    """By the number of steps, the epoch, and whether columns were read to find bad rows."""
    _choices: dict[int, dict[int, Choice]] = field(default_factory=dict, init=False, repr=False)
    """By the number of steps before the one that chose, and then by the epoch."""

    def __getstate__(self) -> dict[str, Any]:
        state = {name: value for name, value in self.__dict__.items() if name != "_bound"}
        return {"_urls": UrlHandover(), **state}

    def flow(self, epoch: int = 0) -> Flow:
        """Return the rows as a flow. Mistakes in steps and column names are raised here."""
        flow = self._flow(self._bound, epoch)
        return flow if self.columns is None else flow.selecting(self.columns)

    def flow_after(self, steps: int) -> Flow:
        """Return the rows as the first so many steps leave them, in epoch 0."""
        return self._flow(self._bound[:steps], 0)

    def warn_of_unused_steps(self) -> None:
        """Warn that a step whose result is not used never runs, and so skips no bad rows."""
        if not (self.skipping and self.steps):
            return
        wanted = set(self.flow().columns)
        for text, bound in zip(self.steps[::-1], self._bound[::-1], strict=True):
            if isinstance(bound.step, Choose):
                wanted |= bound.step.reads
            needed = bound.step.needs(wanted) if isinstance(bound.step, Transform) else wanted
            if needed is not None:
                wanted = set(needed)
            elif isinstance(bound.step, SetColumn) and bound.step.reads:
                where = f"where({bound.step.column.in_steps} is not None)"
                notify(
                    f"the step {text!r} never runs, because its result is not used, so no row is "
                    "skipped for failing it. To drop those rows, follow it with "
                    + worded(option("-s", where), f"the step {where!r}")
                )

    def counted_flow(self, epoch: int = 0) -> Flow:
        """Return a flow with a known length and one row per position. This may take a pass."""
        flow = self.flow(epoch)
        if flow.length is not None:
            return flow
        # Only reading a row's columns shows whether it has to be skipped.
        source = self._as_source(self._bound, epoch, flow.columns if self.skipping else None)
        return replace(flow, base=source, steps=(), skipping=False)

    def cache_key(self) -> Any:
        """Return JSON values for all that decides the rows, except the content of the files."""
        source = self.source
        return [
            [source.schema.layouts(), source.details().get("dialect"), source.cache_key()],
            [self.portable_steps(), self.columns, self.rows, self.seed, self.skipping],
            [digest(np.frombuffer(code, np.uint8)) for code in self._user_code()],
            self.source_starts,
            *(dict(each.opened_with) for each in stored_sources(source) if each.opened_with),
            *([len(each), each.cache_key()] for each in self._inputs() if isinstance(each, Source)),
        ]

    def portable_steps(self) -> list[str]:
        """The steps without the names of the files that they read, which depend on the folder."""
        if not any(bound.inputs for bound in self._bound):
            return list(self.steps)
        from tensordb.steps.language.file_names import with_files_moved

        return list(with_files_moved(self.steps, lambda _: ""))

    def files(self) -> Iterator[Path]:
        """Every file that the rows depend on, and that an output must therefore not replace."""
        yield from filter(None, [self.class_list])
        for each in (*self._inputs(), self.source):
            yield from [each] if isinstance(each, Path) else each.files()

    def fingerprint_files(self) -> Iterator[Path]:
        """The files that show whether the rows have changed."""
        for each in (*self._inputs(), self.source):
            yield from [each] if isinstance(each, Path) else each.fingerprint_files()

    def _inputs(self) -> list[Path | Source]:
        return [each for bound in self._bound for each in bound.inputs]

    def losses_of_counting(self) -> RowLosses:
        """Return the rows lost in passes that counted or chose, which no flow reports again."""
        losses = RowLosses()
        for _, lost in self._passes():
            losses.add(lost)
        return losses

    def _passes(self) -> list[tuple[int, RowLosses]]:
        """The number of steps before each pass, and what that pass lost in its latest epoch."""
        counted = {steps: counts.losses for (steps, _, _), counts in self._counts.items()}
        chosen = {steps: c.losses for steps, held in self._choices.items() for c in held.values()}
        return [*counted.items(), *chosen.items()]

    @property
    def bound_steps(self) -> list[Step]:
        return [bound.step for bound in self._bound]

    def random_steps(self, among: int | None = None) -> int:
        """Count the random ones `among` the first steps, or all. With any, epochs differ."""
        return self._random_steps_in(self._bound[:among])

    def _random_steps_in(self, bound: Sequence[_BoundStep]) -> int:
        return bound[-1].random_steps if bound else self.earlier_random_steps

    def uses_seed(self) -> bool:
        """Whether a step is random, or is ``split``, which draws the same in every epoch."""
        return bool(self.random_steps()) or any(re.match(r"\s*split\b", s) for s in self.steps)

    def with_reorder(self, at: int, step: Reorder) -> Recipe:
        """Return a copy, for this process only, that has `step` in place of step number `at`."""
        other = replace(self)
        other._bound = [*self._bound]
        other._bound[at] = replace(self._bound[at], step=step)
        other._counts = {key: counts for key, counts in self._counts.items() if key[0] <= at}
        other._choices = {steps: held for steps, held in self._choices.items() if steps < at}
        return other

    @property
    def bucket(self) -> Bucket | None:
        """The step that sorts rows into buckets, if there is one."""
        if not self.steps:
            return None
        from tensordb.steps.builtin.buckets import Bucket

        bucket = next((b.step for b in self._bound[::-1] if isinstance(b.step, Bucket)), None)
        if bucket is not None and bucket.length.name not in self.flow().available:
            raise UsageError(
                f"batches are formed by {bucket.length.name!r}, which a later step removes",
                hint=f"Leave it out with {option('-c')} instead",
            )
        return bucket

    def _user_code(self) -> Iterator[bytes]:
        yield from (plugin.read_bytes() for plugin in self.plugins)
        if self.steps:
            from tensordb.steps.plugins import code_of_script_steps

            yield from code_of_script_steps(self.steps)

    @cached_property
    def _bound(self) -> list[_BoundStep]:
        if isinstance(self.steps, str) or isinstance(self.columns, str):
            raise UsageError("steps and columns are lists of text", hint="Put the text in a list")
        if not (self.steps or self.plugins):
            return []
        from tensordb.steps.plugins import load_plugin

        for plugin in self.plugins:
            load_plugin(plugin)
        bound: list[_BoundStep] = []
        for text in self.steps:
            bound.append(self._bind(text, bound))
        return bound

    def _bind(self, text: str, before: Sequence[_BoundStep]) -> _BoundStep:
        """Bind one step. If it looks at the first row and that is skipped as bad, try the next."""
        from tensordb.steps.language.binding import bind

        schemas = (b.step.schema for b in before[::-1] if isinstance(b.step, Transform))
        schema = next(schemas, self.source.schema)
        earlier_streams = self._random_steps_in(before)
        streams: list[Randomness] = []
        rows = islice(self._each_row(before), _MAX_BAD_FIRST_ROWS)
        tried: list[Batch] = []

        def next_randomness() -> Randomness:
            streams.append(Randomness(self.seed, earlier_streams + len(streams)))
            return streams[-1]

        def first_row() -> Batch:
            if not tried:
                tried.append(next(rows, Batch.empty(schema)))
            return tried[-1]

        context = Context(schema, self.seed, next_randomness, first_row, self.source_starts)
        context = replace(context, stored_origins=self.stored_origins)
        while True:
            try:
                step = bind(text, context)
                return _BoundStep(step, earlier_streams + len(streams), context.inputs)
            except StepError as error:
                origin = tried[-1].origin if tried else None
                if origin is None or not isinstance(error.__cause__, RecordError):
                    raise
                if not self.skipping or (following := next(rows, None)) is None:
                    raise error.at(self.source.locate(int(origin["row"][0]))) from None
                tried[:], streams[:], context.inputs[:] = [following], [], []

    def _flow(self, bound: Sequence[_BoundStep], epoch: int) -> Flow:
        """Build the flow for `bound`. Its base ends with the last step that is no `Transform`."""
        local: list[Transform] = []
        source = self.source_by_epoch(epoch) if self.source_by_epoch else self.source
        for entry in reversed(bound):
            if isinstance(entry.step, Choose):
                base = self._chosen(entry.step, bound[: -len(local) - 1], epoch)
                break
            if not isinstance(entry.step, Transform):
                base = entry.step(partial(self._as_source, bound[: -len(local) - 1]), epoch)
                break
            local.insert(0, entry.step)
        else:
            base = WithOrigin(source, epoch)
            if self.rows is not None:
                is_first = source is self.source
                base = pick(base, self._chosen_rows if is_first else chosen_rows(self.rows, source))
        schema = local[-1].schema if local else base.schema
        available = schema if local else Schema([*schema, *base.hidden])
        budget = self._budget(len(bound) - len(local))
        return Flow(
            base, tuple(local), available, schema.names, source.locate, self.skipping, budget
        )

    @cached_property
    def _chosen_rows(self) -> slice | Indices:
        return chosen_rows(self.rows, self.source)

    @property
    def source_rows(self) -> range | Indices:
        """The numbers of the source's rows that reach the first step."""
        rows = self._chosen_rows
        return range(len(self.source))[rows] if isinstance(rows, slice) else rows

    def _budget(self, earlier_steps: int) -> ErrorBudget | None:
        if self.may_skip_all or not self.skipping:
            return None
        spent = sum(len(lost.skipped) for steps, lost in self._passes() if steps < earlier_steps)
        return ErrorBudget(self.max_errors, len(self.source_rows), spent)

    def _as_source(
        self, bound: Sequence[_BoundStep], epoch: int, checked: Sequence[str] | None = None
    ) -> Source:
        """Return the rows after `bound` as a source, counting them first if necessary.

        With `checked`, the count reads those columns, and leaves out the rows where they are bad.
        """
        flow = self._flow(bound, epoch)
        if checked is None and replace(flow, skipping=False).length is not None:
            return as_source(flow, None)
        key = len(bound), epoch if self._random_steps_in(bound) else 0, checked is not None
        if key not in self._counts:
            if len(self._counts) >= _MAX_CACHED_COUNTS:
                self._counts.pop(next(iter(self._counts)), None)
            self._counts[key] = count_rows(flow.selecting(checked or ()), self.threads)
        return as_source(flow, self._counts[key])

    def _chosen(self, step: Choose, before: Sequence[_BoundStep], epoch: int) -> Source:
        """Return the rows that `step` chooses, after its pass if that has not been made."""
        source = self._as_source(before, epoch)
        streams = [self.earlier_random_steps, *(entry.random_steps for entry in before)]
        key = epoch if differs_by_epoch([b.step for b in before], streams, step.reads) else 0
        if (choice := self._choices.get(len(before), {}).get(key)) is None:
            # Taken out first, so that other epochs' bad rows do not count against this one's limit.
            held = self._choices.pop(len(before), {})
            if len(held) * max(len(source), 1000) > _MAX_CACHED_CHOICE_ROWS:
                held = {}
            budget, locate = self._budget(len(before) + 1), self._flow((), epoch).locate
            flow = Flow(source, (), source.schema, (), locate, self.skipping, budget)
            choice = make_choice(step, flow, self.threads)
            self._choices[len(before)] = {**held, key: choice}
        return choice.of(source)

    def _each_row(self, bound: Sequence[_BoundStep]) -> Iterator[Batch]:
        for batch in self._flow(bound, 0).batches():
            yield from (batch.take(slice(row, row + 1)) for row in range(len(batch)))
