"""An LMDB as a read-only ordered map. It takes no lock and leaves no file."""

from __future__ import annotations

import copy
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError, RecordError, TensorDBError
from tensordb.formats.lmdb.format import DATA_FILE
from tensordb.formats.lmdb.pages import BRANCH, DEEPEST, LEAF, Page, PageFile
from tensordb.io import storage

_CACHED_LEAVES = 1024
_CACHED_BRANCHES = 512
_FEWEST_CACHED = 4
_LIKE_AN_ESCAPE = re.compile(rb"\\(?=x(?:[89a-f][0-9a-f]|5c))")

Item = tuple[bytes, bytes]
_Leaf = tuple[Page, dict[bytes, int]]
"""With its nodes by key, once one has been looked for."""


class Database:
    """Values by key, and by position in the bytewise order of the keys."""

    left_out: frozenset[bytes] = frozenset()
    """Entries that have no position and are not counted or sampled. `get` still finds them."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = PageFile(path / DATA_FILE if storage.is_dir(path) else path)
        self.checks_pages = True
        """Turned off by a reader that checks each value against a checksum anyway."""
        self.cache_share = 1.0
        self._leaves: dict[int, _Leaf] = {}
        self._branches: dict[int, tuple[list[bytes], list[int]]] = {}
        # A valid file is short too if its last transaction freed pages before writing them.
        if self.file.size < self.file.full_size and not self._has_all_used_pages():
            self.file.check_unchanged()
            raise storage.truncated(self.file.path, self.file.size, self.file.full_size)

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_leaves": {}, "_branches": {}}
        state.pop("_index", None)
        return state

    def share_caches(self, shards: int) -> None:
        """Keep to an equal share of the memory for caches, as one of this many open shards."""
        self.cache_share = 1 / shards
        self._leaves, self._branches = {}, {}

    def without(self, keys: Iterable[bytes]) -> Database:
        """The same database with these of its entries left out."""
        rest = copy.copy(self)
        rest.left_out = self.left_out.union(keys)
        vars(rest).pop("_gaps", None)
        if len(rest.left_out) > self.file.meta.entries:
            raise self.file.damaged("it holds more entries than it counts")
        return rest

    def __len__(self) -> int:
        return self.file.meta.entries - len(self.left_out)

    def __contains__(self, key: bytes) -> bool:
        return self._find(key) is not None

    def get(self, key: bytes) -> bytes | None:
        found = self._find(key)
        return None if found is None else self.file.value(found[0], found[1], self.checks_pages)

    def span_of(self, key: bytes) -> tuple[int, int]:
        """Where the value of a key that should exist starts in the file, and its size."""
        found = self._find(key)
        if found is None:
            raise no_such_key()
        return self.file.span(*found)

    def size_of(self, key: bytes) -> int:
        """The size of a value, which is not read, or 0 if there is none."""
        found = self._find(key)
        return 0 if found is None else self.file.value_size(*found)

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

    def leaves(self, skip: Callable[[bytes], Any] | None = None) -> Iterator[Page]:
        """The readable leaves, without subtrees whose keys share a prefix that `skip` accepts."""
        return self.leaves_below(self.file.meta.root, self.file.meta.depth, skip)

    def leaves_below(
        self, root: int, depth: int, skip: Callable[[bytes], Any] | None = None
    ) -> Iterator[Page]:
        visited: set[int] = set()

        def below(number: int, depth: int, low: bytes, high: bytes) -> Iterator[Page]:
            if number in visited or (skip and skip(_common_prefix(low, high))):
                return
            visited.add(number)
            with suppress(RecordError):  # Damage is reported when its rows are read.
                if depth == 1:
                    yield self.file.page(number, LEAF)
                    return
                keys, children = self._branch(number)
                for child, *bounds in zip(children, [low, *keys], [*keys, high], strict=True):
                    yield from below(child, depth - 1, *bounds)

        return below(root, depth, b"", b"") if 0 < depth <= DEEPEST and root >= 0 else iter(())

    def leaves_around(self, key: bytes) -> tuple[list[int], int]:
        """The leaves of the lowest branch on the way to `key`, and which of them is its leaf."""
        children, choice = [self.file.meta.root], 0
        for _ in range(self.file.meta.depth - 1):
            number = children[choice]
            keys, children = self._branches.get(number) or self._branch(number)
            choice = bisect_right(keys, key)
        return children, choice

    def first(self) -> Item:
        return self.item_at(0) if self.left_out else self._item(*self._node_near(0))

    def sample(self, count: int) -> Iterator[Item]:
        """Up to `count` readable items from all over the database, the first and last included."""
        for data, node in self._sample_nodes(count):
            with suppress(RecordError, FormatError):
                yield self._item(data, node)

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

    def _all_keys(self) -> Iterator[bytes]:
        for number in self._index[0]:
            data, nodes = self.file.page(number, LEAF)
            yield from (self.file.key(data, node) for node in nodes)

    def _item(self, data: bytes, node: int) -> Item:
        return self.file.key(data, node), self.file.value(data, node)

    def _sample_nodes(self, count: int) -> Iterator[tuple[bytes, int]]:
        # Positions need the index of all leaves. A descent does not, but may hit a left-out entry.
        by_position = len(self) <= max(count, 100 * len(self.left_out))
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

    def _node_near(self, fraction: float) -> tuple[bytes, int]:
        number = self.file.meta.root
        for _ in range(self.file.meta.depth - 1):
            children = self._branch(number)[1]
            choice = min(int(fraction * len(children)), len(children) - 1)
            number, fraction = children[choice], fraction * len(children) - choice
        data, nodes = self._leaf(number)
        return data, nodes[min(int(fraction * len(nodes)), len(nodes) - 1)]

    def _find(self, key: bytes) -> tuple[bytes, int] | None:
        if not self.file.meta.entries:
            return None
        leaves, choice = self.leaves_around(key)
        number = leaves[choice]
        (data, nodes), by_key = self._leaves.get(number) or self._load_leaf(number)
        if not by_key:
            by_key.update({self.file.key(data, node): node for node in nodes})
        node = by_key.get(key)
        return None if node is None else (data, node)

    def _node_at(self, position: int) -> tuple[bytes, int]:
        if self.left_out:
            position += bisect_right(self._gaps, position)
        return self._node_among_all(position)

    def _node_among_all(self, position: int) -> tuple[bytes, int]:
        numbers, starts = self._index
        leaf = bisect_right(starts, position) - 1
        data, nodes = self._leaf(numbers[leaf])
        return data, nodes[position - starts[leaf]]

    @cached_property
    def _gaps(self) -> list[int]:
        """For each left-out entry, how many of the other entries come before it."""

        def key_at(position: int) -> bytes:
            return self.file.key(*self._node_among_all(position))

        everything = range(self.file.meta.entries)
        keys = sorted(self.left_out)
        return [bisect_left(everything, key, key=key_at) - at for at, key in enumerate(keys)]

    @cached_property
    def _index(self) -> tuple[Sequence[int], Sequence[int]]:
        """The leaves in order, and the position of each one's first key."""
        try:
            numbers = self._leaf_numbers()
            counts = (len(self.file.page(number, LEAF).nodes) for number in numbers)
            starts = array("q", accumulate(counts, initial=0))
        except RecordError as error:
            raise self.file.damaged(error.cause) from error
        if starts[-1] != (entries := self.file.meta.entries):
            raise self.file.damaged(f"it holds {starts[-1]:,} entries but counts {entries:,}")
        return array("q", numbers), starts

    def _leaf_numbers(self) -> list[int]:
        meta = self.file.meta
        level = [meta.root] if meta.entries else []
        for _ in range(meta.depth - 1):
            level = [child for number in level for child in self._branch(number)[1]]
            if len(set(level)) < len(level):
                raise self.file.damaged("its tree reaches a page twice")
        return level

    def _has_all_used_pages(self) -> bool:
        pages, rest = divmod(self.file.size, self.file.meta.page_size)
        if rest or self.file.meta.free_root >= pages:
            return False
        try:
            leaves = (self.file.page(number, LEAF) for number in self._leaf_numbers())
            ends = (self.file.end_of_value(data, node) for data, nodes in leaves for node in nodes)
            return max(ends, default=0) <= self.file.size
        except RecordError:
            return False

    def _branch(self, number: int) -> tuple[list[bytes], list[int]]:
        """The keys between a branch's children (its first key is a filler), and the children."""
        branch = self._branches.get(number)
        if branch is None:
            data, nodes = self.file.page(number, BRANCH)
            keys = [self.file.key(data, node) for node in nodes[1:]]
            branch = keys, [self.file.child(data, node) for node in nodes]
            if len(self._branches) >= max(_CACHED_BRANCHES * self.cache_share, _FEWEST_CACHED):
                self._branches.clear()
            self._branches[number] = branch
        return branch

    def _leaf(self, number: int) -> Page:
        return (self._leaves.get(number) or self._load_leaf(number))[0]

    def _load_leaf(self, number: int) -> _Leaf:
        if len(self._leaves) >= max(_CACHED_LEAVES * self.cache_share, _FEWEST_CACHED):
            self._leaves.clear()
        leaf: _Leaf = self.file.page(number, LEAF), {}
        self._leaves[number] = leaf
        return leaf


def no_such_key() -> RecordError:
    return RecordError("the database has no such key", hint="Restore it from a copy")


def _common_prefix(first: bytes, second: bytes) -> bytes:
    differences = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return first[: next(differences, len(second))]


def key_text(key: bytes) -> str:
    """Decode an LMDB key, escaping bytes that are not UTF-8. No two keys give one text."""
    return _LIKE_AN_ESCAPE.sub(rb"\\x5c", key).decode(errors="backslashreplace")
