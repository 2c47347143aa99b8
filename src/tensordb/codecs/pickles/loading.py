"""Pickles of plain data and NumPy arrays, loaded without running anything.

The `pickle` module is not used, even with a restricted `find_class`: a few bytes can make it
reserve gigabytes or hash for ever, and NumPy's own reconstructors trust the state they are given.
`syntax` turns the opcodes into an inert tree, and this module builds it with a stand-in for each
class or function on the allow-list.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from tensordb.codecs.pickles.syntax import Call, Declined, Name, Parser
from tensordb.codecs.plain_data import Unsupported, array_of, dict_of, text_of
from tensordb.core import limits
from tensordb.core.errors import RecordError, TensorDBError
from tensordb.core.text import listed, printable
from tensordb.core.wording import option

# A pickle can mention one part many times, and each mention costs whoever uses the value. Weight
# counts them all, roughly in bytes. Without repeats it stays well under the allowance.
_NODE_WEIGHT = 8
_FREE_WEIGHT = 8 << 20
_WEIGHT_PER_BYTE = 64


@dataclass(frozen=True)
class _Dtype(Unsupported):
    code: str


class _Parts(NamedTuple):
    """A `Call` with everything in it built."""

    arguments: tuple[Any, ...]
    state: Any
    items: list[Any]


def _dtype(parts: _Parts) -> _Dtype:
    return _Dtype("NumPy dtypes", text_of(parts.state[1])[:1] + text_of(parts.arguments[0])[:20])


def _array(dtype: Any, shape: Any, data: Any, fortran: bool = False) -> Any:
    if not isinstance(dtype, _Dtype):
        raise TypeError("an array has no dtype")
    return array_of(dtype.code, shape, data, fortran)


def _reconstruct(parts: _Parts) -> Any:
    shape, dtype, fortran, data = parts.state[-4:]
    return _array(dtype, shape, data, bool(fortran))


def _frombuffer(parts: _Parts) -> Any:
    data, dtype, shape, order, *axes = parts.arguments
    array = _array(dtype, shape, data, text_of(order) == "F")
    # NumPy 2.3 and later store a transposed array as it lies in memory, with the order of its axes.
    return array.transpose(axes[0]) if order == "K" and hasattr(array, "transpose") else array


def _scalar(parts: _Parts) -> Any:
    dtype, data = parts.arguments
    return _array(dtype, (), data)


def _dict(parts: _Parts) -> dict[Any, Any]:
    # Python 2 gave an OrderedDict its pairs as an argument; a defaultdict has its factory there.
    given = [pair for pairs in parts.arguments if isinstance(pairs, list) for pair in pairs]
    return dict_of([*given, *zip(parts.items[::2], parts.items[1::2], strict=True)])


def _members(parts: _Parts) -> list[Any]:
    [members] = parts.arguments or [[]]
    if not isinstance(members, list | tuple):
        raise TypeError("a collection has no list of members")
    return [*members, *parts.items]


def _bytes(parts: _Parts) -> bytes:
    match parts.arguments:
        case ():
            return b""
        case (bytes(data),):
            return data
        case (str(text), encoding) if text_of(encoding) in ("latin1", "latin-1"):
            return text.encode("latin-1")
    raise Declined("makes bytes in an unknown way")


_NUMPY = {
    "multiarray._reconstruct": _reconstruct,
    "multiarray.scalar": _scalar,
    "numeric._frombuffer": _frombuffer,
}
_MAKERS: dict[str, Callable[[_Parts], Any]] = {
    **{f"numpy.{core}.{name}": _NUMPY[name] for core in ("core", "_core") for name in _NUMPY},
    "numpy.dtype": _dtype,
    **dict.fromkeys(("builtins.dict", "collections.OrderedDict", "collections.defaultdict"), _dict),
    **dict.fromkeys(("builtins.list", "builtins.set", "builtins.frozenset"), _members),
    **dict.fromkeys(("builtins.bytes", "builtins.bytearray", "_codecs.encode"), _bytes),
    "builtins.complex": lambda parts: Unsupported("complex numbers"),
}
# These are only mentioned, as the class of an array or the factory of a defaultdict.
_MENTIONED = ("numpy.ndarray", "builtins.int", "builtins.long", "builtins.float")
ALLOWED = frozenset((*_MAKERS, *_MENTIONED))


class _Built(NamedTuple):
    value: Any
    weight: int
    height: int


class Builder:
    """Builds each node of one pickle once, however often it is mentioned."""

    def __init__(self, size: int) -> None:
        self._allowance = _FREE_WEIGHT + _WEIGHT_PER_BYTE * size
        self._deepest = limits.NESTING.value
        self._built: dict[int, _Built] = {}

    def build(self, tree: Any) -> Any:
        return self._sequence([tree], 0).value[0]

    def _sequence(self, nodes: list[Any] | tuple[Any, ...], depth: int) -> _Built:
        values = list(nodes)
        weight, height = _NODE_WEIGHT * len(values), 0
        for at, node in enumerate(nodes):
            if isinstance(node, str | bytes):
                weight += len(node)
            elif isinstance(node, int):
                weight += node.bit_length() >> 3
            elif isinstance(node, Name):
                values[at] = Unsupported("classes")
            elif isinstance(node, list | tuple | Call):
                built = self._container(node, depth)
                values[at] = built.value
                weight, height = weight + built.weight, max(height, built.height)
        if weight > self._allowance:
            raise RecordError(
                "the pickle repeats its parts so often that it would fill the memory",
                hint="Store such data as a NumPy array",
                kind="over a limit",
            )
        return _Built(values if isinstance(nodes, list) else tuple(values), weight, height + 1)

    def _container(self, node: list[Any] | tuple[Any, ...] | Call, depth: int) -> _Built:
        built = self._built.get(id(node))
        if (reach := depth + (built.height if built else 1)) > self._deepest:
            limits.NESTING.check(reach)  # A value that contains itself ends here too.
        if built is None:
            make: Any = self._call if isinstance(node, Call) else self._sequence
            built = self._built[id(node)] = make(node, depth + 1)
        return built

    def _call(self, call: Call, depth: int) -> _Built:
        if not (isinstance(call.maker, Name) and isinstance(call.arguments, tuple)):
            raise TypeError("it calls something that is not a function")
        if call.maker.text not in _MAKERS:
            raise Declined(f"calls {call.maker.text}")
        count = len(call.arguments)
        values, weight, height = self._sequence([call.state, *call.arguments, *call.items], depth)
        parts = _Parts(tuple(values[1 : count + 1]), values[0], values[count + 1 :])
        return _Built(_MAKERS[call.maker.text](parts), weight, height)


def has_header(data: bytes) -> bool:
    """Whether it starts as a pickle of protocol 2 to 5 does."""
    return len(data) > 3 and data[0] == 0x80 and 2 <= data[1] <= 5


def looks_pickled(data: bytes) -> bool:
    """Whether it starts and ends as a pickle of protocol 2 to 5 does."""
    return has_header(data) and data.endswith(b".")


def load(data: bytes) -> Any:
    """Load a pickle as the types that `tensordb.codecs.plain_data` lists."""
    parser = Parser()
    try:
        tree = parser.parse(data)
        if parser.names.keys() <= ALLOWED:
            return Builder(len(data)).build(tree)
    except Declined as error:
        if parser.names.keys() <= ALLOWED:
            raise _declined(str(error)) from None
    except TensorDBError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, DeprecationWarning) as error:
        # An unknown class may be built in ways that the parser does not follow.
        if parser.names.keys() <= ALLOWED or not data.endswith(b"."):
            raise RecordError(
                f"the value is not a valid pickle ({printable(str(error)[:80])})",
                hint="Write it again",
                or_skip=True,
            ) from None
    refused = (printable(name[:100]) for name in parser.names if name not in ALLOWED)
    raise _declined(f"needs {listed(refused, 8)}")


def _declined(what: str) -> RecordError:
    return RecordError(
        f"the pickle {what}, which is refused: "
        "only plain data and NumPy arrays are loaded, and no code is run",
        hint="Store NumPy arrays instead, "
        f"or take the bytes as they are with {option('--from', 'lmdb:raw')}",
        kind="unsupported",
    )
