"""What `torch.save` writes: a pickle, with its storages after it or beside it in a zip archive.

A tensor in an ordinary pickle holds its storage as such a file, in the older of the two layouts.
"""

from __future__ import annotations

import io
import re
from collections.abc import Callable
from typing import Any

from tensordb.codecs.pickles import tensors
from tensordb.codecs.pickles.makers import Mention, Parts
from tensordb.codecs.pickles.opcodes import Input
from tensordb.codecs.pickles.stored import Stored
from tensordb.codecs.pickles.syntax import Declined, Name, Parser
from tensordb.codecs.plain_data import text_of

FindStorage = Callable[[str, str], tensors.Storage]
"""Gives the storage of this key and class."""

_OLD_MAGIC = re.compile(rb"\x80.(?:\x95.{8})?\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19\.", re.DOTALL)
_ZIP = re.compile(rb"PK\x03\x04.{26}([^\0]{0,255}?/)data\.pkl", re.DOTALL)
# The magic number, a version, and facts about the machine.
_LEADING_PICKLES = 3
_LONGEST_HEADER = 1024
_COUNT_BYTES = 8


def is_saved_by_torch(data: bytes) -> bool:
    return bool(_OLD_MAGIC.match(data) or _ZIP.match(data))


def parse_saved(data: bytes) -> tuple[Any, FindStorage]:
    """The tree of the saved value, and the way to its storages."""
    if archive := _ZIP.match(data):
        return _parse_archive(data, archive[1].decode())
    return _parse_old(data, data)[1:]


def persistent(find: FindStorage, parts: Parts) -> tensors.Storage:
    return find(*_key_and_kind(parts.arguments[0]))


def embedded_storage(parts: Parts) -> tensors.Storage:
    [data] = parts.arguments
    if not isinstance(data, bytes | Stored):
        raise TypeError("a storage has no bytes")
    parser, _, find = _parse_old(bytes(data[:_LONGEST_HEADER]), data)
    [only] = parser.persistent_ids
    return find(*_key_and_kind(only))


def _key_and_kind(persistent_id: Any) -> tuple[str, str]:
    match persistent_id:
        case ("storage" | b"storage", Name(kind) | Mention(name=kind), key, _, _, *view):
            if not any(view):  # Only before torch 0.4 could a storage be a part of another.
                return text_of(key), kind
    raise Declined("refers to an object outside it")


def _parse_old(head: bytes, data: bytes | Stored) -> tuple[Parser, Any, FindStorage]:
    """`head` has at least the pickles of `data`. Each storage follows its number of elements."""
    source = Input(io.BytesIO(head))
    parser = Parser(source)
    *_, tree, keys = (parser.parse() for _ in range(_LEADING_PICKLES + 2))
    kinds = dict(map(_key_and_kind, parser.persistent_ids))
    start, found = source.stream.tell(), {}
    for key in map(text_of, keys):
        count = int.from_bytes(bytes(data[start : start + _COUNT_BYTES]), "little")
        start += _COUNT_BYTES
        stop = start + count * tensors.item_bytes(kinds[key])
        if stop > len(data):
            raise ValueError("a storage ends early")
        found[key], start = data[start:stop], stop
    return parser, tree, lambda key, kind: tensors.storage_of(kind, found[key])


def _parse_archive(data: bytes, folder: str) -> tuple[Any, FindStorage]:
    import zipfile

    try:
        archive = zipfile.ZipFile(io.BytesIO(data))
        members = archive.infolist()
        # Members that are stored and do not overlap take no more memory than the archive.
        if any(m.compress_type for m in members) or sum(m.file_size for m in members) > len(data):
            raise Declined("lies in a compressed archive")
        files = {m.filename.removeprefix(folder): archive.read(m) for m in members}
    except (zipfile.BadZipFile, EOFError, RuntimeError) as error:
        raise ValueError(error) from None
    if files.get("byteorder", b"little") != b"little":
        raise Declined("holds big-endian tensors")
    tree = Parser(Input(io.BytesIO(files["data.pkl"]))).parse()
    return tree, lambda key, kind: tensors.storage_of(kind, files[f"data/{key}"])
