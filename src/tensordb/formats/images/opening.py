"""Telling which layout a picture dataset has, opening it, and finding its files."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from tensordb.codecs import pictures
from tensordb.core.errors import TensorDBError, notify, without_notes
from tensordb.core.text import pluralize
from tensordb.formats.images import folders, lists
from tensordb.formats.images.labels import LIST_NAME
from tensordb.formats.images.source import PathList, PictureSource
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.archives.paths import has_archive_name
from tensordb.io.probe import Probe


def holds_pictures(probe: Probe) -> bool:
    """Whether a path is a picture, a folder of pictures or a list of them."""
    if probe.is_dir:
        return folders.is_picture_folder(probe.path)
    is_named = folders.is_picture_name(probe.path.name)
    return is_named or pictures.sniff(probe.head) is not None or lists.is_list(probe)


def open_pictures(path: Path, options: ReadOptions) -> Source:
    """Open a folder, a single picture or a list file."""
    if storage.is_dir(path):
        return folders.open_folder(path, options.classes)
    if _is_picture(path):
        return PictureSource(path, path.parent, PathList([path.name]), None, layout="file")
    return lists.ListSource(path)


def open_files(paths: Sequence[Path], options: ReadOptions) -> list[Source]:
    """Make one source of many picture files, in the order given, or one for each list file."""
    if all(map(has_archive_name, paths)):
        return []
    if not _is_picture(paths[0]) and lists.is_list(Probe(paths[0])):
        return [open_pictures(path, options) for path in paths]
    # A glob also catches notes and the like; only files without a picture's name are looked into.
    names = [os.path.abspath(path) for path in paths if _is_picture(path)]
    root = os.path.commonpath(list({os.path.dirname(name) for name in names} or {os.getcwd()}))
    shown = Path(root if paths[0].is_absolute() else os.path.relpath(root))
    if skipped := len(paths) - len(names):
        notify(f"{shown}: skipped {pluralize(skipped, 'file')} of another kind than pictures")
    start = len(os.path.join(root, ""))
    relative = PathList(name[start:] for name in names)
    return [PictureSource(shown, shown, relative, None, layout="files", skipped_files=skipped)]


def _is_picture(path: Path) -> bool:
    return folders.is_picture_name(path.name) or pictures.sniff(Probe(path).head) is not None


def picture_files(folder: Path) -> Iterator[Path]:
    """The pictures of a flat folder or of class folders, with those folders and their label list.

    Pictures further down are left out, as a folder of several datasets looks just like that.
    """
    if not storage.is_dir(folder):
        return
    yield folder
    yield from (Path(entry.path) for entry in Probe(folder).entries if entry.is_dir())
    if storage.is_file(folder / LIST_NAME) and lists.is_list(Probe(folder / LIST_NAME)):
        yield folder / LIST_NAME
    pictures: list[Path] = []
    with suppress(TensorDBError), without_notes():
        pictures += folders.open_folder(folder).files()
    yield from (picture for picture in pictures if folder in picture.parents[:2])
