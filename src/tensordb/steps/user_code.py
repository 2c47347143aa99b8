"""Running a user's function as a step, and checking its results against a schema."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.bad_rows import map_rows, rename_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import ROW_ERRORS, SchemaError, StepError, TensorDBError
from tensordb.core.inference import flatten, infer_column, infer_schema
from tensordb.core.location import Location
from tensordb.core.randomness import subdivide
from tensordb.core.rows import nest
from tensordb.core.schema import Column, Schema, split_columns
from tensordb.core.values import size_of, stack, to_cell
from tensordb.steps.base import Context, StepValueError, Transform
from tensordb.steps.chain import Chain

Returns = str | Column | Schema | Iterable[str | Column] | Mapping[str, str]

_UNNAMED = "(value)"
_CELL_BYTES = 64


def describe_exception(error: BaseException, file: str) -> tuple[str, str]:
    """Return the last line of `file` in the traceback of `error`, and the error as text."""
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename == file:
        lines, message = [error.lineno], error.msg
    place = Location.of(file, line=lines[-1]) if lines else file
    return place, f"{type(error).__name__}: {message}".removesuffix(": ").removesuffix(".")


def plain_function(function: Any) -> Any:
    """The function that runs when a partial, a method or an object is called."""
    while isinstance(function, partial):
        function = function.func
    if not hasattr(function, "__name__"):
        function = type(function).__call__
    return getattr(function, "__func__", function)


@contextmanager
def calling_user_code(
    function: Callable[..., Any], hint: str = "Correct the plugin or the row"
) -> Iterator[None]:
    """Turn any exception into a bad row that names the user's file and line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        plain = plain_function(function)
        code = getattr(plain, "__code__", None)  # One that is written in C has none.
        place, what = describe_exception(error, code.co_filename if code else plain.__name__)
        raise StepValueError(f"{plain.__name__} raised {what}", place=place, hint=hint) from error


class UserFunction:
    """A function under ``@tensordb.step``, which can be bound as a value step or a row step."""

    def __init__(self, function: Callable[..., Any], returns: Returns | None) -> None:
        self._function = function
        self._name = function.__name__
        self._declared = None if returns is None else _parse_returns(returns)

    def on_values(self, chain: Chain, /, *args: Any, **kwargs: Any) -> Chain:
        def call(value: Any) -> Any:
            with calling_user_code(self._function):
                result = self._function(copy_arrays(value), *args, **kwargs)
            if result is None or isinstance(result, Mapping | Iterator):
                raise StepValueError(
                    f"{self._name} gave {'None' if result is None else 'rows'}, not a value",
                    hint=f"Return an array, a number or text; for rows, use {self._name}() alone",
                )
            return result

        if self._declared is None:
            sample = chain.run(self._first_row(chain.context))[0]
            if sample is None:
                raise self._cannot_infer("the first row has no value")
            column = infer_column(chain.source.name, [call(sample)])
        elif len(self._declared) == 1:
            column = self._declared[0].replace(name=chain.source.name, optional=False)
        else:
            raise StepError(f"{self._name} returns rows", hint=f"Use it alone: {self._name}()")

        def apply(values: Array, rows: Batch) -> Array:
            result = call(values[0])
            with self._checking_result(rows, 0, in_chain=True):
                cell = to_cell(column, result)
            return np.array(cell)[None] if column.numeric or column.shape else objects([cell])

        return chain.then(
            apply, dtype=column.dtype, shape=column.shape, by_row=True, classes=column.classes
        )

    def on_rows(self, context: Context, /, *args: Any, **kwargs: Any) -> Transform:
        def call(batch: Batch, index: int) -> list[dict[str, Any]]:
            row = nest({name: batch.columns[name][index] for name in context.schema.names})
            with calling_user_code(self._function):
                result = self._function(copy_arrays(row), *args, **kwargs)
                many = isinstance(result, Iterator | list | tuple | Batch)
                # Copied at once, since a generator may fill the same array for its next row.
                rows = [copy_arrays(r) for r in (result if many else [result]) if r is not None]
            for given in rows:
                if not isinstance(given, dict):
                    raise StepValueError(
                        f"{self._name} gave a value of type {type(given).__name__}, not a row",
                        hint=f"Return a dict, or use it in a chain: 'COLUMN |= {self._name}'",
                    )
            return [dict(flatten(given)) for given in rows]

        if self._declared is None:
            schema = _infer_output(call(self._first_row(context), 0), context.schema)
        elif _UNNAMED in self._declared:
            raise StepError(
                f"the returns= of {self._name} names no column",
                hint=f"Use it in a chain, 'COLUMN |= {self._name}', or declare NAME=DTYPE[SHAPE]",
            )
        else:
            schema = self._declared

        def expand(batch: Batch, index: int) -> list[list[Any]]:
            rows = call(batch, index)
            with self._checking_result(batch, index):
                return [_cells(schema, row) for row in rows]

        return _RowPlugin(context.schema, schema, expand)

    def _first_row(self, context: Context) -> Batch:
        first = context.first_row()
        if not len(first):
            raise self._cannot_infer("no row reaches it")
        return first

    def _cannot_infer(self, reason: str) -> StepError:
        return StepError(
            f"cannot tell what {self._name} returns, because {reason}",
            hint="Declare it with @tensordb.step(returns=…)",
        )

    @contextmanager
    def _checking_result(self, batch: Batch, index: int, in_chain: bool = False) -> Iterator[None]:
        """Reword the error for a result that does not fit the declared or inferred schema."""
        try:
            yield
        except TensorDBError as error:
            place = None if in_chain else error.place  # A chain names its column itself.
            if self._declared is not None:
                cause = f"the result of {self._name} is not as its returns= says: {error.cause}"
                raise StepValueError(cause, place=place, hint="Correct one of them") from None
            # The inferred schema is wrong, not the row, so this error must not be skipped.
            raise SchemaError(
                f"the result of {self._name} differs from that for the first row: {error.cause}",
                place=place,
                hint="Declare it with @tensordb.step(returns=…), with -1 for an axis that varies",
            ).at(batch.place_of(index)) from None


