"""Checks that keep a part of a folder from being taken for all of it."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tensordb.core.errors import FormatError, UnsupportedError, notify
from tensordb.core.text import listed, natural_order
from tensordb.formats.base.unrecognised import identify, unrecognised
from tensordb.formats.contract import Format
from tensordb.formats.registry import file_formats, format_named
from tensordb.io import storage
from tensordb.io.archives.opening import archive_suffix
from tensordb.io.globs import may_be_folder, require_target
from tensordb.io.probe import Probe
from tensordb.io.text_files import suffix_of

Detect = Callable[[Probe], Format | None]

_TO_WRITE = "Load it with {} in Python, and pass the arrays to tensordb.write"
# The entries that mark a folder, what it is, and what to do with it.
_FOREIGN_FOLDERS = (
    (("zarr.json",), "a Zarr store", _TO_WRITE.format("zarr")),
    ((".zarray",), "a Zarr store", _TO_WRITE.format("zarr")),
    ((".zgroup",), "a Zarr store", _TO_WRITE.format("zarr")),
    (("_delta_log",), "a Delta Lake table", "Load it with deltalake, and save it as Parquet"),
    (("_versions", "data"), "a Lance dataset", "Load it with lance, and save it as Parquet"),
    (("CURRENT", "LOG"), "a LevelDB or RocksDB database", _TO_WRITE.format("plyvel or rocksdict")),
    (("saved_model.pb",), "a TensorFlow model", "It holds no rows. Name the dataset instead"),
)
_NUMBERED_SHARD = re.compile(r"\d+-of-(\d+)")
_FILES_EXAMINED = 200


def is_zstd(path: Path) -> bool:
    """Beside other data, such a file is taken for a packed copy, as a zip is."""
    return path.suffix.lower() == ".zst"


def refuse_foreign_folder(folder: Path) -> None:
    """Name another library's dataset, whose JSON files would otherwise pass for tables."""
    for markers, what, advice in _FOREIGN_FOLDERS:
        if all(storage.exists(folder / marker) for marker in markers):
            raise UnsupportedError(
                f"this is {what}, which is not supported", place=folder, hint=advice
            )


def refuse_incomplete_folder(folder: Probe) -> None:
    """For a folder that is not a dataset itself: name the missing file that would make it one."""
    for entry in folder.entries:
        if entry.is_symlink() and (may_be_folder(entry.name) or format_named(Path(entry.path))):
            require_target(entry.path)
    for format in file_formats():
        format.check_folder(folder)


def mention_missing_shards(opened: Iterable[Path], fewest: int = 2) -> None:
    """By default, one shard gets no note: it may be a sample of the set."""
    for name, gap in _incomplete_sets(opened, fewest):
        notify(f"{name}: {gap}")


def refuse_missing_shards(parts: Iterable[Path]) -> None:
    for name, gap in _incomplete_sets(parts, 1):
        raise FormatError(
            gap, place=name, hint="Copy the missing shards, or give that glob to read these alone"
        )


def _incomplete_sets(opened: Iterable[Path], fewest: int) -> Iterator[tuple[Path, str]]:
    """Names such as ``train-00002-of-00008`` tell how many shards there should be."""
    sets = Counter(_shard_set(path) for path in opened if _NUMBERED_SHARD.search(path.name))
    for (name, total), count in sets.items():
        if fewest <= count < total:
            beside = filter(_NUMBERED_SHARD.search, storage.names(name.parent))
            present = sum(_shard_set(name.with_name(file)) == (name, total) for file in beside)
            if present < total:
                yield name, f"only {present:,} of the {total:,} shards are there"


def _shard_set(shard: Path) -> tuple[Path, int]:
    """A glob for the set of a numbered shard, and the number of its shards."""
    total = int(_NUMBERED_SHARD.findall(shard.name)[0])
    return shard.with_name(_NUMBERED_SHARD.sub(r"*-of-\1", shard.name, count=1)), total


