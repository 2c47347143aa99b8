"""A call's arguments, checked against the signature and annotations of the function it names."""

from __future__ import annotations

import ast
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Literal

from tensordb.core.errors import did_you_mean
from tensordb.core.schema import Schema
from tensordb.steps.language.formulas import Formula, mentions_columns
from tensordb.steps.language.syntax import Call, StepText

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
}
_MISFIT = object()
_BRACKETS = "several values for one argument go in [brackets]"


@lru_cache(maxsize=512)
def signature_of(function: Callable[..., Any], skip: int) -> inspect.Signature:
    """The parameters that text can give: those after the first `skip`, with their types."""
    try:
        hints = typing.get_type_hints(function)
    except Exception:  # A plugin's annotations may name things that exist only for its checker.
        hints = {}
    parameters = list(inspect.signature(function).parameters.values())
    if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        parameters = parameters[skip:]
    return inspect.Signature([p.replace(annotation=hints.get(p.name, Any)) for p in parameters])


def usage(name: str, signature: inspect.Signature) -> str:
    """``resize(size, method="linear")``."""
    parameters = signature.parameters.values()
    spelled = [str(p.replace(annotation=p.empty)).replace("'", '"') for p in parameters]
    return f"{name}({', '.join(spelled)})" if spelled else name


def read_arguments(
    call: Call, signature: inspect.Signature, schema: Schema | None = None
) -> tuple[list[Any], dict[str, Any]]:
    """The positional and named values. With a `schema`, a `Formula` may name its columns."""
    values: dict[str | None, list[Any]] = {None: []}
    for name, parameter, node in _pair(call, signature):
        values.setdefault(name, []).append(_read(call, parameter, node, schema))
    return values.pop(None), {name: value for name, [value] in values.items() if name}


def _pair(
    call: Call, signature: inspect.Signature
) -> Iterator[tuple[str | None, inspect.Parameter, ast.expr]]:
    """Each argument's keyword, if it has one, its parameter and its text."""
    error, write = call.text.error, f"Write {usage(call.name, signature)}"
    parameters = signature.parameters.values()
    by_place = [p for p in parameters if p.kind <= p.VAR_POSITIONAL]
    by_name = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    any_name = next((p for p in parameters if p.kind is p.VAR_KEYWORD), None)
    given: set[str] = set()
    for node in call.args:
        if not by_place:
            hint = f"{write}; {_BRACKETS}"
            raise error(node, f"too many arguments for {call.name}", hint if given else write)
        first = by_place[0]
        given.add(first.name)
        yield None, first if first.kind is first.VAR_POSITIONAL else by_place.pop(0), node
    for keyword in call.keywords:
        name = keyword.arg or "**"
        parameter = by_name.get(name, any_name)
        if parameter is None or keyword.arg is None:
            hint = f"{write}. {did_you_mean(name, by_name)}".removesuffix(". ")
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


def _read(call: Call, parameter: inspect.Parameter, node: ast.expr, schema: Schema | None) -> Any:
    value = _interpret(call.text, node, parameter.annotation, schema)
    fitted = _fit(value, parameter.annotation)
    if fitted is not _MISFIT:
        return fitted
    options = _options(parameter.annotation)
    words = [str(word) for o in options if typing.get_origin(o) is Literal for word in o.__args__]
    hint = did_you_mean(value, words) if isinstance(value, str) else None
    if words and isinstance(value, int) and node in call.args[1:]:
        hint = _BRACKETS.capitalize()
    cause = f"{parameter.name} of {call.name} must be {describe(parameter.annotation)}"
    raise call.text.error(node, cause, hint)


def _interpret(text: StepText, node: ast.expr, annotation: Any, schema: Schema | None) -> Any:
    if schema is not None:
        options = _options(annotation)
        if isinstance(node, ast.List | ast.Tuple):
            for option in options:
                if typing.get_origin(option) is list and option.__args__:
                    return [_interpret(text, e, option.__args__[0], schema) for e in node.elts]
        elif options == (Formula,) or (Formula in options and mentions_columns(node)):
            return Formula(text, node, schema)
    return text.literal(node)


def _options(annotation: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation) if is_union else (annotation,)


def _fit(value: Any, annotation: Any) -> Any:
    """`value` as the annotation wants it, or `_MISFIT`."""
    for option in _options(annotation):
        kind, inner = typing.get_origin(option) or option, typing.get_args(option)
        if kind is Literal:
            if value in inner:
                return value
        elif kind is list and inner and isinstance(value, list):
            if all(_fit(item, inner[0]) is not _MISFIT for item in value):
                return value
        elif kind is dict and inner and isinstance(value, dict):
            fitted = [
                _fit(part, inner[at]) for pair in value.items() for at, part in enumerate(pair)
            ]
            if _MISFIT not in fitted:
                return value
        elif kind not in _NOUNS or type(value) is kind or (kind is float and type(value) is int):
            return value
    return _MISFIT


def describe(annotation: Any, plural: bool = False) -> str:
    """``a whole number or a list of whole numbers``."""
    phrases: list[str] = []
    for option in _options(annotation):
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
