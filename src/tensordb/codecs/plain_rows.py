"""Plain data as rows: dicts and tuples become columns, and what fits none becomes JSON text."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from tensordb.codecs import pictures
from tensordb.codecs.plain_data import Unsupported, integers_of
from tensordb.core.errors import RecordError, SchemaError, TensorDBError
from tensordb.core.inference import ColumnGuess
from tensordb.core.inference.widening import promoted
from tensordb.core.schema import VARIES, Column, Schema, groups_above
from tensordb.core.text import listed
from tensordb.core.values import declaration, leave_out, to_cell

# A dict with more keys is a table of data, and a longer tuple is a vector.
_MOST_MEMBERS = 256
_MOST_COLUMNS = 4096
_MOST_POSITIONS = 16


class RowLayout:
    """The columns that some rows suggest, and the way from any row to its cells."""

    def __init__(self, rows: Sequence[Any], declared: Schema, *, complete: bool) -> None:
        """Unless the `rows` are `complete`, an optional column may be declared that they lack."""
        self.as_json: list[str] = []
        self.left_out: dict[str, str] = {}
        """The columns that are not in the schema, each with what it holds."""
        self._declared = declared
        self._groups: set[str] = set()
        dicts = [row for row in rows if isinstance(row, dict)]
        self._by_name = 2 * len(dicts) > len(rows) and _are_records(dicts, _MOST_COLUMNS)
        self._positions = None if self._by_name else _position_names(rows)
        records = []
        for row in rows:
            with suppress(RecordError):
                records.append(self._record(row))
        self.schema = Schema(self._columns(records, ""))
        for column in declared:
            if not complete and column.optional and column.name not in self.schema:
                self.schema = self.schema.with_column(column)
                self._groups.update(groups_above(column.name))

    def notes(self) -> Iterator[str]:
        """What the user should be told about the columns."""
        if names := [name for name in self.as_json if name not in self._declared]:
            yield f"read as JSON text, since no one dtype fits: {listed(names)}"
        for name, cause in self.left_out.items():
            yield f"{name!r} is left out, since {cause}"

    def cells(
        self, row: Any, columns: Schema, fetch: Callable[[Any], Any] | None = None
    ) -> list[Any]:
        """`fetch` completes the values that are wanted, where they are not all in memory."""
        found = dict(self._leaves(self._record(row), ""))
        for name, value in found.items():
            if value is not None and name not in self.schema and name not in self.left_out:
                raise RecordError(
                    f"it has {name!r}, which the rows that gave the schema lack",
                    hint=f"Declare it: {declaration(_guess(name, [value, None]) or _text(name))}",
                    kind="unsupported",
                )
        if fetch is not None:
            found = {name: fetch(found.get(name)) for name in columns.names}
        return [self._cell(column, found.get(column.name)) for column in columns]

    def _record(self, row: Any) -> dict[str, Any]:
        if self._by_name and isinstance(row, dict):
            return row
        if not self._by_name and self._positions is None:
            return {"value": row}
        if self._positions and isinstance(row, list | tuple) and len(row) == len(self._positions):
            return dict(zip(self._positions, row, strict=True))
        usual = f"tuples of {len(self._positions)}" if self._positions else "dicts"
        cause = f"the other rows are {usual}, and this {type(row).__name__} is not"
        raise RecordError(cause, kind="unsupported", or_skip=True)

    def _leaves(self, record: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for key, value in record.items():
            name = f"{prefix}{key}"
            if isinstance(value, dict) and name in self._groups:
                yield from self._leaves(value, f"{name}.")
            else:
                yield name, value

    def _columns(self, records: Sequence[dict[str, Any]], prefix: str) -> Iterator[Column]:
        for key in dict.fromkeys(key for record in records for key in record):
            name, values = prefix + key, [record.get(key) for record in records]
            present = [value for value in values if value is not None]
            if name not in self._declared and _are_records(present, _MOST_MEMBERS):
                self._groups.add(name)
                yield from self._columns([value or {} for value in values], f"{name}.")
            elif column := self._column(name, values):
                yield column

    def _column(self, name: str, values: Sequence[Any]) -> Column | None:
        guessed, declared = _guess(name, values), self._declared.get(name)
        wants_text = declared is not None and declared.dtype == "string" and not declared.shape
        if declared is not None and not wants_text:
            return declared if guessed is None else _loosened(guessed, declared)
        if guessed is not None and (declared is None or _is_text(guessed)):
            return _loosened(guessed, declared)
        try:
            for value in values:
                _json(value)
        except RecordError as error:
            self.left_out[name] = error.cause
            return None
        self.as_json.append(name)
        return declared or Column(name, "string", optional=any(value is None for value in values))

    def _cell(self, column: Column, value: Any) -> Any:
        if (integers := _integer_cell(column, value)) is not None:
            return integers
        if isinstance(value, Unsupported):
            raise _unheld(value.what).at(column.place)
        if value is not None and column.name in self.as_json:
            return _json(value)
        declared_text = column.dtype == "string" and column.name in self._declared
        if declared_text and not column.shape and not isinstance(value, str | None):
            return _json(value)
        try:
            if _may_hold_text(value) and column.dtype not in ("string", "bytes"):
                # NumPy would pad text among numbers to one width, however much memory that takes.
                seen = ColumnGuess(column.name)
                seen.add(value)
                if seen.column(1).dtype in ("string", "bytes"):
                    raise TypeError
            return to_cell(column, value)
        except RecordError as error:
            cause = error.cause
        except (SchemaError, ValueError, TypeError, AttributeError):
            cause = f"{column.layout} cannot hold this {type(value).__name__}"
        hint = f"Declare it: {declaration(_widened(column, value))}"
        raise RecordError(cause, place=column.place, hint=hint, kind="unsupported")


def _integer_cell(column: Column, value: Any) -> Any:
    """What `to_cell` makes of an integer or a list of them that fits. Anything else gives None."""
    if type(value) is int and column.is_integer and not column.shape:
        array = integers_of([value], column.numpy)
        return None if array is None else array[0]
    is_vector = type(value) is list and column.shape in ((len(value),), (VARIES,))
    if is_vector and column.is_integer and set(map(type, value)) == {int}:
        return integers_of(value, column.numpy)
    return None


def _loosened(guessed: Column, declared: Column | None) -> Column:
    """A column for all the rows that `declared` admits. Shaping them comes later."""
    if declared is None:
        return guessed
    if (guessed.dtype, guessed.shape) == ("bytes", ()):  # Any dtype can be read out of bytes.
        return guessed.replace(optional=declared.optional)
    if guessed.numeric and declared.numeric and len(guessed.shape) != len(declared.shape):
        return declared.replace(shape=(VARIES,) * len(guessed.shape))
    return declared


def _guess(name: str, values: Sequence[Any]) -> Column | None:
    """The column that holds each of the values unchanged, if there is one."""
    guess = ColumnGuess(name)
    try:
        for value in values:
            guess.add(value)
        column = guess.column(len(values))
        for value in values:
            to_cell(column, value)
    except (TensorDBError, ValueError, TypeError, AttributeError, OverflowError):
        return None
    return column


def _widened(column: Column, value: Any) -> Column:
    """What to declare so that `value` fits beside the rows that `column` holds."""
    if value is None:
        return column.replace(optional=True) if column.fields is None else _text(column.name)
    own = _guess(column.name, [value])
    return (own and promoted(column, own)) or _text(column.name)


def _text(name: str) -> Column:
    """Declared as text, a column takes any value as JSON."""
    return Column(name or "value", "string", optional=True)


def _may_hold_text(value: Any) -> bool:
    return isinstance(value, list | tuple) and not set(map(type, value)) <= {int, float}


def _is_text(column: Column) -> bool:
    return column.dtype in ("string", "bytes") and not column.shape


def _are_records(values: Sequence[Any], most: int) -> bool:
    """Whether these are dicts whose keys can name columns."""
    if not all(isinstance(value, dict) for value in values):
        return False
    keys = {key for value in values for key in value}
    return 0 < len(keys) <= most and all(
        isinstance(key, str) and 0 < len(key) < 1000 and keys.isdisjoint(groups_above(key))
        for key in keys
    )


def _position_names(rows: Sequence[Any]) -> list[str] | None:
    """Names for the items of rows that are tuples, or lists used as tuples."""

    def mostly(test: Callable[[Any], Any], among: Sequence[Any]) -> bool:
        return 2 * sum(bool(test(row)) for row in among) > len(rows)

    def is_mixed(row: Any) -> bool:
        kinds = set(map(type, row))
        return isinstance(row, tuple) or not (kinds <= {int, float} or kinds == {str})

    def is_image(item: Any) -> Any:
        return pictures.sniff(item) if isinstance(item, bytes) else getattr(item, "ndim", 0) > 1

    sequences = [row for row in rows if isinstance(row, list | tuple)]
    lengths = sorted(map(len, sequences))
    length = lengths[len(lengths) // 2] if lengths else 0
    usual = [row for row in sequences if len(row) == length]
    if not 0 < length <= _MOST_POSITIONS or 4 * len(usual) < 3 * len(sequences):
        return None
    if not mostly(is_mixed, usual):
        return None
    names = [f"field_{position}" for position in range(length)]
    if mostly(lambda row: is_image(row[0]), usual):
        names[0] = "image"
        if length > 1 and not mostly(lambda row: is_image(row[1]), usual):
            names[1] = "label"
    return names


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=_for_json)
    except RecordError:
        raise
    except ValueError:
        raise _unheld("integers of thousands of digits") from None


def _for_json(value: Any) -> Any:
    if isinstance(value, Unsupported):
        raise _unheld(value.what)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value.tolist() if value.size else []


def _unheld(what: str) -> RecordError:
    return RecordError(f"no column can hold {what}", hint=leave_out(), kind="unsupported")
