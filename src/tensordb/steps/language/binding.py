"""Binding: turning the text of a step into something that runs, and reporting its mistakes."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tensordb.core.schema import Column, Schema
from tensordb.core.text import name_in_steps
from tensordb.steps import registry
from tensordb.steps.base import Context, Reorder, SetColumn, Transform
from tensordb.steps.chain import Chain
from tensordb.steps.language.arguments import read_arguments, signature_of
from tensordb.steps.language.syntax import FORMS, Call, StepText, links
from tensordb.steps.registry import Definition

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class _Assignment:
    """``target = source | call | …``, or ``target |= call | …``, whose source is its target."""

    target: str
    source: ast.expr
    calls: list[Call]


def bind(text: str, context: Context) -> Transform | Reorder:
    """Build the step that `text` describes, for the columns of `context`."""
    parsed = StepText(text)
    form, schema = _parse_statement(parsed), context.schema
    if isinstance(form, Call):
        return _invoke(form, _row_step(form, schema), context, schema)
    chain = Chain(context, _source(parsed, form, schema))
    for call in form.calls:
        step = _value_step(call)
        with parsed.at(call.node):
            if chain.column.fields is not None:
                raise chain.refuse("arrays, text or bytes", "Change records with a row plugin")
        chain = _invoke(call, step, replace(chain, step=call.name), schema)
    return SetColumn(schema, chain.column.replace(name=form.target), chain.run, chain.reads)


def parse_call(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    """Return the name and the literal arguments of text such as ``miou(classes=19)``."""
    call = _single_call(text)
    literal = call.text.literal
    named = {keyword.arg or "**": literal(keyword.value) for keyword in call.keywords}
    return call.name, [literal(node) for node in call.args], named


def call_with(function: Callable[..., _Result], text: str, *leading: Any) -> _Result:
    """Call `function` with `leading` and then the arguments in `text`, checked as a step's are."""
    call = _single_call(text)
    args, kwargs = read_arguments(call, signature_of(function, len(leading)))
    with call.text.at(call.node):
        return function(*leading, *args, **kwargs)


def _single_call(text: str) -> Call:
    parsed = StepText(text)
    match parsed.statement:
        case ast.Expr(value=ast.Name() | ast.Call(func=ast.Name()) as node):
            return parsed.call(node)
    raise parsed.error(parsed.statement, "this is not a call", "Write NAME or NAME(ARGUMENTS)")


def _parse_statement(text: StepText) -> Call | _Assignment:
    match text.statement:
        case ast.AugAssign(target=target, op=ast.BitOr(), value=value):
            return _Assignment(_name(text, target), target, [text.call(n) for n in links(value)])
        case ast.Assign(targets=[assigned], value=value):
            source, *steps = links(value)
            name = _name(text, assigned)
            if isinstance(source, ast.Call):
                raise text.error(source, "a chain starts from a column", _assignment_hint(name))
            _name(text, source)
            return _Assignment(name, source, [text.call(node) for node in steps])
        case ast.Expr(value=value):
            first, *rest = links(value)
            if not rest:
                return text.call(first)
            column = text.name(first)
            hint = (
                _assignment_hint(column)
                if column
                else "Give each step that acts on rows on its own"
            )
            raise text.error(value, "this chain's result goes nowhere", hint)
    raise text.error(text.statement, "this is not a step", FORMS)


def _assignment_hint(name: str) -> str:
    written = name_in_steps(name)
    return f"Write '{written} |= …' to change a column, or 'new = {written} | …' to add one"


def _name(text: StepText, node: ast.expr) -> str:
    name = text.name(node)
    if not name:
        hint = 'Write it as label, img.tensor or col["a b"]; constant(…) adds a fixed value'
        raise text.error(node, "a column's name belongs here", hint)
    return name


def _source(text: StepText, form: _Assignment, schema: Schema) -> Column:
    name = _name(text, form.source)
    if name not in schema and name != form.target and registry.find(name):
        raise text.error(
            form.source, f"{name} is a step, not a column", _assignment_hint(form.target)
        )
    with text.at(form.source):
        return schema[name]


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


def _invoke(call: Call, step: Callable[..., _Result], first: Any, schema: Schema) -> _Result:
    args, kwargs = read_arguments(call, _definition(call).signature, schema)
    with call.text.at(call.node):
        return step(first, *args, **kwargs)
