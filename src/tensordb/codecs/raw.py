"""Values as bare bytes: little-endian, in C order, text as UTF-8, and no header."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Buffer, Indices, offsets_of, raw_bytes
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column
from tensordb.core.wording import option, worded


def encode(column: Column, values: Any) -> tuple[Array, Indices]:
    """Return the concatenated bytes of all rows, and the offset at which each row starts.

    The column is numeric, or has one text or bytes value a row; none is None.
    """
    if not column.numeric:
        pieces = [encode_text(column, value) for value in values]
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        return np.frombuffer(b"".join(pieces), np.uint8), offsets_of(sizes)
    if isinstance(values, Ragged):
        return raw_bytes(values.values), values.offsets * values.dtype.itemsize
    row_bytes = math.prod(values.shape[1:]) * values.itemsize
    return raw_bytes(values), np.arange(len(values) + 1, dtype=np.int64) * row_bytes


def encode_value(column: Column, value: Any) -> bytes:
    """One row's bytes."""
    if column.numeric:
        return raw_bytes(np.asarray(value)).tobytes()
    return b"".join(encode_text(column, item) for item in (value.flat if column.shape else [value]))


def encode_text(column: Column, value: str | bytes) -> bytes:
    try:
        return value.encode() if isinstance(value, str) else value
    except UnicodeEncodeError:
        raise RecordError(
            f"the text {value!a:.60} is not valid Unicode",
            place=column.place,
            hint="Correct it, or store it as bytes",
        ) from None


def decode_text(column: Column, data: Buffer) -> str | bytes:
    try:
        return str(data, "utf-8") if column.dtype == "string" else bytes(data)
    except UnicodeDecodeError as error:
        as_bytes = str(column.replace(dtype="bytes"))
        declared = worded(f"--schema '{as_bytes}'", option("--schema", as_bytes))
        raise RecordError(
            f"byte {error.start} of the text is not UTF-8",
            place=column.place,
            hint=f"If it is not text, read it with {declared}",
        ) from None


def decode_elements(dtype: Any, data: Buffer | Array) -> Array:
    """A flat view of `data`."""
    little = np.dtype(dtype).newbyteorder("<")
    size = memoryview(data).nbytes  # type: ignore[arg-type]
    if size % little.itemsize:
        raise RecordError(
            f"{size:,} bytes are not a whole number of {little.name} values",
            hint="Check the dtype, and that the data is complete",
        )
    return np.frombuffer(data, little)


def decode_value(column: Column, data: Buffer | Array) -> Any:
    """One row's value; a single varying axis takes up whatever the others leave."""
    if not column.numeric:
        return decode_text(column, memoryview(data))  # type: ignore[arg-type]
    elements = decode_elements(column.numpy, data)
    return elements.reshape(fit_shape(column, column.shape, len(elements)))[()]


def fit_shape(column: Column, shape: Sequence[int], count: int) -> tuple[int, ...]:
    """`shape` with its one -1 worked out, provided that it then holds `count` elements."""
    known = math.prod(size for size in shape if size != VARIES)
    fitted = tuple(count // max(known, 1) if size == VARIES else size for size in shape)
    if math.prod(fitted) != count or list(shape).count(VARIES) > 1:
        raise RecordError(
            f"{count:,} values do not make the shape {list(shape)}",
            place=column.place,
            hint="Declare the dtype and shape that the data has",
        )
    return fitted


def likely_cause(size: int, wanted: int, column: Column) -> str:
    """Guess, in parentheses, why there are `size` bytes and not `wanted`. Empty without a guess."""
    if not size or not wanted:
        return ""
    larger = size > wanted
    factor, rest = divmod(max(size, wanted), min(size, wanted))
    if rest:
        return " (128 bytes too many: a .npy header?)" if size - wanted == 128 else ""
    bits = column.numpy.itemsize * 8 * size / wanted
    guesses = []
    if bits in (8, 16, 32, 64):
        kind = "float" if column.is_float else "int"
        guesses.append("uint8" if bits == 8 else f"{kind}{bits:.0f}")
    if factor == 3:
        guesses.append("colour for grey" if larger else "grey for colour")
    guesses.append(f"a batch of {factor}" if larger else "a smaller batch")
    times = "twice" if factor == 2 else f"{factor} times"
    return f" ({times} too {'large' if larger else 'small'}: {'? Or '.join(guesses)}?)"
