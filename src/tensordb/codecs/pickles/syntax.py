"""A pickle's opcodes as a tree of inert nodes. Nothing is imported, called or hashed."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from tensordb.codecs.pickles.opcodes import Input

_LITERALS = frozenset(
    {"INT", "BININT", "BININT1", "BININT2", "LONG", "FLOAT", "BINFLOAT", "NONE", "STRING"}
)
# Python 2's str is bytes.
_BYTES = frozenset(
    {"SHORT_BINBYTES", "BINBYTES", "BINBYTES8", "BYTEARRAY8", "BINSTRING", "SHORT_BINSTRING"}
)
_TEXTS = frozenset({"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8"})
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_OLD_MODULES = {"__builtin__": "builtins", "copy_reg": "copyreg"}


class Declined(Exception):
    """What a valid pickle does that is not supported, worded to follow "the pickle"."""


@dataclass(frozen=True)
class Name:
    """A class or a function, such as ``numpy.dtype``."""

    text: str


@dataclass(eq=False, repr=False, slots=True)
class Call:
    """An object to be made: what makes it, and what is put into it afterwards."""

    maker: Any
    arguments: Any = ()
    state: Any = None
    items: list[Any] = field(default_factory=list)
    """For a dict, its keys and values in turn."""
    has_pairs: bool = False
    """Whether the items were set by key, rather than appended."""
    is_instance: bool = False
    """Whether the maker is known to be a class, rather than any function."""


DICT = Name("builtins.dict")
PERSISTENT = Name("a persistent id")
"""The maker of an object that is stored outside the pickle. Its argument is the object's id."""
_ENCODE = Name("_codecs.encode")


class Parser:
    def __init__(self, source: Input) -> None:
        self.names: dict[str, None] = {}
        """Everything that the pickle asks to have imported, in order."""
        self.persistent_ids: list[Any] = []
        self._source = source
        self._stack: list[Any] = []
        self._below: list[list[Any]] = []

    def parse(self) -> Any:
        """Return the next pickle's tree. Damage raises a ValueError, TypeError or LookupError."""
        memo: dict[Any, Any] = {}
        for name, argument in self._source.opcodes():
            if name == "MEMOIZE":
                memo[len(memo)] = self._stack[-1]
            elif name in _LITERALS:
                self._stack.append(argument)
            elif name in ("BINGET", "LONG_BINGET", "GET"):
                self._stack.append(memo[argument])
            elif name in ("BINPUT", "LONG_BINPUT", "PUT"):
                memo[str(argument) if argument >> 32 else argument] = self._stack[-1]
            elif name in _TEXTS:
                self._stack.append(self._text(argument))
            elif name in _BYTES:
                self._stack.append(self._source.payload(argument))
            else:
                self._apply(name, argument)
        return self._stack.pop()

    def _text(self, size: int) -> Any:
        # Below protocol 3, Python 3 writes bytes as text for this function to encode.
        is_encoded = self._stack and self._stack[-1] == _ENCODE
        if is_encoded and (stored := self._source.latin1_payload(size)):
            return stored
        data = self._source.take(size)
        return data.decode() if data.isascii() else _valid(data.decode(errors="surrogatepass"))

    def _apply(self, opcode: str, argument: Any) -> None:
        match opcode:
            case "PROTO" | "FRAME" | "STOP" | "READONLY_BUFFER":
                pass
            case "MARK":
                self._below.append(self._stack)
                self._stack = []
            case "APPEND" | "SETITEM":
                self._fill(self._pop(1 if opcode == "APPEND" else 2), opcode == "SETITEM")
            case "APPENDS" | "SETITEMS" | "ADDITEMS":
                self._fill(self._pop_marked(), opcode == "SETITEMS")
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
            case "LONG1" | "LONG4":
                return int.from_bytes(self._source.take(argument), "little", signed=True)
            case "UNICODE":
                return _valid(argument)
            case "GLOBAL":
                return self._name(*argument.split(" ", 1))
            case "STACK_GLOBAL":
                return self._name(*self._pop(2))
            case "REDUCE" | "NEWOBJ":
                maker, arguments = self._pop(2)
                return Call(maker, arguments, is_instance=opcode == "NEWOBJ")
            case "INST":
                maker = self._name(*argument.split(" ", 1))
                return Call(maker, tuple(self._pop_marked()), is_instance=True)
            case "OBJ":
                marked = self._pop_marked()
                return Call(marked[0], tuple(marked[1:]), is_instance=True)
            case "BINPERSID":
                self.persistent_ids += self._pop(1)
                return Call(PERSISTENT, (self.persistent_ids[-1],))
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

    def _fill(self, items: list[Any], are_pairs: bool) -> None:
        target = self._stack[-1]
        if not isinstance(target, list | Call):
            raise TypeError("it adds items to something that is not a container")
        if isinstance(target, Call):
            target.has_pairs, target = are_pairs, target.items
        target.extend(items)


def _valid(text: str) -> str:
    """A lone surrogate, as from a file name, could not be written to any format."""
    return text.encode(errors="backslashreplace").decode()
