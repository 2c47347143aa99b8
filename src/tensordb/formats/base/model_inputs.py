"""Which column feeds each input of a model, and whether its values fit."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from tensordb.codecs.models import ModelTensor
from tensordb.core.errors import RecordError, SchemaError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import NUMERIC_DTYPES, VARIES, Column, Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.values import Values, to_elements
from tensordb.core.wording import option

Shape = tuple[int, ...]

_BERT_NAMES = {
    "input_mask": "attention_mask",
    "segment_ids": "token_type_ids",
    "token_type_id": "token_type_ids",
}


class Feed(NamedTuple):
    """An input of a model, and the column that feeds it."""

    input: ModelTensor
    column: str

    def to_json(self) -> dict[str, Any]:
        return {**self.input.to_json(), "column": self.column}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> Feed:
        return cls(ModelTensor.from_json(entry), entry["column"])

    def converted(self, column: Column, values: Values) -> Values:
        """Return the values in the input's dtype. One that this would change is an error."""
        wanted = column.replace(dtype=self.input.dtype)
        try:
            if isinstance(values, Ragged):
                return Ragged(to_elements(wanted, values.values), values.shapes)
            return to_elements(wanted, values)
        except RecordError as error:
            rounding = "round | " if wanted.is_integer and values.dtype.kind == "f" else ""
            step = f'{column.in_steps} |= {rounding}cast("{wanted.dtype}")'
            raise RecordError(
                f"{self._takes}, and {error.cause} exactly",
                place=column.place,
                hint=f"To convert it even so, add {option('-s', step)}",
                kind="usage",
            ) from None

    def shape_for(self, column: Column, row: Sequence[int], rows: int) -> Shape:
        """Return the shape in which the model takes `rows` rows of shape `row`, or raise."""
        wanted = self.input.shape
        if wanted is None:
            return (rows, *row)
        if (shape := _fitted(wanted, tuple(row), rows)) is not None:
            return shape
        held = f"{pluralize(rows, 'row')} of {column.replace(shape=row).layout}"
        cause = f"{self._takes}, but a file would hold {held}"
        raise SchemaError(cause, place=column.place, hint=self._hint(column, row))

    def _hint(self, column: Column, row: Sequence[int]) -> str:
        wanted = self.input.shape or ()
        rows = max([1, *wanted[:1]])
        if _fitted(wanted, tuple(row), rows) is not None:
            return f"Leave out {option('-b')}: the model's batch size is {rows}"
        for step, order in (("chw", (2, 0, 1)), ("hwc", (1, 2, 0))):
            if len(row) == 3 and _fitted(wanted, tuple(row[at] for at in order), rows) is not None:
                return "Add " + option("-s", f"{column.in_steps} |= {step}")
        steps = "resize, pad, crop or reshape"
        if len(row) == 3 and len(wanted) == 4 and row[2] == wanted[1] != row[0]:
            steps = "resize, and then chw"
        return (
            f"Bring it to that shape with steps such as {steps}. If this is the wrong column, "
            f"rename the right one to {self.input.name!r}"
        )

    @property
    def _takes(self) -> str:
        return f"the model's input {self.input.name!r} is {self.input.layout}"


def match_inputs(
    inputs: Sequence[ModelTensor], schema: Schema, known: Mapping[str, str] | None = None
) -> list[Feed]:
    """Give each input the column that is `known` for it, or of its name, or else the next one."""
    names = {tensor.name: (known or {}).get(tensor.name, tensor.name) for tensor in inputs}
    for name in [name for name, wanted in names.items() if wanted not in schema]:
        alike = (own for own in schema.names if _usual_name(own) == _usual_name(name))
        names[name] = next((own for own in alike if own not in names.values()), name)
    spare = [column for column in schema if column.name not in names.values()]
    feeds = []
    for tensor in inputs:
        column = schema.get(names[tensor.name])
        if column is None:
            column = next((each for each in spare if not _is_label(each, tensor)), None)
            if column is None:
                raise _no_column(tensor, schema)
            spare.remove(column)
        _check_dtype(tensor, column)
        feeds.append(Feed(tensor, column.name))
    return feeds


