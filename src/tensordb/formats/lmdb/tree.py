"""The B-tree of one database in an LMDB file, with caches of its pages."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from tensordb.core.errors import RecordError
from tensordb.formats.lmdb.format import DATA_FILE
from tensordb.formats.lmdb.headers import DEEPEST
from tensordb.formats.lmdb.pages import BRANCH, LEAF, Page, PageFile
from tensordb.io import storage

_CACHED_LEAVES = 1024
_CACHED_BRANCHES = 512
_FEWEST_CACHED = 4

Node = tuple[bytes, int]
"""An entry: its leaf's bytes, and where it starts in them."""
_Leaf = tuple[Page, dict[bytes, int]]
"""With its nodes by key, once one has been looked for."""


class Tree:
    """Values by key."""

    def __init__(self, path: Path, name: bytes | None = None) -> None:
        """With a `name`, this is the named database under that key of the main one."""
        self.path, self.name = path, name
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
        self.size = self.file.size
        """Roughly the bytes that the entries take."""
        if name is not None:
            self.file.enter(*self._existing(name))
            self.size = max(self.file.meta.pages, 1) * self.file.meta.page_size

    def __getstate__(self) -> dict[str, Any]:
        state = {**self.__dict__, "_leaves": {}, "_branches": {}}
        state.pop("_index", None)
        return state

    def share_caches(self, shards: int) -> None:
        """Keep to an equal share of the memory for caches, as one of this many open shards."""
        self.cache_share = 1 / shards
        self._leaves, self._branches = {}, {}

    def __contains__(self, key: bytes) -> bool:
        return self._find(key) is not None

    def get(self, key: bytes) -> bytes | None:
        found = self._find(key)
        return None if found is None else self.file.value(found[0], found[1], self.checks_pages)

    def span_of(self, key: bytes) -> tuple[int, int]:
        """Where the value of a key that should exist starts in the file, and its size."""
        return self.file.span(*self._existing(key))

    def is_named_database(self, key: bytes) -> bool:
        found = self._find(key)
        return found is not None and any(self.file.named_databases(Page(found[0], [found[1]])))

    def size_of(self, key: bytes) -> int:
        """The size of a value, which is not read, or 0 if there is none."""
        found = self._find(key)
        return 0 if found is None else self.file.value_size(*found)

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
                    yield self._leaf(number)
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

    def _all_keys(self) -> Iterator[bytes]:
        for number in self._index[0]:
            data, nodes = self.file.page(number, LEAF)
            yield from (self.file.key(data, node) for node in nodes)

    def _node_near(self, fraction: float) -> Node:
        number = self.file.meta.root
        for _ in range(self.file.meta.depth - 1):
            children = self._branch(number)[1]
            choice = min(int(fraction * len(children)), len(children) - 1)
            number, fraction = children[choice], fraction * len(children) - choice
        data, nodes = self._leaf(number)
        return data, nodes[min(int(fraction * len(nodes)), len(nodes) - 1)]

    def _find(self, key: bytes) -> Node | None:
        if not self.file.meta.entries:
            return None
        leaves, choice = self.leaves_around(key)
        number = leaves[choice]
        (data, nodes), by_key = self._leaves.get(number) or self._load_leaf(number)
        if not by_key:
            by_key.update({self.file.key(data, node): node for node in nodes})
        node = by_key.get(key)
        return None if node is None else (data, node)

    def _existing(self, key: bytes) -> Node:
        if (found := self._find(key)) is None:
            raise no_such_key()
        return found

    def _nodes_from(self, key: bytes) -> Iterator[Node]:
        """The entries from the first whose key is not less than `key`."""
        for data, nodes in self._leaves_from(self.file.meta.root, self.file.meta.depth, key):
            first = bisect_left(nodes, key, key=partial(self.file.key, data))
            yield from ((data, node) for node in nodes[first:])

    def _nodes_backward(self) -> Iterator[Node]:
        for data, nodes in self._leaves_from(self.file.meta.root, self.file.meta.depth, None):
            yield from ((data, node) for node in reversed(nodes))

    def _leaves_from(self, number: int, depth: int, key: bytes | None) -> Iterator[Page]:
        """Forward from the leaf of `key`, or without one backward from the last."""
        if depth == 1:
            yield self._leaf(number)
        elif depth:
            keys, children = self._branch(number)
            for child in children[::-1] if key is None else children[bisect_right(keys, key) :]:
                yield from self._leaves_from(child, depth - 1, key)

    def _node_among_all(self, position: int) -> Node:
        numbers, starts = self._index
        leaf = bisect_right(starts, position) - 1
        data, nodes = self._leaf(numbers[leaf])
        return data, nodes[position - starts[leaf]]

    @cached_property
    def _index(self) -> tuple[Sequence[int], Sequence[int]]:
        """The leaves in order, and the position of each one's first key."""
        try:
            numbers = self._leaf_numbers()
            self.file.prefetch(numbers[:_CACHED_LEAVES])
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
