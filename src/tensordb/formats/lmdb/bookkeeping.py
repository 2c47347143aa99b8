"""Telling an LMDB's rows from its other entries: counts, key lists, metadata and named databases.

An entry is bookkeeping if its key is unlike the rows' keys, and its value is unlike the rows'
values or is their count. The rows' keys are described by the strictest `_KeyStyle` that fits them.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tensordb.core.errors import RecordError
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.pages import Page
from tensordb.formats.lmdb.row_order import find_numbering
from tensordb.formats.lmdb.value_traits import Traits, traits_of

COUNT_KEYS = (b"length", b"__len__", b"num-samples", b"num_samples", b"total_number")
LIST_KEYS = (b"__keys__", b"keys")
KNOWN_KEYS = (*COUNT_KEYS, *LIST_KEYS)

_MOST_ENTRIES = 256
_MOST_IN_A_SERIES = 10  # Enough for the folds of a cross-validation.
_SAMPLED_KEYS = 64
_SAMPLED_VALUES = 12
_ALWAYS_DECODED_BYTES = 1 << 18
# In a larger database, only the parts of the tree that could hold a plain name are searched.
_SEARCHED_KEYS = 20_000
_NOT_A_NAME = re.compile(rb"[0-9/\0-\x1f]")
_DIGITS = re.compile(rb"[0-9]+")
_PREFIX = re.compile(rb"[A-Za-z]+[-_]")
_SHORT_HEX = re.compile(rb"[0-9a-fA-F]{1,4}")
_FIRST_NUMBER = re.compile(rb"0*[01]")
_SEARCHED_LEAVES = 4096
_HEADER_PAGES = 2


class _KeyStyle(NamedTuple):
    pattern: re.Pattern[bytes]
    strict: bool = False
    """Whether keys are made by a program, so that one in another style is no accident."""
    skipped: re.Pattern[bytes] = _NOT_A_NAME
    """The key prefixes that a search of a large database skips."""


_NUMBERS = _KeyStyle(re.compile(rb"\A[0-9]+\Z"), strict=True)
_WORDS = _KeyStyle(re.compile(rb"\A[^_]"), skipped=re.compile(rb"\A[^_]"))
_STYLES = (
    _NUMBERS,
    _KeyStyle(re.compile(rb"\A[0-9a-fA-F-]{16,}\Z"), strict=True),  # Hashes and UUIDs.
    _KeyStyle(re.compile(rb"[\0-\x1f]")),  # Packed integers.
    _KeyStyle(re.compile(rb"/|.\.\w{1,5}\Z")),  # Paths and file names.
    _KeyStyle(_DIGITS),  # Names with a number.
    _WORDS,
)


class Bookkeeping(NamedTuple):
    keys: Collection[bytes] = ()
    suspect: Collection[bytes] = ()
    """Entries that stay rows for their values, although their keys are unlike the rows'."""


def find_bookkeeping(database: Database) -> Bookkeeping:
    known = [key for key in KNOWN_KEYS if _holds(database, key)]
    sampled = database.without(known).sample_keys(_SAMPLED_KEYS)
    for style in _likely_styles(database, sampled):
        odd = _odd_keys(database, style, known)
        if len(odd) <= _MOST_ENTRIES and (found := _judge(database, style, odd)) is not None:
            return found
    # The rows have no style, or there are none.
    return _judge(database, _WORDS, known) or Bookkeeping()


def _likely_styles(database: Database, sampled: Sequence[bytes]) -> Iterator[_KeyStyle]:
    for style in _STYLES:
        matches = sum(bool(style.pattern.search(key)) for key in sampled)
        if 2 * matches > len(sampled) or (matches and len(database) <= _SAMPLED_KEYS):
            yield style


def _odd_keys(database: Database, style: _KeyStyle, known: Sequence[bytes]) -> list[bytes]:
    """The known names and the keys that are not in the style. It stops once there are too many."""

    def search(leaves: Iterator[Page]) -> list[bytes]:
        keys = (database.file.key(data, node) for data, nodes in leaves for node in nodes)
        odd = (key for key in keys if not style.pattern.search(key) and _holds(database, key))
        return sorted({*known, *islice(odd, _MOST_ENTRIES + 1)})

    if len(database) > _SEARCHED_KEYS or database.is_slow_to_scan:
        odd = search(database.leaves(style.skipped.search))
        # If the rest do not count up, a key such as '5_meta' may lie among the numbers.
        if style is not _NUMBERS or find_numbering(database.without(odd)):
            return odd
    return search(database.leaves())


