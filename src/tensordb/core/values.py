"""How one column's values are held in memory, and how loose values are brought into that form.

=========================  ===============================================================
fixed shape                an array ``[rows, *shape]``; of objects for text and bytes
a varying axis             a `Ragged`, whatever the data
optional, or records       an object array ``[rows]`` of each row's value (or None, or Batch)
=========================  ===============================================================
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices, objects, to_numpy
from tensordb.core.errors import Kind, RecordError
from tensordb.core.interop.cells import cell_array
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.wording import option, worded

Values = Array | Ragged


def empty_values(column: Column) -> Values:
    if column.optional or column.fields is not None:
        return objects(())
    if column.varies:
        return Ragged(np.empty(0, column.numpy), np.empty((0, len(column.shape)), np.int64))
    return np.empty((0, *column.shape), column.numpy)


def from_stacked(column: Column, stacked: Array) -> Values:
    """Hold an array ``[rows, …]`` of the right dtype and shape as `column` wants it."""
    if column.optional:
        return objects(stacked)
    return Ragged.from_stacked(stacked) if column.varies else stacked


def stack(column: Column, cells: Sequence[Any]) -> Values:
    """Join row values that are already right for `column`, as `to_cell` makes them."""
    if not len(cells):
        return empty_values(column)
    if column.optional or not (column.numeric or column.shape):
        return objects(cells)
    if column.varies:
        return Ragged.from_rows(cells)
    return np.array(cells, dtype=column.numpy).reshape(len(cells), *column.shape)


def with_gaps(present: Values, missing: Array | Sequence[bool]) -> Array:
    """An optional column, from the values of the rows that are not `missing`."""
    cells = np.full(len(missing), None, dtype=object)
    cells[np.logical_not(missing)] = objects(present)
    return cells


def concatenate(pieces: Sequence[Any]) -> Values:
    """Concatenate one or more pieces of the same column."""
    if isinstance(pieces[0], Ragged):
        return Ragged(
            np.concatenate([piece.values for piece in pieces]),
            np.concatenate([piece.shapes for piece in pieces]),
        )
    joined: Array = np.concatenate(pieces)
    return joined


def size_of(value: Any) -> int:
    """Roughly the memory that values, or one value, take."""
    if isinstance(value, Ragged):
        return size_of(value.values) + value.shapes.nbytes
    if isinstance(value, np.ndarray) and value.dtype == object:
        # An object costs its header and a pointer, however little it holds. None is shared.
        present = [item for item in value.ravel().tolist() if item is not None]
        return sum(map(size_of, present)) + 56 * len(present) + 8 * value.size
    return len(value) if isinstance(value, str | bytes) else int(getattr(value, "nbytes", 0))


def row_sizes(values: Values, rows: Array | slice = slice(None)) -> Indices:
    """As `size_of`, for each of these rows. Nothing large is copied."""
    if isinstance(values, Ragged):
        if values.dtype != object:
            elements: Indices = values.shapes[rows].prod(axis=1)
            return elements * values.dtype.itemsize
        numbers = np.arange(len(values))[rows] if isinstance(rows, slice) else rows
        return np.array([size_of(values[row]) for row in numbers.tolist()], np.int64)
    if values.dtype == object:
        return np.fromiter(map(size_of, values[rows]), np.int64)
    return np.full(len(values[rows] if isinstance(rows, slice) else rows), values[:1].nbytes)


def to_cell(column: Column, value: Any) -> Any:
    """One row's value as `column` holds it. A value that would change on the way is refused."""
    if value is None:
        if column.optional:
            return None
        raise misfit(column, "a missing value")
    if column.fields is not None:
        from tensordb.core.batch import Batch  # A batch holds records, and records are batches.

        return Batch.from_rows(value, column.fields)
    if not column.shape and type(value) is {"string": str, "bytes": bytes}.get(column.dtype):
        return value
    array = to_elements(column, value)
    if not column.admits(array.shape):
        raise misfit(column, f"a value of shape {list(array.shape)}")
    return array if column.shape else array[()]


