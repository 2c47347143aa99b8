"""Running the Python callables that `Dataset.map` and `Dataset.filter` take."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from tensordb.core.bad_rows import map_rows, rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, SchemaError, TensorDBError, UsageError
from tensordb.core.inference import flatten, infer_schema
from tensordb.core.location import Location
from tensordb.core.rows import nest
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import size_of, stack, to_cell
from tensordb.steps.base import StepValueError, Transform
from tensordb.steps.user_code import calling_user_code, copy_arrays, plain_function

_HINT = "Correct the function or the row"
_DECLARE = 'Declare it, as in returns={"NAME": "float32[-1]?"}: -1 may vary, and ? may be None'


@dataclass(frozen=True)
class RowFunction:
    """A callable that takes a row, and with `with_indices` also its number."""

    function: Callable[..., Any]
    with_indices: bool

    def __post_init__(self) -> None:
        if not callable(self.function):
            hint = "Give a function that takes a row, or give steps to with_steps"
            raise UsageError(f"{self.function!r:.60} is not a function", hint=hint)

    @property
    def name(self) -> str:
        return str(plain_function(self.function).__name__)

    def accepts(self, row: Mapping[str, Any], number: int) -> bool:
        with calling_user_code(self.function, _HINT):
            return bool(self._call(row, number))

    def updated(self, batch: Batch, index: int) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return a row's values as the function was given them, and as it leaves them."""
        assert batch.origin is not None
        given = {name: copy_arrays(values[index]) for name, values in batch.columns.items()}
        row = nest(given)
        with calling_user_code(self.function, _HINT):
            result = self._call(row, int(batch.origin["row"][index]))
        if not isinstance(result, Mapping | None):
            raise UsageError(
                f"{self.name} gave a value of type {type(result).__name__}, not a dict",
                hint='Return the columns to add or replace, as in {"y": value}',
            )
        return given, dict(flatten(row)) | dict(flatten(result or {}))

    def digest(self) -> str:
        """A hash of the code and of the values that it refers to, for job fingerprints."""
        hashed = hashlib.sha256(b"%d" % self.with_indices)
        plain = plain_function(self.function)
        _CodeHasher(hashed.update, getattr(plain, "__module__", None)).add(plain, self.function)
        return hashed.hexdigest()

    def _call(self, row: Mapping[str, Any], number: int) -> Any:
        return self.function(row, number) if self.with_indices else self.function(row)


class _CodeHasher(pickle.Pickler):
    """Pickles the functions of one module by their content, where pickle has only their names."""

    def __init__(self, update: Callable[[bytes], None], module: str | None) -> None:
        super().__init__(SimpleNamespace(write=update), protocol=4)
        self._module, self._seen = module, set[FunctionType]()

    def add(self, *values: Any) -> None:
        waiting = self._waiting = [*values]
        while waiting:
            with suppress(Exception):  # Such as an open file. The rest still counts.
                self.dump(waiting.pop())

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            self._waiting += [value.co_code, value.co_names, *value.co_consts]
            return value.co_name
        if isinstance(value, set | frozenset):  # Their order differs from process to process.
            return repr(sorted(map(repr, value)))
        if not isinstance(value, FunctionType):
            return None
        if value not in self._seen:
            self._seen.add(value)
            self._waiting += [value.__code__, value.__defaults__, value.__kwdefaults__]
            self._waiting += [cell.cell_contents for cell in value.__closure__ or ()]
            if value.__module__ == self._module:
                self._waiting += map(value.__globals__.get, _names_in(value.__code__))
        return value.__qualname__


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


@dataclass
class MapRows(Transform):
    """Updates each row with what `function` returns for it, and leaves out the `removed`."""

    function: RowFunction
    incoming: Schema
    schema: Schema
    declared: Schema
    removed: Set[str]

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        return set(self.incoming.names) if wanted else None

    def __call__(self, batch: Batch) -> Batch:
        indices = range(len(batch))
        try:
            rows = map_rows(partial(self._cells, batch), indices, _size_of_cells)
        except ROW_ERRORS as error:
            rename_rows(error, indices, batch)
            raise
        columns = {c.name: stack(c, [row[at] for row in rows]) for at, c in enumerate(self.schema)}
        return batch.recast(self.schema, columns)

    def _cells(self, batch: Batch, index: int) -> list[Any]:
        _, row = self.function.updated(batch, index)
        try:
            self.schema.require(n for n in row if row[n] is not None and n not in self.removed)
            # Copied, since the function may fill the same array for its next row.
            return [copy_arrays(to_cell(column, row.get(column.name))) for column in self.schema]
        except TensorDBError as error:
            result = f"the result of {self.function.name}"
            if error.column in self.declared:
                cause = f"{result} is not as returns= says: {error.cause}"
                raise StepValueError(cause, place=error.place, hint="Correct one of them") from None
            # The inferred schema is wrong, not the row, so this error must not be skipped.
            cause = f"{result} differs from that for the first row: {error.cause}"
            misfit = SchemaError(cause, place=error.place, hint=_DECLARE)
            raise misfit.at(batch.place_of(index)) from None


def _size_of_cells(cells: Sequence[Any]) -> int:
    return sum(map(size_of, cells))


def mapped_schema(
    function: RowFunction,
    incoming: Schema,
    declared: Schema,
    removed: Set[str],
    samples: Iterable[tuple[Location, Batch]],
) -> Schema:
    """Infer the columns that `function` leaves, from batches of one row with their locations.

    The first row that it takes will do, unless others might show an axis to vary or a value to be
    missing. A row that it fails on is left for reading to report, unless it fails on all.
    """
    rows: list[dict[str, Any]] = []
    changed: set[str] = set()
    failure, schema = None, incoming.without(removed).with_columns(declared)
    for place, batch in samples:
        try:
            given, row = function.updated(batch, 0)
        except StepValueError as error:
            failure = failure or error.at(place)
            continue
        changed |= {name for name, value in row.items() if value is not given.get(name)}
        kept = {name: value for name, value in row.items() if name not in removed}
        rows.append({n: None if n in declared else copy_arrays(v) for n, v in kept.items()})
        found = (_settled(c, incoming.get(c.name), rows, changed) for c in infer_schema(rows))
        schema = Schema(found).with_columns(declared)
        unsure = (c for c in schema if c != incoming.get(c.name) and c.name not in declared)
        has_gaps = any(column.optional for column in incoming)
        if not any(column.shape or column.optional or has_gaps for column in unsure):
            break
    if failure and not rows:
        raise failure
    return schema


def _settled(
    found: Column, known: Column | None, rows: Sequence[Mapping[str, Any]], changed: Set[str]
) -> Column:
    """A column that fits its `known` layout keeps it, and its class names unless it `changed`."""
    values = [row.get(found.name) for row in rows]
    if known and found.name not in changed:
        return known.replace(optional=known.optional or found.optional)
    if found.shape and any(isinstance(value, list) for value in values):
        return found.replace(shape=(VARIES, *found.shape[1:]))
    is_absent = all(value is None for value in values)
    if known and (is_absent or (known.dtype == found.dtype and known.admits(found.shape))):
        found = known.replace(optional=known.optional or found.optional)
    return found.replace(classes=None, logical=None)