@dataclass
class _RowPlugin(Transform):
    incoming: Schema
    schema: Schema
    expand: Callable[[Batch, int], list[list[Any]]]
    """Returns the cells of each row that the plugin makes from one row of a batch."""
    drops_rows = adds_rows = True

    def needs(self, wanted: Set[str]) -> Set[str]:
        return set(self.incoming.names)

    def __call__(self, batch: Batch) -> Batch:
        assert batch.origin is not None
        indices = range(len(batch))
        try:
            groups = map_rows(partial(self.expand, batch), indices, _size_of_rows)
        except ROW_ERRORS as error:
            rename_rows(error, indices, batch)
            raise
        counts = np.array([len(group) for group in groups], dtype=np.int64)
        rows = [row for group in groups for row in group]
        columns = {c.name: stack(c, [row[at] for row in rows]) for at, c in enumerate(self.schema)}
        keys = None if batch.row_keys is None else batch.row_keys.repeat(counts)
        return Batch.of(self.schema, columns, len(rows), keys, subdivide(batch.origin, counts))


def _size_of_rows(rows: list[list[Any]]) -> int:
    return sum(size_of(cell) + _CELL_BYTES for row in rows for cell in row)


def parse_row_returns(returns: Returns) -> Schema:
    schema = _parse_returns(returns)
    if _UNNAMED in schema:
        raise SchemaError("returns= names no column", hint="Write NAME=DTYPE[SHAPE]")
    return schema


def _parse_returns(returns: Returns) -> Schema:
    if isinstance(returns, Mapping):
        return Schema(f"{name}={layout}" for name, layout in returns.items())
    if isinstance(returns, str):
        named = returns if "=" in returns else f"{_UNNAMED}={returns}"
        return Schema(split_columns(named))
    columns = list(returns) if isinstance(returns, Iterable) else [returns]
    if not columns or not all(isinstance(column, str | Column) for column in columns):
        raise SchemaError(
            f"returns={returns!r} is not a schema",
            hint='Write "float32[-1,4]" for a value, or ["box=float32[4]", "label=int32"] for rows',
        )
    return Schema(columns)


def _infer_output(rows: list[dict[str, Any]], incoming: Schema) -> Schema:
    """Infer a schema from the first row's results.

    One row cannot show which axes vary, so a column that fits its `incoming` layout keeps it.
    """
    # A plugin may change any number, so class names stay only where it declares them.
    incoming = Schema.from_json(incoming.layouts())
    if not rows:
        return incoming
    columns = []
    for found in infer_schema(rows):
        known = incoming.get(found.name)
        absent = all(row.get(found.name) is None for row in rows)
        if known and (absent or (known.dtype == found.dtype and known.admits(found.shape))):
            found = replace(known, optional=known.optional or found.optional)
        columns.append(found)
    return Schema(columns)


def _cells(schema: Schema, row: dict[str, Any]) -> list[Any]:
    schema.require(name for name, value in row.items() if value is not None)
    return [to_cell(column, row.get(column.name)) for column in schema]


def copy_arrays(value: Any) -> Any:
    """Copy the arrays in a value, so that user code and the engine never share one."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, Batch):
        return value.take(np.arange(len(value)))
    if isinstance(value, Mapping):
        return {name: copy_arrays(item) for name, item in value.items()}
    return value
