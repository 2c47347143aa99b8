"""From a pickle's tree to plain data, within limits on its depth and its size."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs.pickles import makers, tensors, torch_files
from tensordb.codecs.pickles.makers import ENCLOSING, Mention, Parts
from tensordb.codecs.pickles.stored import Stored, StoredArray
from tensordb.codecs.pickles.syntax import PERSISTENT, Call, Declined, Name
from tensordb.codecs.plain_data import Unsupported
from tensordb.core import limits
from tensordb.core.errors import RecordError
from tensordb.core.text import printable

# A pickle can mention one part many times, and each mention costs whoever uses the value. Weight
# counts them all, roughly in bytes. Without repeats it stays well under the allowance.
_NODE_WEIGHT = 8
_FREE_WEIGHT = 8 << 20
_WEIGHT_PER_BYTE = 64

MAKERS = {
    **makers.MAKERS,
    **tensors.MAKERS,
    "torch.storage._load_from_bytes": torch_files.embedded_storage,
}


@dataclass(frozen=True)
class Uncalled(Unsupported):
    """The result of an unknown function, which only calling it could give."""

    name: str


class _Built(NamedTuple):
    value: Any
    weight: int
    height: int


class Builder:
    """Builds each node of one pickle once, however often it is mentioned."""

    def __init__(self, size: int, find_storage: torch_files.FindStorage | None = None) -> None:
        self.notes: dict[str, None] = {}
        self.classes: dict[str, None] = {}
        """Those whose objects were read as their plain state."""
        self._allowance = _FREE_WEIGHT + _WEIGHT_PER_BYTE * size
        self._deepest = limits.NESTING.value
        self._built: dict[int, _Built] = {}
        self._makers = MAKERS
        if find_storage is not None:
            persistent = partial(torch_files.persistent, find_storage)
            self._makers = {**MAKERS, PERSISTENT.text: persistent}

    def build(self, tree: Any) -> Any:
        return self._sequence([tree], 0).value[0]

    def _sequence(self, nodes: list[Any] | tuple[Any, ...], depth: int) -> _Built:
        values = list(nodes)
        weight, height = _NODE_WEIGHT * len(values), 0
        for at, node in enumerate(nodes):
            if isinstance(node, int):
                weight += node.bit_length() >> 3
            elif isinstance(node, (str, bytes, Stored)):
                weight += len(node)
            elif isinstance(node, (list, tuple, Call)):
                built = self._container(node, depth)
                values[at] = built.value
                weight, height = weight + built.weight, max(height, built.height)
            elif isinstance(node, Name):
                values[at] = Mention("classes", node.text)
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
            limits.NESTING.check(reach)  # Plain data that contains itself ends here too.
        if built is None:
            make: Any = self._call if isinstance(node, Call) else self._sequence
            built = self._built[id(node)] = make(node, depth + 1)
        return built

    def _call(self, call: Call, depth: int) -> _Built:
        if isinstance(call.maker, Call):
            raise Declined("calls the result of a call")
        if not (isinstance(call.maker, Name) and isinstance(call.arguments, tuple)):
            raise TypeError("it calls something that is not a function")
        if (maker := self._makers.get(call.maker.text)) is None:
            return self._object(call, depth)
        parts, weight, height = self._parts(call, call.arguments, depth)
        value = maker(parts)
        if call.maker.text in tensors.MAKERS and isinstance(value, np.ndarray | StoredArray):
            # A tensor may repeat its elements, or be a small part of a storage that others share.
            weight = _NODE_WEIGHT * math.prod(value.shape)
        return _Built(value, weight, height)

    def _object(self, call: Call, depth: int) -> _Built:
        """An object of an unknown class, as its plain state."""
        name, arguments, is_instance = call.maker.text, call.arguments, call.is_instance
        if call.maker == PERSISTENT:
            raise Declined("refers to an object outside it")
        if name == "copyreg._reconstructor":  # This is how protocols 0 and 1 make an instance.
            owner, _, content = arguments
            if not isinstance(owner, Name):
                raise TypeError("an object has no class")
            name, arguments, is_instance = owner.text, () if content is None else (content,), True
        name = printable(name)
        # Arguments are no state: those of a date are packed bytes, and others are a file's name.
        if not is_instance and (arguments or (call.state is None and not call.items)):
            return _Built(Uncalled(f"what {name} would make", name), 0, 0)
        self._built[id(call)] = _Built(ENCLOSING, 0, 0)
        self.classes[name] = None
        parts, weight, height = self._parts(call, arguments, depth)
        return _Built(makers.plain_state(parts, call.has_pairs), weight, height)

    def _parts(self, call: Call, arguments: tuple[Any, ...], depth: int) -> tuple[Parts, int, int]:
        values, weight, height = self._sequence([call.state, *arguments, *call.items], depth)
        stop = len(arguments) + 1
        return Parts(tuple(values[1:stop]), values[0], values[stop:], self.notes), weight, height
