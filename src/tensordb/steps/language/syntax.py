"""Parsing the text of a step with Python's parser. The tree is read, and never evaluated."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tensordb.core import limits
from tensordb.core.errors import StepError, TensorDBError
from tensordb.core.text import is_plain_word, printable
from tensordb.core.urls import masked

ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
FORMS = "Write 'a |= step | step', 'b = a | step', or one call such as 'where(label < 5)'"

_NUMBER_WORDS = {"inf": float("inf"), "nan": float("nan")}
_LARGEST_BITS = 256
_SHOWN_AROUND = 60
# What word processors and chat programs make of quotes, minus signs and spaces.
_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2212\u2013\u00a0", "''\"\"-- ")


class MarkedError(StepError):
    """An error that is followed by the step's text, with carets under the mistake."""

    excerpt = ""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{self.excerpt}"


class StepText:
    """The parsed text of one step. It reads its own nodes, and makes errors that point at them."""

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise StepError(f"a step is text, not {type(text).__name__}", hint=FORMS)
        limits.STEP_TEXT.check(len(text))
        self.text = re.sub(r"\s*[\r\n]\s*", " ", text.strip())
        try:
            statements = self._parse()
        except MarkedError:
            self.text = self.text.translate(_TYPOGRAPHY)
            statements = self._parse()
        self._encoded = self.text.encode()
        if not statements:
            raise StepError("the step is empty", hint=FORMS)
        if len(statements) > 1:
            raise self.error(statements[1], "this is a second step", "Give each step on its own")
        self.statement = statements[0]
        limits.NESTING.check(_depth(self.statement))

    def _parse(self) -> list[ast.stmt]:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return ast.parse(self.text).body
        except SyntaxError as error:
            start = min(max((error.offset or 1) - 1, 0), len(self.text))
            reason = re.split(r"\. | \(detected", error.msg)[0]
            raise self._mark(
                start, start, f"cannot read this: {reason}", self._syntax_hint()
            ) from None
        except (RecursionError, MemoryError):
            raise StepError("the step is nested too deeply to read", hint="Split it up") from None
        except ValueError:
            raise StepError("the step holds a NUL or a broken character", hint=FORMS) from None

    def _syntax_hint(self) -> str:
        named = re.match(r"([^=|()\[\]'\"]+?)\s*\|?=", self.text)
        if named and not is_plain_word(named[1]):
            return f'Write a name that is not a plain word as col["{printable(named[1])}"]'
        if re.search(r"\|\s+=", self.text):
            return "Write |= without a space"
        return f"{FORMS}. In a shell, put single quotes around the step and double ones inside it"

    def source(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        """Return the text of `node`. The parser counts offsets in UTF-8 bytes."""
        return self._encoded[node.col_offset : node.end_col_offset].decode()

    def error(
        self, node: ast.expr | ast.stmt | ast.keyword, cause: str, hint: str | None = None
    ) -> MarkedError:
        """Return an error that points at `node`."""
        start = len(self._encoded[: node.col_offset].decode())
        return self._mark(start, start + len(self.source(node)), cause, hint)

    def _mark(self, start: int, stop: int, cause: str, hint: str | None) -> MarkedError:
        stop = min(stop, start + 2 * _SHOWN_AROUND)
        text = masked(self.text)
        before, after = printable(text[:start]), printable(text[stop:])
        if len(before) > _SHOWN_AROUND:
            before = f"…{before[-_SHOWN_AROUND:]}"
        if len(after) > _SHOWN_AROUND:
            after = f"{after[:_SHOWN_AROUND]}…"
        marked = printable(text[start:stop])
        error = MarkedError(cause, hint=hint)
        error.excerpt = (
            f"  {before}{marked}{after}\n  {' ' * len(before)}{'^' * (len(marked) or 1)}"
        )
        return error

    @contextmanager
    def at(self, node: ast.expr | ast.stmt) -> Iterator[None]:
        """Point at `node` for errors from code that does not know the text."""
        try:
            yield
        except MarkedError:
            raise
        except TensorDBError as error:
            marked = self.error(node, error.cause, error.hint)
            marked.place = error.place
            raise marked from error

    def name(self, node: ast.expr) -> str | None:
        """Return the column name in ``label``, ``img.tensor`` or ``col["a b"]``, or else None."""
        match node:
            case ast.Name():
                return self.source(node)  # Python would have normalised its Unicode.
            case ast.Attribute(value=group, attr=member) if outer := self.name(group):
                return f"{outer}.{member}"
            case ast.Subscript(value=ast.Name(id="col"), slice=ast.Constant(value=str(name))):
                return name
            case ast.Subscript(value=ast.Name(id="col"), slice=ast.Name() as word):
                return self.source(word)
        return None

    def literal(self, node: ast.expr) -> Any:
        """Return the value of a literal or of constant arithmetic. An unquoted word is text."""
        match node:
            case ast.Constant(value=value) if isinstance(value, int | float | str | bytes | None):
                return self._bounded(node, value)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self.literal(item) for item in items]
            case ast.Dict():
                return self._mapping(node)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                number = self._number(operand)
                return -number if isinstance(sign, ast.USub) else number
            case ast.BinOp(op=op) if type(op) in ARITHMETIC:
                return self._calculate(node, self._number(node.left), self._number(node.right))
            case ast.Name(id=word) if word in _NUMBER_WORDS:
                return _NUMBER_WORDS[word]
        if (name := self.name(node)) is not None:
            return name
        raise self.error(
            node,
            "this is not a literal",
            "Use numbers, quoted text, lists, dicts and arithmetic such as 1/255",
        )

    def _mapping(self, node: ast.Dict) -> dict[Any, Any]:
        mapping: dict[Any, Any] = {}
        for key_node, value_node in zip(node.keys, node.values, strict=True):
            if key_node is None or isinstance(key := self.literal(key_node), list | dict):
                raise self.error(key_node or value_node, "a key must be a number or text")
            if key in mapping:
                raise self.error(key_node, f"the key {key!r} is given twice", "Keep one of them")
            mapping[key] = self.literal(value_node)
        return mapping

    def _number(self, node: ast.expr) -> int | float:
        value = self.literal(node)
        if not isinstance(value, int | float):
            raise self.error(
                node, "arithmetic here takes constant numbers", "Put quotes around text"
            )
        return value

    def _calculate(self, node: ast.BinOp, left: int | float, right: int | float) -> Any:
        try:
            if isinstance(node.op, ast.Pow) and abs(right) > _LARGEST_BITS:
                left = float(left)  # A float overflows at once, where an integer would fill memory.
            return self._bounded(node, ARITHMETIC[type(node.op)](left, right))
        except ZeroDivisionError:
            raise self.error(node, "this divides by zero") from None
        except OverflowError:
            raise self.error(node, "this number is too large") from None

    def _bounded(self, node: ast.expr, value: Any) -> Any:
        if isinstance(value, complex):
            raise self.error(node, "this is not a real number")
        if isinstance(value, int) and value.bit_length() > _LARGEST_BITS:
            raise self.error(node, "this number is too large")
        return value

    def call(self, node: ast.expr) -> Call:
        """Read ``name`` or ``name(…)``."""
        match node:
            case ast.Name():
                return Call(self, node, node, [], [])
            case ast.Call(func=ast.Name() as head):
                return Call(self, node, head, node.args, node.keywords)
        raise self.error(node, "a name or a call belongs here", FORMS)


@dataclass(frozen=True)
class Call:
    """A call of a step, whose arguments are still syntax nodes."""

    text: StepText
    node: ast.expr
    head: ast.Name
    args: list[ast.expr]
    keywords: list[ast.keyword]

    @property
    def name(self) -> str:
        return self.head.id


def links(node: ast.expr) -> list[ast.expr]:
    """Return the parts of ``a | b | c``, in order."""
    found, waiting = [], [node]
    while waiting:
        part = waiting.pop()
        if isinstance(part, ast.BinOp) and isinstance(part.op, ast.BitOr):
            waiting += [part.right, part.left]
        else:
            found.append(part)
    return found


def _depth(root: ast.AST) -> int:
    """Return how deeply the tree nests. All the links of a chain count as one level."""
    deepest, waiting = 0, [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        deepest = max(deepest, depth)
        inner = links(node) if isinstance(node, ast.BinOp) else []
        children = inner if len(inner) > 1 else ast.iter_child_nodes(node)
        waiting += [(child, depth + 1) for child in children]
    return deepest
