"""Names and keys in the databases that tensordb writes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from tensordb.core.errors import SchemaError, UsageError
from tensordb.core.wording import option
from tensordb.formats import manifest
from tensordb.formats.base.naming import Pattern, index_formatter, stem_of
from tensordb.io import storage

FEATURES = ("compact", "records", "shards")
"""What a manifest may require of its reader."""

_LONGEST_KEY = 511
_INDEX_FIRST = re.compile(r"[^{}]*\{index(?::(?:0(\d+))?d?)?\}")


def shard_name(number: int) -> str:
    return f"shard-{number:05d}"


def side_file_of(database: Path) -> Path:
    """Where the manifest goes when there is no record to hold it."""
    if storage.is_dir(database):
        return database / manifest.FILE_NAME
    return database.with_name(f"{database.name}.{manifest.FILE_NAME}")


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

    def keys(self, indices: range, row_keys: Sequence[str] | None) -> list[bytes]:
        fill = self.text.format
        if not self.uses_row_key:
            keys = list(map(str.encode, map(index_formatter(self.text), indices)))
        elif indices.stop > self._ordered_below:
            raise UsageError(
                f"the index in {self.text!r} is too narrow for row {self._ordered_below:,}",
                place=option("--key-format"),
                hint="Pad it to more digits",
            )
        else:
            assert row_keys is not None
            keys = [
                fill(index=index, key=key, stem=stem_of(key)).encode(errors="backslashreplace")
                for index, key in zip(indices, row_keys, strict=True)
            ]
        if len(longest := max(keys, key=len, default=b"")) > _LONGEST_KEY:
            raise SchemaError(
                f"the key {longest[:40]!r}… has {len(longest)} bytes; LMDB holds {_LONGEST_KEY}",
                hint=f"Use a shorter {option('--key-format')}",
            )
        return keys
