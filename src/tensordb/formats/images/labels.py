"""Storing written labels: as class folders where those read back right, or else in a list."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tensordb.formats.base.naming import is_plain_name
from tensordb.io.probe import is_clutter

LIST_NAME = "labels.txt"

_MOST_EMPTY_CLASSES = 10_000


def class_folders(classes: Sequence[str] | None) -> dict[int, str]:
    """The folder of each label, if all the class names can be folders on any file system."""
    names = classes or ()
    plain = all(is_plain_name(n) and not is_clutter(n) and n != LIST_NAME for n in names)
    distinct = len({name.casefold() for name in names}) == len(names)
    return dict(enumerate(names)) if plain and distinct else {}


def journal_line(folder: str, name: str, label: int) -> bytes:
    """Record one picture. Without a `folder` from its key or class, its label names the folder."""
    return f"{folder}\t{name}\t{label}\n".encode()


def settle(root: Path, journals: Sequence[Path], folders: Mapping[int, str]) -> bool:
    """Make the folders under `root` give the labels, or write a list file and return False.

    `folders` are those of `class_folders`.
    """
    if _add_empty_classes(root, journals, folders):
        return True
    if _number_folders(root, journals) or _named_folders_agree(journals):
        return True
    with (root / LIST_NAME).open("w", encoding="utf-8") as file:
        for folder, name, label in _entries(journals):
            file.write(f"{folder or label}/{name} {label}\n")
    return False


def _add_empty_classes(root: Path, journals: Sequence[Path], folders: Mapping[int, str]) -> bool:
    """If the class names give the labels, a class without rows needs its folder too."""
    names = list(folders.values())
    if not names or names != sorted(names, key=os.fsencode):
        return False
    entries = _entries(journals)
    if any(folder.partition("/")[0] != folders.get(label) for folder, _, label in entries):
        return False
    for name in names:
        (root / name).mkdir(exist_ok=True)
    return True


def _number_folders(root: Path, journals: Sequence[Path]) -> bool:
    """If labels named every folder, pad the names and fill the gaps, so that they sort right."""
    used = set()
    for folder, _, label in _entries(journals):
        if folder or label < 0:
            return False
        used.add(label)
    classes = max(used, default=-1) + 1
    if classes - len(used) > _MOST_EMPTY_CLASSES:
        return False
    for label in range(classes):
        plain, padded = root / str(label), root / str(label).zfill(len(str(classes - 1)))
        if plain != padded and plain.exists():
            plain.rename(padded)
        padded.mkdir(exist_ok=True)
    return True


def _named_folders_agree(journals: Sequence[Path]) -> bool:
    labels: dict[str, int] = {}
    for folder, _, label in _entries(journals):
        if labels.setdefault(folder.partition("/")[0] or str(label), label) != label:
            return False
    return [labels[name] for name in sorted(labels)] == list(range(len(labels)))


def _entries(journals: Sequence[Path]) -> Iterator[tuple[str, str, int]]:
    for journal in journals:
        with journal.open(encoding="utf-8") as lines:
            for line in lines:
                folder, name, label = line.split("\t")
                yield folder, name, int(label)
