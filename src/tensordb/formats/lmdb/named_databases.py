"""Finding the entries of the main database that name other databases in the same file."""

from __future__ import annotations

from collections.abc import Iterable

from tensordb.core.errors import RecordError
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.pages import Page

_SEARCHED_LEAVES = 4096
_HEADER_PAGES = 2


def find_named_databases(database: Database) -> list[bytes]:
    """Only a flag on an entry shows a named database, and reading every leaf takes long.

    So a large file is searched where the first byte of the keys changes, and the rest only if some
    of its pages are still unaccounted for. That misses none but an empty database.
    """

    def sizes_in(leaves: Iterable[Page]) -> dict[bytes, int]:
        return dict(entry for leaf in leaves for entry in database.file.named_databases(leaf))

    if database.file.meta.leaves > _SEARCHED_LEAVES:
        found = sizes_in(database.leaves(skip=bool))
        if sum(found.values()) >= _other_pages(database):
            return list(found)
    return list(sizes_in(database.leaves()))


def _other_pages(database: Database) -> int:
    """How many pages are neither the main database's nor free."""
    file, meta = database.file, database.file.meta
    pages = meta.last_page + 1 - _HEADER_PAGES - meta.branches - meta.leaves - meta.overflows
    pages -= meta.free_branches + meta.free_leaves + meta.free_overflows
    try:
        for data, nodes in database.leaves_below(meta.free_root, meta.free_depth):
            # Each value is a list of free pages that starts with its length.
            pages -= sum(int.from_bytes(file.value(data, node)[:8], "little") for node in nodes)
    except RecordError:
        return meta.last_page
    return pages
