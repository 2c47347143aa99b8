"""Conditions and sizes that differ by row, such as ``label < 5`` or ``4 * height``."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects, repeated
from tensordb.core.batch import Batch
from tensordb.core.errors import did_you_mean
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import listed, name_in_steps
from tensordb.steps.base import StepValueError
from tensordb.steps.language.syntax import ARITHMETIC, StepText

CONDITION, WHOLE, REAL, TEXT, BYTES, NOTHING = (
    "a condition", "a whole number", "a number", "text", "bytes", "None",
)  # fmt: skip
_NUMBERS = (CONDITION, WHOLE, REAL)
_KINDS = {bool: CONDITION, int: WHOLE, float: REAL, str: TEXT, bytes: BYTES, type(None): NOTHING}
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
    kind: str
    compute: Callable[[Batch], Array]
    """One value a row. Integers are Python's, so that nothing wraps round or loses a bit."""
    width: np.dtype[Any] | None = None
    """A float column's dtype: ``x == 0.1`` means the 0.1 that the column can hold."""
    constant: bool = False


def mentions_columns(node: ast.expr) -> bool:
    return any(isinstance(n, ast.Name) and n.id not in ("inf", "nan") for n in ast.walk(node))


class Formula:
    """Comparisons, logic and arithmetic over columns that hold one value a row."""

    def __init__(self, text: StepText, node: ast.expr, schema: Schema) -> None:
        self._text, self._schema = text, schema
        self.columns: set[str] = set()
        self.spelling = text.source(node)
        term = self._term(node)
        self.kind, self._compute = term.kind, term.compute

    def __call__(self, batch: Batch) -> Array:
        """One value a row: booleans for a condition, and otherwise Python objects."""
        try:
            with np.errstate(all="ignore"):
                return self._compute(batch.select(self.columns))
        except (ZeroDivisionError, OverflowError) as error:
            raise StepValueError(
                f"cannot work out {self.spelling}: {error}",
                hint="Leave such rows out first, with where(…)",
            ) from None

    def _term(self, node: ast.expr) -> _Term:
        name = self._text.name(node)
        if name is not None and (name in self._schema or mentions_columns(node)):
            return self._column(node, name)
        match node:
            case ast.Compare():
                pairs = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
                return _joined(True, [self._compare(op, *sides) for op, sides in pairs])
            case ast.BoolOp(op=op, values=parts):
                return _joined(isinstance(op, ast.And), [self._condition(p) for p in parts])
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
            "this cannot be worked out row by row",
            "Use comparisons, in, and, or, not and + - * / // %. For more, add a column first, "
            "as in 'length = tokens | size(0)'",
        )

    def _constant(self, node: ast.expr) -> _Term:
        value = self._text.literal(node)
        if type(value) not in _KINDS:
            raise self._text.error(node, "a single value belongs here", "Use 'in' with a list")
        held = np.array([value]) if isinstance(value, bool) else objects([value])
        return _Term(_KINDS[type(value)], lambda batch: repeated(held, len(batch)), constant=True)

    def _column(self, node: ast.expr, name: str) -> _Term:
        column = self._schema.get(name)
        if column is None:
            known = f"The columns are: {listed(self._schema.names, 40)}"
            advice = did_you_mean(name, self._schema.names) or f'Text needs quotes: "{name}"'
            raise self._text.error(node, f"there is no column {name!r}", f"{known}. {advice}")
        if column.fields is not None or not set(column.shape) <= {1, VARIES}:
            raise self._text.error(
                node,
                f"{name} is {column.layout}, not one value a row",
                f"Make such a column first, as in 'first = {name_in_steps(name)} | take(0)'",
            )
        self.columns.add(name)
        kinds = {"b": CONDITION, "i": WHOLE, "u": WHOLE, "f": REAL}
        kind = kinds.get(column.numpy.kind, TEXT if column.dtype == "string" else BYTES)
        width = column.numpy if kind == REAL else None
        if kind == CONDITION and column.optional:
            kind = WHOLE  # A condition has no room for None.
        held = bool if kind == CONDITION else object
        return _Term(kind, lambda batch: _scalars(column, batch[name]).astype(held), width)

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
        return _Term(REAL if real else WHOLE, _where_present(ARITHMETIC[type(op)], left, right))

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
        compare, sides = _COMPARISONS[type(op)], (_like(left, right), _like(right, left))
        # A missing value is unequal to everything, and neither smaller nor larger.
        compute = _where_present(compare, *sides, missing=isinstance(op, ast.NotEq))
        return _Term(CONDITION, lambda batch: compute(batch).astype(bool))

    def _presence(self, node: ast.expr, wanted: bool) -> _Term:
        """A test against None, which a column of any shape can take."""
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
            whole = self._term(node)
            if left.kind != whole.kind or whole.kind not in (TEXT, BYTES):
                raise self._text.error(node, "'in' needs a list here", "Write label in [0, 2]")
            within = _where_present(np.frompyfunc(operator.contains, 2, 1), whole, left, False)
            return _Term(CONDITION, lambda batch: within(batch).astype(bool) != negated)
        members: set[Any] = set()
        for item in node.elts:
            member = self._constant(item)
            if member.kind != NOTHING:
                self._check_comparable(left, member, item)
            members.update(_like(member, left).compute(Batch.of(Schema(), {}, 1)))
        holds: Any = np.frompyfunc(members.__contains__, 1, 1)
        return _Term(CONDITION, lambda batch: holds(left.compute(batch)).astype(bool) != negated)

    def _check_comparable(self, left: _Term, right: _Term, node: ast.expr) -> None:
        if left.kind != right.kind and not (left.kind in _NUMBERS and right.kind in _NUMBERS):
            raise self._text.error(
                node,
                f"cannot compare {left.kind} with {right.kind}",
                'Write numbers as 7, text as "7" and bytes as b"7"',
            )


