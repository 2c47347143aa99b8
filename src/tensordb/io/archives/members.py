"""What an archive lists, and the errors of archives and their members."""

from __future__ import annotations

import os
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from tensordb.core import limits
from tensordb.core.errors import FormatError, Place
from tensordb.core.text import printable
from tensordb.io.storage import AnyPath

COPY_AGAIN = "Copy or download the archive again"
WITHOUT_LINKS = "Unpack the archive, or pack it again with the files in place of the links"


class Kind(IntEnum):
    STORED = 0
    DEFLATED = 1
    FOLDER = 2
    LINK = 3
    """A symbolic or a hard link, a pipe or a device."""
    ENCRYPTED = 4
    UNSUPPORTED = 5


class Member(NamedTuple):
    name: bytes
    kind: int
    offset: int
    """Of the data in a tar, and of the header in front of the data in a zip."""
    size: int
    packed_size: int = 0
    crc: int = 0
    name_crc: int = 0
    """A zip has each name twice, which is all that shows a damaged one."""


class MemberError(FormatError, OSError):
    """One member that cannot be read. Formats treat it as they do any unreadable file."""

    @property
    def strerror(self) -> str:  # type: ignore[override]
        return self.cause


def unreadable(kind: int, place: Place) -> MemberError:
    """The error for a member that is not a plain file."""
    if kind == Kind.LINK:
        cause, hint = "this is a link, and links in an archive are not followed", WITHOUT_LINKS
    elif kind == Kind.ENCRYPTED:
        cause, hint = "this member is encrypted", "Unpack the archive with its password"
    else:
        cause = "this member is sparse, or is compressed with another method than deflate"
        hint = "Unpack the archive"
    return MemberError(cause, place=place, hint=hint, kind="unsupported")


def damaged_archive(path: AnyPath, detail: str) -> FormatError:
    cause = f"the archive is truncated or damaged: {detail}"
    return FormatError(cause, place=Path(path), hint=COPY_AGAIN)


def shown(name: bytes) -> str:
    return printable(os.fsdecode(name[:300]))


def check_expansion(unpacked: int, packed: int, path: AnyPath) -> None:
    """A small archive may expand by any factor, as one of empty masks does."""
    if unpacked > limits.DECOMPRESSED_BYTES.default:
        limits.EXPANSION.check(-(-unpacked // max(packed, 1)), Path(path))
