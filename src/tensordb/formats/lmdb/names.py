"""Names and keys in the databases that tensordb writes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import starmap
from pathlib import Path

from tensordb.core.errors import SchemaError, UsageError
from tensordb.core.wording import option
from tensordb.formats import manifest
from tensordb.formats.base.naming import Pattern, index_formatter, stem_of
from tensordb.formats.lmdb.format import DATA_FILE, LOCK_FILE
from tensordb.io import storage

APPENDING = "appending"
"""Required while a database may have entries beyond its rows, from an append that has not ended."""
APPENDED = "appended"
"""Required by a set of shards that several jobs wrote."""
FEATURES = ("compact", "records", "shards", APPENDING, APPENDED)
"""What a manifest may require of its reader."""

_LONGEST_KEY = 511
_INDEX_FIRST = re.compile(r"[^{}]*\{index(?::(?:0(\d+))?d?)?\}[^{}]*")


def shard_name(number: int) -> str:
    return f"shard-{number:05d}"


def side_file_of(database: Path) -> Path:
    """Where the manifest goes when there is no record to hold it."""
    if storage.is_dir(database):
        return database / manifest.FILE_NAME
    return database.with_name(f"{database.name}.{manifest.FILE_NAME}")


def lock_file_of(data_file: Path) -> Path:
    is_in_folder = data_file.name == DATA_FILE
    return data_file.with_name(LOCK_FILE if is_in_folder else f"{data_file.name}-lock")


class _Stored(str):
    """What an LMDB key had in place of its row's key. It goes into the new key as it is."""


class KeyFormat(Pattern):
    """Keys from `{index}`, which comes first so that row 0 has the bytewise-first key.

    With `{key}` or `{stem}` of the row in them, keys cannot be worked out when reading. Rows are
    then found by their order, for which the index has to be padded.
    """

    def __init__(self, text: str) -> None:
        super().__init__(text, "--key-format", ("index", "key", "stem"))
        match = _INDEX_FIRST.match(text)
        self.uses_row_key = self.fields != {"index"}
        if match is None or (self.uses_row_key and not match[1]):
            raise UsageError(
                f"the first field of {text!r} must be {{index}}, "
                "zero-padded if {key} or {stem} follows",
                place=option("--key-format"),
                hint="Use a format like '{index}', 'row-{index:08d}' or '{index:08d}_{key}'",
            )
        self._ordered_below = 10 ** int(match[1] or 0)
        self._start = index_formatter(match[0] if self.uses_row_key else text)
        self._end = text.rpartition("}")[2]

    def start_of(self, index: int) -> bytes:
        """All of a key that follows from the index alone, up to the row's key."""
        return self._start(index).encode()

    def row_key(self, index: int, key: bytes) -> str:
        """The row's key that `keys` turns into `key` again, with any index."""
        text = key[len(self.start_of(index)) :].decode(errors="backslashreplace")
        return _Stored(text.removesuffix(self._end))

    def keys(self, indices: range, row_keys: Sequence[str] | None) -> list[bytes]:
        if not self.uses_row_key:
            keys = list(map(str.encode, map(self._start, indices)))
        elif indices.stop > self._ordered_below:
            raise UsageError(
                f"the index in {self.text!r} is too narrow for row {self._ordered_below:,}",
                place=option("--key-format"),
                hint="Pad it to more digits",
            )
        else:
            assert row_keys is not None
            texts = starmap(self._with_row_key, zip(indices, row_keys, strict=True))
            keys = [text.encode(errors="backslashreplace") for text in texts]
        if len(longest := max(keys, key=len, default=b"")) > _LONGEST_KEY:
            raise SchemaError(
                f"the key {longest[:40]!r}… has {len(longest)} bytes; LMDB holds {_LONGEST_KEY}",
                hint=f"Use a shorter {option('--key-format')}",
            )
        return keys

    def _with_row_key(self, index: int, key: str) -> str:
        if isinstance(key, _Stored):
            return self._start(index) + key + self._end
        return self.text.format(index=index, key=key, stem=stem_of(key))
