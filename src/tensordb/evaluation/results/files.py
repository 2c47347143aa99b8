"""Finding the folder that holds the results, and which runner's naming they follow."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import numpy as np

from tensordb.core.arrays import Indices, runs_of
from tensordb.core.errors import MissingError, UsageError, notify, reading
from tensordb.core.text import listed
from tensordb.formats.base.naming import FileNames
from tensordb.formats.bin.export import Export
from tensordb.formats.bin.placements import DEFAULT_NAMES
from tensordb.formats.source import Source, View
from tensordb.steps.row_views import Mapped

_BY_STEM = "{stem}.bin"
_PROBED_FILES = 16


@dataclass(frozen=True)
class Filing:
    """What the user said about the files. An export fills in whatever is None."""

    name: str | None = None
    batch_size: int | None = None
    first_index: int | None = None
    output_index: int = 0
    as_declared: bool = False
    """Whether to read the results this way even if they look misread."""


class Inputs:
    """A source's rows as numbered input files."""

    def __init__(self, source: Source, filing: Filing, column: str) -> None:
        self.source, self.filing = source, filing
        export = _export_in(source, insist=filing.name is None)
        self.batch_size = filing.batch_size or (export.layout.batch_size if export else 1)
        self.first_index = filing.first_index or 0
        if export and filing.first_index is None:
            self.first_index = export.layout.first_index
        self.files = -(-len(source) // self.batch_size)
        self.padded: bool | None = None
        """Whether a short last batch was filled up, where that is known."""
        if export and self.batch_size == export.layout.batch_size:
            self.padded = export.padded_rows > 0
        self.patterns = _patterns(source, export, filing.name, column)
        """Those that the inputs may have been named by, the likeliest first."""
        self.patterns[0].check_count(self.files)

    def names(self, pattern: FileNames, files: Indices) -> list[str]:
        keys = None
        if pattern.by_stem:
            row_keys = self.source.read(files * self.batch_size, ()).row_keys
            assert row_keys is not None
            keys = row_keys.tolist()
        return pattern.names([self.first_index + file for file in files.tolist()], keys)

    def rows_in(self, file: int) -> int:
        """Without any padding."""
        return min(self.batch_size, len(self.source) - file * self.batch_size)

    def probes(self) -> Indices:
        """A few files, which are enough to tell how all of them are named and laid out."""
        return np.unique([*range(min(self.files, _PROBED_FILES)), self.files - 1])


def _patterns(
    source: Source, export: Export | None, name: str | None, column: str
) -> Sequence[FileNames]:
    if name is not None:
        given = FileNames(name, column)
        given.check_keys(source.has_keys)
        return [given]
    if export and (known := [placement.names for placement in export.layout.folders()]):
        return known
    if source.format == "bin" and source.has_keys and not export:
        return [FileNames(_BY_STEM, column), FileNames(DEFAULT_NAMES, column)]
    texts = [DEFAULT_NAMES, _BY_STEM] if source.has_keys else [DEFAULT_NAMES]
    return [FileNames(text, column) for text in texts]


def _export_in(source: Source, insist: bool) -> Export | None:
    """The export that `source` shows row for row. One that it shows otherwise cannot give names."""
    inner, whole = source, True
    while isinstance(inner, View):
        whole &= not isinstance(inner, Mapped) and len(inner) == len(inner.inner[0])
        inner = inner.inner[0]
    if not isinstance(inner, Export):
        return None
    if whole and _is_in_order(source):
        return inner
    if not insist:
        return None
    raise UsageError(
        "these are not the rows of one export, in its order, so it cannot name their results",
        place=source.path,
        hint="Give one export or one bucket's folder, and pick rows with --rows; or give --name",
    )


def _is_in_order(source: Source) -> bool:
    """Rows that came through steps know their origin, which gives away a shuffle."""
    rows = np.unique(np.linspace(0, len(source) - 1, 64).astype(np.int64))
    origin = source.read(rows, ()).origin
    return origin is None or bool((origin["row"] == rows).all())


_ENTRIES_LOOKED_AT = 256


@dataclass(frozen=True)
class Naming:
    """How a result's name comes from its input's: a stem, and then an ending."""

    pattern: FileNames
    to_first_dot: bool
    ending: str

    def of(self, inputs: Sequence[str]) -> list[str]:
        if self.to_first_dot:
            return [name.partition(".")[0] + self.ending for name in inputs]
        return [(name.rpartition(".")[0] or name) + self.ending for name in inputs]


@dataclass(frozen=True)
class ResultFiles:
    folder: Path
    inputs: Inputs
    naming: Naming

    def names(self, files: Indices) -> list[str]:
        return self.naming.of(self.inputs.names(self.naming.pattern, files))

    def path(self, file: int) -> Path:
        return self.folder / self.names(np.array([file]))[0]

    def paths(self) -> Iterator[Path]:
        for files in runs_of(self.inputs.files):
            yield from map(self.folder.joinpath, self.names(files))

    def note_doubts(self) -> None:
        if "index" not in self.naming.pattern.fields and self.inputs.filing.first_index is not None:
            notify("--first-index has no effect: the results' names have no index")
        if self.naming.pattern.by_stem or self.naming.pattern.is_fixed:
            return
        if os.path.exists(extra := self.path(self.inputs.files)):
            notify(f"{extra}: there are more results than rows to pair them with; is -b right?")


def find_results(path: Path, inputs: Inputs, output_index: int) -> ResultFiles:
    """In `path`, or in its one subfolder that has any, as msame and ais_bench make for a run."""
    with reading(path), os.scandir(path) as entries:
        seen = sorted(islice(entries, _ENTRIES_LOOKED_AT), key=lambda entry: entry.name)
    found = _best_naming(path, inputs, output_index)
    if found is None:
        folders = (path / entry.name for entry in seen if entry.is_dir())
        runs = [run for f in folders if (run := _best_naming(f, inputs, output_index))]
        if len(runs) > 1:
            raise UsageError(
                f"it holds several sets of results: {listed(run.folder.name for run in runs)}",
                place=path,
                hint=f"Name one, as in {runs[-1].folder}",
            )
        if not runs:
            raise _none_found(path, inputs, output_index, [entry.name for entry in seen])
        [found] = runs
    _check_distinct(found)
    return found


def _namings(pattern: FileNames, output_index: int) -> Iterator[Naming]:
    # The zoo's main and ais_bench; msame; and LLNet's main, which keeps the input's name.
    marks = [f"_{output_index}", f"_output_{output_index}", *([] if output_index else [""])]
    for mark, extension, to_first_dot in product(marks, (".bin", ".npy"), (False, True)):
        yield Naming(pattern, to_first_dot, mark + extension)


def _best_naming(folder: Path, inputs: Inputs, output_index: int) -> ResultFiles | None:
    """The naming that finds most of a few results, so that a missing one cannot mislead."""
    best, most = None, 0
    for pattern in inputs.patterns:
        names = inputs.names(pattern, inputs.probes())
        rivals: dict[tuple[str, ...], Naming] = {}
        for naming in _namings(pattern, output_index):
            present = tuple(name for name in naming.of(names) if os.path.isfile(folder / name))
            rivals.setdefault(present, naming)
        first, *others = sorted(rivals, key=lambda present: -len(set(present)))
        if len(first) > most:
            if others and len(set(others[0])) == len(names):
                raise UsageError(
                    f"it holds two sets of results, named like {first[0]} and {others[0][0]}",
                    place=folder,
                    hint="Remove those of the earlier run",
                )
            best, most = ResultFiles(folder, inputs, rivals[first]), len(first)
    return best


def _check_distinct(results: ResultFiles) -> None:
    """Names that come from the index alone either all differ, or are all the same."""
    inputs, naming = results.inputs, results.naming
    count = inputs.files if naming.pattern.by_stem else min(inputs.files, 2)
    taken: set[str] = set()
    for files in runs_of(count):
        names = inputs.names(naming.pattern, files)
        for name, result in zip(names, naming.of(names), strict=True):
            if result in taken:
                raise UsageError(
                    f"this is the result of {name} and of an earlier input: "
                    "their stems collide, so one has overwritten the other",
                    place=results.folder / result,
                    hint="Export with --name '{index:07d}.bin', and run the model again",
                )
            taken.add(result)


def _none_found(path: Path, inputs: Inputs, output_index: int, seen: list[str]) -> MissingError:
    pattern = inputs.patterns[0]
    first = inputs.names(pattern, np.array([0]))
    namings = (naming for naming in _namings(pattern, output_index) if ".bin" in naming.ending)
    tried = dict.fromkeys(naming.of(first)[0] for naming in namings)
    hint = "Say how the inputs were named with --name and --first-index, and check --output-index"
    if any(name.endswith(".txt") for name in seen):
        hint = "Results as text cannot be read; have the runner write .bin"
    held = f"names such as {', '.join(seen[:3])}" if seen else "nothing"
    return MissingError(
        f"the result of {first[0]} is missing, as are the next: it would be {' or '.join(tried)}, "
        f"and the folder holds {held}",
        place=path,
        hint=hint,
    )
