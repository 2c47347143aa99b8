"""The members of an archive as a tree of names, in some 80 bytes each beside the name."""

from __future__ import annotations

from array import array
from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from tensordb.core import limits
from tensordb.io.archives.members import Kind, Member

_NUMBERS = len(Member._fields) - 1
_MAC_ATTRIBUTES = b"__MACOSX"
_ODD_PARTS = {b"", b".", b"..", _MAC_ATTRIBUTES}


class Tree:
    """Call `add` for each member and then `finish`. It is what unpacking would leave."""

    def __init__(self) -> None:
        self._names, self._name_starts = bytearray(), array("q", [0])
        self._numbers, self._hashes = array("q"), array("q")
        self._order = array("q")
        self._files: dict[bytes, array[int]] = {b"": array("i")}
        self._subfolders: dict[bytes, list[bytes]] = {b"": []}
        self._replaced: set[int] = set()
        self.unpacked_size = 0
        self.outward: list[bytes] = []
        """The first name that would have led out of the archive, if there is one."""

    def add(self, member: Member) -> None:
        name = member.name.removeprefix(b"./")
        if not _ODD_PARTS.isdisjoint(parts := name.split(b"/")):
            if b".." in parts and not self.outward:
                self.outward.append(name)
            name = b"/".join(part for part in parts if part not in _ODD_PARTS)
            if not name or _MAC_ATTRIBUTES in parts:
                return
        if member.kind == Kind.FOLDER:
            self._make_folder(name)
            return
        self._make_folder(name.rpartition(b"/")[0]).append(len(self._hashes))
        self._names += name
        self._name_starts.append(len(self._names))
        self._numbers.extend(member[1:])
        self._hashes.append(hash(name))
        self.unpacked_size += member.size

    def finish(self) -> None:
        """Sort the names for `find`. The last member of a name counts, and a folder before all."""
        hashes = np.frombuffer(self._hashes, np.int64)
        order = hashes.argsort(kind="stable")
        hashes[:] = hashes[order]
        self._order.frombytes(order.tobytes())
        for number in order[:-1][hashes[1:] == hashes[:-1]].tolist():
            if self._last_named(self._name(number)) != number:
                self._replaced.add(number)
        self._replaced.update(n for n in map(self._last_named, self._files) if n is not None)

    def find(self, name: bytes) -> Member | None:
        if name in self._files:
            return Member(name, Kind.FOLDER, 0, 0)
        number = self._last_named(name)
        if number is None:
            return None
        return Member(name, *self._numbers[number * _NUMBERS : (number + 1) * _NUMBERS])

    def children(self, folder: bytes) -> Iterator[tuple[bytes, int]]:
        """The full name and the kind of all that is directly in a folder."""
        yield from ((name, Kind.FOLDER) for name in self._subfolders[folder])
        for number in self._files[folder]:
            if number not in self._replaced:
                yield self._name(number), self._numbers[number * _NUMBERS]

    def links(self) -> list[bytes]:
        kinds = np.frombuffer(self._numbers, np.int64)[::_NUMBERS]
        numbers = np.flatnonzero(kinds == Kind.LINK).tolist()
        return [self._name(number) for number in numbers if number not in self._replaced]

    def repeated_names(self) -> list[bytes]:
        return sorted(set(map(self._name, self._replaced)))

    def _make_folder(self, name: bytes) -> array[int]:
        if name not in self._files:
            limits.NESTING.check(name.count(b"/"))
            parent = name.rpartition(b"/")[0]
            self._make_folder(parent)
            self._subfolders[parent].append(name)
            self._files[name], self._subfolders[name] = array("i"), []
        return self._files[name]

    def _name(self, number: int) -> bytes:
        return bytes(self._names[self._name_starts[number] : self._name_starts[number + 1]])

    def _last_named(self, name: bytes) -> int | None:
        wanted = hash(name)
        at = bisect_left(self._hashes, wanted + 1) - 1
        while at >= 0 and self._hashes[at] == wanted:
            if self._name(self._order[at]) == name:
                return self._order[at]
            at -= 1
        return None
