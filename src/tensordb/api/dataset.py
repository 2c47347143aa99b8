"""`tensordb.open`, and the dataset that it returns."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, overload

import numpy as np

from tensordb.converters.job import (
    Paths,
    PathText,
    Rows,
    SchemaArgument,
    SourceArgument,
    Texts,
    job_from,
)
from tensordb.core.arrays import Array, Indices
from tensordb.core.batch import ORIGIN, Batch, pick_rows
from tensordb.core.errors import ROW_ERRORS
from tensordb.core.location import Location
from tensordb.core.options import check_int
from tensordb.core.rows import Record, nest
from tensordb.core.schema import Schema
from tensordb.core.text import pluralize
from tensordb.engine.batching import Batcher
from tensordb.engine.flow import HasLosses, RowLosses
from tensordb.engine.recipe import Recipe
from tensordb.engine.row_counts import as_source
from tensordb.formats.source import Source, View
from tensordb.io.remote.refreshing import UrlHandover
from tensordb.steps.row_views import Mapped, pick, require_end

_ROWS_IN_ONE_READ = 4096


def open(
    source: SourceArgument,
    columns: Texts | None = None,
    *,
    rows: Rows | None = None,
    steps: Texts = (),
    seed: int = 0,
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
) -> Dataset:
    """Open a dataset in any format, to read its rows by number.

    Rows are read when they are asked for. Opening reads all the data only to count the rows of a
    text or TFRecord file, or when steps or ``on_error="skip"`` drop or add rows.

    Args:
        source: A path or a glob; a list of those, whose rows are concatenated; or a dict of
            column names to paths, whose columns are joined.
        columns: The columns to keep, in this order. By default, all.

    The other keywords are those of `Job`.

    Example:
        >>> _ = tensordb.write({"x": [0.5, 1.5, 2.5], "label": [0, 1, 0]}, "data_lmdb")
        >>> dataset = tensordb.open("data_lmdb", steps=["where(label == 0)"])
        >>> len(dataset), float(dataset[1]["x"])
        (2, 2.5)
    """
    # Absolute, so that the dataset survives a change of folder, here or in a worker.
    return Dataset.of(job_from(source, locals()).absolute().recipe)


class _Result(View):
    """What a recipe gives. It pickles as the recipe."""

    checks_room = True

    def __init__(self, recipe: Recipe) -> None:
        super().__init__(recipe.source)
        self._recipe, self.has_steps = recipe, bool(recipe.steps)
        flow = recipe.counted_flow()
        require_end(flow.base, "a dataset")
        self.schema = flow.schema
        self.hidden = flow.available.without(flow.columns)
        self.sequential = flow.base.sequential

    @cached_property
    def _rows(self) -> Source:
        return as_source(self._recipe.counted_flow(), None)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_rows"}

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        return self._rows.read(rows, columns)

    def read_row(self, row: int, columns: Sequence[str]) -> dict[str, Any]:
        return self._rows.read_row(row, columns)

    def cache_key(self) -> Any:
        return self._recipe.cache_key()

    def locate(self, row: int) -> Location:
        return self._rows.locate(row)


@cache
def _first_origins() -> bytearray:
    """As bytes, which are copied faster than a structured array is."""
    origins = np.zeros(_ROWS_IN_ONE_READ, ORIGIN)
    origins["row"] = origins["position"] = np.arange(len(origins))
    return bytearray(origins.data)


def _has_steps(source: Source) -> bool:
    """Steps may need far more memory than the rows that they give, unless they run in chunks."""
    while type(source) is Mapped:
        [source] = source.inner
    return type(source) is _Result and source.has_steps


class Dataset(HasLosses):
    """Rows by number. Slices and index lists give lazy views; nothing is held in memory.

    `tensordb.open` makes one. It can be pickled, forked, and read from several threads.

    Example:
        >>> dataset = tensordb.sample("classic", 10)
        >>> dataset[0]["image"].shape, len(dataset[2:6])
        ((3, 64, 32), 4)
        >>> [len(batch) for batch in dataset.batches(4)]
        [4, 4, 2]
    """

    def __init__(self, source: Source, tally: RowLosses | None = None) -> None:
        self.source = source
        self.losses = tally or RowLosses()
        self.skipped = self.losses.skipped
        """A message for each row that ``on_error="skip"`` left out."""
        self._length = len(source)
        self._as_record = nest if "." in "".join(source.schema.names) else Record

    @classmethod
    def of(cls, recipe: Recipe) -> Dataset:
        untouched = (recipe.rows, recipe.columns) == (None, None)
        if untouched and not (recipe.steps or recipe.skipping):
            return cls(recipe.source)
        source, losses = _Result(recipe), recipe.losses_of_counting()
        losses.notify()
        return cls(source, losses)

    def __getstate__(self) -> dict[str, Any]:
        return {"_urls": UrlHandover(), **self.__dict__}

    @property
    def schema(self) -> Schema:
        """The names, dtypes and shapes of the columns."""
        return self.source.schema

    @property
    def format(self) -> str:
        """The name of the format that the rows are stored in."""
        return self.source.format

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> Dataset: ...
    def __getitem__(self, index: Any) -> Record | Dataset:
        if type(index) is not int or not 0 <= index < self._length:
            rows = index if isinstance(index, slice) else pick_rows(index, self._length)
            if not isinstance(rows, int):
                return Dataset(pick(self.source, rows))
            index = rows
        return self._as_record(self.source.read_row(index, self.source.schema.names))

    def __iter__(self) -> Iterator[Record]:
        for batch in Recipe(self.source).flow().batches():
            yield from batch.to_rows()

    def batches(self, batch_size: int, *, drop_last: bool = False) -> Iterator[Batch]:
        """The rows in order, `batch_size` at a time. `drop_last` leaves out a short last batch."""
        check_int(batch_size, "batch_size", 1)
        batches = Batcher(Recipe(self.source).flow(), batch_size).batches(threads=0)
        return (batch for batch in batches if len(batch) == batch_size or not drop_last)

    def load(self) -> Batch:
        """All rows, in memory."""
        if 0 < self._length <= _ROWS_IN_ONE_READ and not _has_steps(self.source):
            # A shuffled batch, which takes less time than starting a flow would.
            with suppress(OSError, *ROW_ERRORS):  # The flow says which row it was.
                batch = self.source.read(np.arange(self._length), self.source.schema.names)
                batch.origin = np.frombuffer(
                    _first_origins()[: self._length * ORIGIN.itemsize], ORIGIN
                )
                return batch
        return Batch.concat([Batch.empty(self.schema), *Recipe(self.source).flow().batches()])

    def to_torch(self, *, as_tuple: bool = False) -> Any:
        """A map-style dataset for ``DataLoader``; `as_tuple` gives ``(image, label)`` rows."""
        from tensordb.api.for_torch import TorchDataset

        return TorchDataset(self.source, as_tuple)

    def to_mindspore(self, **options: Any) -> Any:
        """A ``GeneratorDataset``, which takes `options`. In order, unless ``shuffle=True``."""
        from tensordb.api.for_mindspore import to_mindspore

        return to_mindspore(self.source, options)

    def __repr__(self) -> str:
        return f"<Dataset: {self.format}, {pluralize(self._length, 'row')}, {self.schema}>"
