"""Telling a WebDataset from a tar of class folders, or of some other dataset."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from tensordb.codecs.pictures.kinds import EXTENSIONS
from tensordb.core.errors import FormatError, LimitError
from tensordb.core.text import natural_order
from tensordb.formats.registry import file_formats
from tensordb.formats.webdataset.naming import DECODED, MANIFEST, last_part, split_name
from tensordb.io import storage
from tensordb.io.archives.members import Kind, Member
from tensordb.io.archives.paths import has_archive_name
from tensordb.io.archives.tars import Tar, TarWalk, holds_tar
from tensordb.io.probe import Probe

_TELLING_EXTENSIONS = ("cls", "pyd", "ten", "mp")
_SAMPLES_EXAMINED = 8
_FILES_EXAMINED = 256
_NEIGHBOURS_PROBED = 8
_MOST_INFLATED_BYTES = 64 << 20


def shards_in(folder: Probe) -> list[Path]:
    names = (entry.name for entry in folder.entries if not entry.is_dir())
    tars = (name for name in names if has_archive_name(name) and not name.lower().endswith(".zip"))
    return [folder.path / name for name in sorted(tars, key=natural_order)]


def holds_shards(folder: Probe) -> bool:
    """Whether a folder has shards, and beside them at most smaller files that describe them."""
    shards = shards_in(folder)
    if not shards or any(entry.is_dir() for entry in folder.entries):
        return False
    others = sorted({folder.path / entry.name for entry in folder.entries}.difference(shards))
    if len(shards) > 1:  # img2dataset keeps a table beside each shard, under the same name.
        stems = {shard.stem for shard in shards}
        others = [path for path in others if path.stem not in stems]
    first = Probe(shards[0])
    if not (storage.is_file(first.path) and is_shard(first)):
        return False
    beside = [Probe(path) for path in filter(storage.is_file, others[:_NEIGHBOURS_PROBED])]
    data_formats = [f for f in file_formats() if f.beside_data != "metadata" and not f.named_only]
    if any(format.detect(file) for file in beside for format in data_formats):
        return False
    return all(file.size < first.size * len(shards) for file in beside)


def is_shard(file: Probe) -> bool:
    if not holds_tar(file):
        return False
    if file.unzipped_head.startswith(MANIFEST + b"\0"):
        return True
    samples = _FirstSamples()
    # Opening the file reports any damage, whichever way it is opened.
    with suppress(FormatError, LimitError), Tar(file.path).open() as content:
        samples.examine(TarWalk(file.path, content), file.is_gzip)
    return samples.are_a_shard()


class _FirstSamples:
    def __init__(self) -> None:
        self._samples: list[list[str]] = []
        """The extensions of each."""
        self._lists_folders = self._has_files = self._has_class_folders = False

    def examine(self, members: Iterable[Member], is_gzip: bool) -> None:
        """Look at the first few, and at more only to see whether their folder is one of several."""
        latest, first_folder, files, is_sampled = None, None, 0, False
        for member in members:
            self._lists_folders |= member.kind == Kind.FOLDER
            if member.kind == Kind.FOLDER or not (named := split_name(member.name)):
                continue
            self._has_files = True
            key, extension = named
            if not extension:
                continue
            files += 1
            if last_part(os.fsdecode(extension)) in EXTENSIONS and self._lists_folders:
                folder = key.rpartition(b"/")[0]
                first_folder = folder if first_folder is None else first_folder
                self._has_class_folders |= folder != first_folder
            is_full = key != latest and len(self._samples) == _SAMPLES_EXAMINED
            is_sampled = is_sampled or is_full or files > _FILES_EXAMINED
            if not is_sampled:
                if key != latest:
                    self._samples.append([])
                self._samples[-1].append(os.fsdecode(extension))
                latest = key
                if is_gzip and member.size > _MOST_INFLATED_BYTES:
                    return  # Only inflating all of it would lead to the next header.
            elif first_folder is None or self._has_labels() or not self.are_a_shard():
                return

    def are_a_shard(self) -> bool:
        if not self._samples:
            return not (self._has_files or self._lists_folders)
        if self._has_class_folders and not self._has_labels():
            return False
        return 2 * sum(map(_is_sample, self._samples)) > len(self._samples)

    def _has_labels(self) -> bool:
        return any(last_part(name) == "cls" for sample in self._samples for name in sample)


def _is_sample(extensions: list[str]) -> bool:
    kinds = set(map(last_part, extensions))
    # Names such as cat.1.jpg and cat.2.jpg are two pictures, and not two views of one cat.
    are_numbered = len(kinds) == 1 and all(name[:1].isdigit() for name in extensions)
    is_usual = not kinds.isdisjoint([*DECODED, *EXTENSIONS])
    is_group = len(extensions) > 1 and is_usual and not are_numbered
    return is_group or not kinds.isdisjoint(_TELLING_EXTENSIONS)
