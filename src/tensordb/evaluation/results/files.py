"""Finding the result file of each row. A result is named after the input file of its rows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Indices, runs_of
from tensordb.core.errors import MissingError, UsageError, notify, reading
from tensordb.core.location import Location
from tensordb.core.options import check_int
from tensordb.core.text import listed
from tensordb.core.urls import user_path
from tensordb.core.wording import option
from tensordb.evaluation.results.contents import ARRAY_SUFFIXES, TEXT_SUFFIX
from tensordb.formats.base.naming import FileNames, cautious_stem_of, has_file_type, stem_of
from tensordb.formats.base.raw_files import DEFAULT_NAMES
from tensordb.formats.source import BatchFiles, Source, View, stored_sources
from tensordb.io import storage
from tensordb.steps.row_views import Mapped

_BY_STEM = "{stem}.bin"
_OTHER_RAW_SUFFIXES = (".raw", ".dat")
_PROBED_FILES = 16
_ENTRIES_LOOKED_AT = 256


@dataclass(frozen=True)
class ResultOptions:
    """How the user says that the files are named and batched. An export fills in each None."""

    name: str | None = None
    batch_size: int | None = None
    first_index: int | None = None
    output_index: int = 0
    model: Path | None = None
    as_declared: bool = False
    """Whether to read the results this way even if they look misread."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> ResultOptions:
        """The options among a command's flags or a function's ``locals()``."""
        return cls(
            given["name"],
            check_int(given["batch_size"], "batch_size", 1),
            check_int(given["first_index"], "first_index"),
            check_int(given["output_index"], "output_index") or 0,
            None if given.get("model") is None else user_path(given["model"]),
            given["as_declared"],
        )


