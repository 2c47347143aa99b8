"""A call's arguments, checked against the signature and annotations of the function it names."""

from __future__ import annotations

import ast
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from tensordb.core.errors import did_you_mean
from tensordb.core.schema import Schema
from tensordb.steps.base import FileName
from tensordb.steps.language.formulas import Formula, mentions_columns
from tensordb.steps.language.syntax import Call, StepText
from tensordb.steps.operands import Operand, is_row_number

_NOUNS: dict[Any, tuple[str, str]] = {
    bool: ("True or False", "True or False"),
    int: ("a whole number", "whole numbers"),
    float: ("a number", "numbers"),
    str: ("text", "text"),
    bytes: ("bytes", "bytes"),
    type(None): ("None", "None"),
    list: ("a list", "lists"),
    dict: ("a dict", "dicts"),
    Formula: ("a column", "columns"),
    Operand: ("a column", "columns"),
    FileName: ("the name of a file, in quotes", "names of files"),
}
_BRACKETS = "several values for one argument go in [brackets]"


class Scope(NamedTuple):
    """The columns that the arguments of a step may refer to."""

    schema: Schema
    operand: Callable[[ast.expr], Operand]


@lru_cache(maxsize=512)
def signature_of(function: Callable[..., Any], skip: int) -> inspect.Signature:
    """Return the parameters after the first `skip`, with their annotations resolved."""
    try:
        hints = typing.get_type_hints(function)
    except Exception:  # A plugin's annotations may name things that exist only for its checker.
        hints = {}
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        parameters = parameters[skip:]
    return inspect.Signature([p.replace(annotation=hints.get(p.name, Any)) for p in parameters])


def usage(name: str, signature: inspect.Signature) -> str:
    """Format a signature without its annotations, as in ``resize(size, method="linear")``."""
    parameters = signature.parameters.values()
    texts = [str(p.replace(annotation=p.empty)).replace("'", '"') for p in parameters]
    return f"{name}({', '.join(texts)})" if texts else name


def read_arguments(
    call: Call, signature: inspect.Signature, scope: Scope | None = None
) -> tuple[list[Any], dict[str, Any]]:
    """Return the positional and keyword arguments of `call`, checked against `signature`.

    With a `scope`, a parameter annotated as `Formula` or `Operand` may refer to its columns.
    """
    values: dict[str | None, list[Any]] = {None: []}
    for name, parameter, node in match_parameters(call, signature):
        values.setdefault(name, []).append(_read(call, parameter, node, scope))
    return values.pop(None), {name: value for name, [value] in values.items() if name}


def match_parameters(
    call: Call, signature: inspect.Signature
) -> Iterator[tuple[str | None, inspect.Parameter, ast.expr]]:
    """Yield each argument's keyword (None if it is positional), parameter and syntax node.

    `inspect.Signature.bind` would not tell which argument is wrong, for the error to point at.
    """
    error, write = call.text.error, f"Write {usage(call.name, signature)}"
    parameters = signature.parameters.values()
    positional = [p for p in parameters if p.kind <= p.VAR_POSITIONAL]
    by_name = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    any_name = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
    given: set[str] = set()
    for node in call.args:
        if not positional:
            hint = f"{write}; {_BRACKETS}"
            raise error(node, f"too many arguments for {call.name}", hint if given else write)
        first = positional[0]
        given.add(first.name)
        yield None, first if first.kind is first.VAR_POSITIONAL else positional.pop(0), node
    for keyword in call.keywords:
        name = keyword.arg or "**"
        parameter = by_name.get(name, any_name)
        if parameter is None or keyword.arg is None:
            guess = did_you_mean("descending" if name == "reverse" else name, by_name)
            hint = f"{write}. {guess}".removesuffix(". ")
            if keyword.arg and [p.annotation for p in parameters] == [Formula]:
                hint = f"Compare with ==, as in {call.name}({name} == {ast.unparse(keyword.value)})"
            raise error(keyword, f"{call.name} has no argument {name!r}", hint)
        if name in given:
            raise error(keyword, f"{name} is given twice", write)
        given.add(name)
        yield name, parameter, keyword.value
    for p in parameters:
        takes_any_number = p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if p.default is p.empty and p.name not in given and not takes_any_number:
            raise error(call.node, f"{call.name} needs its argument {p.name!r}", write)


