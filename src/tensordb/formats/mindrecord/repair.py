"""Making a set whose data is sound fit for MindSpore again. Each file is replaced atomically."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from tensordb.core.errors import OutputError, UsageError, notify
from tensordb.core.source import Source
from tensordb.formats.files import opened, replacing, write_all
from tensordb.formats.mindrecord import header, layout
from tensordb.formats.mindrecord.audit import DisagreementError, index_faults, wanted_addresses
from tensordb.formats.mindrecord.detection import index_of
from tensordb.formats.mindrecord.header import SetHeader
from tensordb.formats.mindrecord.index import write_index
from tensordb.formats.mindrecord.shards import Shard
from tensordb.formats.mindrecord.source import MindRecordSource


def repair(source: Source) -> list[Path]:
    if not isinstance(source, MindRecordSource):
        raise UsageError(
            "there is no index here that can be rebuilt",
            place=source.path,
            cure="Use --repair-index on an unencrypted MindRecord, with the native engine",
        )
    changed = []
    try:
        for shard, addresses in zip(source.shards, wanted_addresses(source.shards), strict=True):
            if faults := list(index_faults(source.header, shard)):
                for fault in (f for f in faults if isinstance(f, DisagreementError)):
                    notify(f"{fault.place}: {fault.cause}. The data is taken to be right")
                changed.append(_rebuild_index(source.header, shard))
            if header.read_header(shard.path).addresses != addresses:
                changed.append(_readdress(source.header, shard, addresses))
    except (PermissionError, IsADirectoryError) as error:
        raise OutputError(
            f"cannot repair it: {error.strerror}",
            place=source.path,
            cure="Copy the set to a folder that you may write to",
        ) from error
    return changed


def _rebuild_index(common: SetHeader, shard: Shard) -> Path:
    index = index_of(shard.path)
    with replacing(index, index.parent) as new:
        write_index(new, shard.path.name, shard, common.fields, common.index_fields)
        with opened(new) as descriptor:
            os.fsync(descriptor)
    return index


def _readdress(common: SetHeader, shard: Shard, addresses: Sequence[str]) -> Path:
    """Through a copy: a header that was torn in place would lose the whole shard."""
    document, _ = header.read_document(shard.path)
    front = header.to_bytes({**document, "shard_addresses": addresses})
    if len(front) > common.geometry.header_size:
        raise OutputError(
            "its header has no room for the new names of the shards",
            place=shard.path,
            cure="Give the files shorter names, or write the set anew with tensordb convert",
        )
    with replacing(shard.path, shard.path.parent) as new:
        layout.copy_pages(shard.path, shard.groups, new, common.geometry)
        with opened(new, os.O_WRONLY) as descriptor:
            write_all(descriptor, front, 0)
            os.fsync(descriptor)
    return shard.path
