"""An LMDB as a read-only ordered map. It takes no lock and leaves no file."""

from __future__ import annotations

import copy
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice

from tensordb.core.errors import FormatError, RecordError, TensorDBError
from tensordb.formats.lmdb.pages import IN_OVERFLOW
from tensordb.formats.lmdb.tree import Node, Tree

_LIKE_AN_ESCAPE = re.compile(rb"\\(?=x(?:[89a-f][0-9a-f]|5c))")
# These keep a look at a distant file to a few megabytes, in a hundred reads or so.
_SCANNED_LEAVES = 48
_NEAR_AN_END = 256
_SAMPLED_PLACES = 16
_SAMPLED_BYTES = 4 << 20
_LONG_VALUES_A_PLACE = 2

Item = tuple[bytes, bytes]


class Database(Tree):
    """Values by key, and by position in the bytewise order of the keys."""

    left_out: frozenset[bytes] = frozenset()
    """Entries that have no position and are not counted or sampled. `get` still finds them."""

    def without(self, keys: Iterable[bytes]) -> Database:
        """The same database with these of its entries left out."""
        rest = copy.copy(self)
        rest._leaves, rest._branches = self._leaves, self._branches  # A copy starts without them.
        rest.left_out = self.left_out.union(keys)
        vars(rest).pop("_gaps", None)
        if len(rest.left_out) > self.file.meta.entries:
            raise self.file.damaged("it holds more entries than it counts")
        return rest

    def __len__(self) -> int:
        return self.file.meta.entries - len(self.left_out)

    @property
    def is_slow_to_scan(self) -> bool:
        """Whether reading every key, which positions need too, would take many requests."""
        return self.file.is_distant and self.file.meta.leaves > _SCANNED_LEAVES

    def keys_from(self, key: bytes) -> Iterator[bytes]:
        return (self.file.key(*node) for node in self._kept(self._nodes_from(key)))

    def size_at(self, position: int) -> int:
        return self.file.value_size(*self._node_at(position))

    def key_at(self, position: int) -> bytes:
        return self.file.key(*self._node_at(position))

    def item_at(self, position: int) -> Item:
        return self._item(*self._node_at(position))

    def position_of(self, key: bytes) -> int:
        """How many keys come before `key`."""
        return bisect_left(range(len(self)), key, key=self.key_at)

    def keys(self) -> Iterator[bytes]:
        keys = self._all_keys()
        return (key for key in keys if key not in self.left_out) if self.left_out else keys

    def first(self) -> Item:
        return self.item_at(0) if self.left_out else self._item(*self._node_near(0))

    def sample(self, count: int) -> Iterator[Item]:
        """Up to `count` readable items from all over the database, the first and last included."""
        for data, node in self._sample_nodes(count, with_values=True):
            with suppress(RecordError, FormatError):
                yield self.file.key(data, node), self.file.sampled_value(data, node)

    def sample_keys(self, count: int) -> list[bytes]:
        """Like `sample`, without reading any value."""
        return [self.file.key(data, node) for data, node in self._sample_nodes(count)]

    def audit(self) -> Iterator[TensorDBError]:
        """Report damage to the tree itself: a wrong count, or keys out of order."""
        try:
            previous = b""
            for key in self._all_keys():
                if key <= previous:
                    yield self.file.damaged(f"key {key_text(key)!r} is out of order")
                previous = key
        except TensorDBError as error:
            yield error

    def _item(self, data: bytes, node: int) -> Item:
        return self.file.key(data, node), self.file.value(data, node)

    def _kept(self, nodes: Iterable[Node]) -> Iterator[Node]:
        return (node for node in nodes if self.file.key(*node) not in self.left_out)

    def _sample_nodes(self, count: int, with_values: bool = False) -> Iterator[Node]:
        if self.file.is_distant and len(self):
            return self._clustered_nodes(count, with_values)
        return self._spread_nodes(count)

    def _clustered_nodes(self, count: int, with_values: bool) -> Iterator[Node]:
        """Neighbours at a few places. All samples share those, and so read each page once."""
        affordable = max(_SAMPLED_BYTES * len(self) // self.size, 2) if with_values else count
        places = list(self._spread_nodes(_SAMPLED_PLACES))
        count = min(count, affordable)
        if count < len(places):
            places = [places[at * (len(places) - 1) // max(count - 1, 1)] for at in range(count)]
        seen: set[bytes] = set()
        for place in places:
            nodes = self._kept(self._rest_of_leaf(place))
            share, long_values = -(-count // len(places)), 0
            for data, node in islice(nodes, share):
                long_values += with_values and data[node + 4] & IN_OVERFLOW
                if long_values <= _LONG_VALUES_A_PLACE and self.file.key(data, node) not in seen:
                    seen.add(self.file.key(data, node))
                    yield data, node

    def _rest_of_leaf(self, first: Node) -> Iterator[Node]:
        data, node = first
        nodes = self.file.nodes_of(data)
        return ((data, later) for later in nodes[nodes.index(node) :])

    def _spread_nodes(self, count: int) -> Iterator[Node]:
        # Positions need the index of all leaves. A descent does not, but may hit a left-out entry.
        by_position = len(self) <= max(count, 100 * len(self.left_out))
        by_position = by_position and not self.is_slow_to_scan
        count, last = min(count, len(self)), None
        for step in range(count):
            fraction = step / max(count - 1, 1)
            try:
                if by_position:
                    found = self._node_at(round(fraction * (len(self) - 1)))
                else:
                    found = self._node_near(fraction)
            except (RecordError, FormatError):
                continue
            key = self.file.key(*found)
            if key != last and key not in self.left_out:
                last = key
                yield found

    def _node_at(self, position: int) -> Node:
        if self.is_slow_to_scan and (node := self._node_near_an_end(position)):
            return node
        if self.left_out:
            position += bisect_right(self._gaps, position)
        return self._node_among_all(position)

    def _node_near_an_end(self, position: int) -> Node | None:
        steps = min(position, len(self) - 1 - position)
        if steps >= _NEAR_AN_END:
            return None
        nodes = self._nodes_from(b"") if steps == position else self._nodes_backward()
        return next(islice(self._kept(nodes), steps, None), None)

    @cached_property
    def _gaps(self) -> list[int]:
        """For each left-out entry, how many of the other entries come before it."""

        def key_at(position: int) -> bytes:
            return self.file.key(*self._node_among_all(position))

        everything = range(self.file.meta.entries)
        keys = sorted(self.left_out)
        return [bisect_left(everything, key, key=key_at) - at for at, key in enumerate(keys)]


def key_text(key: bytes) -> str:
    """Decode an LMDB key, escaping bytes that are not UTF-8. No two keys give one text."""
    return _LIKE_AN_ESCAPE.sub(rb"\\x5c", key).decode(errors="backslashreplace")


def name_text(key: bytes) -> str:
    """The name of a named database, from its key. LMDB 1.0 stores the name's terminator."""
    return key_text(key.removesuffix(b"\0"))