def _read(call: Call, parameter: inspect.Parameter, node: ast.expr, scope: Scope | None) -> Any:
    value = _interpret(call.text, node, parameter.annotation, scope)
    if _fits(value, parameter.annotation):
        return value
    options = _union_members(parameter.annotation)
    words = [str(word) for o in options if typing.get_origin(o) is Literal for word in o.__args__]
    hint = did_you_mean(value, words) if isinstance(value, str) else None
    if words and isinstance(value, int) and node in call.args[1:]:
        hint = _BRACKETS.capitalize()
    cause = f"{parameter.name} of {call.name} must be {describe(parameter.annotation)}"
    raise call.text.error(node, cause, hint)


def _interpret(text: StepText, node: ast.expr, annotation: Any, scope: Scope | None) -> Any:
    """Read an argument as columns if its annotation allows that, and otherwise as a literal."""
    if annotation is FileName and isinstance(name := text.literal(node), str) and name:
        return FileName(name)
    if scope is not None:
        options = _union_members(annotation)
        if Operand in options and (str not in options or mentions_columns(node)):
            name = text.name(node)
            is_unknown = name not in scope.schema and not is_row_number(name, scope.schema)
            if name and is_unknown and str in options:
                hint = did_you_mean(name, scope.schema.names) or ""
                hint = f'Text needs quotes here: "{name}". {hint}'.removesuffix(". ")
                raise text.error(node, f"there is no column {name!r}", hint)
            return scope.operand(node)
        if isinstance(node, ast.List | ast.Tuple) and list[Any] not in options:
            for option in options:
                if typing.get_origin(option) is list and option.__args__:
                    return [_interpret(text, e, option.__args__[0], scope) for e in node.elts]
        elif options == (Formula,):
            return Formula(text, node, scope.schema, sees_row_number=True)
        elif Formula in options and mentions_columns(node):
            return Formula(text, node, scope.schema)
    return text.literal(node)


def _union_members(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _fits(value: Any, annotation: Any) -> bool:
    """Whether `value` has the annotated type. A type that text cannot express admits any value."""
    return any(_fits_member(value, member) for member in _union_members(annotation))


def _fits_member(value: Any, member: Any) -> bool:
    kind, inner = typing.get_origin(member) or member, typing.get_args(member)
    if kind is Literal:
        return value in inner
    if kind is list and inner and isinstance(value, list):
        return all(_fits(item, inner[0]) for item in value)
    if kind is dict and inner and isinstance(value, dict):
        return all(_fits(key, inner[0]) and _fits(item, inner[1]) for key, item in value.items())
    return kind not in _NOUNS or type(value) is kind or (kind is float and type(value) is int)


def describe(annotation: Any, plural: bool = False) -> str:
    """Describe an annotation in words, such as ``a whole number or a list of whole numbers``."""
    phrases: list[str] = []
    for option in _union_members(annotation):
        kind, inner = typing.get_origin(option) or option, typing.get_args(option)
        if kind is Literal:
            phrases += [repr(word).replace("'", '"') for word in inner]
        elif kind is list and inner:
            phrases.append(f"{_NOUNS[list][plural]} of {describe(inner[0], plural=True)}")
        elif kind is dict and inner:
            keys, values = (describe(part, plural=True) for part in inner)
            phrases.append(f"{_NOUNS[dict][plural]} from {keys} to {values}")
        else:
            phrases.append(_NOUNS.get(kind, ("any literal", "literals"))[plural])
    *others, last = phrases
    return f"{', '.join(others)} or {last}" if others else last
