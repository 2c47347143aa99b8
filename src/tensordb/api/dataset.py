"""The dataset that `tensordb.open` returns, and its views."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any, cast, overload

import numpy as np

from tensordb.api.column import LazyColumn
from tensordb.api.epochs import HasEpoch
from tensordb.api.keys import KeyIndex, UnknownKeyError
from tensordb.api.layers import (
    Derived,
    Result,
    continued,
    in_epoch,
    mention_uneven_shares,
    random_steps,
    shuffled,
)
from tensordb.converters.job import Job, Paths, Texts
from tensordb.core.arrays import Array
from tensordb.core.batch import ORIGIN, Batch, pick_rows
from tensordb.core.errors import ROW_ERRORS, TensorDBError
from tensordb.core.options import as_texts, check_int
from tensordb.core.rows import Record, nest
from tensordb.core.schema import KEY, Schema
from tensordb.core.text import pluralize
from tensordb.engine.batching import Batcher
from tensordb.engine.flow import HasLosses, RowLosses
from tensordb.engine.recipe import Recipe
from tensordb.formats.base.views import Renamed
from tensordb.formats.source import Source
from tensordb.io.remote.refreshing import UrlHandover
from tensordb.steps.row_views import pick

if TYPE_CHECKING:
    from tensordb.steps.user_code import Returns

_ROWS_IN_ONE_READ = 4096
_UNCOUNTED = -1


@cache
def _first_origins() -> bytearray:
    """As bytes, which are copied faster than a structured array is."""
    origins = np.zeros(_ROWS_IN_ONE_READ, ORIGIN)
    origins["row"] = origins["position"] = np.arange(len(origins))
    return bytearray(origins.data)


def _has_steps(source: Source) -> bool:
    """Steps may need far more memory than the rows that they give, unless they run in chunks."""
    while len(inner := getattr(source, "inner", [])) == 1:  # isinstance is slow with an ABC.
        if getattr(source, "runs_steps", False):
            return True
        source = inner[0]
    return False


class Dataset(HasLosses, HasEpoch):
    """Rows by number. Slices and index lists give lazy views; nothing is held in memory.

    A column's name gives a `LazyColumn`, and a list of names a view of those columns. Any other
    text is looked up with `by_key`, if the rows have keys.
    `tensordb.open` makes one. It can be pickled, forked, and read from several threads.

    Example:
        >>> dataset = tensordb.sample("classic", 10)
        >>> dataset[0]["image"].shape, len(dataset[2:6]), dataset["image"].shape
        ((3, 64, 32), 4, (10, 3, 64, 32))
        >>> [len(batch) for batch in dataset.batches(4)]
        [4, 4, 2]
    """

    _recipe: Recipe | None = None
    """What gave the rows, if they come straight from `open` or `with_steps`."""
    _keys: KeyIndex | None = None
    seed: int = 0
    """The seed that it was made with, which is the default for what is made from it."""

    def __init__(self, source: Source, tally: RowLosses | None = None) -> None:
        self.losses = tally or RowLosses()
        self.skipped = self.losses.skipped
        """A message for each row that ``on_error="skip"`` left out."""
        self._source, self._is_stale, self._length = source, False, _UNCOUNTED
        self._as_record = nest if "." in "".join(source.schema.names) else Record

    @classmethod
    def of(cls, recipe: Recipe, leader: Dataset | None = None) -> Dataset:
        """The rows of `recipe`. If its source is the dataset `leader`, they follow its epochs."""
        seed = recipe.seed
        if leader is not None:
            recipe = leader.continued_by(recipe)
        is_untouched = (recipe.rows, recipe.columns) == (None, None)
        is_untouched &= not (recipe.steps or recipe.skipping)
        dataset = cls(recipe.source if is_untouched else Result(recipe))
        dataset._recipe, dataset.seed = recipe, seed
        dataset._is_random = bool(recipe.random_steps())
        may_lose_rows = any(getattr(step, "drop_reason", None) for step in recipe.bound_steps)
        if leader is None or recipe.skipping or may_lose_rows:
            len(dataset)
            dataset.losses.add(recipe.losses_of_counting())
            dataset.losses.notify()
        if leader is not None:
            dataset.skipped[:0] = leader.skipped
            dataset._follow(leader)
            dataset._move_to(leader._epoch)
        return dataset

    def continued_by(self, recipe: Recipe) -> Recipe:
        # With schema=, the recipe reads these rows through a further view.
        return continued(self._recipe if recipe.source is self.source else None, recipe)

    def _view(self, source: Source, losses: RowLosses | None = None) -> Dataset:
        view = Dataset(source, losses)
        view._leader, view.seed, view._is_random = self, self.seed, self._is_random
        if self._is_random:
            view._follow(self)
        return view

    def _move_to(self, epoch: int | None) -> None:
        self._epoch, self._is_stale, self._length = epoch, True, _UNCOUNTED

    def __getstate__(self) -> dict[str, Any]:
        return {"_urls": UrlHandover(), **super().__getstate__(), "_keys": None}

    @property
    def source(self) -> Source:
        if self._is_stale:
            self._source = in_epoch(self._source, self._epoch or 0)
            self._is_stale = False
        return self._source

    @source.setter
    def source(self, source: Source) -> None:
        self._source, self._is_stale, self._length = source, False, _UNCOUNTED
        self._recipe, self._is_random = None, bool(random_steps(source))

    @property
    def schema(self) -> Schema:
        """The names, dtypes and shapes of the columns."""
        return self._source.schema

    @property
    def columns(self) -> list[str]:
        """The names of the columns."""
        return list(self.schema.names)

    @property
    def format(self) -> str:
        """The name of the format that the rows are stored in."""
        return self._source.format

    def __len__(self) -> int:
        if self._length == _UNCOUNTED:
            self._length = len(self.source)
        return self._length

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: str) -> LazyColumn: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | list[str] | Array) -> Dataset: ...
    def __getitem__(self, index: Any) -> Record | LazyColumn | Dataset:
        if type(index) is not int or not 0 <= index < self._length:
            if isinstance(index, str):
                return self._named(index)
            if type(index) is list and index and isinstance(index[0], str):
                return self._renamed({name: name for name in self.schema.expand(index)})
            rows = index if isinstance(index, slice) else pick_rows(index, len(self))
            if not isinstance(rows, int):
                return self._view(pick(self.source, rows))
            index = rows
        return self._as_record(self._source.read_row(index, self._source.schema.names))

    def _named(self, name: str) -> Record | LazyColumn | Dataset:
        """A column; as in a `Batch`, a group's members without its name; or the row of a key."""
        try:
            members = self.schema.expand([name])
        except TensorDBError as error:
            if self._source.has_keys or self.schema.get(KEY.name) == KEY:
                with suppress(UnknownKeyError):
                    return cast(Record, self.by_key(name))
            first = f"{error.hint}{'' if error.hint.endswith('?') else '.'} " if error.hint else ""
            error.hint = f"{first}For the row that has a key, use by_key"
            raise
        if name in self.schema:
            return LazyColumn(self._renamed({name: name}))
        return self._renamed({member[len(name) + 1 :]: member for member in members})

    def _renamed(self, old_names: Mapping[str, str]) -> Dataset:
        return self._view(Renamed(self.source, old_names))

    def by_key(self, key: Any) -> Any:
        """The row that has this key or, for a list of keys, a view of their rows.

        The keys are the column ``key``, or else those that the format stores rows under. The first
        call reads them all, and keeps 16 bytes a row. An absent key raises a ``KeyError``, and one
        that several rows have a ``ValueError``.

        Example:
            >>> _ = tensordb.write({"key": ["a.jpg", "b.jpg"], "label": [3, 5]}, "labels.csv")
            >>> int(tensordb.open("labels.csv").by_key("b.jpg")["label"])
            5
        """
        if self._keys is None or self._keys.source is not self.source:
            self._keys = KeyIndex(self.source)
        if isinstance(key, str | bytes) or not isinstance(key, Iterable):
            return self[self._keys.find(key)]
        return self[np.fromiter(map(self._keys.find, key), np.int64)]

    def with_steps(self, *steps: Texts, seed: int | None = None, plugins: Paths = ()) -> Dataset:
        """A view with further steps: one text, several, or a list.

        `seed` fixes their random draws. By default it is the dataset's.

        Example:
            >>> dataset = tensordb.sample("classic", 10).with_steps("image |= hwc", "slice(0, 4)")
            >>> dataset["image"].shape
            (4, 64, 32, 3)
        """
        texts = [text for given in steps for text in as_texts(given)]
        job = Job(self, steps=texts, seed=seed, plugins=plugins)
        return Dataset.of(job.absolute().recipe, self)

    def map(
        self,
        function: Callable[..., Mapping[str, Any] | None],
        *,
        with_indices: bool = False,
        remove_columns: Texts = (),
        returns: Returns | None = None,
    ) -> Dataset:
        """A view in which each row is updated with the dict that `function` returns for it.

        The function runs whenever a row is read, and on up to eight rows now, to infer the columns.
        `returns` declares those that this gets wrong, as in ``{"ids": "int32[-1]"}``. With
        `with_indices` the function also gets the row's number. It still sees `remove_columns`.

        Example:
            >>> dataset = tensordb.sample("classic", 10)
            >>> means = dataset.map(lambda r: {"mean": r["image"].mean()}, remove_columns="image")
            >>> print(means.schema)
            label=int64, mean=float32
        """
        from tensordb.api.functions import MappedRows
        from tensordb.steps.row_functions import RowFunction

        call = RowFunction(function, with_indices)
        source = MappedRows(self.source, call, returns, as_texts(remove_columns))
        return self._view(source, self.losses)

    def filter(self, condition: Callable[..., Any] | str, *, with_indices: bool = False) -> Dataset:
        """A view of the rows for which a function is true, or a condition of the step ``where``.

        One pass finds them, when the view is first used. A condition as text is much faster, and
        reads only the columns that it names. With `with_indices` a function also gets the row's
        number.

        Example:
            >>> _ = tensordb.write({"n": np.arange(10)}, "numbers.npz")
            >>> numbers = tensordb.open("numbers.npz")
            >>> numbers.filter("n > 3").filter(lambda row: row["n"] % 2)["n"].tolist()
            [5, 7, 9]
        """
        if isinstance(condition, str) and not with_indices:
            return self.with_steps(f"where({condition})")
        from tensordb.api.functions import filtered
        from tensordb.steps.row_functions import RowFunction

        select = partial(filtered, RowFunction(condition, with_indices))  # type: ignore[arg-type]
        mention_uneven_shares(self._source)
        return self._view(Derived(self.source, select), self.losses)

    def shuffle(self, seed: int = 0) -> Dataset:
        """A view of the rows in a random order, which depends on `seed` and not on the epoch.

        Example:
            >>> rows = tensordb.sample("classic", 10).shuffle(seed=1)
            >>> train, val = rows[:8], rows[8:]
        """
        reorder = partial(shuffled, check_int(seed, "seed", -(2**63)) or 0)
        return self._view(Derived(self.source, reorder), self.losses)

    def __iter__(self) -> Iterator[Record]:
        for batch in Recipe(self.source).flow().batches():
            yield from batch.to_rows()

    def batches(self, batch_size: int, *, drop_last: bool = False) -> Iterator[Batch]:
        """The rows in order, `batch_size` at a time. `drop_last` leaves out a short last batch."""
        check_int(batch_size, "batch_size", 1)
        return Batcher(Recipe(self.source).flow(), batch_size, drop_last=drop_last).batches(0)

    def load(self) -> Batch:
        """All rows, in memory."""
        source = self.source
        if 0 < len(self) <= _ROWS_IN_ONE_READ and not _has_steps(source):
            # A shuffled batch, which takes less time than starting a flow would.
            with suppress(OSError, *ROW_ERRORS):  # The flow says which row it was.
                batch = source.read(np.arange(self._length), source.schema.names)
                batch.origin = np.frombuffer(
                    _first_origins()[: self._length * ORIGIN.itemsize], ORIGIN
                )
                return batch
        return Batch.concat([Batch.empty(self.schema), *Recipe(source).flow().batches()])

    def to_pandas(self) -> Any:
        """All rows as a ``DataFrame``, with each row's array in its cell.

        Numbers keep their dtypes, and take pandas' nullable ones where a column is optional.

        Example:
            >>> frame = tensordb.sample("classic", 10).to_pandas()
            >>> frame.shape, frame["image"][0].shape
            ((10, 2), (3, 64, 32))
        """
        from tensordb.api.for_pandas import to_pandas

        return to_pandas(self.load())

    def to_torch(
        self, *, as_tuple: bool = False, transform: Callable[[Any], Any] | None = None
    ) -> Any:
        """A map-style dataset for ``DataLoader``, which also has `set_epoch`.

        Each row is a dict of tensors, or with `as_tuple` a tuple such as ``(image, label)``.
        `transform` takes that, and returns what the loader should get in its place.
        """
        from tensordb.api.for_torch import TorchDataset

        return TorchDataset(self, as_tuple, transform)

    def to_mindspore(self, **options: Any) -> Any:
        """A ``GeneratorDataset``, which takes `options`. In order, unless ``shuffle=True``."""
        from tensordb.api.for_mindspore import to_mindspore

        return to_mindspore(self.source, options)

    def __repr__(self) -> str:
        return f"<Dataset: {self.format}, {pluralize(len(self), 'row')}, {self.schema}>"