class InputFiles:
    """A source's rows as numbered input files."""

    def __init__(self, source: Source, options: ResultOptions, column: str) -> None:
        self.source, self.options = source, options
        export = _export_in(source, required=options.name is None)
        known = export or BatchFiles()
        self.batch_size = options.batch_size or known.batch_size
        self.first_index = known.first_index if options.first_index is None else options.first_index
        self.files = -(-len(source) // self.batch_size)
        self.padded = export.padded if export and self.batch_size == export.batch_size else None
        """Whether a short last batch was filled up, where that is known."""
        try:
            self.patterns = _patterns(source, export, options.name, column)
            """The patterns that may have named the inputs, the likeliest first."""
            self.patterns[0].check_count(self.files)
        except UsageError as error:
            error.place = Location(_name_option())
            raise

    def names(self, pattern: FileNames, files: Indices) -> list[str]:
        keys = None
        if pattern.by_stem:
            row_keys = self.source.read(files * self.batch_size, ()).row_keys
            assert row_keys is not None
            keys = row_keys.tolist()
        return pattern.names([self.first_index + file for file in files.tolist()], keys)

    def rows_in(self, file: int) -> int:
        """How many rows a file holds, without any padding."""
        return min(self.batch_size, len(self.source) - file * self.batch_size)

    def probes(self) -> Indices:
        """A few files, which are enough to tell how all of them are named and laid out."""
        return np.unique([*range(min(self.files, _PROBED_FILES)), self.files - 1])


def _name_option() -> str:
    """The keyword is `names` for writing, but `name` here."""
    return option("--name", keyword="name")


def _patterns(
    source: Source, export: BatchFiles | None, name: str | None, column: str
) -> Sequence[FileNames]:
    if name is not None:
        given = FileNames(name, column, keyword="name")
        given.check_keys(source.has_keys)
        return [given]
    if export and export.patterns:
        return export.patterns
    if source.has_keys and _is_unordered(source):
        # The order of a map is not that of the inputs.
        return [FileNames(_BY_STEM, column, stem=stem) for stem in (cautious_stem_of, stem_of)]
    texts = [DEFAULT_NAMES, _BY_STEM] if source.has_keys else [DEFAULT_NAMES]
    if not export and all(stored.batch_files() for stored in stored_sources(source)):
        texts.reverse()  # The rows are input files themselves, so their keys are the names.
    return [FileNames(text, column) for text in texts]


def _is_unordered(source: Source) -> bool:
    return any(stored.is_unordered for stored in stored_sources(source))


def _export_in(source: Source, required: bool) -> BatchFiles | None:
    """The files of the export that `source` shows row for row, if there is one.

    An export that it shows only in part, or in another order, is an error if names are `required`.
    """
    inner, has_all_rows = source, True
    while isinstance(inner, View):
        has_all_rows &= not isinstance(inner, Mapped) and len(inner) == len(inner.inner[0])
        inner = inner.inner[0]
    export = inner.batch_files()
    if export is None or export.named_by_key:
        return None
    if has_all_rows and _is_in_order(source):
        return export
    if not required:
        return None
    raise UsageError(
        "these are not the rows of one export, in its order, so it cannot name their results",
        place=source.path,
        hint=f"Give one export or one bucket's folder, and pick rows with {option('--rows')}; "
        f"or give {_name_option()}",
    )


def _is_in_order(source: Source) -> bool:
    """Rows that came through steps know their origin, which gives away a shuffle."""
    rows = np.unique(np.linspace(0, len(source) - 1, 64).astype(np.int64))
    origin = source.read(rows, ()).origin
    return origin is None or bool((origin["row"] == rows).all())


@dataclass(frozen=True)
class ResultFiles:
    """A folder of results, each named by its input's stem and an `ending`."""

    folder: Path
    inputs: InputFiles
    pattern: FileNames
    """What named the inputs."""
    to_first_dot: bool
    ending: str

    @property
    def by_index(self) -> bool:
        """Whether a file's number alone gives its name."""
        return not (self.pattern.by_stem or self.pattern.is_fixed)

    @property
    def is_text(self) -> bool:
        return self.ending.endswith(TEXT_SUFFIX)

    def names_for(self, inputs: Sequence[str]) -> list[str]:
        if self.to_first_dot:
            return [name.partition(".")[0] + self.ending for name in inputs]
        return [(name.rpartition(".")[0] or name) + self.ending for name in inputs]

    def names(self, files: Indices) -> list[str]:
        return self.names_for(self.inputs.names(self.pattern, files))

    def path(self, file: int) -> Path:
        return self.folder / self.names(np.array([file]))[0]

    def paths(self) -> Iterator[Path]:
        for files in runs_of(self.inputs.files):
            yield from map(self.folder.joinpath, self.names(files))

    def check_numbering(self) -> None:
        """Give a note if the first index has no effect, or if results continue past the rows."""
        if "index" not in self.pattern.fields and self.inputs.options.first_index is not None:
            notify(f"{option('--first-index')} has no effect: the results' names have no index")
        if self.by_index and storage.exists(extra := self.path(self.inputs.files)):
            question = f"is {option('-b')} right?"
            notify(f"{extra}: there are more results than rows to pair them with; {question}")


def find_results(path: Path, inputs: InputFiles) -> ResultFiles:
    """Find results in `path`, or in its one subfolder with any, as msame and ais_bench make."""
    with reading(path):
        entries = islice(storage.entries(path), _ENTRIES_LOOKED_AT)
        seen = sorted(entries, key=lambda entry: entry.name)
    found = _naming_in(path, inputs)
    if found is None:
        folders = (path / entry.name for entry in seen if entry.is_dir())
        runs = [run for f in folders if (run := _naming_in(f, inputs))]
        if len(runs) > 1:
            raise UsageError(
                f"it holds several sets of results: {listed(run.folder.name for run in runs)}",
                place=path,
                hint=f"Name one, as in {runs[-1].folder}",
            )
        if not runs:
            raise _none_found(path, inputs, [entry.name for entry in seen])
        [found] = runs
    _check_distinct(found)
    return found


def _naming_in(folder: Path, inputs: InputFiles) -> ResultFiles | None:
    """Text is rounded, so it is only read where there is nothing else."""
    given = Path(inputs.options.name or "").suffix
    kinds = [ARRAY_SUFFIXES, (TEXT_SUFFIX,)]
    # A picture or a document must not be scored as if its bytes were the model's numbers.
    if given in _OTHER_RAW_SUFFIXES or (given and not has_file_type(given)):
        kinds.append((given,))
    return next(filter(None, (_best_naming(folder, inputs, kind) for kind in kinds)), None)


def _namings(
    folder: Path, inputs: InputFiles, pattern: FileNames, suffixes: Sequence[str]
) -> Iterator[ResultFiles]:
    index = inputs.options.output_index
    # The zoo's main and ais_bench; msame; and LLNet's main, which keeps the input's name.
    marks = [f"_{index}", f"_output_{index}", *([] if index else [""])]
    for mark, extension, to_first_dot in product(marks, suffixes, (False, True)):
        yield ResultFiles(folder, inputs, pattern, to_first_dot, mark + extension)


def _best_naming(folder: Path, inputs: InputFiles, suffixes: Sequence[str]) -> ResultFiles | None:
    """The naming that finds most of a few results, so that a missing one cannot mislead."""
    best, most = None, 0
    for pattern in inputs.patterns:
        names = inputs.names(pattern, inputs.probes())
        candidates: dict[tuple[str, ...], ResultFiles] = {}
        for naming in _namings(folder, inputs, pattern, suffixes):
            present = tuple(
                name for name in naming.names_for(names) if storage.is_reachable_file(folder / name)
            )
            candidates.setdefault(present, naming)
        first, *others = sorted(candidates, key=lambda present: -len(set(present)))
        if len(first) > most:
            if others and len(set(others[0])) == len(names):
                raise UsageError(
                    f"it holds two sets of results, named like {first[0]} and {others[0][0]}",
                    place=folder,
                    hint="Remove those of the earlier run",
                )
            best, most = candidates[first], len(first)
    return best


def _check_distinct(results: ResultFiles) -> None:
    """Raise if two inputs have one result. For names from the index, two files show that."""
    inputs, pattern = results.inputs, results.pattern
    count = inputs.files if pattern.by_stem else min(inputs.files, 2)
    taken: set[str] = set()
    for files in runs_of(count):
        names = inputs.names(pattern, files)
        for name, result in zip(names, results.names_for(names), strict=True):
            if result in taken:
                raise UsageError(
                    f"this is the result of {name} and of an earlier input: "
                    "their stems collide, so one has overwritten the other",
                    place=results.folder / result,
                    hint=f"Export with {option('--name', DEFAULT_NAMES)}, and run the model again",
                )
            taken.add(result)


def _none_found(path: Path, inputs: InputFiles, seen: list[str]) -> MissingError:
    pattern = inputs.patterns[0]
    first = inputs.names(pattern, np.array([0]))
    namings = _namings(path, inputs, pattern, ARRAY_SUFFIXES[:1])
    tried = dict.fromkeys(naming.names_for(first)[0] for naming in namings)
    hint = (
        f"Say how the inputs were named with {_name_option()} and {option('--first-index')}, "
        f"and check {option('--output-index')}"
    )
    if pattern.by_stem and _is_unordered(inputs.source):
        step = option("-s", f'lookup("{inputs.source.path}")')
        hint += f". For numbered results, give their export as the truth, with {step}"
    held = f"names such as {', '.join(seen[:3])}" if seen else "nothing"
    return MissingError(
        f"the result of {first[0]} is missing, and so are those of the next rows: "
        f"it would be {' or '.join(tried)}, "
        f"and the folder holds {held}",
        place=path,
        hint=hint,
    )
