"""Writing shards: a manifest, a member for each value, and a member that marks the end."""

from __future__ import annotations

import json
import tarfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from tensordb.codecs import npy
from tensordb.codecs.json_values import json_rows, json_text
from tensordb.codecs.pictures.kinds import sniff
from tensordb.core.arrays import Buffer, raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, TensorDBError
from tensordb.core.rows import nest
from tensordb.core.schema import KEY, Column
from tensordb.formats.base.sharded_sink import ShardedSink
from tensordb.formats.contract import Format
from tensordb.formats.manifest import Manifest
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Stage, State, Writer
from tensordb.formats.webdataset import naming
from tensordb.formats.webdataset.layout import PICTURE, Field, Layout
from tensordb.io import storage
from tensordb.io.append_log import AppendLog
from tensordb.io.archives.tars import BLOCK, TarWalk

_APPENDED_BYTES = 1 << 20
_BLANK = tarfile.TarInfo("").tobuf(tarfile.GNU_FORMAT)
_BLANK_CHECKSUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:135])
_npy_header = lru_cache(maxsize=256)(npy.write_header)

_Content = tuple[str, bytes] | None
"""A member's extension and bytes, or None for a missing value."""


class _Samples(NamedTuple):
    keys: list[str | None]
    fields: list[list[_Content]]


class TarSink(ShardedSink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec, format: Format, shards: int | None) -> None:
        super().__init__(path, spec, format, shards)
        self._layout = Layout.for_writing(spec.schema, spec.has_keys)

    def stored_fingerprint(self) -> str | None:
        found = {manifest_of(path).get("fingerprint") for path in self.existing()}
        return found.pop() if len(found) == 1 else None

    def footprint(self) -> tuple[int, int]:
        size, files = super().footprint()
        return size + BLOCK * (self.spec.rows or 0), files

    def encode(self, batch: Batch) -> _Samples:
        keys = batch.columns[KEY.name] if self.spec.schema.get(KEY.name) == KEY else batch.row_keys
        escaped: list[str | None] = [None] * len(batch)
        if keys is not None and self._layout.has_keys:
            escaped = list(map(naming.escape_key, keys))
        return _Samples(escaped, [list(_encode(field, batch)) for field in self._layout.fields])

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        log = AppendLog(
            stage.out / self.file_name(part.number), saved.state["bytes"] if saved else 0
        )
        return _TarWriter(log.append, part.start, saved or self._start(log.append))

    def open_stream(self, file: BinaryIO) -> Writer:
        return _TarWriter(file.write, 0, self._start(file.write))

    def _start(self, append: Callable[[Buffer], object]) -> Checkpoint:
        manifest = self._layout.manifest(self.spec.fingerprint, self.spec.history, self.shards)
        data = _member(naming.MANIFEST.decode(), manifest)
        append(data)
        return Checkpoint(0, {"bytes": len(data), "key": ""})


class _TarWriter(Writer):
    def __init__(self, append: Callable[[Buffer], object], start: int, saved: Checkpoint) -> None:
        self._append, self._start = append, start
        self.rows = self._written = saved.rows
        self._size, self._key = saved.state["bytes"], saved.state["key"]

    def write(self, encoded: _Samples) -> None:
        data = bytearray()
        for key, *contents in zip(encoded.keys, *encoded.fields, strict=True):
            row = self._start + self._written
            name = f"{row:09d}" if key is None else key
            if name in ("", self._key):
                name = naming.distinct_key(name, row)
            for extension, content in list(filter(None, contents)) or [(naming.NO_VALUES, b"")]:
                data += _header(f"{name}.{extension}", len(content))
                data += content
                data += bytes(-len(content) % BLOCK)
            self._key, self._written = key, self._written + 1
            if len(data) >= _APPENDED_BYTES:
                self._flush(data)
        self._flush(data)

    def _flush(self, data: bytearray) -> None:
        self._append(data)
        self._size += len(data)
        data.clear()

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self._written, {"bytes": self._size, "key": self._key})

    def finish(self) -> State:
        ending = _ending()
        # GNU tar damages a file that it edits unless the file is made of complete records.
        self._append(ending + bytes(-(self._size + len(ending)) % tarfile.RECORDSIZE))
        return self.checkpoint().state


def manifest_of(path: Path) -> Manifest:
    """The manifest of a shard that is still as tensordb wrote it. Any other file has none."""
    with (
        suppress(OSError, ValueError, RecursionError, TensorDBError),
        storage.open_file(path) as file,
    ):
        size = len(_ending()) + tarfile.RECORDSIZE
        tail = file.read(max(file.size() - size, 0), size)
        if tail.rstrip(b"\0").endswith(_ending().rstrip(b"\0")):
            walk = TarWalk(path, file)
            first = next(iter(walk), None)
            if first is not None and first.name == naming.MANIFEST:
                manifest = json.loads(walk.read(first.offset, min(first.size, file.size())))
                return manifest if isinstance(manifest, dict) else {}
    return {}


def _header(name: str, size: int) -> bytes:
    """As `tarfile` writes it, which takes ten times as long as filling in a usual one."""
    encoded = name.encode()
    if len(encoded) > 100 or size >= 8**11:
        info = tarfile.TarInfo(name)
        info.size = size
        return info.tobuf(tarfile.GNU_FORMAT, "utf-8")
    digits = b"%011o" % size
    checksum = _BLANK_CHECKSUM + sum(encoded) + sum(digits)
    before = encoded.ljust(100, b"\0") + _BLANK[100:124]
    return b"%b%b%b%06o%b" % (before, digits, _BLANK[135:148], checksum, _BLANK[154:])


def _member(name: str, content: bytes) -> bytes:
    return _header(name, len(content)) + content + bytes(-len(content) % BLOCK)


def _ending() -> bytes:
    return _member(naming.LAST_MEMBER.decode(), b"") + bytes(2 * BLOCK)


def _encode(field: Field, batch: Batch) -> Iterator[_Content]:
    column = batch.schema[field.columns[0]]
    values: Any = _documents(field, batch) if field.codec == "json" else batch.columns[column.name]
    for index, value in enumerate(values):
        if value is None:
            yield None
        elif field.codec == PICTURE and (kind := sniff(value)):
            yield field.picture_prefix + kind, value
        elif field.codec == "npy":
            yield field.extension, _npy(column, value)
        elif isinstance(value, bytes):
            yield field.extension, value
        else:
            try:
                yield field.extension, str(value).encode()
            except UnicodeEncodeError as error:
                raise SchemaError(
                    f"the text holds {error.object[error.start]!r}, which is not valid Unicode",
                    place=column.place.within(batch.place_of(index)),
                    hint="Keep such values in a bytes column",
                ) from None


def _documents(field: Field, batch: Batch) -> Iterator[str | None]:
    for row in json_rows(batch.select(field.columns)):
        if field.name in row:
            yield None if row[field.name] is None else json_text(row[field.name])
        else:
            start = len(field.name) + 1
            yield json_text(nest({name[start:]: value for name, value in row.items()}))


def _npy(column: Column, value: Any) -> bytes:
    array = np.asarray(value, column.numpy)
    return _npy_header(column.dtype, array.shape) + raw_bytes(array).data
