"""The names of a shard's members: a sample's key, a dot, and an extension."""

from __future__ import annotations

import re
from urllib.parse import quote, unquote

MANIFEST = b"__tensordb__"
"""The first member of a shard that tensordb wrote. The webdataset package skips such names."""
LAST_MEMBER = b"__tensordb_end__"
NO_VALUES = "__empty__"
"""The extension of the empty member that keeps a row whose values are all missing."""
DECODED = ("cls", "txt", "json", "npy")

_METADATA = re.compile(rb"__[^/]*__(\Z|/)|(.*/)?(\.|__MACOSX/.*)[^/]*\Z", re.DOTALL)
# A dot in the last part would end the key. The rest would hide a member, or unpack it elsewhere.
_UNSAFE = re.compile(
    r"[%\\\x00-\x1f\ud800-\udfff]|\.(?=[^/]*\Z)|(?<![^/])(\.(?=\./)|_(?=_))|\A/|/\Z"
)
_ROW_MARK = "%_"


def split_name(name: bytes) -> tuple[bytes, bytes] | None:
    """The key and the extension, which may be empty. None for metadata and hidden files."""
    start = name.rfind(b"/") + 1
    dot = name.find(b".", start)
    if (dot == start or b"__" in name) and _METADATA.match(name):
        return None
    return (name, b"") if dot < 0 else (name[:dot], name[dot + 1 :].lower())


def last_part(extension: str) -> str:
    """What says how a member is encoded: ``png`` in ``left.png``."""
    return extension.rpartition(".")[2]


def escape_key(key: str) -> str:
    return _UNSAFE.sub(_escaped, key)


def _escaped(match: re.Match[str]) -> str:
    character = match[0]
    return f"%{ord(character):02X}" if character.isascii() else quote(character, errors="replace")


def distinct_key(escaped: str, row: int) -> str:
    """For an empty key, and for one that would merge its row into the row before."""
    return f"{escaped}{_ROW_MARK}{row}"


def unescape_key(escaped: str) -> str:
    return unquote(escaped.partition(_ROW_MARK)[0])
