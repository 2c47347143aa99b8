"""``--expect``: checking that an export's files have the dtype and shape that a model takes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tensordb.codecs.raw import likely_cause
from tensordb.core.errors import SchemaError, UsageError, located, notify
from tensordb.core.schema import Column, Schema
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.formats.base.model_inputs import keeps_order


def parse_expected(texts: Sequence[str], schema: Schema) -> Schema:
    """Parse the model's inputs, each of which must be a column of `schema` with a fixed size."""
    with located(option("--expect")):
        expected = Schema(texts)
        schema.require(expected.names)
        for column in expected:
            if column.nbytes is None:
                raise UsageError(f"{column} has no fixed size", hint="Give a number for each axis")
    return expected


def check_expected(
    expected: Column, column: Column, row_shape: Sequence[int] | None, rows: int
) -> None:
    """Compare a file of `rows` rows with the model's input; only its dtype if the shape is open."""
    row = column if row_shape is None else column.replace(shape=row_shape)
    count = None if row_shape is None else rows * math.prod(row_shape)
    wanted = math.prod(expected.shape)
    if column.dtype == expected.dtype and count in (None, wanted):
        if count is not None:
            _check_order_of_axes(expected, row, rows)
        return
    cause = f"the model takes {expected.layout}, {expected.nbytes:,} bytes, but a file would hold "
    if count is None or not column.numeric:
        cause += column.layout
    else:
        size = count * column.numpy.itemsize
        cause += f"{pluralize(rows, 'row')} of {row.layout}, {size:,} bytes"
        if size != expected.nbytes:
            cause += likely_cause(size, expected.nbytes or 0, expected)
    if column.dtype != expected.dtype:
        step = "decode" if column.dtype == "bytes" else f'cast("{expected.dtype}")'
        hint = "Add " + option("-s", f"{column.in_steps} |= {step}")
    elif count and wanted * rows % count == 0:
        hint = f"If the shape of a row is right, add {option('-b', wanted * rows // count)}"
    else:
        hint = "Bring it to that shape with a step such as resize, pad or crop"
    raise SchemaError(cause, place=column.place, hint=hint)


def _check_order_of_axes(expected: Column, row: Column, rows: int) -> None:
    """Raise if the axes are swapped. HWC for CHW has the right size, so a runner would take it."""
    held = [size for size in (rows, *row.shape) if size > 1]
    wanted = [size for size in expected.shape if size > 1]
    shapes = f"the model takes {expected.layout}, and a row is {row.layout}"
    if held != wanted and sorted(held) == sorted(wanted):
        raise SchemaError(
            f"{shapes}: the same axes in another order",
            place=row.place,
            hint=_reordering_hint(row, held, wanted),
        )
    if not keeps_order(held, wanted):
        notify(f"{row.place}: {shapes}. Only the size agrees, so check the order of the axes")


def _reordering_hint(row: Column, held: list[int], wanted: list[int]) -> str:
    if len(row.shape) >= 3 and len(held) >= 3:
        *batch, first, second, third = held
        for step, order in (("chw", [third, first, second]), ("hwc", [second, third, first])):
            if wanted == batch + order:
                return "Add " + option("-s", f"{row.in_steps} |= {step}")
    return "Change the order of the axes with transpose(…), or with reshape(…) if the data is right"
