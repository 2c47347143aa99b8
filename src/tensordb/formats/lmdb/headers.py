"""The two headers of an LMDB data file, and the records that describe named databases."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.base.unrecognised import unrecognised
from tensordb.formats.lmdb.format import HEADER_SIZES, MAGIC, MAGIC_ON_32_BITS
from tensordb.io import storage
from tensordb.io.held_file import HeldFile
from tensordb.io.probe import Probe
from tensordb.io.stamp import changed

DEEPEST = 32

_META = struct.Struct("<4sI16xI2xHQQQ8xq4xHHQQQQQQQ")
_TREE = struct.Struct("<4xHHQQQQQ")
_TREE_FIELDS = ("flags", "depth", "branches", "leaves", "overflows", "entries", "root")
_KEY_FLAGS = {0x02: "reversed keys", 0x04: "several values a key (dupsort)", 0x08: "integer keys"}


class Meta(NamedTuple):
    magic: bytes
    version: int
    page_size: int
    free_depth: int
    free_branches: int
    free_leaves: int
    free_overflows: int
    free_root: int
    """The root of the tree of free pages, or -1."""
    flags: int
    depth: int
    branches: int
    leaves: int
    overflows: int
    entries: int
    root: int
    last_page: int
    transaction: int

    @property
    def pages(self) -> int:
        """How many the tree has."""
        return self.branches + self.leaves + self.overflows


def read(file: HeldFile) -> tuple[Meta, int, bytes]:
    """The newer of the two headers; then the offset and bytes of the next commit's header."""
    head = file.read(0, 32)
    if head.startswith(MAGIC, MAGIC_ON_32_BITS):
        raise UnsupportedError(
            "this LMDB was written on a 32-bit machine",
            place=file.path,
            hint="Move it with mdb_dump there and mdb_load here",
        )
    start = next((at for at in HEADER_SIZES.values() if head.startswith(MAGIC, at)), None)
    if start is None:
        raise unrecognised(Probe(file.path), "an LMDB database")
    first = _meta_at(file, start, start)
    second = _meta_at(file, first.page_size + start, start)
    meta = second if second.transaction > first.transaction else first
    if first.page_size != second.page_size:
        raise _damaged(file.path)
    check(meta, file.path)
    # Commits use the two headers in turn.
    slot = (meta.transaction + 1) % 2
    offset = start + slot * meta.page_size
    data = file.read(offset, _META.size)
    if _META.unpack(data) != (first, second)[slot]:
        raise changed(file.path)
    return meta, offset, data


def with_tree(meta: Meta, record: bytes) -> Meta:
    """The header, with the tree of the named database whose description starts `record`."""
    fields = _TREE.unpack_from(record.ljust(_TREE.size, b"\0"))
    return meta._replace(**dict(zip(_TREE_FIELDS, fields, strict=True)))


def check(meta: Meta, path: Path) -> None:
    """Raise unless the tree that `meta` describes can be read."""
    if not _is_plausible(meta) or bool(meta.depth) != bool(meta.entries):
        raise _damaged(path)
    if meta.flags:
        features = [text for flag, text in _KEY_FLAGS.items() if meta.flags & flag]
        raise UnsupportedError(
            f"this LMDB has {' and '.join(features) or f'the flags {meta.flags:#x}'}",
            place=path,
            hint="Read it with py-lmdb, and pass its rows to tensordb.write",
        )


def _meta_at(file: HeldFile, offset: int, header: int) -> Meta:
    data = file.read(offset, _META.size)
    if len(data) < _META.size:
        raise storage.truncated(file.path, file.size(), offset + _META.size)
    meta = Meta(*_META.unpack(data))
    if meta.magic != MAGIC or HEADER_SIZES.get(meta.version) != header or not _is_plausible(meta):
        raise _damaged(file.path)
    return meta


def _is_plausible(meta: Meta) -> bool:
    valid = meta.page_size in (1 << bits for bits in range(9, 17)) and meta.depth <= DEEPEST
    return valid and meta.entries <= (meta.last_page + 1) * meta.page_size // 10 < 2**60


def _damaged(path: Path) -> FormatError:
    return FormatError("the header is damaged", place=path, hint="Copy or download it again")
