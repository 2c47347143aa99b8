"""Writing a MindRecord set: one part a shard, and all headers at commit."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordb.codecs.mindrecord import blobs, scalars
from tensordb.core.batch import Batch
from tensordb.core.errors import TensorDBError, UsageError, notify
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.text import listed
from tensordb.core.values import Values
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.history import history_text
from tensordb.formats.mindrecord import index, page_sizes, shards, widening
from tensordb.formats.mindrecord.format import INDEX_SUFFIX, index_of
from tensordb.formats.mindrecord.header import (
    PACKED_VERSION,
    Fields,
    Header,
    SetHeader,
    classes_to_text,
)
from tensordb.formats.mindrecord.pages import Geometry, end_of
from tensordb.formats.mindrecord.shards import Shard
from tensordb.formats.mindrecord.writer import Encoded, ShardWriter, groups_in
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, equal_parts
from tensordb.io import storage
from tensordb.io.files import opened, replacing, require_kept, write_all

_NOT_IN_A_FILE_NAME = "\\:*?\"<>|`&;'"
_LEAST_ROW_BYTES = 40  # Two framed records and a line of the index.


class MindRecordSink(Sink):
    stores_classes = True

    def __init__(self, path: Path, spec: OutputSpec, options: Sharding) -> None:
        super().__init__(path, spec)
        self.options = options
        shards.require_utf8_name(path)
        name = path.name
        if set(name) & set(_NOT_IN_A_FILE_NAME) or name != name.strip() or not name.isprintable():
            raise UsageError(
                "MindSpore does not accept this file name",
                place=path,
                hint=f"Choose one without {' '.join(_NOT_IN_A_FILE_NAME)} or a space at either end",
            )
        self._names = shards.shard_names(name, options.shards or 1)
        self._schema = widening.stored_schema(spec.schema)
        widening.announce(spec.schema, self._schema)
        fields, classes = Fields.of(self._schema), classes_to_text(self._schema)
        self._header = SetHeader(
            PACKED_VERSION,
            page_sizes.working_geometry(self._schema, classes),
            fields,
            index.choose_fields(fields),
            self._schema.names,
            spec.fingerprint,
            classes,
            history_text(spec.history),
        )

    def existing(self) -> list[Path]:
        return shards.files_in_the_way(self.path, self._names)

    def owned_files(self) -> Iterator[Path]:
        return shards.set_files(self.path, self._names)

    def stored_fingerprint(self) -> str | None:
        try:
            header, members = shards.open_set(self.path.with_name(self._names[0]))
        except (TensorDBError, OSError):
            return None
        is_complete = all(storage.is_file(index_of(shard.path)) for shard in members)
        return header.fingerprint if is_complete else None

    def footprint(self) -> tuple[int, int]:
        row_bytes = _LEAST_ROW_BYTES + sum(map(_least_bytes, self._schema))
        return row_bytes * (self.spec.rows or 0), 2 * len(self._names)

    def encode(self, batch: Batch) -> Encoded:
        values = {column.name: widening.stored_values(batch, column) for column in self._schema}
        fields = self._header.fields
        return Encoded(
            blobs.encode(fields.blobs, values, len(batch)),
            scalars.encode(fields.scalars, values, len(batch)),
            {field.name for field in fields.blobs if _has_empty(field, values[field.name])},
        )

    def plan(self) -> list[Part]:
        return equal_parts(self.spec.rows, self.options.shards)

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> ShardWriter:
        name, header = self._names[part.number], self._header

        def write_index(shard: Shard) -> int:
            with replacing(index_of(stage.out / name), stage.scratch) as target:
                index.write_index(target, name, shard, header.fields, header.index_fields)
                return target.stat().st_size

        return ShardWriter(_pages_file(stage, part.number), header.geometry, saved, write_index)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        headers = [
            Header(self._header, self._names, number, groups_in(part.state))
            for number, part in enumerate(parts)
        ]
        geometry = page_sizes.settle(headers)
        for header in headers:
            target = stage.out / self._names[header.number]
            require_kept(index_of(target), parts[header.number].state["index_bytes"])
            if not target.exists():
                _finish_shard(_pages_file(stage, header.number), header, geometry, target)
        if empty := sorted({name for part in parts for name in part.state["empty"]}):
            notify(
                f"{self.path}: there are empty values in {listed(empty)}. tensordb and MindSpore's "
                "FileReader read them correctly, but MindDataset returns garbage for them"
            )
        return [name + INDEX_SUFFIX for name in self._names] + self._names[::-1]


def _pages_file(stage: Stage, number: int) -> Path:
    return stage.scratch / f"pages-{number}"


def _finish_shard(pages: Path, written: Header, geometry: Geometry, target: Path) -> None:
    """Turn a part's pages into a shard. Until `target` appears, this can be done again."""
    require_kept(pages, end_of(written.groups))
    header = page_sizes.with_geometry(written, geometry)
    finished = pages
    if header.groups != written.groups:
        finished = pages.with_suffix(".relaid")
        page_sizes.copy_pages(pages, written.groups, finished, geometry)
    front = header.to_bytes()
    with opened(finished, os.O_WRONLY) as descriptor:
        write_all(descriptor, front, 0)
        os.ftruncate(descriptor, max(len(front), end_of(header.groups)))
    os.replace(finished, target)
    pages.unlink(missing_ok=True)


def _least_bytes(column: Column) -> int:
    if column.nbytes is None:
        return 0
    return math.prod(column.shape) if column.is_integer else column.nbytes


def _has_empty(field: Column, values: Values) -> bool:
    if isinstance(values, Ragged):
        return not values.sizes.all()
    return not field.numeric and not all(values)
