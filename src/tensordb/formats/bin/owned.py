"""Which entries of a folder are an export's own. The folder may hold anything else besides."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensordb.core.arrays import runs_of
from tensordb.core.batch import Batch
from tensordb.core.errors import OutputError, TensorDBError
from tensordb.formats import manifest
from tensordb.formats.base.naming import is_plain_name
from tensordb.formats.bin import for_model
from tensordb.formats.bin.format import SIDE_FILE
from tensordb.formats.bin.placements import Layout
from tensordb.formats.bin.side_file import SideFile, checksums_section
from tensordb.formats.registry import file_formats
from tensordb.formats.sink import Sink, Stage
from tensordb.io import storage
from tensordb.io.files import is_taken
from tensordb.io.probe import Probe


class ExportFolder(Sink):
    """A sink that publishes `entries` and a manifest inside its path."""

    synced = False
    stores_classes = True
    entries: list[str]

    @classmethod
    def root_of(cls, path: Path) -> Path:
        return path

    def as_stored(self, batch: Batch) -> Batch:
        return for_model.converted(batch, self.spec)

    def existing(self) -> list[Path]:
        described = manifest.peek_manifest(self.path / manifest.FILE_NAME)
        is_other = described.get("format", "bin") != "bin" or self._is_other_dataset()
        if is_other or storage.is_file(self.path):
            raise OutputError(
                "a file or another kind of dataset is there, and an export needs a folder",
                place=self.path,
                hint="Choose another output, or remove this one",
            )
        names = [manifest.FILE_NAME, *_entries_of(manifest_of(self.path)), *self.entries]
        paths = (self.path / name for name in dict.fromkeys(names))
        return list(filter(is_taken, paths))

    def _is_other_dataset(self) -> bool:
        """Whether the folder is a dataset in another format that has a manifest."""
        others = (f for f in file_formats(with_plugins=False) if f.has_manifest and f.name != "bin")
        return storage.is_dir(self.path) and any(f.detect(Probe(self.path)) for f in others)

    def owned_files(self) -> Iterator[str | Path]:
        yield from export_files(self.path)
        described = self.path / manifest.FILE_NAME
        if storage.is_file(self.path / SIDE_FILE) and not manifest.peek_manifest(described):
            yield from (described, self.path / SIDE_FILE)  # The manifest is damaged or lost.

    def stored_fingerprint(self) -> str | None:
        return manifest_of(self.path).get("fingerprint")

    def write_manifest(self, stage: Stage, requires: Collection[str], **fields: Any) -> list[str]:
        """Write the manifest, and return the names to publish."""
        fields = {"fingerprint": self.spec.fingerprint, **fields, "history": self.spec.history}
        described = manifest.dump_manifest("bin", requires, fields, indent=1)
        (stage.out / manifest.FILE_NAME).write_bytes(described + b"\n")
        return [*self.entries, manifest.FILE_NAME]


def export_files(export: Path) -> Iterator[str | Path]:
    """The files and folders that the manifest in `export` accounts for."""
    described = manifest_of(export)
    if not described:
        return
    yield export / manifest.FILE_NAME
    yield from (export / name for name in _entries_of(described))
    # A damaged manifest accounts for nothing more.
    with suppress(TensorDBError, OSError), manifest.manifest_errors(export):
        for name in filter(is_plain_name, described.get("buckets", ())):
            if not (export / name).is_symlink():
                yield from export_files(export / name)
        if "buckets" not in described:
            yield from _batch_files(export, described)


def _batch_files(export: Path, described: manifest.Manifest) -> Iterator[str]:
    layout, batches = Layout.from_json(described), manifest.whole_number(described["batches"])
    # Each batch has a checksum in a section, which keeps a damaged count from costing hours.
    batches = min(batches, described["sections"][checksums_section(0)][1] // 4)
    for placement in sorted(layout.folders(), key=lambda placement: placement.names.by_stem):
        folder = os.path.join(export / placement.entry, "")
        by_stem = placement.names.by_stem
        side = SideFile(export / SIDE_FILE, described["sections"], check=True) if by_stem else None
        for files in runs_of(batches):
            yield from map(folder.__add__, layout.stored_names(placement, files, side))


def manifest_of(export: Path) -> manifest.Manifest:
    described = manifest.peek_manifest(export / manifest.FILE_NAME)
    return described if described.get("format") == "bin" else {}


def _entries_of(described: manifest.Manifest) -> list[str]:
    """The names that a manifest lists beside itself."""
    names = []
    with suppress(LookupError, TypeError, AttributeError):
        if "buckets" in described:
            names += described["buckets"]
        elif described:
            names += SIDE_FILE, described.get("info")
            names += (column.get("npy") or column["folder"] for column in described["columns"])
    return [name for name in names if isinstance(name, str) and is_plain_name(name)]
