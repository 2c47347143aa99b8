"""Text files as people save them: with a BOM, in UTF-16, gzipped, with any line ending."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path

from tensordb.core import limits
from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.core.location import Location
from tensordb.io.probe import Probe
from tensordb.io.reopening import ReopeningFile

NOT_TEXT_HINT = "Save the file as UTF-8"

# UTF-32 comes first because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_BUFFER_BYTES = 1 << 16
_BOM = "\ufeff"
_END_OF_FILE = "\x1a"
_UNDECODED = re.compile("[\ud800-\udfff]")
_CONTROL_CODES = re.compile("[\x00-\x08\x0e-\x19\x1c-\x1f]")
_LFS_POINTER = "version https://git-lfs"

# Unlike surrogateescape, this also serves UTF-16, whose bad bytes may be below 128.
_MARK_UNDECODED = "tensordb.mark"
codecs.register_error(_MARK_UNDECODED, lambda error: ("\udcff", getattr(error, "end", 0)))


def encoding_of(head: bytes) -> str:
    """The encoding that a file's first bytes show, or else UTF-8."""
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows in the zero beside each Latin letter, digit and separator.
    even, odd = head[0:512:2], head[1:512:2]
    for high, low, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if high.count(0) > len(high) // 2 and 0 not in low:
            return encoding
    return "utf-8"


def head_text(probe: Probe) -> str | None:
    """The start of a file as text; None for a folder or a Git LFS pointer."""
    head = probe.unzipped_head
    text = head.decode(encoding_of(head), _MARK_UNDECODED).removeprefix(_BOM)
    return None if probe.is_dir or text.startswith(_LFS_POINTER) else text


def is_binary(text: str) -> bool:
    return _CONTROL_CODES.search(text) is not None


def is_undecoded(text: str) -> bool:
    """Whether `raw_lines` met bytes here that are not valid in the file's encoding."""
    return not text.isascii() and _UNDECODED.search(text) is not None


def suffix_of(path: Path) -> str:
    """The extension in lower case, looking through a final ``.gz``."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def raw_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Each line with its ending. Bytes that do not decode are marked, for `is_undecoded`."""
    import gzip
    import zlib

    probe = Probe(path)
    if probe.is_dir:
        raise UnsupportedError(
            "it is a folder, not a text file", place=path, hint="Name a file in it"
        )
    encoding = encoding or encoding_of(probe.unzipped_head)
    longest = limits.DECOMPRESSED_BYTES.value
    with (
        io.BufferedReader(ReopeningFile(path), _BUFFER_BYTES) as stored,
        gzip.open(stored) if probe.head.startswith(b"\x1f\x8b") else stored as file,
        io.TextIOWrapper(file, encoding, _MARK_UNDECODED, newline="") as text,
    ):
        try:
            line = text.readline(longest + 1).removeprefix(_BOM)
            while line and line != _END_OF_FILE:
                if len(line) >= longest:
                    limits.DECOMPRESSED_BYTES.check(len(line), path)
                yield line
                line = text.readline(longest + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise FormatError(
                f"the gzip stream is damaged ({error})",
                place=path,
                hint="Copy or download it again",
            ) from None


def read_lines(path: Path) -> Iterator[str]:
    """Every line, blank ones too, without its ending."""
    for number, line in enumerate(raw_lines(path), 1):
        if is_undecoded(line):
            raise UnsupportedError(
                "the text is not UTF-8 or UTF-16",
                place=Location.of(path, line=number),
                hint=NOT_TEXT_HINT,
            )
        yield line.rstrip("\r\n")
