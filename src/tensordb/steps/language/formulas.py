"""Formulas: conditions and sizes that are computed for each row, such as ``label < 5``."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects, repeated
from tensordb.core.bad_rows import map_rows, refuse_rows, taken_from
from tensordb.core.batch import Batch
from tensordb.core.errors import did_you_mean
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed, name_in_steps
from tensordb.steps.base import FILTER_FIRST, StepValueError
from tensordb.steps.language.syntax import ARITHMETIC, StepText
from tensordb.steps.operands import is_row_number, source_rows

CONDITION, INTEGER, REAL, TEXT, BYTES, NONE = (
    "a condition", "a whole number", "a number", "text", "bytes", "None",
)  # fmt: skip
_NUMBERS = (CONDITION, INTEGER, REAL)
_KINDS = {bool: CONDITION, int: INTEGER, float: REAL, str: TEXT, bytes: BYTES, type(None): NONE}
_ROW_NUMBER_GUESSES = ("row", "rows", "row_number", "row_index", "index", "idx", "i")
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


@dataclass(frozen=True)
class _Term:
    """A part of a formula. `kind` is its type, in the words that errors use."""

    kind: str
    compute: Callable[[Batch], Array]
    """Returns one value per row. Integers are Python's, so that they never overflow or round."""
    float_dtype: np.dtype[Any] | None = None
    """A float column's dtype: ``x == 0.1`` means the 0.1 that the column can hold."""
    constant: bool = False


def mentions_columns(node: ast.expr) -> bool:
    return any(isinstance(n, ast.Name) and n.id not in ("inf", "nan") for n in ast.walk(node))


