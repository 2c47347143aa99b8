"""Writing Arrow streams, and Feather files, which are streams with an index at the end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from tensordb.core.errors import SchemaError
from tensordb.core.interop.arrow import plain_list
from tensordb.formats.arrow.format import FILE_SUFFIXES
from tensordb.formats.base.arrow.columns import METADATA_KEY, changed, column_at
from tensordb.formats.base.arrow.meanings import dictionaries_in
from tensordb.formats.base.arrow.source import gist
from tensordb.formats.base.arrow.writer import TableSink, TableWriter

# Other programs copy a schema's metadata along with a table, but not that of its record batches.
_BATCH_MARK = {METADATA_KEY: b""}


class ArrowSink(TableSink):
    def footprint(self) -> tuple[int, int]:
        return 0, self.shards or 1  # A bool takes one bit.

    def writer(self, target: Path | BinaryIO, spare: Path | None) -> TableWriter:
        is_file = self.path.suffix.lower() in FILE_SUFFIXES
        return (_FileWriter if is_file else _StreamWriter)(target, spare, self)


class _StreamWriter(TableWriter):
    group_bytes = 8 << 20

    def start(self, file: Any, arrow_schema: Any) -> Any:
        return pa.ipc.new_stream(file, arrow_schema)

    def write_group(self, writer: Any, group: Any) -> None:
        for batch in group.to_batches():
            writer.write_batch(batch, custom_metadata=_BATCH_MARK)

    def groups_in(self, file: Any) -> Iterator[Any]:
        yield from pa.ipc.open_stream(file)


class _FileWriter(_StreamWriter):
    def start(self, file: Any, arrow_schema: Any) -> Any:
        options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=True)
        return pa.ipc.new_file(file, arrow_schema, options=options)

    def write_group(self, writer: Any, group: Any) -> None:
        """A file cannot replace a dictionary, so later batches must start with its categories."""
        try:
            super().write_group(writer, group)
        except pa.ArrowInvalid as error:  # pyarrow cannot extend a dictionary that is empty.
            raise SchemaError(
                f"a Feather file cannot hold these categories ({gist(error)})",
                hint="Write an .arrow file instead",
            ) from None
        for name, array in zip(group.column_names, group.columns, strict=True):
            for place, dictionary in dictionaries_in(name, array.chunk(0)):
                logical = getattr(column_at(self.schema, place), "logical", None)
                if logical and len(dictionary) > len(logical.categories):
                    longer = {"logical": replace(logical, categories=tuple(plain_list(dictionary)))}
                    column = changed(self.schema[place[0]], place[1:], longer)
                    self.schema = self.schema.with_column(column)

    def groups_in(self, file: Any) -> Iterator[Any]:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
