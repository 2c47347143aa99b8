"""Indexing one row's value as NumPy does, as in ``boxes = result[:, :4]``."""

from __future__ import annotations

import ast
from typing import Any

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.core.schema import VARIES
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.chain import Chain
from tensordb.steps.language.formulas import INTEGER, Formula, mentions_columns
from tensordb.steps.language.syntax import StepText
from tensordb.steps.operands import Operand, combine

_Number = int | Formula | None
_Index = _Number | tuple[_Number, _Number, _Number]
"""An entry, None for a new axis, or the start, stop and step of a slice."""

_EVERYTHING = (None, None, None)


def subscript(chain: Chain, text: StepText, node: ast.expr) -> Chain:
    """Add what `node`, the part between the brackets, selects. Its numbers may be columns."""
    old = chain.column
    chain.axis(0)
    formulas: list[Formula] = []

    def number(node: ast.expr | None) -> _Number:
        if node is not None and mentions_columns(node):
            formulas.append(Formula(text, node, chain.context.schema))
            if formulas[-1].kind == INTEGER:
                return formulas[-1]
        elif node is None or type(value := text.literal(node)) in (int, type(None)):
            return None if node is None else value
        raise text.error(node, "an index is a whole number or a slice", "For a list, use take(…)")

    def index(node: ast.expr) -> _Index:
        if isinstance(node, ast.Slice):
            return number(node.lower), number(node.upper), number(node.step)
        return number(node)

    nodes = node.elts if isinstance(node, ast.Tuple) else [node]
    gaps = [at for at, n in enumerate(nodes) if isinstance(n, ast.Constant) and n.value is ...]
    indices = [index(n) for at, n in enumerate(nodes) if at not in gaps]
    spare = len(old.shape) - sum(item is not None for item in indices)
    if spare < 0 or len(gaps) > 1:
        raise StepError(f"too many indices for {old.layout}", hint="Axes are those of one row")
    gap = gaps[0] if gaps else len(indices)
    indices[gap:gap] = [_EVERYTHING] * spare

    def apply(values: Array, rows: Batch) -> Array:
        known = [_for_row(item, rows) for item in indices]
        _shape_after(values.shape[1:], known)
        picked: Array = values[
            (slice(None), *(slice(*item) if isinstance(item, tuple) else item for item in known))
        ]
        return picked

    reads = {name for formula in formulas for name in formula.columns}
    shape = _shape_after(old.shape, indices)
    return chain.then(apply, shape=shape, reads=reads, classes=old.classes)


def select(chain: Chain, mask: Operand) -> Chain:
    """Keep the entries of the first axis at which `mask` is true, as in ``boxes[score > 0.5]``."""
    chain.axis(0)

    def of_one_row(values: Array, kept: Array) -> Array:
        if kept.shape != values.shape[:1]:
            cause = f"a mask of shape {list(kept.shape)} cannot select from {list(values.shape)}"
            raise StepValueError(
                cause, hint="Give one truth value for each entry of the first axis"
            )
        picked: Array = values[kept]
        return picked

    column = chain.column.replace(shape=(VARIES, *chain.column.shape[1:]))
    selected = combine(column, of_one_row, [chain.as_operand(), mask], by_row=True)
    return Chain.starting_from(chain.context, selected)


def _for_row(item: _Index, rows: Batch) -> Any:
    if isinstance(item, tuple):
        return tuple(_for_row(part, rows) for part in item)
    if not isinstance(item, Formula):
        return item
    [value] = item(rows)
    if value is None:
        raise StepValueError(f"{item.source} is missing", hint=FILTER_FIRST)
    return value


def _shape_after(shape: tuple[int, ...], indices: list[Any]) -> list[int]:
    """Return the shape of the result, as far as it is known. Raises for an entry that is absent."""
    result, sizes = [], iter(shape)
    for item in indices:
        size = 1 if item is None else next(sizes)
        if item is None:
            result.append(1)
        elif isinstance(item, tuple):
            if item[2] == 0:
                raise StepValueError("a slice cannot have a step of 0", hint="Leave the step out")
            is_known = size != VARIES and not any(isinstance(part, Formula) for part in item)
            result.append(len(range(size)[slice(*item)]) if is_known else VARIES)
        elif isinstance(item, int) and size != VARIES and not -size <= item < size:
            cause = f"there is no entry {item} on an axis that has {size}"
            raise StepValueError(cause, hint="Entries count from 0")
    return result