class Formula:
    """Comparisons, logic and arithmetic over columns that hold one value per row."""

    def __init__(
        self, text: StepText, node: ast.expr, schema: Schema, sees_row_number: bool = False
    ) -> None:
        self._text, self._schema, self._sees_row_number = text, schema, sees_row_number
        self.columns: set[str] = set()
        self.source = text.source(node)
        term = self._term(node)
        self.kind, self._compute = term.kind, term.compute

    def __call__(self, batch: Batch) -> Array:
        """Compute one value per row: booleans for a condition, and otherwise Python objects."""
        own = batch.select(self.columns)
        with np.errstate(all="ignore"), taken_from(batch, range(len(batch)), own):
            return self._compute(own)

    def _term(self, node: ast.expr) -> _Term:
        name = self._text.name(node)
        if self._sees_row_number and is_row_number(name, self._schema):
            return _Term(INTEGER, lambda batch: source_rows(batch).astype(object))
        if name is not None and (name in self._schema or mentions_columns(node)):
            return self._column(node, name)
        match node:
            case ast.Compare():
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return _short_circuit(True, [self._compare(op, *sides) for op, sides in pairs])
            case ast.BoolOp(op=op, values=parts):
                return _short_circuit(isinstance(op, ast.And), [self._condition(p) for p in parts])
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                inner = self._condition(operand)
                return _Term(CONDITION, lambda batch: ~inner.compute(batch))
            case _ if not mentions_columns(node):
                return self._constant(node)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._arithmetic(ast.Mult(), operand, ast.Constant(-1))
            case ast.BinOp(op=op) if type(op) in ARITHMETIC and not isinstance(op, ast.Pow):
                return self._arithmetic(op, node.left, node.right)
        raise self._text.error(
            node,
            "this cannot be computed row by row",
            "Use comparisons, in, and, or, not and + - * / // %. For more, add a column first, "
            "as in 'length = tokens | size(0)'",
        )

    def _constant(self, node: ast.expr) -> _Term:
        value = self._text.literal(node)
        if type(value) not in _KINDS:
            raise self._text.error(node, "a single value belongs here", "Use 'in' with a list")
        values = np.array([value]) if isinstance(value, bool) else objects([value])
        return _Term(_KINDS[type(value)], lambda batch: repeated(values, len(batch)), constant=True)

    def _column(self, node: ast.expr, name: str) -> _Term:
        column = self._schema.get(name)
        if column is None:
            known = f"The columns are: {listed(self._schema.names, 40)}"
            advice = did_you_mean(name, self._schema.names) or f'Text needs quotes: "{name}"'
            if name in _ROW_NUMBER_GUESSES and is_row_number("row", self._schema):
                advice = "The number of the source's row is called row"
                advice += "" if self._sees_row_number else "; add it first, with 'row = row'"
            raise self._text.error(node, f"there is no column {name!r}", f"{known}. {advice}")
        if column.fields is not None or not set(column.shape) <= {1, VARIES}:
            raise self._text.error(
                node,
                f"{name} is {column.layout}, not one value a row",
                f"Make such a column first, as in 'first = {name_in_steps(name)} | take(0)'",
            )
        self.columns.add(name)
        # An optional bool counts as an integer, because a condition cannot be None.
        kinds = {"string": TEXT, "bytes": BYTES, "bool": INTEGER if column.optional else CONDITION}
        kind = kinds.get(column.dtype, REAL if column.is_float else INTEGER)
        float_dtype = column.numpy if column.is_float else None
        dtype = bool if kind == CONDITION else object
        return _Term(kind, lambda batch: _scalars(column, batch).astype(dtype), float_dtype)

    def _condition(self, node: ast.expr) -> _Term:
        term = self._term(node)
        if term.kind != CONDITION:
            raise self._text.error(node, f"this is {term.kind}", "Compare it with something")
        return term

    def _arithmetic(self, op: ast.operator, *nodes: ast.expr) -> _Term:
        left, right = terms = [self._term(node) for node in nodes]
        for node, term in zip(nodes, terms, strict=True):
            if term.kind not in _NUMBERS:
                raise self._text.error(node, f"this is {term.kind}, and arithmetic takes numbers")
        real = isinstance(op, ast.Div) or REAL in (left.kind, right.kind)
        function = partial(self._calculate, ARITHMETIC[type(op)])
        return _Term(REAL if real else INTEGER, _where_present(function, left, right))

    def _calculate(self, function: Callable[[Any, Any], Any], a: Array, b: Array) -> Any:
        """An error names the bad rows by `a`."""

        def one_row(row: int) -> Any:
            try:
                return function(a[row], b[row])
            except (ZeroDivisionError, OverflowError) as error:
                cause = f"cannot compute {self.source}: {error}"
                raise StepValueError(cause, hint=FILTER_FIRST) from None

        with suppress(ZeroDivisionError, OverflowError):
            return function(a, b)
        rows = range(len(a))
        with taken_from(a, rows, rows):
            return map_rows(one_row, rows)

    def _compare(self, op: ast.cmpop, left_node: ast.expr, right_node: ast.expr) -> _Term:
        with_none = isinstance(right_node, ast.Constant) and right_node.value is None
        if with_none and isinstance(op, ast.Is | ast.IsNot | ast.Eq | ast.NotEq):
            return self._presence(left_node, isinstance(op, ast.IsNot | ast.NotEq))
        left = self._term(left_node)
        if isinstance(op, ast.In | ast.NotIn):
            return self._membership(left, right_node, isinstance(op, ast.NotIn))
        right = self._term(right_node)
        if type(op) not in _COMPARISONS:
            raise self._text.error(right_node, "'is' goes only with None", "Use == or !=")
        self._check_comparable(left, right, right_node)
        compare, sides = (
            _COMPARISONS[type(op)],
            (_rounded_like(left, right), _rounded_like(right, left)),
        )
        # A missing value is unequal to everything, and neither smaller nor larger.
        compute = _where_present(compare, *sides, missing=isinstance(op, ast.NotEq))
        return _Term(CONDITION, lambda batch: compute(batch).astype(bool))

    def _presence(self, node: ast.expr, wanted: bool) -> _Term:
        """Build a test against None, which works on a column of any shape."""
        name = self._text.name(node)
        if name is None or name not in self._schema:
            term = self._term(node)
            return _Term(CONDITION, lambda batch: _present(term.compute(batch)) == wanted)
        self.columns.add(name)
        if not self._schema[name].optional:
            return _Term(CONDITION, lambda batch: np.full(len(batch), wanted))
        return _Term(
            CONDITION, lambda batch: np.array([v is not None for v in batch[name]], bool) == wanted
        )

    def _membership(self, left: _Term, node: ast.expr, negated: bool) -> _Term:
        if not isinstance(node, ast.List | ast.Tuple | ast.Set):
            text = self._term(node)
            if left.kind != text.kind or text.kind not in (TEXT, BYTES):
                raise self._text.error(node, "'in' needs a list here", "Write label in [0, 2]")
            within = _where_present(np.frompyfunc(operator.contains, 2, 1), text, left, False)
            return _Term(CONDITION, lambda batch: within(batch).astype(bool) != negated)
        members: set[Any] = set()
        for item in node.elts:
            member = self._constant(item)
            if member.kind != NONE:
                self._check_comparable(left, member, item)
            members.update(_rounded_like(member, left).compute(Batch.of(Schema(), {}, 1)))
        holds: Any = np.frompyfunc(members.__contains__, 1, 1)
        return _Term(CONDITION, lambda batch: holds(left.compute(batch)).astype(bool) != negated)

    def _check_comparable(self, left: _Term, right: _Term, node: ast.expr) -> None:
        if left.kind != right.kind and not (left.kind in _NUMBERS and right.kind in _NUMBERS):
            raise self._text.error(
                node,
                f"cannot compare {left.kind} with {right.kind}",
                'Write numbers as 7, text as "7" and bytes as b"7"',
            )


