"""Which entries of a folder are an export's own. The folder may hold anything else besides."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from tensordb.core.errors import OutputError
from tensordb.core.sink import Sink
from tensordb.formats import manifest
from tensordb.formats.bin.folder import is_bin_name
from tensordb.formats.bin.layout import SIDE_FILE
from tensordb.formats.naming import is_plain_name
from tensordb.formats.probe import is_clutter


class ExportFolder(Sink):
    """A sink that publishes `entries` and a manifest inside its path."""

    synced = False
    entries: list[str]

    @classmethod
    def root_of(cls, path: Path) -> Path:
        return path

    def existing(self) -> list[Path]:
        described = manifest.peek_manifest(self.path / manifest.FILE_NAME)
        is_other = described.get("format", "bin") != "bin" or (self.path / "data.mdb").exists()
        if is_other or self.path.is_file():
            raise OutputError(
                "a file or another kind of dataset is there, and an export needs a folder",
                place=self.path,
                cure="Choose another output, or remove this one",
            )
        names = [manifest.FILE_NAME, *_entries_of(self.path), *self.entries]
        paths = (self.path / name for name in dict.fromkeys(names))
        return list(filter(os.path.lexists, paths))

    def owns(self, path: Path) -> bool:
        if path.name == manifest.FILE_NAME:  # One that is damaged is known by its side file.
            described = manifest.peek_manifest(path)
            return described.get("format") == "bin" or (self.path / SIDE_FILE).is_file()
        if path.name == SIDE_FILE:
            return path.is_file()
        if path.is_file():
            return path.suffix == ".npy"
        return _is_bucket(path) or _holds_only(path, _entries_of(self.path).get(path.name))

    def stored_fingerprint(self) -> str | None:
        return manifest.peek_manifest(self.path / manifest.FILE_NAME).get("fingerprint")


def _entries_of(export: Path) -> dict[str, str | None]:
    """What the manifest there lists, each with the suffix of its files if it is a column folder."""
    described = manifest.peek_manifest(export / manifest.FILE_NAME)
    entries: dict[Any, str | None] = {SIDE_FILE: None} if described else {}
    try:
        entries.update(dict.fromkeys(described.get("buckets", ())))
        for column in described.get("columns", ()):
            entries[column.get("npy") or column["folder"]] = Path(column.get("names", "")).suffix
    except (LookupError, TypeError, AttributeError):
        pass  # A damaged manifest vouches for nothing more.
    return {
        name: kind
        for name, kind in entries.items()
        if is_plain_name(str(name)) and name == str(name)
    }


def _is_bucket(path: Path) -> bool:
    own = _entries_of(path)
    return bool(own) and all(
        name == manifest.FILE_NAME
        or is_clutter(name)
        or (name in own and ((path / name).is_file() or _holds_only(path / name, own[name])))
        for name in os.listdir(path)
    )


def _holds_only(folder: Path, suffix: str | None) -> bool:
    if not folder.is_dir():
        return False
    with os.scandir(folder) as entries:
        return all(
            not entry.is_dir()
            and (
                is_bin_name(entry.name)
                or is_clutter(entry.name)
                or Path(entry.name).suffix == suffix
            )
            for entry in entries
        )
