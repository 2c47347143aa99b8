"""Small array helpers that every layer needs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from tensordb.core.errors import RecordError

Array = np.ndarray[Any, np.dtype[Any]]
Indices = np.ndarray[Any, np.dtype[np.int64]]
Buffer = bytes | bytearray | memoryview

BLOCK_ELEMENTS = 1 << 20


def objects(items: Iterable[Any]) -> Array:
    """A one-dimensional object array, even of items that NumPy would like to unpack."""
    return np.fromiter(items, dtype=object)


def offsets_of(sizes: Array) -> Indices:
    """Where each of a run of pieces starts, and then where the last one ends."""
    offsets = np.zeros(len(sizes) + 1, dtype=np.int64)
    np.cumsum(sizes, out=offsets[1:], dtype=np.int64)
    return offsets


def spread(starts: Array, sizes: Array) -> Indices:
    """The indices of the spans ``[start, start + size)``, one after another."""
    offsets = offsets_of(sizes)
    indices: Indices = np.repeat(starts - offsets[:-1], sizes) + np.arange(offsets[-1])
    return indices


def repeated(row: Array, count: int) -> Array:
    """An array of one row, `count` times.

    NumPy 1's `repeat` changes its input's shape for a moment, which crashes threads that share it.
    """
    return row.take(np.zeros(count, np.intp), axis=0)


def is_run(rows: Array) -> bool:
    """Whether `rows` counts up by one, so that a slice can stand for it."""
    count = len(rows)
    if count == 0 or rows[-1] - rows[0] != count - 1:
        return False
    return count < 3 or bool((rows[1:] > rows[:-1]).all())


def runs_of(count: int, size: int = 4096) -> Iterator[Indices]:
    """``range(count)``, `size` numbers at a time."""
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def row_numbers(count: int) -> Array:
    """``range(count)``, in four bytes a row where that is enough."""
    return np.arange(count, dtype=np.uint32 if count < 2**32 else np.uint64)


def blocks_of(count: int, width: int = 1) -> list[slice]:
    """Slices that cut `count` items of `width` elements into blocks. There is always one.

    Work on a row of any size goes block by block, so that its float64 copies stay small.
    """
    step = max(BLOCK_ELEMENTS // max(width, 1), 1)
    return [slice(start, start + step) for start in range(0, max(count, 1), step)]


def segment_of(starts: Array, row: int) -> tuple[int, int]:
    """As `segments`, for one row."""
    owner = int(starts.searchsorted(row, side="right")) - 1
    return owner, int(row - starts[owner])


def segments(starts: Array, rows: Indices) -> Iterator[tuple[int, Indices]]:
    """Split ascending `rows` among the consecutive segments that begin at `starts`.

    Yields each touched segment's number, with its rows counted from the segment's own start.
    """
    if not len(rows):
        return
    owners = np.searchsorted(starts, rows, side="right") - 1
    cuts = [0, *(np.flatnonzero(owners[1:] != owners[:-1]) + 1).tolist(), len(rows)]
    for begin, end in pairwise(cuts):
        owner = int(owners[begin])
        yield owner, rows[begin:end] - starts[owner]


@cache
def let_the_allocator_keep_memory() -> None:
    """glibc returns large blocks to the kernel, and has to map them again for the next batch.

    Once it has seen a block freed, it keeps those up to that size. This one is never touched.
    """
    np.empty(30 << 20, np.uint8)


def raw_bytes(array: Array) -> Array:
    """The little-endian, C-order bytes of a numeric array, without a copy where it has them."""
    little = np.ascontiguousarray(array, dtype=array.dtype.newbyteorder("<"))
    return little.reshape(-1).view(np.uint8)


def words(data: Array, dtype: Any) -> Array:
    """A view of a uint8 array whose item `i` is the number that starts at byte `i`."""
    count = max(len(data) - np.dtype(dtype).itemsize + 1, 0)
    return np.ndarray((count,), dtype, data, strides=(1,))


def digest(array: Array) -> str:
    import hashlib  # It loads OpenSSL, which a command that only looks should not wait for.

    return hashlib.sha256(raw_bytes(array).data).hexdigest()


def to_numpy(value: Any) -> Array:
    """An array in native byte order, from NumPy, torch, JAX, MindSpore or nested lists."""
    if hasattr(value, "detach") and hasattr(value, "cpu") and not hasattr(value, "asnumpy"):
        value = value.detach().cpu()
    if isinstance(value, np.ndarray) and hasattr(value, "filled") and np.ma.is_masked(value):
        raise RecordError("it has masked elements", hint="Give them a value with .filled(…)")
    try:
        array = np.asarray(value)
    except (TypeError, RuntimeError) as error:
        raise RecordError(
            f"NumPy cannot hold this value ({error})", hint="Convert it first, as to float32"
        ) from error
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