def _scalars(column: Column, batch: Batch) -> Array:
    """Return the only element of each row."""
    values: Any = batch[column.name]
    if column.optional:
        return objects(_only_element(column, cell) for cell in values)
    if isinstance(values, Ragged):
        sizes = values.sizes
        refuse_rows(batch, sizes != 1, lambda row: _not_one_value(column, sizes[row]))
        return values.values
    flat: Array = values.reshape(-1)
    return flat


def _only_element(column: Column, cell: Any) -> Any:
    if not isinstance(cell, np.ndarray | np.generic):
        return cell
    if cell.size != 1:
        raise _not_one_value(column, cell.size)
    return cell.item()


def _not_one_value(column: Column, size: int) -> StepValueError:
    cause = f"one value is needed, but this row has {size}"
    return StepValueError(cause, place=column.place, hint="Pick one first, with take(0)")


def _present(values: Array) -> Array:
    present: Array = np.not_equal(values, np.array(None))
    return present


def _rounded_like(term: _Term, other: _Term) -> _Term:
    """Round a constant to the dtype of the float column that it is compared with."""
    if not (term.constant and term.kind == REAL and other.float_dtype is not None):
        return term
    with np.errstate(over="ignore"):
        values = term.compute(Batch.of(Schema(), {}, 1)).astype(other.float_dtype).astype(object)
    return _Term(REAL, lambda batch: repeated(values, len(batch)))


def _where_present(
    function: Callable[[Any, Any], Any], left: _Term, right: _Term, missing: bool | None = None
) -> Callable[[Batch], Array]:
    """Apply `function` to the rows that have both values. Other rows get `missing`."""

    def compute(batch: Batch) -> Array:
        a, b = left.compute(batch).astype(object), right.compute(batch).astype(object)
        both = np.flatnonzero(_present(a) & _present(b))
        a, b, result = a[both], b[both], np.full(len(batch), missing, dtype=object)
        with taken_from(batch, both, a):
            result[both] = function(a, b)
        return result

    return compute


def _short_circuit(is_and: bool, terms: list[_Term]) -> _Term:
    """Combine terms with ``and`` or ``or``. As in Python, later terms skip the decided rows."""

    def compute(batch: Batch) -> Array:
        undecided = np.arange(len(batch))
        for term in terms:
            rest = batch if len(undecided) == len(batch) else batch.take(undecided)
            with taken_from(batch, undecided, rest):
                undecided = undecided[term.compute(rest) == is_and]
        result = np.full(len(batch), not is_and)
        result[undecided] = is_and
        return result

    return terms[0] if len(terms) == 1 else _Term(CONDITION, compute)
