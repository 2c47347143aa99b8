"""A pickle's opcodes as a tree of inert nodes. Nothing is imported, called or hashed."""

from __future__ import annotations

import io
from dataclasses import dataclass, field
from typing import Any

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"}
    | {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8"}
)
_TEXTS = frozenset({"UNICODE", "SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"})
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Declined(Exception):
    """What a valid pickle does that is not supported, worded to follow "the pickle"."""


@dataclass(frozen=True)
class Name:
    """A class or a function, such as ``numpy.dtype``."""

    text: str


@dataclass(eq=False, repr=False)
class Call:
    """An object to be made: what makes it, and what is put into it afterwards."""

    maker: Any
    arguments: Any = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    """For a dict, its keys and values in turn."""


DICT = Name("builtins.dict")


class Parser:
    def __init__(self) -> None:
        self.names: dict[str, None] = {}
        """Everything that the pickle asks to have imported, in order."""
        self._stack: list[Any] = []
        self._below: list[list[Any]] = []

    def parse(self, data: bytes) -> Any:
        """Return the tree. Damage raises a ValueError, a TypeError or a LookupError."""
        from pickletools import genops

        memo: dict[Any, Any] = {}
        stream = io.BytesIO(data)
        for opcode, argument, _ in genops(stream):
            name = opcode.name
            if name in _LITERALS:
                self._stack.append(argument)
            elif name == "MEMOIZE":
                memo[len(memo)] = self._stack[-1]
            elif name in _TEXTS:
                # A lone surrogate, as from a file name, could not be written to any format.
                self._stack.append(str(argument).encode(errors="backslashreplace").decode())
            elif name in ("PUT", "BINPUT", "LONG_BINPUT"):
                memo[str(argument) if int(argument or 0) >> 32 else argument] = self._stack[-1]
            elif name in ("GET", "BINGET", "LONG_BINGET"):
                self._stack.append(memo[argument])
            else:
                self._apply(name, argument)
        # The pickle module would ignore the rest, and so lose it.
        if rest := stream.read().strip(b"\0\r\n"):
            if data.startswith(b"\x80") and rest.startswith(data[:2]) and rest.endswith(b"."):
                raise Declined("is followed by another pickle")
            raise ValueError("there are more bytes after its end")
        return self._stack.pop()

    def _apply(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._below.append(self._stack)
                self._stack = []
            case "APPEND" | "SETITEM":
                self._fill(self._pop(1 if opcode == "APPEND" else 2))
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self._fill(self._pop_marked())
            case "BUILD":
                state = self._stack.pop()
                if not isinstance(self._stack[-1], Call):
                    raise TypeError("it sets the state of plain data")
                self._stack[-1].state = state
            case "POP":
                self._pop(1)
            case "POP_MARK":
                self._pop_marked()
            case _:
                node = self._node(opcode, argument)
                self._stack.append(node)

    def _node(self, opcode: str, argument: Any) -> Any:
        match opcode:
            case "EMPTY_LIST" | "EMPTY_SET":
                return []
            case "LIST" | "FROZENSET":
                return self._pop_marked()
            case "EMPTY_DICT":
                return Call(DICT)
            case "DICT":
                return Call(DICT, items=self._pop_marked())
            case "TUPLE":
                return tuple(self._pop_marked())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._pop(int(opcode[-1])))
            case "BYTEARRAY8":
                return bytes(argument)
            case "STRING" | "BINSTRING" | "SHORT_BINSTRING":  # Python 2's str.
                return argument.encode("latin-1")
            case "GLOBAL":
                return self._name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._name(*self._pop(2))
            case "INST":
                return Call(self._name(*argument.split(" ", 1)), tuple(self._pop_marked()))
            case "REDUCE" | "NEWOBJ":
                return Call(*self._pop(2))
            case "DUP":
                return self._stack[-1]
        if opcode not in _CONSTANTS:
            raise Declined(f"uses the opcode {opcode}")
        return _CONSTANTS[opcode]

    def _name(self, module: Any, name: Any) -> Name:
        if not (isinstance(module, str) and isinstance(name, str)):
            raise TypeError("a name is not text")
        text = f"{_OLD_MODULES.get(module, module)[:100]}.{name[:100]}"
        self.names[text] = None
        return Name(text)

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_marked(self) -> list[Any]:
        marked, self._stack = self._stack, self._below.pop()
        return marked

    def _fill(self, items: list[Any]) -> None:
        target = self._stack[-1]
        if not isinstance(target, list | Call):
            raise TypeError("it adds items to something that is not a container")
        (target if isinstance(target, list) else target.items).extend(items)
