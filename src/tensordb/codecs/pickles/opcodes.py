"""Reading a pickle's opcodes from a stream.

`pickletools.genops` would read every payload into memory, and refuses Python 2's binary strings in
protocol 0. So only its table of opcodes is used.
"""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from functools import cache
from typing import IO, Any

from tensordb.codecs.pickles.stored import Stored

# In the table, a negative size of an argument stands for a line, or for the width of a length.
_LINE = -1
_LENGTH_WIDTHS = {-2: 1, -3: 4, -4: 4, -5: 8}
# Roughly the memory that an opcode has taken when the tree and the value both exist.
_COSTS = (
    ("EMPTY_(LIST|DICT|SET)|TUPLE|LIST|DICT|FROZENSET|REDUCE|NEWOBJ|INST|OBJ|BINPERSID", 280),
    ("MEMOIZE|.*PUT|.*GLOBAL", 100),
)
_LEAST_COST = 50
_SPENT_TOGETHER = 1 << 18


@cache
def _table() -> dict[bytes, tuple[str, int, Any, int]]:
    """By its byte: an opcode's name, its argument's size, the reader of that, and its cost."""
    from pickletools import opcodes

    table = {}
    for op in opcodes:
        size, reader = (op.arg.n, op.arg.reader) if op.arg else (0, None)
        cost = next((cost for names, cost in _COSTS if re.match(names, op.name)), _LEAST_COST)
        table[op.code.encode("latin-1")] = op.name, size, reader, cost
    return table


class Input:
    """A pickle that is in memory. A subclass may leave payloads in a file, and limit the rest."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.stream = stream

    def opcodes(self) -> Iterator[tuple[str, Any]]:
        """Each opcode up to STOP, with its argument.

        For an argument that starts with its length, that is given, and the caller takes the bytes.
        """
        table, stream, read = _table(), self.stream, self.stream.read
        owed = 0
        while True:
            if (entry := table.get(code := read(1))) is None:
                raise ValueError(f"{code!r} is not an opcode" if code else "it ends early")
            name, size, reader, cost = entry
            if (owed := owed + cost) > _SPENT_TOGETHER:
                self.spend(owed)
                owed = 0
            if not size:
                if name == "STOP":
                    return
                yield name, None
            elif size > 0:
                yield name, reader(stream)
            elif size != _LINE:
                yield name, int.from_bytes(read(_LENGTH_WIDTHS[size]), "little")
            elif name == "STRING":
                yield name, _unquoted(self.line())
            else:
                lines = self.line() + (self.line() if name in ("GLOBAL", "INST") else b"")
                yield name, reader(io.BytesIO(lines))

    def take(self, size: int) -> bytes:
        if len(data := self.stream.read(size)) < size:
            raise ValueError("it ends early")
        return data

    def line(self) -> bytes:
        return self.stream.readline()

    def payload(self, size: int) -> bytes | Stored:
        """The next `size` bytes, which are a value."""
        return self.take(size)

    def latin1_payload(self, size: int) -> Stored | None:
        """The next `size` bytes, recoded from UTF-8 to Latin-1; or None, and nothing is read."""
        return None

    def spend(self, size: int) -> None:
        """Called with the bytes of memory that are being taken."""


def _unquoted(line: bytes) -> bytes:
    if len(line) < 3 or line[0] not in b"'\"" or line[-2:] != line[:1] + b"\n":
        raise ValueError("a string is not in quotes")
    unescaped: Any = codecs.escape_decode(memoryview(line)[1:-2])[0]
    return bytes(unescaped)
