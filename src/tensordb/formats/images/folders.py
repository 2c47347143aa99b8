"""Finding the pictures in a flat folder, or in one with a subfolder for each class."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from tensordb.codecs import pictures
from tensordb.core import limits
from tensordb.core.errors import UsageError, notify
from tensordb.core.text import listed, natural_order, pluralize
from tensordb.formats.images.source import PathList, PictureSource
from tensordb.formats.images.subfolders import refuse_false_classes
from tensordb.formats.registry import file_formats
from tensordb.io import storage
from tensordb.io.globs import may_be_folder, require_target
from tensordb.io.probe import Probe, is_clutter

_TRAINING = re.compile(r"train(ing)?[-_]?(\d*|set|data|images)", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"(test(ing)?|val(id(ation)?)?|eval)[-_]?(\d*|set|data|images)", re.IGNORECASE
)
_TABLES = (".csv", ".tsv", ".jsonl", ".ndjson")
_NEIGHBOURS_PROBED = 32


def is_picture_name(name: str) -> bool:
    stem, _, extension = name.rpartition(".")
    return bool(stem) and extension.lower() in pictures.EXTENSIONS


def is_picture_folder(path: Path) -> bool:
    """Whether pictures lie in `path` or its subfolders, with no other dataset beside them."""
    loose, classes, others = False, 0, []
    for entry in _visible(path):
        if _is_picture(entry):
            loose = True
        elif entry.is_dir() and any(map(_is_picture, _visible(entry.path))):
            classes += 1
        else:
            others.append(entry.name)
    if not loose and not classes:
        return bool(_splits(path, others))
    # One folder of pictures beside a table is what the table describes, not a class.
    if not loose and classes == 1 and any(name.lower().endswith(_TABLES) for name in others):
        return False
    return not any(_is_other_dataset(path / name) for name in sorted(others)[:_NEIGHBOURS_PROBED])


def open_folder(path: Path, known_classes: Sequence[str] = ()) -> PictureSource:
    """Open a flat folder or class folders. One named in `known_classes` is always a class."""
    top = _Listing(path)
    if splits := _splits(path, [name for name in top.folders if name not in known_classes]):
        raise UsageError(
            f"it holds both a training and a test split ({listed(splits)})",
            place=path,
            hint=f"Name one, as in {path / splits[0]}, or give a glob such as '{path}/*'",
        )
    # MindSpore and torchvision number the folders in code point order, the empty ones too.
    classes = sorted(top.folders, key=os.fsencode)
    paths, sizes, skipped = PathList(), [], _Skipped()
    for name in classes:
        before = len(paths)
        paths.extend(_walk(path, name, skipped))
        sizes.append(len(paths) - before)
    skipped.add("", top.others)
    # Skip the minority: a cover picture beside classes, or thumbnails below a flat folder.
    if len(paths) and len(paths) >= len(top.pictures):
        if set(known_classes).isdisjoint(classes):
            refuse_false_classes(path, classes, lambda name: _walk(path, name, _Skipped()))
        skipped.add("", top.pictures)
        labels = np.repeat(np.arange(len(classes), dtype=np.int32), sizes)
        # Names that are not UTF-8 must stay distinct, as labels are matched by name.
        names = [os.fsencode(name).decode(errors="backslashreplace") for name in classes]
        facts: dict[str, object] = {"layout": "class folders", "classes": names}
        if top.hidden_folders:
            notify(
                f"{path}: {listed(sorted(top.hidden_folders))} is not a class here, but "
                "MindSpore's ImageFolderDataset would give it a number"
            )
    else:
        skipped.add("", paths)
        paths, labels, facts = PathList(top.pictures), None, {"layout": "flat folder"}
    if skipped.count:
        notify(f"{path}: skipped {pluralize(skipped.count, 'file')}, such as {skipped.example!r}")
    return PictureSource(path, path, paths, labels, **facts, skipped_files=skipped.count)


class _Listing:
    """One folder's names by kind, the pictures and folders in natural order."""

    def __init__(self, folder: Path) -> None:
        self.pictures: list[str] = []
        self.folders: list[str] = []
        self.hidden_folders: list[str] = []
        self.others: list[str] = []
        for entry in storage.entries(folder):
            if is_clutter(entry.name):
                if entry.is_dir():
                    self.hidden_folders.append(entry.name)
            elif _is_picture(entry):
                self.pictures.append(entry.name)
            elif entry.is_dir():
                self.folders.append(entry.name)
            else:
                if entry.is_symlink() and may_be_folder(entry.name):
                    require_target(entry.path)  # Losing a class would shift the labels.
                self.others.append(entry.name)
        for names in (self.pictures, self.folders, self.others):
            names.sort(key=natural_order)


class _Skipped:
    """Counts the files that are not rows, and remembers the first."""

    count, example = 0, ""

    def add(self, prefix: str, names: list[str] | PathList) -> None:
        if len(names) and not self.count:
            self.example = prefix + names[0]
        self.count += len(names)


def _walk(root: Path, folder: str, skipped: _Skipped, above: tuple[str, ...] = ()) -> Iterator[str]:
    """The pictures in `folder` and below it, as paths from `root`."""
    real = os.path.realpath(root / folder)
    if any(f"{parent}/".startswith(f"{real}/") for parent in above or [os.path.realpath(root)]):
        return  # A link that leads back up.
    limits.NESTING.check(len(above), root / folder)
    listing = _Listing(root / folder)
    skipped.add(f"{folder}/", listing.others)
    yield from (f"{folder}/{name}" for name in listing.pictures)
    for name in listing.folders:
        yield from _walk(root, f"{folder}/{name}", skipped, (*above, real))


def _splits(path: Path, names: list[str]) -> list[str]:
    """The subfolders that are a training and a held-out set of pictures, if there are both."""
    training, held_out = (
        [name for name in names if pattern.fullmatch(name) and _has_pictures(path / name, 2)]
        for pattern in (_TRAINING, _HELD_OUT)
    )
    return sorted(training) + sorted(held_out) if training and held_out else []


def _has_pictures(folder: Path | str, depth: int) -> bool:
    return any(
        _is_picture(entry)
        or (depth > 1 and entry.is_dir() and _has_pictures(entry.path, depth - 1))
        for entry in _visible(folder)
    )


def _is_other_dataset(path: Path) -> bool:
    """Whether another format detects `path`. Text and annotations never count."""
    if not (storage.is_dir(path) or storage.is_file(path)):
        return False
    probe = Probe(path)
    others = (
        format
        for format in file_formats()
        if format.name != "images" and not (format.is_text or format.named_only)
    )
    try:
        return any(format.detect(probe) for format in others)
    except PermissionError:
        return False


def _is_picture(entry: storage.Entry) -> bool:
    # A dangling link stays a row, so that its loss is reported.
    return is_picture_name(entry.name) and not entry.is_dir()


def _visible(folder: Path | str) -> Iterator[storage.Entry]:
    """List a folder lazily, since a look at a huge one mostly ends at its first entry."""
    with suppress(NotADirectoryError, PermissionError):
        yield from (entry for entry in storage.entries(folder) if not is_clutter(entry.name))
