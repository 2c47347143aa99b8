"""From a path or a glob to the datasets that it stands for."""

from __future__ import annotations

import dataclasses
import glob
import os
import string
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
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
from tensordb.core.text import listed, natural_order, pluralize
from tensordb.core.wording import option
from tensordb.formats import manifest
from tensordb.formats.base.unrecognised import empty_file, placeholder_error, unrecognised
from tensordb.formats.contract import Format
from tensordb.formats.registry import (
    companion_of,
    file_formats,
    format_named,
    is_plugin,
    parse_format,
)
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.archives.opening import (
    archive_suffix,
    below_top_folder,
    content_of,
    mention_oddities,
)
from tensordb.io.files import STAGE_SUFFIX, unfinished_output
from tensordb.io.globs import as_path, expand_pattern, require_target
from tensordb.io.numbered_shards import complete_set
from tensordb.io.probe import Probe, is_clutter
from tensordb.io.stopped_swaps import finish_stopped_swaps
from tensordb.sources import folder_checks
from tensordb.sources.concatenation import concatenate


def detect_format(probe: Probe, named: bool = False) -> Format | None:
    """The format of a file or folder. `named` says that the user gave this very path."""
    if not probe.is_dir and placeholder_error(probe.head):
        return None
    candidates: Iterable[Format] = (f for f in file_formats() if named or not f.named_only)
    if probe.is_dir and storage.exists(probe.path / manifest.FILE_NAME):
        candidates = (format for format in candidates if format.has_manifest)
    elif archive_suffix(probe) == ".tar":
        # A tar shows its first member as it is, which could pass for a file of that format.
        candidates = (f for f in candidates if ".tar" in f.suffixes or is_plugin(f))
    return next((format for format in candidates if format.detect(probe)), None)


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
            finish_stopped_swaps(as_path(pattern))
            paths = _expand(pattern)
            mention_oddities(paths)
            files = list(filter(storage.is_file, paths))
            together = self.open_together(files)
            if together is None:
                return list(self._open_each(paths))
        if len(files) < len(paths):
            folders = listed((path.name for path in paths if not storage.is_file(path)), 5)
            notify(
                f"{pattern}: only the matching files are read, and not {folders}. "
                "To read files at any depth, use ** in the pattern"
            )
        return [together]

    def open_together(self, files: Sequence[Path]) -> Source | None:
        """Several files as one source, if their format has one row a file."""
        entry = (self._format or _commonest_format(files)) if len(files) > 1 else None
        if entry is None:
            return None
        options = _only_own(entry, self._options)
        sources = entry.open_files(files, options, self._format is None)
        labelled = [_labelled(source, entry, options) for source in sources]
        return concatenate(labelled) if labelled else None

    def finish(self) -> None:
        """Make the checks that have to wait until every pattern is opened."""
        self._check_empty_files()
        folder_checks.mention_missing_shards(self._opened)
        for (folder, stem), source in self._sets.items():
            unread = [p.name for p in source.siblings() if os.path.realpath(p) not in self._claimed]
            if unread:
                notify(
                    f"{source.path}: its set does not list {listed(unread, 5)}. "
                    f"To read those too, name them all, as in '{folder / stem}*'"
                )

    def _check_empty_files(self) -> None:
        """An empty file is a shard with no rows, if the other shards' format allows that."""
        allowed = {entry for entry in self._opened.values() if entry.empty_file != "damage"}
        for path in self._empty_files:
            named = format_named(path)
            if not allowed or (named is not None and named not in allowed):
                raise empty_file().at(path)
        if self._empty_files:
            names = listed(self._empty_files, 5)
            notify(f"no rows come from {pluralize(len(self._empty_files), 'empty file')}: {names}")

    def _open_each(self, paths: Sequence[Path]) -> Iterator[Source]:
        for path in paths:
            if os.path.realpath(path) in self._claimed:
                continue
            probe = _probe(path)
            if self._is_only_packaging(probe):
                yield from self._open_content_of(path)
                continue
            if self._format is None and _is_empty_shard(probe):
                self._empty_files.append(path)
                continue
            entry = self._choose(probe)
            if (
                probe.is_dir
                and entry in (None, self._format)
                and (parts := self._open_parts(probe))
            ):
                yield from parts
                continue
            if entry is None:
                yield from self._open_only_dataset_in(probe)
                continue
            source = self._open(entry, path, self._options)
            self._opened[path] = entry
            if entry.in_sets:
                self._claimed.update(map(os.path.realpath, source.files()))
                self._sets.setdefault((path.parent, path.name.rstrip(string.digits)), source)
            yield source

    def _is_only_packaging(self, file: Probe) -> bool:
        """Whether a file is an archive, and is not itself a dataset, as a WebDataset shard is."""
        if (suffix := archive_suffix(file)) is None:
            return False
        if self._format is not None and suffix in self._format.suffixes:
            return False
        found = detect_format(file, named=True)
        return found is None or self._format not in (None, found)

    def _open_content_of(self, archive: Path) -> Iterator[Source]:
        content = content_of(archive)
        mention_oddities([content])
        try:
            yield from self._open_each([content])
        except UnsupportedError as error:
            named = format_named(archive)
            if named and not self._format and error.place and Path(error.path or "") == content:
                choice = option("--from", named.name)
                error.hint = f"{error.hint}. If it is a {named.title} shard, add {choice}"
            raise

    def _open_parts(self, folder: Probe) -> list[Source]:
        for format in [self._format] if self._format else file_formats():
            options = _only_own(format, self._options)
            if parts := format.open_parts(folder, options):
                folder_checks.refuse_missing_shards(part.path for part in parts)
                self._opened.update((part.path, format) for part in parts)
                return [_labelled(part, format, options) for part in parts]
        return []

    def _open(self, format: Format, path: Path, options: ReadOptions) -> Source:
        options = _only_own(format, options)
        return _labelled(format.open(path, options), format, options)

    def _choose(self, probe: Probe) -> Format | None:
        """The format of a file, or of a folder that is itself a dataset."""
        if probe.is_dir:
            _refuse_if_unfinished(probe.path)
            if self._format is None:
                folder_checks.refuse_foreign_folder(probe.path)
                return detect_format(probe, named=True)
            is_looked_for = self._format.suffixes or not self._format.named_only
            holds_one = is_looked_for and any(map(self._format.detect, _members(probe)))
            return None if holds_one and not self._format.detect(probe) else self._format
        if self._format is not None and not probe.size:
            return self._format  # Some formats write no rows as no bytes.
        entry = None if placeholder_error(probe.head) else self._format or self._detect(probe)
        if entry is None:
            raise unrecognised(probe)
        return entry

    def _detect(self, file: Probe) -> Format | None:
        found = detect_format(file, named=True)
        is_settled = found is not None and (not found.is_text or found is format_named(file.path))
        if is_settled or not self._options.by_name:
            return found
        # A table with a header has its own names, so only what is in no format may be lines.
        others = (f for f in file_formats() if found is None or f.detect(file))
        return next((format for format in others if format.names_rows(file)), found)

    def _open_only_dataset_in(self, folder: Probe) -> Iterator[Source]:
        folder_checks.refuse_incomplete_folder(folder)
        found: dict[Path, Format] = {}
        claimed: set[str] = set()
        for member in _members(folder):
            entry = None if os.path.realpath(member.path) in claimed else detect_format(member)
            if (
                entry is None
                or self._format not in (None, entry)
                or folder_checks.is_zstd(member.path)
            ):
                continue
            found[member.path] = entry
            if entry.in_sets:
                all_shards = dataclasses.replace(self._options, own={})
                files = self._open(entry, member.path, all_shards).files()
                claimed.update(map(os.path.realpath, files))
        found = found or dict(self._last_resorts(folder))
        if len(found) > 1:
            raise UnsupportedError(
                f"the folder holds several datasets: {listed(path.name for path in found)}",
                place=folder.path,
                hint="Name one of them, or concatenate some with a glob",
            )
        if not found:
            raise folder_checks.no_dataset(folder, detect_format)
        if self._format is None:
            [(chosen, format)] = found.items()
            folder_checks.check_rest_of_folder(folder, chosen, format, claimed, detect_format)
        folder_checks.mention_missing_shards(found, fewest=1)
        # An option may make each shard open alone. Otherwise the first claims the others.
        shards = sorted(claimed, key=natural_order)
        yield from self._open_each([*found, *map(Path, shards)])

    def _last_resorts(self, folder: Probe) -> Iterator[tuple[Path, Format]]:
        """The files that count only where there is no other dataset, if their names say so."""
        for member in _members(folder):
            format = format_named(member.path)
            if format is None or self._format not in (None, format):
                continue
            if (format.named_only or folder_checks.is_zstd(member.path)) and format.detect(member):
                yield member.path, format