@dataclass(frozen=True)
class _Unread:
    """A file that holds data, or may do so, and that opening its folder would leave out."""

    name: str
    what: str
    size: int
    certain: bool


def check_rest_of_folder(
    folder: Probe, chosen: Path, format: Format, own: Collection[str], detect: Detect
) -> None:
    """Refuse `chosen` if it looks like a side file of other data in `folder`, or else mention that.

    `own` has the real paths of the other files of its set.
    """
    # A table that is not named as one, such as info.json, may well describe other text files.
    with_text = format.is_text and suffix_of(chosen) not in format.suffixes
    unread = list(_unread_data(folder, {os.path.realpath(chosen), *own}, detect, with_text))
    certain = [file for file in unread if file.certain]
    if not unread:
        return
    example = max(certain or unread, key=lambda file: file.size)
    beside = f"{example.name} ({example.what})"
    may_be_side_file = format.beside_data == "metadata" and storage.is_file(chosen)
    outweighed = sum(file.size for file in unread) > storage.size(chosen)
    if may_be_side_file and (outweighed or (certain and format.is_text)):
        raise UnsupportedError(
            f"{chosen.name} may only describe the data beside it, such as {beside}",
            place=folder.path,
            hint=f"Name the files to read, or {chosen} if that is the dataset",
        )
    if certain:
        notify(f"{folder.path}: only {chosen.name} is read, and not {beside}")


def no_dataset(folder: Probe, detect: Detect) -> UnsupportedError:
    """The error for a folder in which nothing can be read, with what it does hold."""
    if not folder.entries:
        return UnsupportedError("the folder is empty", place=folder.path, hint="Check the path")
    cause = "the folder holds no dataset that tensordb reads"
    hint = "Check the path, or name a file inside it to see what is wrong with that"
    if unread := [file for file in _unread_data(folder, (), detect) if file.certain]:
        examples = listed((f"{file.name} ({file.what})" for file in unread[:2]), 2)
        cause = (
            f"the folder is not a dataset that tensordb reads. It holds files such as {examples}"
        )
        hint = "Name the files, or give a glob"
    return UnsupportedError(cause, place=folder.path, hint=hint)


def _unread_data(
    folder: Probe, read: Collection[str], detect: Detect, with_text: bool = False
) -> Iterator[_Unread]:
    for path in islice(_files_below(folder, read), _FILES_EXAMINED):
        probe, name = Probe(path), os.fspath(path.relative_to(folder.path))
        if not probe.size:
            continue
        if format := detect(probe):
            # Settings and figures are common below a dataset's folder.
            is_settings = format.is_text and suffix_of(path) not in format.suffixes
            if with_text or not is_settings:
                certain = not (is_settings or format.beside_data == "figure" or is_zstd(path))
                yield _Unread(name, format.name, probe.size, certain)
        elif (named := format_named(path)) and named.named_only and named.detect(probe):
            yield _Unread(name, named.name, probe.size, not archive_suffix(probe))
        elif named and not named.named_only and path.parent == folder.path:
            raise unrecognised(probe)  # Another shard, but damaged or never downloaded.
        elif foreign := identify(probe):
            if foreign.role in ("data", "archive") or (with_text and foreign.role == "document"):
                yield _Unread(name, foreign.what, probe.size, foreign.role == "data")
        elif b"\0" in probe.head:
            yield _Unread(name, "a binary file", probe.size, False)
        elif with_text and not path.name.upper().startswith(("README", "LICENSE")):
            yield _Unread(name, "a text file", probe.size, False)


def _files_below(folder: Probe, skipped: Collection[str], depth: int = 4) -> Iterator[Path]:
    """A folder's own files first, and then those of its subfolders."""
    for entry in sorted(folder.entries, key=lambda e: (e.is_dir(), natural_order(e.name))):
        if os.path.realpath(entry.path) in skipped:
            continue
        if entry.is_file():
            yield Path(entry.path)
        elif entry.is_dir() and depth and entry.name != "__pycache__":
            yield from _files_below(Probe(Path(entry.path)), skipped, depth - 1)
