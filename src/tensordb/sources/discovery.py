"""From a path or a glob to the datasets that it stands for."""

from __future__ import annotations

import dataclasses
import glob
import os
import re
import string
from collections.abc import Iterator, Sequence
from pathlib import Path

from tensordb.core.errors import (
    FormatError,
    MissingError,
    UnsupportedError,
    did_you_mean,
    notify,
    reading,
)
from tensordb.core.location import Location
from tensordb.core.source import ReadOptions, Source
from tensordb.core.text import listed, natural_order, pluralize
from tensordb.formats import manifest
from tensordb.formats.base.unrecognised import empty_file, placeholder_error, unrecognised
from tensordb.formats.registry import FORMATS, Format, format_named, parse_format
from tensordb.io.globs import as_path, expand_pattern
from tensordb.io.probe import Probe, is_clutter
from tensordb.sources import folder_checks

STAGE_SUFFIX = ".tensordb-partial"
"""Ends the name of the hidden folder in which an output is built."""

_URL = re.compile(r"[a-z][a-z0-9+.-]*://.*", re.IGNORECASE)
# Writers of these formats leave a file of no bytes for a shard of no rows.
_MAY_BE_EMPTY = {"tfrecord", "jsonl", "csv"}


def detect_format(probe: Probe) -> Format | None:
    if not probe.is_dir and placeholder_error(probe.head):
        return None
    described = probe.path / manifest.FILE_NAME
    if probe.is_dir and described.exists():
        is_lmdb = parse_format("lmdb")[0].module.detect(probe)
        return parse_format("lmdb" if is_lmdb else "bin")[0]
    return next((entry for entry in FORMATS if entry.module.detect(probe)), None)


def is_companion(path: Path) -> bool:
    """A file that only serves another: a MindRecord's index, or an LMDB's lock."""
    name = path.name
    if name == "lock.mdb":
        return True
    suffix = next((suffix for suffix in (".db", "-lock") if name.endswith(suffix)), None)
    return suffix is not None and path.with_name(name.removesuffix(suffix) or name).is_file()


class Finder:
    """Opens the sources of one job, so that a set counts once however many patterns name it."""

    def __init__(self, format: str | None, options: ReadOptions) -> None:
        self._format: Format | None
        self._format, dialect = parse_format(format) if format else (None, None)
        self._options = dataclasses.replace(options, dialect=dialect)
        self._claimed: set[str] = set()
        self._sets: dict[tuple[Path, str], Source] = {}
        self._opened: dict[Path, Format] = {}
        self._empty_files: list[Path] = []

    def open(self, pattern: str) -> list[Source]:
        """The datasets that `pattern` names, less the sets that were opened before."""
        with reading(Location.of(pattern)):
            paths = _expand(pattern)
            files = [path for path in paths if path.is_file()]
            together = self.open_together(files)
            if together is None:
                return list(self._open_each(paths))
        if len(files) < len(paths):
            folders = listed((path.name for path in paths if not path.is_file()), 5)
            notify(
                f"{pattern}: only the matching files are read, and not {folders}. "
                "To read files at any depth, use ** in the pattern"
            )
        return [together]

    def open_together(self, files: Sequence[Path]) -> Source | None:
        """Several files as one source, if their format has one row a file."""
        entry = (self._format or _commonest_format(files)) if len(files) > 1 else None
        if entry is None or not hasattr(entry.module, "open_files"):
            return None
        # Any file would pass for a raw tensor, such as the summary beside a model's results.
        is_guessed_bin = self._format is None and entry.name == "bin"
        if is_guessed_bin and not all(file.suffix.lower() == ".bin" for file in files):
            return None
        source: Source = entry.module.open_files(files, self._options)
        return source

    def finish(self) -> None:
        """Make the checks that have to wait until every pattern is opened."""
        self._check_empty_files()
        folder_checks.mention_missing_shards(self._opened)
        for (folder, stem), source in () if self._options.only_shards else self._sets.items():
            unread = [p.name for p in source.siblings() if os.path.realpath(p) not in self._claimed]
            if unread:
                notify(
                    f"{source.path}: its set does not list {listed(unread, 5)}. "
                    f"To read those too, name them all, as in '{folder / stem}*'"
                )

    def _check_empty_files(self) -> None:
        """An empty file is a shard with no rows, if the other shards' format allows that."""
        allowed = {entry.name for entry in self._opened.values()} & _MAY_BE_EMPTY
        for path in self._empty_files:
            named = format_named(path)
            if not allowed or (named is not None and named.name not in allowed):
                raise empty_file().at(path)
        if self._empty_files:
            names = listed(self._empty_files, 5)
            notify(f"no rows come from {pluralize(len(self._empty_files), 'empty file')}: {names}")

    def _open_each(self, paths: Sequence[Path]) -> Iterator[Source]:
        for path in paths:
            if os.path.realpath(path) in self._claimed:
                continue
            probe = _probe(path)
            if self._format is None and _is_empty_shard(probe):
                self._empty_files.append(path)
                continue
            entry = self._choose(probe)
            if entry is None:
                yield from self._open_only_dataset_in(probe)
                continue
            source = entry.module.open_source(path, self._options)
            self._opened[path] = entry
            if entry.in_sets:
                self._claimed.update(map(os.path.realpath, source.files()))
                self._sets.setdefault((path.parent, path.name.rstrip(string.digits)), source)
            yield source

    def _choose(self, probe: Probe) -> Format | None:
        """The format of a file, or of a folder that is itself a dataset."""
        if probe.is_dir:
            _refuse_if_unfinished(probe.path)
            if self._format is None:
                folder_checks.refuse_foreign_folder(probe.path)
                return detect_format(probe)
            holds_one = any(map(self._format.module.detect, _members(probe)))
            return None if holds_one and not self._format.module.detect(probe) else self._format
        folder_checks.refuse_lone_lock(probe.path)
        if self._format is not None and not probe.size:
            return self._format  # Some formats write no rows as no bytes.
        entry = None if placeholder_error(probe.head) else self._format or detect_format(probe)
        if entry is None:
            raise unrecognised(probe)
        return entry

    def _open_only_dataset_in(self, folder: Probe) -> Iterator[Source]:
        folder_checks.refuse_incomplete_folder(folder)
        found: dict[Path, Format] = {}
        claimed: set[str] = set()
        for member in _members(folder):
            entry = None if os.path.realpath(member.path) in claimed else detect_format(member)
            if entry is None or self._format not in (None, entry):
                continue
            found[member.path] = entry
            if entry.in_sets:
                whole_set = dataclasses.replace(self._options, only_shards=False)
                files = entry.module.open_source(member.path, whole_set).files()
                claimed.update(map(os.path.realpath, files))
        if len(found) > 1:
            raise UnsupportedError(
                f"the folder holds several datasets: {listed(path.name for path in found)}",
                place=folder.path,
                hint="Name one of them, or join some with a glob",
            )
        if not found:
            raise folder_checks.no_dataset(folder, detect_format)
        if self._format is None:
            [(chosen, format)] = found.items()
            folder_checks.check_rest_of_folder(folder, chosen, format, claimed, detect_format)
        shards = sorted(claimed, key=natural_order) if self._options.only_shards else []
        yield from self._open_each([*found, *map(Path, shards)])


