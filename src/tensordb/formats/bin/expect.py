"""Holding files to the size that a model takes, and guessing why one is off."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from itertools import accumulate

from tensordb.core.errors import SchemaError, UsageError, located, notify
from tensordb.core.schema import Column, Schema
from tensordb.core.text import pluralize


def likely_cause(size: int, wanted: int, column: Column) -> str:
    """A guess, in parentheses, at why a file has `size` bytes; nothing if there is no good one."""
    if not size or not wanted:
        return ""
    larger = size > wanted
    factor, rest = divmod(max(size, wanted), min(size, wanted))
    if rest:
        return " (128 bytes too many: a .npy header?)" if size - wanted == 128 else ""
    bits = column.numpy.itemsize * 8 * size / wanted
    guesses = []
    if bits in (8, 16, 32, 64):
        floats = column.is_float
        guesses.append("uint8" if bits == 8 else f"{'float' if floats else 'int'}{bits:.0f}")
    if factor == 3:
        guesses.append("colour for grey" if larger else "grey for colour")
    guesses.append(f"a batch of {factor}" if larger else "a smaller batch")
    times = "twice" if factor == 2 else f"{factor} times"
    return f" ({times} too {'large' if larger else 'small'}: {'? Or '.join(guesses)}?)"


def expectations(texts: Sequence[str], schema: Schema) -> Schema:
    with located("--expect"):
        expected = Schema(texts)
        schema.require(expected.names)
    for column in expected:
        if column.nbytes is None:
            raise UsageError(
                f"{column} has no fixed size", place="--expect", hint="Give a number for each axis"
            )
    return expected


def check_expected(
    expected: Column, column: Column, row_shape: Sequence[int] | None, rows: int
) -> None:
    """Compare a file of `rows` rows with the model's input; only its dtype if the shape is open."""
    count = None if row_shape is None else rows * math.prod(row_shape)
    wanted = math.prod(expected.shape)
    if column.dtype == expected.dtype and count in (None, wanted):
        if row_shape is not None:
            _check_order_of_axes(expected, column.replace(shape=row_shape), rows)
        return
    cause = f"the model takes {expected.layout}, {expected.nbytes:,} bytes, but a file would hold "
    if row_shape is None or not column.numeric:
        cause += column.layout
    else:
        size = rows * math.prod(row_shape) * column.numpy.itemsize
        cause += (
            f"{pluralize(rows, 'row')} of {column.replace(shape=row_shape).layout}, {size:,} bytes"
        )
        if size != expected.nbytes:
            cause += likely_cause(size, expected.nbytes or 0, expected)
    if column.dtype != expected.dtype:
        step = "decode" if column.dtype == "bytes" else f'cast("{expected.dtype}")'
        hint = f"Add -s '{column.in_steps} |= {step}'"
    elif count and wanted * rows % count == 0:
        hint = f"If the shape of a row is right, add -b {wanted * rows // count}"
    else:
        hint = "Bring it to that shape with a step such as resize, pad or crop"
    raise SchemaError(cause, place=column.place, hint=hint)


def _check_order_of_axes(expected: Column, row: Column, rows: int) -> None:
    """HWC for CHW has the right size, so a runner takes it and gives nonsense."""
    held = [size for size in (rows, *row.shape) if size > 1]
    wanted = [size for size in expected.shape if size > 1]
    shapes = f"the model takes {expected.layout}, and a row is {row.layout}"
    if held != wanted and sorted(held) == sorted(wanted):
        raise SchemaError(
            f"{shapes}: the same axes in another order",
            place=row.place,
            hint=_reordering(row, held, wanted),
        )
    # Merging or splitting neighbouring axes leaves every element where it belongs.
    ours, theirs = (set(accumulate(sizes, operator.mul)) for sizes in (held, wanted))
    if not (ours <= theirs or theirs <= ours):
        notify(f"{row.place}: {shapes}. Only the size agrees, so check the order of the axes")


def _reordering(row: Column, held: list[int], wanted: list[int]) -> str:
    if len(row.shape) >= 3 and len(held) >= 3:
        *batch, first, second, third = held
        for step, order in (("chw", [third, first, second]), ("hwc", [second, third, first])):
            if wanted == batch + order:
                return f"Add -s '{row.in_steps} |= {step}'"
    return "Change the order of the axes with transpose(…), or with reshape(…) if the data is right"
