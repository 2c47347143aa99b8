"""JSON documents, read an element or a member at a time so that a large one costs little memory."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from tensordb.codecs.json_columns import DECODER
from tensordb.core import limits
from tensordb.core.errors import FormatError, LimitError
from tensordb.core.location import Location
from tensordb.io.text_files import END_OF_FILE, is_undecoded, not_text, open_text

_PIECE = 1 << 16
_LOOKAHEAD = 32
"""A number or a word that ends this close to the end of what was read may be cut off."""
_SPACE = re.compile(f"[ \t\r\n\ufeff{END_OF_FILE}]*")


def read_json(path: Path) -> Any:
    """The content of a small JSON file, such as a model's settings."""
    with open_json(path) as reader:
        return reader.value()


@contextmanager
def open_json(path: Path) -> Iterator[JsonReader]:
    """A reader for the one value in a file. The block has to read all of it."""
    with open_text(path) as text:
        reader = JsonReader(path, text)
        yield reader
        if reader.peek():
            raise reader.error("more follows after the end of the JSON")


class JsonReader:
    """A place in a document. Lists and objects are either walked or read as one `value`."""

    def __init__(self, path: Path, text: TextIO) -> None:
        self._path, self._text = path, text
        self._buffer, self._at, self._ended = "", 0, False
        self.line = 1
        """The line of the current place."""
        self.position = 0
        """How many characters are before the current place."""

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end of the file."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at < len(self._buffer) or self._ended:
                return self._buffer[self._at : self._at + 1]
            self._read_more()

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = DECODER.raw_decode(self._buffer, self._at)
                if self._ended or end + _LOOKAHEAD < len(self._buffer):
                    self._advance(end)
                    return value
            except json.JSONDecodeError as error:
                is_cut = error.pos + _LOOKAHEAD >= len(self._buffer) or "Unterminated" in error.msg
                if self._ended or not is_cut:
                    self._advance(error.pos)
                    raise self.error(
                        error.msg.lower().removesuffix(" at").removesuffix(" starting")
                    ) from None
            except (RecursionError, ValueError):
                cause = "the JSON is nested too deeply, or a number has too many digits"
                raise LimitError(cause, place=self.place, hint="Correct it") from None
            self._read_more()

    def elements(self) -> Iterator[None]:
        """Stop before each element of a list. The caller reads it."""
        return self._walk("[", "]")

    def members(self) -> Iterator[str]:
        """Yield the name of each member of an object. The caller reads its value."""
        for _ in self._walk("{", "}"):
            if self.peek() != '"':
                raise self.error("expecting a name in double quotes")
            name = self.value()
            self._expect(":")
            self.peek()
            yield name

    @property
    def place(self) -> Location:
        return Location.of(self._path, line=self.line)

    def error(self, cause: str) -> FormatError:
        hint = "Correct it there, or copy the file again if it is cut short"
        return FormatError(f"this is not valid JSON: {cause}", place=self.place, hint=hint)

    def _walk(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        more = self.peek() != closing
        while more:
            self.peek()
            yield
            if more := self.peek() == ",":
                self._expect(",")
        self._expect(closing)

    def _expect(self, character: str) -> None:
        if self.peek() != character:
            raise self.error(f"expecting {character!r}")
        self._advance(self._at + 1)

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._at, to)
        self.position += to - self._at
        self._at = to

    def _read_more(self) -> None:
        rest = self._buffer[self._at :]
        limits.DECOMPRESSED_BYTES.check(len(rest), self.place)
        try:
            more = self._text.read(max(len(rest), _PIECE))
        except UnicodeError:
            raise not_text(self._path, self.line) from None
        if is_undecoded(more):
            lines = (rest + more).split("\n")
            raise not_text(self._path, self.line + list(map(is_undecoded, lines)).index(True))
        self._buffer, self._at, self._ended = rest + more, 0, not more