def to_values(column: Column, values: Any) -> Values:
    """The values of all rows, from a stacked array, a Ragged or a sequence of row values."""
    if isinstance(values, Ragged) and column.varies and not column.optional:
        for shape in np.unique(values.shapes, axis=0).tolist():
            if not column.admits(shape):
                raise misfit(column, f"a value of shape {shape}")
        return Ragged(to_elements(column, values.values), values.shapes)
    if hasattr(values, "__array__") and not isinstance(values, Ragged):
        values = to_numpy(values)
        if values.dtype != object:
            if not values.ndim or not column.admits(values.shape[1:]):
                raise misfit(column, f"rows of shape {list(values.shape[1:])}")
            return from_stacked(column, to_elements(column, values))
    return stack(column, [to_cell(column, value) for value in values])


def to_elements(column: Column, value: Any) -> Array:
    """An array of `column`'s dtype, whatever its shape."""
    if not column.numeric:
        return _to_objects(column, value)
    try:
        array = cell_array(value)
    except RecordError as error:
        raise error.at(column.place) from None
    except (ValueError, TypeError):
        raise misfit(column, "lists of uneven length or mixed content") from None
    loose = not hasattr(value, "dtype")
    if loose and array.ndim and array.dtype.kind == "f" and column.is_float:
        _check_integers(column, value, array)
    if array.dtype == column.numpy:
        return array
    if loose and column.is_integer and array.dtype.kind in "fO":
        # NumPy turns a list that mixes huge and small integers into floats.
        array = _python_numbers(value)
    elif array.dtype.kind not in "biuf":
        raise misfit(column, "text" if array.dtype.kind in "US" else f"{array.dtype} values")
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(column.numpy)
            # A Python float has no width of its own: 0.1 is a fair way to write a float32.
            if loose and array.dtype.kind == "f" and column.is_float:
                kept = np.isinf(converted) == np.isinf(array)
            else:
                kept = (converted.astype(array.dtype) == array) & ((converted < 0) == (array < 0))
                kept |= (converted != converted) & (array != array)
    except (OverflowError, ValueError, TypeError):
        raise misfit(column, f"the value {value!r:.40}") from None
    if not np.all(kept):
        raise misfit(column, f"the value {array[~np.asarray(kept, dtype=bool)].flat[0]}")
    return converted


def _check_integers(column: Column, value: Any, floats: Array) -> None:
    """NumPy has made `floats` of a list, and any integer in it must survive exactly."""
    bits = min(np.finfo(column.numpy).nmant, np.finfo(floats.dtype).nmant) + 1
    large = np.abs(floats) >= np.float64(2**bits)
    if large.any():
        with np.errstate(all="ignore"):
            stored = floats[large].astype(column.numpy).tolist()
        for item, kept in zip(_python_numbers(value)[large], stored, strict=True):
            if isinstance(item, int) and item != kept:
                raise misfit(column, f"the value {item}")


def _python_numbers(value: Any) -> Array:
    """Nested lists as an object array of Python numbers, which compare without rounding."""
    array = np.array(value, dtype=object)
    items = (item.item() if hasattr(item, "item") else item for item in array.flat)
    return objects(items).reshape(array.shape)


def _to_objects(column: Column, value: Any) -> Array:
    if isinstance(value, bytearray | memoryview):
        value = bytes(value)
    array = np.array(value, dtype=object)
    kind = str if column.dtype == "string" else bytes
    for item in array.flat:
        if not isinstance(item, kind):
            raise misfit(column, f"a value of type {type(item).__name__}")
    return objects(map(kind, array.flat)).reshape(array.shape)


def misfit(
    column: Column,
    what: str,
    hint: str = "Correct the value, or declare a schema that fits it",
    kind: Kind = "unsupported",
    or_skip: bool = False,
) -> RecordError:
    """The error for a value that its column cannot hold."""
    cause = f"{column.layout} cannot hold {what}"
    return RecordError(cause, place=column.place, hint=hint, kind=kind, or_skip=or_skip)


def leave_out() -> str:
    """The hint for a column that cannot be read."""
    return f"Leave the column out with {option('--columns')}"


def declaration(column: Column) -> str:
    """The option that declares `column`, for a hint."""
    return worded(f"--schema {str(column)!r}", option("--schema", str(column)))
