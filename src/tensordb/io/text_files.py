"""Text files as people save them: with a BOM, in UTF-16, compressed, with any line ending."""

from __future__ import annotations

import codecs
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tensordb.core import limits
from tensordb.core.errors import RecordError, UnsupportedError
from tensordb.core.location import Location
from tensordb.io import storage
from tensordb.io.compression import plain_name, stored_chunks
from tensordb.io.probe import Probe

NOT_TEXT_HINT = "Save the file as UTF-8"

_WIDE = ("utf-16", "utf-32")
END_OF_FILE = "\x1a"
_UNDECODED = re.compile("[\ud800-\udfff]")
_CONTROL_CODES = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_LFS_POINTER = "version https://git-lfs"


def _encoding_of(head: bytes) -> str:
    """Tell UTF-8, UTF-16 and UTF-32 apart.

    Without a byte order mark, `json` recognises UTF-16 only if its first character is ASCII. So
    text with many zero bytes is judged from the first character that holds one.
    """
    is_wide = head[:512].count(0) > len(head[:512]) // 4 and json.detect_encoding(head) == "utf-8"
    return json.detect_encoding(head[head.index(0) & ~1 :] if is_wide else head)


def head_text(probe: Probe) -> str | None:
    """The start of a file as text; None for a folder or a Git LFS pointer."""
    encoding = _encoding_of(probe.unzipped_head)
    text = probe.unzipped_head.decode(
        encoding, "replace" if encoding.startswith(_WIDE) else "surrogateescape"
    )
    return None if probe.is_dir or text.startswith(_LFS_POINTER) else text


def has_json_lines(text: str) -> bool:
    """Whether a first line that ends an object is followed by the start of another."""
    first, _, rest = text.lstrip().replace("\r", "\n").partition("\n")
    return first.rstrip().endswith("}") and rest.lstrip().startswith("{")


def is_binary(text: str) -> bool:
    return _CONTROL_CODES.search(text) is not None


def is_undecoded(text: str) -> bool:
    """Whether `raw_lines` met bytes here that are not valid in the file's encoding."""
    return not text.isascii() and _UNDECODED.search(text) is not None


def require_decoded(line: str) -> str:
    """Return a line of `raw_lines` that is one row, or raise if that row is not valid text."""
    if is_undecoded(line):
        raise RecordError("the text is not UTF-8 or UTF-16", hint=NOT_TEXT_HINT, kind="unsupported")
    return line


def suffix_of(path: Path) -> str:
    """The extension in lower case, looking through a final ``.gz`` or ``.zst``."""
    return Path(plain_name(path).lower()).suffix


def open_text(path: Path, encoding: str | None = None) -> io.TextIOWrapper:
    """A file as text, decompressed. Bytes that do not decode are marked, for `is_undecoded`."""
    probe = Probe(path)
    if probe.is_dir:
        raise UnsupportedError(
            "it is a folder, not a text file", place=path, hint="Name a file in it"
        )
    encoding = encoding or _encoding_of(probe.unzipped_head)
    errors = (
        "surrogatepass" if codecs.lookup(encoding).name.startswith(_WIDE) else "surrogateescape"
    )
    if probe.compression is None:
        return io.TextIOWrapper(storage.open_stream(path), encoding, errors, newline="")
    content = _Chunks(probe.compression.decompress(stored_chunks(path), path))
    return io.TextIOWrapper(io.BufferedReader(content), encoding, errors, newline="")


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._rest = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(rest))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


def raw_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Each line of `open_text`, with its ending."""
    longest = limits.DECOMPRESSED_BYTES.value
    with open_text(path, encoding) as text:
        number = 1
        try:
            line = text.readline(longest + 1).removeprefix("\ufeff")
            while line and line != END_OF_FILE:
                if len(line) >= longest:
                    limits.DECOMPRESSED_BYTES.check(len(line), path)
                yield line
                number += 1
                line = text.readline(longest + 1)
        except UnicodeError:
            raise not_text(path, number) from None


def read_lines(path: Path) -> Iterator[str]:
    """Every line, blank ones too, without its ending."""
    for number, line in enumerate(raw_lines(path), 1):
        if is_undecoded(line):
            raise not_text(path, number)
        yield line.rstrip("\r\n")


def not_text(path: Path, line: int) -> UnsupportedError:
    place = Location.of(path, line=line)
    return UnsupportedError("the text is not UTF-8 or UTF-16", place=place, hint=NOT_TEXT_HINT)
