"""One tensor as one row's value in a column.

`checked_cell` takes any tensor, and says what is wrong with a bad one. `reader` settles beforehand
all that the tensor's form decides, so that the usual rows take a few calls.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensordb.codecs import raw, varints
from tensordb.codecs.tensorprotos import wire
from tensordb.codecs.tensorprotos.wire import Form, Tensor
from tensordb.core import limits
from tensordb.core.arrays import Array, objects
from tensordb.core.errors import Place, RecordError, located
from tensordb.core.schema import VARIES, Column
from tensordb.core.wording import option

_REMEMBERED_NUMBERS = 1 << 12

Reader = Callable[[Any], Any]
"""Makes a value, which the caller may keep and change, of the data of a tensor."""


def reader(column: Column, form: Form, is_trusted: bool) -> Reader:
    kind, dims, is_raw = form
    dtype, count = column.numpy, math.prod(dims)
    size = count * dtype.itemsize

    def read_any(data: Any) -> Any:
        return owned(checked_cell(column, Tensor(kind, dims, data, is_raw)))

    def read_elements(data: Any) -> Any:
        return np.ndarray(dims, dtype, data).copy() if len(data) == size else read_any(data)

    known: dict[bytes, Any] = {}

    def read_label(data: Any) -> Any:
        """Labels take few values, and NumPy is slow to make one."""
        data = bytes(data)  # The hash of a view would be that of all its record.
        number = known.get(data)
        if number is None:
            number = read_any(data)
            if len(known) < _REMEMBERED_NUMBERS:
                known[data] = number
        return number

    if not (column.numeric and count and column.admits(dims)) or is_raw:
        return read_any
    if not dims:
        return read_label if kind.varint else read_any
    if kind is wire.INT32 and len(dims) == 1 and column.dtype in ("int32", "int64"):
        return varints.int32_reader(count, dtype, is_trusted, read_any)
    return read_elements if kind.dtype == column.dtype and not kind.varint else read_any


def owned(cell: Any) -> Any:
    """The cell, or a copy if it is a view into its record, which is read-only and unaligned."""
    return cell.copy() if isinstance(cell, np.ndarray) and not cell.flags.writeable else cell


def checked_cell(column: Column, tensor: Tensor) -> Any:
    kind, dims, data, _ = tensor
    if kind is wire.UNDEFINED:
        if column.optional:
            return None
        raise _unexpected(column, "a null", column.replace(optional=True))
    if (kind is wire.STRING) == column.numeric:
        raise _unexpected(column, f"a {kind.name} tensor")
    if column.fields is not None:
        from tensordb.codecs.tensorprotos.decoding import Decoder  # Records hold records.

        return Decoder(column.fields).decode(data, column.fields.names)
    if kind is wire.STRING:
        elements = objects(raw.decode_text(column, piece) for piece in data)
    elif kind is wire.BYTE and column.dtype != "uint8":
        elements = raw.decode_elements(column.numpy, data)
        dims = dims[: len(column.shape)]
    else:
        elements = as_column(column, kind, elements_of(tensor))
    if not dims and len(column.shape) == 1:
        dims = (len(elements),)  # Some of Caffe2's writers store a list without dims.
    elif not dims and len(elements) > 1 and not column.shape:
        raise _unexpected(column, f"{len(elements):,} values", column.replace(shape=(VARIES,)))
    if dims != column.shape:
        dims = _admitted(column, dims)
    if len(elements) != math.prod(dims):
        wanted = f"dims {list(dims)} call for {math.prod(dims):,} values"
        raise damaged(f"{wanted}, but the tensor has {len(elements):,}", column.place)
    return elements.reshape(dims) if dims else elements[0]


def elements_of(tensor: Tensor) -> Array:
    kind = tensor.kind
    if kind.varint and not tensor.raw:
        elements = varints.decode(tensor.data, kind.varint)
        return elements if kind.varint == kind.dtype else elements.view(kind.dtype)
    return raw.decode_elements(kind.dtype, tensor.data)


def as_column(column: Column, kind: wire.DataType, elements: Array) -> Array:
    if kind.dtype == column.dtype:
        return elements
    if wire.BY_DTYPE.get(column.dtype) is wire.INT64 and kind in (wire.INT32, wire.INT64):
        return elements.astype(column.numpy)
    raise _unexpected(column, f"a {kind.name} tensor")


def _admitted(column: Column, dims: tuple[int, ...]) -> tuple[int, ...]:
    if dims == (1,) and not column.shape:
        return ()  # Caffe2's way to store one string.
    if not column.admits(dims):
        same_rank = len(dims) == len(column.shape)
        wider = column.replace(shape=(VARIES,) * len(dims)) if same_rank else None
        raise _unexpected(column, f"dims {list(dims)}", wider)
    if 0 in dims:
        with located(column.place):
            limits.ELEMENTS.check(math.prod(size for size in dims if size))
    return dims


def _unexpected(column: Column, what: str, wider: Column | None = None) -> RecordError:
    """The error for a value that does not fit `column`, though it would fit a `wider` one."""
    cause = f"the record has {what} where {column.layout} is expected"
    if wider is None:
        return damaged(cause, column.place)
    hint = f"If that is right, add {option('--schema', str(wider))}"
    return RecordError(cause, place=column.place, hint=hint, kind="unsupported")


def damaged(cause: str, place: Place | None = None) -> RecordError:
    return RecordError(cause, place=place, hint="Write the record again", or_skip=True)