def _judge(database: Database, style: _KeyStyle, odd: Sequence[bytes]) -> Bookkeeping | None:
    """Which of the `odd` entries are bookkeeping, or None if the rest cannot be all the rows."""
    if not odd:
        return Bookkeeping()
    rows = database.without(odd)
    usual, longest = [], _ALWAYS_DECODED_BYTES
    for _, data in rows.sample(_SAMPLED_VALUES):
        usual.append(traits_of(data))
        longest = max(longest, 64 * len(data))
    values = {key: traits_of(_value_under(database, key), longest) for key in odd}
    kept = [key for key in odd if _is_row(key, values[key], style, rows, usual)]
    plain = {key: value for key, value in values.items() if not _is_marked(key)}
    if not _are_few(plain, style, rows):
        return None
    if not style.strict and any(key in plain for key in kept):
        return None
    return Bookkeeping([key for key in odd if key not in kept], kept if style.strict else ())


def _is_row(
    key: bytes, value: Traits, style: _KeyStyle, rows: Database, usual: Sequence[Traits]
) -> bool:
    alike = value.resembles(usual)
    if _describes(value.content, rows):
        # Where the rows are numbers too, one of them may happen to equal the count.
        return alike and (_starts_like_the_rows(key, rows) or bool(_SHORT_HEX.fullmatch(key)))
    if key not in KNOWN_KEYS:
        if _starts_like_the_rows(key, rows):
            return True
        # A missing or damaged value says nothing, so the key has to leave no doubt.
        return alike if value.encoding else not (style.strict or _is_marked(key))
    if style is _WORDS and key.isalpha():  # A vocabulary has the words 'length' and 'keys'.
        return alike or not value.may_count_or_list
    return alike and value.is_data_file


def _starts_like_the_rows(key: bytes, rows: Database) -> bool:
    """Whether it has the prefix of the rows' keys, as 'img_last' has among 'img_1' and 'img_2'."""
    prefix = _PREFIX.match(key)
    ends = rows.sample_keys(2)
    return bool(prefix and ends and all(end.startswith(prefix[0]) for end in ends))


def _are_few(odd: Mapping[bytes, Traits], style: _KeyStyle, rows: Database) -> bool:
    """Whether these entries could be about the rows, instead of being the data themselves."""
    if not odd:
        return True
    # Keys such as '0_label' and '1_label' hold a part of each row.
    series = max(Counter(_DIGITS.sub(b"0", key) for key in odd).values())
    if series > _MOST_IN_A_SERIES or (series > 1 and 2 * series >= len(rows)):
        return False
    has_count = any(_describes(value.content, rows) for value in odd.values())
    if len(rows) + has_count > len(odd):
        return True
    if not style.strict or (style is _NUMBERS and not _FIRST_NUMBER.fullmatch(rows.key_at(0))):
        return False
    alike = max(Counter((value.encoding, value.members) for value in odd.values()).values())
    return has_count or alike <= len(rows)


def _describes(content: Any, rows: Database) -> bool:
    """Whether it is the number of rows, or a list of their keys."""
    if isinstance(content, list | tuple) and len(content) == len(rows):
        keys = (key.encode(errors="replace") if isinstance(key, str) else key for key in content)
        return all(isinstance(key, bytes) and key in rows for key in islice(keys, _SAMPLED_KEYS))
    is_integer = isinstance(content, int | np.integer) and not isinstance(content, bool)
    return is_integer and bool(content == len(rows))


def _is_marked(key: bytes) -> bool:
    return key in KNOWN_KEYS or key.startswith(b"_")


def _holds(database: Database, key: bytes) -> bool:
    with suppress(RecordError):
        return key in database and key not in database.left_out
    return False


def _value_under(database: Database, key: bytes) -> bytes:
    with suppress(RecordError):
        return database.get(key) or b""
    return b""


def find_named_databases(database: Database) -> list[bytes]:
    """Find the entries that name other databases in the same file.

    Only a flag on an entry shows one, and reading every leaf is slow. So a large file is searched
    where the first byte of the keys changes, and the rest only if some of its pages are still
    unaccounted for. That can miss only an empty database.
    """

    def sizes_in(leaves: Iterable[Page]) -> dict[bytes, int]:
        return dict(entry for leaf in leaves for entry in database.file.named_databases(leaf))

    if database.file.meta.leaves > _SEARCHED_LEAVES or database.is_slow_to_scan:
        found = sizes_in(database.leaves(skip=bool))
        if sum(found.values()) >= _other_pages(database):
            return list(found)
    return list(sizes_in(database.leaves()))


def _other_pages(database: Database) -> int:
    """How many pages are neither the main database's nor free."""
    file, meta = database.file, database.file.meta
    pages = meta.last_page + 1 - _HEADER_PAGES - meta.pages
    pages -= meta.free_branches + meta.free_leaves + meta.free_overflows
    try:
        for data, nodes in database.leaves_below(meta.free_root, meta.free_depth):
            # Each value is a list of free pages that starts with its length.
            pages -= sum(int.from_bytes(file.value(data, node)[:8], "little") for node in nodes)
    except RecordError:
        return meta.last_page
    return pages
