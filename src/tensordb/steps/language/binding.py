"""Binding: turning the text of a step into something that runs, and reporting its mistakes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tensordb.core.errors import StepError
from tensordb.core.schema import Column, Schema
from tensordb.core.text import name_in_steps
from tensordb.steps import registry
from tensordb.steps.base import Context, SetColumn, Step
from tensordb.steps.chain import Chain
from tensordb.steps.language.arguments import Scope, read_arguments, signature_of
from tensordb.steps.language.arithmetic import OPERATORS, calculate
from tensordb.steps.language.formulas import mentions_columns
from tensordb.steps.language.slicing import select, subscript
from tensordb.steps.language.syntax import FORMS, Call, StepText, links
from tensordb.steps.operands import ROW_NUMBER, Operand, is_row_number
from tensordb.steps.registry import Definition

_Result = TypeVar("_Result")


def bind(text: str, context: Context) -> Step:
    """Build the step that `text` describes, for the columns of `context`."""
    parsed = StepText(text)
    match parsed.statement:
        case ast.AugAssign(target=target, op=ast.BitOr(), value=value):
            binder = _Binder(parsed, context, _name(parsed, target))
            chain = binder.extend(binder.chain(target), links(value))
        case ast.AugAssign(target=target, op=op, value=value) if type(op) in OPERATORS:
            binder = _Binder(parsed, context, _name(parsed, target))
            chain = binder.arithmetic(parsed.statement, op, target, value)
        case ast.Assign(targets=[target], value=value):
            binder = _Binder(parsed, context, _name(parsed, target))
            chain = binder.chain(value)
        case _:
            call = _row_call(parsed)
            step = _row_step(call, context.schema)
            return _Binder(parsed, context, "").invoke(call, step, context)
    column = chain.column.replace(name=binder.target)
    return SetColumn(context.schema, column, chain.run, chain.reads)


def extend(chain: Chain, steps: Sequence[str]) -> Chain:
    """Add value steps to a chain, given the text of each."""
    for step in steps:
        call = _single_call(step)
        chain = _Binder(call.text, chain.context, "").extend(chain, [call.node])
    return chain


@dataclass(frozen=True)
class _Binder:
    """Binds the parts of one step's text."""

    text: StepText
    context: Context
    target: str
    """The column that is assigned to, for hints."""

    def chain(self, node: ast.expr) -> Chain:
        """Bind an expression: a column, a slice of one, arithmetic, or any of those with steps."""
        match node:
            case ast.BinOp(op=ast.BitOr()):
                first, *calls = links(node)
                return self.extend(self.chain(first), calls)
            case _ if is_row_number(self.text.name(node), self.context.schema):
                return Chain.starting_from(self.context, ROW_NUMBER)
            case _ if self.text.name(node) is not None:
                return Chain(self.context, self._column(node))
            case ast.Subscript(value=value, slice=index):
                chain = self.chain(value)
                with self.text.at(node):
                    if self._is_mask(index):
                        return select(chain, self._operand(index))
                    return subscript(replace(chain, step="the index"), self.text, index)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return self.arithmetic(node, op, left, right)
            case ast.Compare(comparators=[ast.BinOp(op=ast.BitOr()) as right]):
                hint = "Put the comparison in brackets: (a > b) | step"
                raise self.text.error(right, "| binds more tightly than a comparison", hint)
            case ast.Compare(left=left, ops=[test], comparators=[right]) if type(test) in OPERATORS:
                return self.arithmetic(node, test, left, right)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self.arithmetic(node, ast.Mult(), operand, ast.Constant(-1))
            case ast.Call():
                return self._joined(self.text.call(node))
        raise _not_a_name(self.text, node)

    def extend(self, chain: Chain, nodes: Sequence[ast.expr]) -> Chain:
        for call in [self.text.call(node) for node in nodes]:
            chain = self._apply(call, chain)
        return chain

    def arithmetic(self, node: ast.expr | ast.stmt, op: ast.AST, *sides: ast.expr) -> Chain:
        if not any(map(mentions_columns, sides)):
            raise _not_a_name(self.text, node)
        values = [self._operand(s) if mentions_columns(s) else self.text.literal(s) for s in sides]
        with self.text.at(node):
            return Chain.starting_from(self.context, calculate(op, values, self.text.source(node)))

    def invoke(self, call: Call, step: Callable[..., _Result], first: Any) -> _Result:
        scope = Scope(self.context.schema, self._operand)
        args, kwargs = read_arguments(call, _definition(call).signature, scope)
        with self.text.at(call.node):
            return step(first, *args, **kwargs)

    def _operand(self, node: ast.expr) -> Operand:
        return self.chain(node).as_operand()

    def _is_mask(self, node: ast.expr) -> bool:
        column = self.context.schema.get(self.text.name(node) or "")
        return isinstance(node, ast.Compare) or (column is not None and column.dtype == "bool")

    def _apply(self, call: Call, chain: Chain) -> Chain:
        step = _value_step(call)
        with self.text.at(call.node):
            if chain.column.fields is not None:
                raise chain.refuse("arrays, text or bytes", "Change records with a row plugin")
        return self.invoke(call, step, replace(chain, step=call.name))

    def _joined(self, call: Call) -> Chain:
        """Bind ``concat(a, b)``, or ``concat([a, b])``, as ``a | concat(b)``."""
        definition, args = registry.find(call.name), call.args
        if args and isinstance(args[0], ast.List | ast.Tuple):
            args = [*args[0].elts, *args[1:]]
        if not (args and definition and definition.joins_columns):
            hint = _assignment_hint(self.target)
            raise self.text.error(call.node, "a chain starts from a column", hint)
        return self._apply(replace(call, args=args[1:]), self.chain(args[0]))

    def _column(self, node: ast.expr) -> Column:
        name, schema = _name(self.text, node), self.context.schema
        if name not in schema and name != self.target and registry.find(name):
            hint = _assignment_hint(self.target)
            raise self.text.error(node, f"{name} is a step, not a column", hint)
        with self.text.at(node):
            return schema[name]


def parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Return the name and the literal arguments of text such as ``miou(classes=19)``."""
    call = _single_call(text)
    literal = call.text.literal
    named = {keyword.arg or "**": literal(keyword.value) for keyword in call.keywords}
    return call.name, [literal(node) for node in call.args], named


def call_with(
    function: Callable[..., _Result], text: str, *leading: Any, without: Container[object] = ()
) -> _Result:
    """Call `function` with `leading` and then the arguments in `text`, checked as a step's are.

    The keywords in `without` are the caller's own, and are not passed on.
    """
    call = _single_call(text)
    call = replace(call, keywords=[each for each in call.keywords if each.arg not in without])
    args, kwargs = read_arguments(call, signature_of(function, len(leading)))
    with call.text.at(call.node):
        return function(*leading, *args, **kwargs)


def _single_call(text: str) -> Call:
    parsed = StepText(text)
    match parsed.statement:
        case ast.Expr(value=ast.Name() | ast.Call(func=ast.Name()) as node):
            return parsed.call(node)
    raise parsed.error(parsed.statement, "this is not a call", "Write NAME or NAME(ARGUMENTS)")


def _row_call(text: StepText) -> Call:
    if not isinstance(text.statement, ast.Expr):
        raise text.error(text.statement, "this is not a step", FORMS)
    first, *rest = links(text.statement.value)
    if not rest:
        return text.call(first)
    column = text.name(first)
    hint = _assignment_hint(column) if column else "Give each step that acts on rows on its own"
    raise text.error(text.statement, "this chain's result goes nowhere", hint)


def _assignment_hint(name: str) -> str:
    written = name_in_steps(name)
    return f"Write '{written} |= …' to change a column, or 'new = {written} | …' to add one"


def _name(text: StepText, node: ast.expr) -> str:
    name = text.name(node)
    if not name:
        raise _not_a_name(text, node)
    return name


def _not_a_name(text: StepText, node: ast.expr | ast.stmt) -> StepError:
    hint = 'Write it as label, img.tensor or col["a b"]; constant(…) adds a fixed value'
    return text.error(node, "a column's name belongs here", hint)


def _definition(call: Call) -> Definition:
    with call.text.at(call.head):
        return registry.named(call.name)


def _row_step(call: Call, schema: Schema) -> registry.RowStep:
    if call.name in schema and registry.find(call.name) is None:
        hint = f"Quote the whole step, or the shell cuts it at the |: '{call.name} |= …'"
        raise call.text.error(call.head, f"{call.name} is a column, not a step", hint)
    definition = _definition(call)
    if definition.on_rows is None:
        hint = f"Name the column: 'COLUMN |= {call.text.source(call.node)}'"
        raise call.text.error(call.head, f"{call.name} changes one column's values", hint)
    return definition.on_rows


def _value_step(call: Call) -> registry.ValueStep:
    definition = _definition(call)
    if definition.on_values is None:
        hint = f"Give it as a step of its own: {definition.usage}"
        raise call.text.error(call.head, f"{call.name} acts on rows", hint)
    return definition.on_values
