"""What a value looks like, in any dialect, so that it can be compared with the rows' values."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import datum, msgpack_values, pickles, pictures
from tensordb.codecs.tensorprotos import wire
from tensordb.core.errors import LimitError, RecordError

_SIGNATURES = (b"\x1f\x8b", b"\x93NUMPY", b"PK\x03\x04", b"RIFF", b"fLaC")
_LONGEST_NUMBER = 9
_CONTROL_CODE = re.compile(rb"[\0-\x08\x0e-\x1f]")


class Traits(NamedTuple):
    encoding: str
    """Such as ``pickle`` or ``picture``. It is empty for a value that is missing or damaged."""
    members: frozenset[Hashable] = frozenset()
    """The type of the content, and the names and types of its fields or items."""
    content: Any = None
    """The decoded value, if it is plain data."""

    @property
    def is_data_file(self) -> bool:
        """Whether it is in a format in which nobody stores a count or a list of keys."""
        return self.encoding in ("picture", "datum", "tensors")

    @property
    def may_count_or_list(self) -> bool:
        types = (int, np.integer, list, tuple, np.ndarray)
        return self.encoding == "long" or isinstance(self.content, types)

    def resembles(self, rows: Sequence[Traits]) -> bool:
        """Whether it is just like one row, or has most of what most rows have."""
        peers = [row.members for row in rows if row.encoding == self.encoding]
        counts = Counter(member for members in peers for member in members)
        usual = {member for member, count in counts.items() if 2 * count > len(peers)}
        # A row may have None in any field.
        empty = {member for member in usual if _as_none(member) in self.members}
        return self.members in peers or 2 * len(usual & self.members | empty) > len(usual)


def _as_none(member: Hashable) -> Hashable:
    return (member[0], _type_of(None)) if isinstance(member, tuple) else member


def traits_of(value: bytes, longest: int | None = None) -> Traits:
    """Plain data of more than `longest` bytes is only ``long``, as it would be slow to decode."""
    if pictures.sniff(value):
        return Traits("picture")
    if wire.holds_tensors(value):
        return Traits("tensors")
    if datum.is_datum(value):
        return Traits("datum")
    if longest is not None and len(value) > longest:
        return Traits("long")
    if pickles.has_header(value):
        return _pickled(value)
    if msgpack_values.is_container(value):
        with suppress(LimitError):
            return _plain("msgpack", msgpack_values.load(value))
    return _text(value) or _binary(value)


def _pickled(value: bytes) -> Traits:
    try:
        return _plain("pickle", pickles.load(value))
    except (RecordError, LimitError) as error:
        return Traits("" if error.kind == "damaged" else "pickle")


def _text(value: bytes) -> Traits | None:
    if not value or _CONTROL_CODE.search(value):
        return None
    try:
        text = value.decode()
    except UnicodeDecodeError:
        return None
    try:
        content = json.loads(text)
    except (ValueError, RecursionError):
        content = None
    if isinstance(content, dict | list):
        return _plain("json", content)
    return Traits("text", content=content)


def _binary(value: bytes) -> Traits:
    if not value:
        return Traits("")
    if len(value) > _LONGEST_NUMBER:
        return Traits("binary", frozenset(s for s in _SIGNATURES if value.startswith(s)))
    with suppress(RecordError, LimitError):
        return Traits("short", content=msgpack_values.load(value))
    number = min(int.from_bytes(value, "big"), int.from_bytes(value, "little"))
    return Traits("short", content=number)


def _plain(encoding: str, content: Any) -> Traits:
    if content is None:
        return Traits("")
    members: set[Hashable] = {_type_of(content)}
    if isinstance(content, dict):
        members.update((name, _type_of(item)) for name, item in content.items())
    elif isinstance(content, list | tuple):
        members.update(("item", _type_of(item)) for item in content)
    return Traits(encoding, frozenset(members), content)


def _type_of(content: Any) -> str:
    if isinstance(content, int | float | np.number):
        return "number"
    return "list" if isinstance(content, tuple) else type(content).__name__
