"""Checks for targets that hold no None, or only rows of one shape."""

from __future__ import annotations

from collections.abc import Sequence

from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.values import Values, stack
from tensordb.core.wording import option


def required_values(batch: Batch, column: Column, target: str) -> Values:
    """A column's values, held as if it were not optional."""
    values: Values = batch.columns[column.name]
    if not column.optional:
        return values
    for index, value in enumerate(values):
        if value is None:
            step = option("-s", f"where({column.in_steps} is not None)")
            raise SchemaError(
                f"{target} cannot hold a missing value",
                place=column.place.within(batch.place_of(index)),
                hint=f"Drop such rows with {step}, or leave the column out with "
                + option("--columns"),
            )
    return stack(column.replace(optional=False), list(values))


def common_shape(
    batch: Batch, column: Column, rows: Ragged, known: Sequence[int] | None, target: str
) -> list[int]:
    """The shape of all `rows`, which must be the `known` one of earlier rows if there is one."""
    shape = list(rows.shapes[0].tolist() if known is None else known)
    differs = (rows.shapes != shape).any(axis=1)
    if differs.any():
        index = int(differs.argmax())
        other = rows.shapes[index].tolist()
        raise shapes_differ(column, batch.place_of(index), other, shape, target)
    return shape


def shapes_differ(
    column: Column, row: Location, shape: Sequence[int], earlier: Sequence[int], target: str
) -> SchemaError:
    return SchemaError(
        f"it has shape {list(shape)} where earlier rows have {list(earlier)}, "
        f"and {target} needs one shape",
        place=column.place.within(row),
        hint=f"Add a step such as '{column.in_steps} |= pad(…)', resize(…) or bucket(…)",
    )
