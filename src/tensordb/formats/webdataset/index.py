"""One pass over a shard: where each sample's members are, and what they hold."""

from __future__ import annotations

import os
from array import array
from pathlib import Path

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Indices
from tensordb.core.errors import FormatError, LimitError, located, notify
from tensordb.core.text import pluralize
from tensordb.formats.manifest import load_manifest
from tensordb.formats.source import ReadOptions
from tensordb.formats.webdataset.layout import Layout
from tensordb.formats.webdataset.naming import MANIFEST, split_name
from tensordb.formats.webdataset.survey import Survey
from tensordb.io.archives.members import Kind, Member, shown
from tensordb.io.archives.tars import Tar, TarWalk

MISSING = -1
"""The size of a member that a sample lacks. A lower one is `MISSING` less its `Kind`."""


class Members:
    """The members that make one column, or one group of columns."""

    def __init__(self) -> None:
        self.rows, self.offsets, self.sizes = array("q"), array("q"), array("q")

    def of_rows(self, rows: Indices) -> tuple[Indices, Indices]:
        """The offset and the size for each of `rows`."""
        having = np.frombuffer(self.rows, np.int64)
        at = having.searchsorted(rows).clip(max=len(having) - 1)
        sizes = np.where(having[at] == rows, np.frombuffer(self.sizes, np.int64)[at], MISSING)
        return np.frombuffer(self.offsets, np.int64)[at], sizes


class ShardIndex:
    """It takes 24 bytes for each member, and 8 beside each key."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.tar = Tar(path)
        self.members: dict[str, Members] = {}
        self.stored_layout: Layout | None = None
        self.stored_history: object = None
        self.skipped_members = 0
        """How many members are in no sample."""
        self.survey = Survey(options.schema)
        self._keys, self._key_starts = bytearray(), array("q", [0])
        with self.tar.open() as file:
            self._add_all(TarWalk(path, file), options.checksums)
        self.tar.stamp.check()
        self.survey.rows = len(self)
        self.survey.counts = {name: len(found.rows) for name, found in self.members.items()}
        if self.stored_layout is None and min(self.survey.counts.values(), default=0) < len(self):
            self._mention_split_samples()

    def __len__(self) -> int:
        return len(self._key_starts) - 1

    def key(self, row: int) -> str:
        return self._keys[self._key_starts[row] : self._key_starts[row + 1]].decode(
            errors="replace"
        )

    def _add_all(self, walk: TarWalk, checksums: bool) -> None:
        by_extension: dict[bytes, tuple[str, Members]] = {}
        latest, row, skipped, example = None, -1, 0, b""
        for member in walk:
            name, kind, offset, size = member[:4]
            if kind == Kind.FOLDER:
                self.skipped_members += 1
                continue
            if (named := split_name(name)) is None:
                self.skipped_members += 1
                if name == MANIFEST and row < 0:
                    self._read_manifest(walk, member, checksums)
                continue
            key, extension = named
            if not extension:
                skipped, example = skipped + 1, example or name
                continue
            if key != latest:
                latest, row = key, row + 1
                self._keys += key
                self._key_starts.append(len(self._keys))
            if extension not in by_extension:
                by_extension[extension] = self._members_for(extension)
            field, members = by_extension[extension]
            if members.rows and members.rows[-1] == row:
                raise FormatError(
                    f"its sample has the member {shown(name)} twice",
                    place=self.tar.path,
                    hint="Write the shard again, with another key for each sample",
                )
            members.rows.append(row)
            members.offsets.append(offset)
            members.sizes.append(size if kind == Kind.STORED else MISSING - kind)
            if field in self.survey.examined and kind == Kind.STORED:
                try:
                    self.survey.add(field, walk, offset, size)
                except LimitError as error:
                    raise error.at(f"member {shown(name)}").at(self.tar.path) from None
        self.skipped_members += skipped
        if skipped:
            what = f"{pluralize(skipped, 'file')} without an extension"
            notify(f"{self.tar.path}: skipped {what}, such as {shown(example)}")

    def _members_for(self, extension: bytes) -> tuple[str, Members]:
        field = os.fsdecode(extension).encode(errors="backslashreplace").decode()
        limits.JSON_KEYS.check(len(self.members) + 1, self.tar.path)
        if self.stored_layout is None:
            self.survey.expect(field)
        else:
            with located(self.tar.path):
                field = self.stored_layout.field_of(field)
        return field, self.members.setdefault(field, Members())

    def _read_manifest(self, walk: TarWalk, member: Member, checksums: bool) -> None:
        limits.HEADER_BYTES.check(member.size, self.tar.path)
        data = walk.read(member.offset, member.size)
        stored = load_manifest(data, self.tar.path, (), checksums)
        self.stored_layout = Layout.from_manifest(stored, self.tar.path)
        self.stored_history = stored.get("history")

    def _mention_split_samples(self) -> None:
        hashes = np.fromiter((hash(self.key(row)) for row in range(len(self))), np.int64)
        if len(np.unique(hashes)) < len(self):
            notify(
                f"{self.tar.path}: files of one key lie apart, and so are in different rows. "
                "To join them, pack the files sorted by name"
            )
