"""Ceilings far above real use, so that damaged input is refused before it costs gigabytes.

Each is raised through an environment variable, which local workers inherit.
"""

from __future__ import annotations

import os
from dataclasses import dataclass

from tensordb.core.errors import LimitError, Place, UsageError


@dataclass(frozen=True)
class Limit:
    variable: str
    default: int
    unit: str

    @property
    def value(self) -> int:
        text = os.environ.get(self.variable)
        if text is None:
            return self.default
        if not text.isdecimal():
            raise UsageError(
                f"{text!r} is not a whole number", place=self.variable, hint="Set it to one"
            )
        return int(text)

    def check(self, amount: int, place: Place | None = None) -> None:
        if amount > self.value:
            raise LimitError(
                f"{amount:,} {self.unit} is beyond the limit of {self.value:,}",
                place=place,
                hint=f"If the input is valid, raise the limit: {self.variable}={amount}",
            )


HEADER_BYTES = Limit("TENSORDB_MAX_HEADER_BYTES", 128 << 20, "bytes of header")
RANK = Limit("TENSORDB_MAX_RANK", 16, "axes")
ELEMENTS = Limit("TENSORDB_MAX_ELEMENTS", 1 << 28, "elements in a value")
DECOMPRESSED_BYTES = Limit("TENSORDB_MAX_DECOMPRESSED_BYTES", 512 << 20, "bytes in a record")
EXPANSION = Limit("TENSORDB_MAX_EXPANSION", 200, "bytes unpacked for each byte of the archive")
NESTING = Limit("TENSORDB_MAX_NESTING", 32, "levels of nesting")
# Objects that are keyed by an id would otherwise give a column a row.
JSON_KEYS = Limit("TENSORDB_MAX_JSON_KEYS", 1 << 16, "different keys")
STEP_TEXT = Limit("TENSORDB_MAX_STEP_TEXT", 1 << 16, "characters of step text")
CACHE_BYTES = Limit("TENSORDB_CACHE_BYTES", 8 << 30, "bytes that are kept of remote files")