def _only_own(format: Format, options: ReadOptions) -> ReadOptions:
    declared = format.read_options.declared()
    own = {name: value for name, value in options.own.items() if name in declared}
    return dataclasses.replace(options, own=own)


def _labelled(source: Source, format: Format, options: ReadOptions) -> Source:
    source.format = format.name
    # Built-in formats show these in their files or details, and released fingerprints lack them.
    if is_plugin(format) and (options.own or options.dialect):
        source.opened_with = {**options.own, "dialect": options.dialect}
    return source


def _is_empty_shard(probe: Probe) -> bool:
    """Whether a file has no content, and is not a dataset by itself."""
    if not probe.is_empty:
        return False
    format = detect_format(probe)
    return format is None or format.empty_file == "shard"


def _commonest_format(files: Sequence[Path]) -> Format | None:
    """Judged by several, as a glob of pictures may well start with a README."""
    found = [detect_format(Probe(file)) for file in files[:: len(files) // 5 + 1]]
    return max(filter(None, found), key=found.count, default=None)


def _members(folder: Probe) -> Iterator[Probe]:
    for entry in sorted(folder.entries, key=lambda entry: natural_order(entry.name)):
        if (entry.is_file() or entry.is_dir()) and not companion_of(Path(entry.path)):
            yield Probe(Path(entry.path))


def _probe(path: Path) -> Probe:
    if not (storage.is_file(path) or storage.is_dir(path)):
        raise UnsupportedError(
            "this is not a regular file, and sources are read more than once",
            place=path,
            hint="Save the data to a file first",
        )
    return Probe(path)


def _expand(pattern: str) -> list[Path]:
    path = as_path(pattern)
    if pattern and storage.exists(path):
        format, main = companion_of(path, with_plugins=False) or (None, path)
        require_target(path)
        if pattern.endswith("/") and archive_suffix(_probe(path)):
            return [content_of(path)]
        # A shell's `db/*` names both files, and only a set counts once when it is named twice.
        return [main if format and format.in_sets else path]
    matches = [match for match in expand_pattern(pattern) if not is_clutter(match.name)]
    if datasets := [match for match in matches if not companion_of(match)]:
        return datasets
    for format in file_formats():
        if found := format.find(path):
            return [found]
    try:
        if shards := complete_set(path):
            return shards
    except FormatError:
        _refuse_if_unfinished(path)
        raise
    raise _missing(path, pattern)


def _missing(path: Path, pattern: str) -> MissingError:
    place = Location.of(pattern or "''")
    if glob.has_magic(path.name if storage.is_dir(path.parent) else pattern):
        return MissingError(
            "no file matches this pattern", place=place, hint="Check it, and the current folder"
        )
    _refuse_if_unfinished(path)
    siblings = []
    with suppress(OSError):
        inner = None if storage.is_dir(path.parent) else below_top_folder(path)
        siblings = storage.names((inner or path).parent)
    guess = did_you_mean(path.name, siblings[:10_000])
    return MissingError(
        "there is no such file or folder", place=place, hint=guess or "Check the path"
    )


def _refuse_if_unfinished(path: Path) -> None:
    """An export is built inside its folder, and everything else beside its target."""
    if storage.is_dir(path):
        is_staged = storage.exists(path / STAGE_SUFFIX)
        unfinished = is_staged and not storage.exists(path / manifest.FILE_NAME)
    else:
        unfinished = storage.exists(path.parent / f".{path.name}{STAGE_SUFFIX}")
    if unfinished:
        raise unfinished_output(path)
