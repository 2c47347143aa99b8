"""Writing a database, or a folder of shards."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.wording import option
from tensordb.formats import manifest
from tensordb.formats.lmdb.dialects.registry import find_dialect
from tensordb.formats.lmdb.format import LmdbOptions
from tensordb.formats.lmdb.names import KeyFormat, shard_name, side_file_of
from tensordb.formats.lmdb.owned import stored_manifest
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, Writer, equal_parts
from tensordb.io import storage
from tensordb.io.files import is_taken


class LmdbSink(Sink):
    """A name that ends in ``.mdb`` makes a single file, and any other a folder."""

    def __init__(self, path: Path, spec: OutputSpec, options: LmdbOptions) -> None:
        super().__init__(path, spec)
        self.options, self._dialect = options, spec.dialect or "tensorprotos"
        packer = find_dialect(self._dialect).packer
        if packer is None:
            raise UsageError(
                f"the {spec.dialect} dialect can be read but not written",
                hint=f"Use {option('--to', 'lmdb')}, or {option('--to', 'lmdb:datum')} for Caffe",
            )
        self._packer = packer(spec, options)
        self.stores_classes = self._packer.has_checksums
        self.reads_back = self._packer.reads_back
        self._keys = KeyFormat(options.key_format or self._packer.key_format)
        # Arrays of anything but these are stored as varints.
        as_bytes = {"float32", "float64", "string", "bytes"}
        arrays = {column.dtype for column in spec.schema if column.shape}
        self.encodes_quickly = options.compact or arrays <= as_bytes
        self._single_file = path.suffix == ".mdb" and options.shards is None
        if self._keys.uses_row_key and not self._packer.has_keys:
            raise UsageError(
                "these rows have no keys", place=option("--key-format"), hint="Use {index} alone"
            )

    def existing(self) -> list[Path]:
        side_file = side_file_of(self.path)
        beside = not storage.is_dir(self.path) and is_taken(side_file)
        return super().existing() + ([side_file] if beside else [])

    def owned_files(self) -> list[Path]:
        side_file = side_file_of(self.path)
        return [side_file] if manifest.peek_manifest(side_file).get("format") == "lmdb" else []

    def stored_fingerprint(self) -> str | None:
        return stored_manifest(self.path).get("fingerprint")

    def plan(self) -> list[Part]:
        return equal_parts(self.spec.rows, self.options.shards)

    def prepare(self, stage: Stage) -> None:
        if self.options.shards is not None:
            (stage.out / self.path.name).mkdir(exist_ok=True)

    def encode(self, batch: Batch) -> tuple[list[bytearray], Any]:
        row_keys = self._packer.row_keys(batch) if self._keys.uses_row_key else None
        return self._packer.pack(batch), row_keys

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        from tensordb.formats.lmdb.writer import LmdbWriter

        path = stage.out / self.path.name
        if self.options.shards is not None:
            path /= shard_name(part.number)
        if saved is None and self._single_file:
            path.unlink(missing_ok=True)
        elif saved is None:
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir()
        describe = partial(self._describe, part.number) if self._packer.has_checksums else None
        return LmdbWriter(path, self._keys, describe, saved)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        path = stage.out / self.path.name
        if self.options.shards is not None:
            fields = {
                "fingerprint": self.spec.fingerprint,
                "dialect": self._dialect,
                "rows": sum(part.rows for part in parts),
                "shards": [part.rows for part in parts],
                "history": self.spec.history,
            }
            described = manifest.dump_manifest("lmdb", {"shards"}, fields, indent=1)
            side_file_of(path).write_bytes(described + b"\n")
        elif self._single_file and side_file_of(path).exists():
            return [side_file_of(path).name, path.name]
        return [path.name]

    def _describe(self, shard: int, rows: int | None) -> bytes:
        fields: manifest.Manifest = {
            "fingerprint": self.spec.fingerprint,
            "finished": rows is not None,
            "rows": rows,
            "shard": shard,
            "key_format": self._keys.text,
            "checksums": True,
            "columns": self.spec.schema.to_json(),
        }
        if self.options.shards is None:
            fields["history"] = self.spec.history
        requires = ["compact"] if self.options.compact else []
        if any(column.fields is not None for column in self.spec.schema):
            requires.append("records")
        return manifest.dump_manifest("lmdb", requires, fields)