def _is_empty_shard(probe: Probe) -> bool:
    """Whether a file has no content, and is no dataset by itself. A CSV file needs its header."""
    return probe.is_empty and detect_format(probe) in (None, parse_format("csv")[0])


def _commonest_format(files: Sequence[Path]) -> Format | None:
    """Judged by several, as a glob of pictures may well start with a README."""
    found = [detect_format(Probe(file)) for file in files[:: len(files) // 5 + 1]]
    return max(filter(None, found), key=found.count, default=None)


def _members(folder: Probe) -> Iterator[Probe]:
    for entry in sorted(folder.entries, key=lambda entry: natural_order(entry.name)):
        if (entry.is_file() or entry.is_dir()) and not is_companion(Path(entry.path)):
            yield Probe(Path(entry.path))


def _probe(path: Path) -> Probe:
    if not (path.is_file() or path.is_dir()):
        raise UnsupportedError(
            "this is not a regular file, and sources are read more than once",
            place=path,
            hint="Save the data to a file first",
        )
    return Probe(path)


def _expand(pattern: str) -> list[Path]:
    path = as_path(pattern)
    if pattern and os.path.exists(path):
        is_index = path.suffix == ".db" and is_companion(path)
        return [path.with_suffix("") if is_index else path]
    _refuse_if_not_local(pattern)
    matches = [match for match in expand_pattern(pattern) if not is_clutter(match.name)]
    for match in matches:
        folder_checks.refuse_lone_lock(match)
    return [match for match in matches if not is_companion(match)] or [_first_shard(path, pattern)]


def _refuse_if_not_local(pattern: str) -> None:
    """The pattern may have been made absolute, which puts a folder in front of these."""
    if url := _URL.search(pattern):
        raise UnsupportedError(
            "a URL is not supported as a source",
            place=Location.of(url[0]),
            hint="Download or mount the data, and give its path",
        )
    if os.path.basename(pattern) == "-":
        raise UnsupportedError(
            "standard input is not supported, because sources are read more than once",
            place=Location.of("-"),
            hint="Save the data to a file first",
        )


def _first_shard(path: Path, pattern: str) -> Path:
    """A MindRecord set also goes by the name that it was written under, which no file has."""
    mindrecord = parse_format("mindrecord")[0].module
    for digits in range(1, 6):
        shard = Path(f"{path}{'0' * digits}")
        if os.path.isfile(shard) and mindrecord.detect(Probe(shard)):
            return shard
    raise _missing(path, pattern)


def _missing(path: Path, pattern: str) -> MissingError:
    place = Location.of(pattern or "''")
    if glob.has_magic(path.name if os.path.isdir(path.parent) else pattern):
        return MissingError(
            "no file matches this pattern", place=place, hint="Check it, and the current folder"
        )
    _refuse_if_unfinished(path)
    siblings = (
        os.listdir(path.parent) if os.access(path.parent, os.R_OK) and path.parent.is_dir() else []
    )
    guess = did_you_mean(path.name, siblings[:10_000])
    return MissingError(
        "there is no such file or folder", place=place, hint=guess or "Check the path"
    )


def _refuse_if_unfinished(path: Path) -> None:
    """An export is built inside its folder, and everything else beside its target."""
    if path.is_dir():
        unfinished = (path / STAGE_SUFFIX).exists() and not (path / manifest.FILE_NAME).exists()
    else:
        unfinished = (path.parent / f".{path.name}{STAGE_SUFFIX}").exists()
    if unfinished:
        raise FormatError(
            "this output is unfinished: its job is still running, or was stopped",
            place=path,
            hint="Wait for it, or run it again with --resume (after --part: tensordb finalize)",
        )