def _scalars(column: Column, values: Any) -> Array:
    """The only element of each row."""
    if column.optional:
        return objects(None if cell is None else _only(column, cell) for cell in values)
    if isinstance(values, Ragged):
        for odd in np.flatnonzero(values.sizes != 1)[:1].tolist():
            _only(column, values[odd])
        return values.values
    flat: Array = values.reshape(-1)
    return flat


def _only(column: Column, cell: Any) -> Any:
    if not isinstance(cell, np.ndarray | np.generic):
        return cell
    if cell.size != 1:
        raise StepValueError(
            f"one value is needed, but this row has {cell.size}",
            place=column.place,
            hint="Pick one first, with take(0)",
        )
    return cell.item()


def _present(values: Array) -> Array:
    present: Array = np.not_equal(values, np.array(None))
    return present


def _like(term: _Term, other: _Term) -> _Term:
    """A constant, rounded as the float column that it is compared with would hold it."""
    if not (term.constant and term.kind == REAL and other.width is not None):
        return term
    with np.errstate(over="ignore"):
        held = term.compute(Batch.of(Schema(), {}, 1)).astype(other.width).astype(object)
    return _Term(REAL, lambda batch: repeated(held, len(batch)))


def _where_present(
    function: Callable[[Any, Any], Any], left: _Term, right: _Term, missing: bool | None = None
) -> Callable[[Batch], Array]:
    def compute(batch: Batch) -> Array:
        a, b = left.compute(batch).astype(object), right.compute(batch).astype(object)
        both = _present(a) & _present(b)
        result = np.full(len(batch), missing, dtype=object)
        result[both] = function(a[both], b[both])
        return result

    return compute


def _joined(every: bool, terms: list[_Term]) -> _Term:
    """``and`` or ``or``. As in Python, a row that is settled is not shown to the later terms."""

    def compute(batch: Batch) -> Array:
        def narrow(undecided: Array, term: _Term) -> Array:
            rest = batch if len(undecided) == len(batch) else batch.take(undecided)
            still: Array = undecided[term.compute(rest) == every]
            return still

        result = np.full(len(batch), not every)
        result[reduce(narrow, terms, np.arange(len(batch)))] = every
        return result

    return terms[0] if len(terms) == 1 else _Term(CONDITION, compute)
