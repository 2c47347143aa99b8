"""Expanding a glob into paths.

The standard library's `glob` skips folders that it cannot read and follows links in circles. Here
the first would lose rows and the second would repeat them, so the walk is our own.
"""

from __future__ import annotations

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordb.core.errors import MissingError, notify, reading
from tensordb.core.location import Location
from tensordb.core.text import natural_order
from tensordb.core.urls import as_safe_path
from tensordb.io import storage
from tensordb.io.archives.opening import below_top_folder
from tensordb.io.archives.paths import has_archive_name
from tensordb.io.files import is_taken

# At the top of every ext4 volume, and readable only by root.
_RECOVERY_FOLDER = "lost+found"
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")


def expand_pattern(pattern: str) -> list[Path]:
    """The existing paths that a path or a glob names, in natural order. There may be none.

    A name that exists as it is written, such as ``run[1]``, is not taken for a glob. A folder that
    cannot be searched and a broken link among the matches are errors. So is a missing one of the
    paths that braces list, as in ``train-{000..009}.tar`` or ``{train,val}.tar``.
    """
    if matches := _expand_glob(pattern):
        return matches
    if braces := _BRACES.search(pattern):
        return [path for each in _alternatives(braces) for path in _expand_required(each)]
    inner = below_top_folder(as_path(pattern))
    return [] if inner is None else _expand_glob(str(inner))


def _alternatives(braces: re.Match[str]) -> Iterator[str]:
    first, last, words = braces.groups()
    before, after = braces.string[: braces.start()], braces.string[braces.end() :]
    if words:
        return (before + word + after for word in words.split(","))
    is_padded = any(end.startswith("0") and end != "0" for end in (first, last))
    width = max(len(first), len(last)) if is_padded else 1
    step = 1 if int(first) <= int(last) else -1
    return (f"{before}{n:0{width}}{after}" for n in range(int(first), int(last) + step, step))


def _expand_required(pattern: str) -> list[Path]:
    if paths := expand_pattern(pattern):
        return paths
    raise MissingError(
        "the braces name this file, but it is not there",
        place=Location.of(pattern),
        hint="Check the path, and the first and the last number",
    )


def _expand_glob(pattern: str) -> list[Path]:
    path = as_path(pattern)
    if not pattern or storage.exists(path):
        return [path] if pattern else []
    with reading(Location.of(pattern)):
        parts = path.parts[1:] if path.anchor else path.parts
        matches = [Path(m) for m in sorted(set(_match(path.anchor, parts)), key=natural_order)]
        for match in matches:
            require_target(match)
    if "**" not in pattern:
        return (
            [match for match in matches if storage.is_dir(match)] if pattern[-1] == "/" else matches
        )
    _mention_repeated_folder(matches)
    if not path.name.strip("*"):
        return [match for match in matches if not storage.is_dir(match)]
    # Reading a folder as well as the matches inside it would repeat their rows.
    above = {
        folder for parent in {m.parent for m in matches} for folder in (parent, *parent.parents)
    }
    return [match for match in matches if match not in above]


def as_path(pattern: str) -> Path:
    """A shell leaves ``~/`` alone inside the quotes that a glob needs."""
    return Path(pattern).expanduser() if pattern.startswith("~/") else Path(as_safe_path(pattern))


def require_target(path: Path | str) -> None:
    """Raise if `path` is a link that leads nowhere, or that lies in an archive."""
    storage.storage_of(path).require_target(path)


def may_be_folder(name: str) -> bool:
    """Whether a name lacks a file extension. Nothing else tells what a broken link once was."""
    return not os.path.splitext(name)[1][1:2].isalpha()


def _mention_repeated_folder(matches: Sequence[Path]) -> None:
    """``**`` goes through a link such as ``latest`` as well as through the folder behind it."""
    first_names: dict[str, Path] = {}
    for folder in dict.fromkeys(match.parent for match in matches):
        first = first_names.setdefault(os.path.realpath(folder), folder)
        if first != folder:
            notify(f"{first} and {folder} are the same folder, so its files are matched twice")
            return


def _match(folder: str, parts: Sequence[str]) -> Iterator[str]:
    part, *rest = parts
    if part == "**":
        for below in _folders_from(folder, ()):
            yield from _match(below, rest or ["*"])
        return
    for name in _names_matching(folder, part):
        path = os.path.join(folder, name)
        if not rest:
            yield path
        # A pattern leads into an archive only where it names one, as ``*.zip/*.jpg`` does.
        elif _is_folder(f"{path}/" if has_archive_name(part) else path):
            yield from _match(path, rest)


def _names_matching(folder: str, part: str) -> list[str]:
    if "*" not in part and _exists(os.path.join(folder, part)):
        return [part]
    if not glob.has_magic(part):
        return []
    names = [name for name in storage.names(folder or ".") if part[0] == "." or _is_visible(name)]
    # Brackets that match nothing as a set of characters may be part of the names.
    return fnmatch.filter(names, part) or fnmatch.filter(names, part.replace("[", "[[]"))


def _folders_from(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """`folder` and all visible folders below it. `above` has the real paths that led to it."""
    real = os.path.realpath(folder)
    if any(Path(visited).is_relative_to(real) for visited in above):
        return  # A link that leads back up.
    yield folder
    names = [e.name for e in storage.entries(folder or ".") if e.is_symlink() or e.is_dir()]
    for name in filter(_is_visible, names):
        if _is_folder(path := os.path.join(folder, name)):
            yield from _folders_from(path, (*above, real))


def _is_folder(path: str) -> bool:
    if may_be_folder(path):
        require_target(path)
    return storage.is_dir(path)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name != _RECOVERY_FOLDER


def _exists(path: str) -> bool:
    """Whether even a broken link is there. A folder that may not be searched is an error."""
    return storage.is_file(path) or is_taken(path)