def batch_size_of(feeds: Sequence[Feed], schema: Schema) -> int | None:
    """Return the model's batch size, or None if it is dynamic."""
    sizes = [
        1 if tensor.shape in (schema[name].shape, ()) else max(tensor.shape[0], 1)
        for tensor, name in feeds
        if tensor.shape is not None and tensor.shape[:1] != (VARIES,)
    ]
    if max(sizes, default=1) > 1 and (scalars := [t.name for t, _ in feeds if t.shape == ()]):
        raise SchemaError(
            f"the model takes batches of {max(sizes)} rows, but its input {scalars[0]!r} is one "
            "number for a whole batch, which is not supported",
            hint="Export the model with a batch size of 1, or with that number as a constant",
            kind="unsupported",
        )
    return next(iter(sizes), None)


def _usual_name(name: str) -> str:
    return _BERT_NAMES.get(name.lower(), name.lower())


def _is_label(column: Column, tensor: ModelTensor) -> bool:
    """Whether a column is text, or one number where the input takes several."""
    takes_several = tensor.shape is None or any(size != 1 for size in tensor.shape[1:])
    return column.dtype == "string" or (column.numeric and not column.shape and takes_several)


def _no_column(tensor: ModelTensor, schema: Schema) -> SchemaError:
    has_text = any(column.dtype == "string" and column.name != "key" for column in schema)
    return SchemaError(
        f"no column is left for the model's input {tensor.name!r} ({tensor.layout}): "
        f"the columns are {listed(schema)}",
        hint=f"Add one with a step such as {'tokenize(…) or ' if has_text else ''}constant(…)",
    )


def _check_dtype(tensor: ModelTensor, column: Column) -> None:
    if tensor.dtype not in NUMERIC_DTYPES:
        raise SchemaError(
            f"the model's input {tensor.name!r} is {tensor.dtype}, which is not supported",
            hint="Export the model with numeric inputs that NumPy has, such as float32",
            kind="unsupported",
        )
    if not column.numeric:
        step = "decode" if column.dtype == "bytes" else f'cast("{tensor.dtype}")'
        raise SchemaError(
            f"the model's input {tensor.name!r} is {tensor.layout}, not {column.layout}",
            place=column.place,
            hint=f"Add {option('-s', f'{column.in_steps} |= {step}')}, "
            "or for pictures preprocess(FILE)",
        )


def _fitted(wanted: Shape, row: Shape, rows: int) -> Shape | None:
    """Fill in the dynamic axes of `wanted`, if it can hold the rows with no element moved."""
    for held in [(rows, *row), *([row] if rows == 1 else [])]:
        if len(held) == len(wanted) and all(map(_admits, wanted, held)):
            return held
    first, *rest = wanted or (1,)
    first = rows if first == VARIES else first
    if first % rows:
        return None
    ours = [size for size in row if size != 1]
    if first == rows and len(ours) == len(rest) - rest.count(1):
        sizes = iter(ours)
        filled = [1 if size == 1 else next(sizes) for size in rest]
        if all(map(_admits, rest, filled)):
            return (first, *filled)[: len(wanted)]
    if rest.count(VARIES) == 1 and row and all(rest):
        known = first // rows * -math.prod(rest)
        rest[rest.index(VARIES)] = math.prod(row) // max(known, 1)
    if VARIES in rest or not keeps_order(row, (first // rows, *rest)):
        return None
    return (first, *rest)[: len(wanted)]


def _admits(wanted: int, size: int) -> bool:
    return wanted in (VARIES, size)


def keeps_order(old: Sequence[int], new: Sequence[int]) -> bool:
    """Whether one shape only merges or splits neighbouring axes of the other."""
    ours, theirs = ({1, *accumulate(sizes, operator.mul)} for sizes in (old, new))
    return math.prod(old) == math.prod(new) and (ours <= theirs or theirs <= ours)
