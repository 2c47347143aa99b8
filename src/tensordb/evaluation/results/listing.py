"""The results in a folder, where no dataset says what their inputs were called."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from tensordb.core.arrays import Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import MissingError, UsageError, reading
from tensordb.core.schema import KEY, Schema
from tensordb.core.text import listed, natural_order
from tensordb.evaluation.results.contents import ARRAY_SUFFIXES, TEXT_SUFFIX
from tensordb.formats.source import Source
from tensordb.io import storage

MARKS = ("_", "_output_", "")
"""What stands between the stem and the output's number: for the zoo's main and ais_bench, for
msame, and for a main that keeps the input's name."""
Names = dict[int, dict[str, str]]
"""The name of the file for each output and each stem."""

_OUTPUT_NUMBERS = {str(number): number for number in range(256)}


def find_folder(path: Path) -> tuple[Path, list[str]]:
    """The result files in `path`, or in its one subfolder with any, as msame and ais_bench make."""
    with reading(path):
        if names := _result_names(path):
            return path, names
        folders = sorted(Path(entry.path) for entry in storage.entries(path) if entry.is_dir())
        runs = [(folder, names) for folder in folders if (names := _result_names(folder))]
    if len(runs) > 1:
        cause = f"it holds several sets of results: {listed(folder.name for folder, _ in runs)}"
        raise UsageError(cause, place=path, hint=f"Name one, as in {runs[-1][0]}")
    if not runs:
        raise MissingError(
            "it holds no .bin, .npy or .txt files", place=path, hint="Check the path"
        )
    return runs[0]


def _result_names(folder: Path) -> list[str]:
    names = [name for name in storage.names(folder) if name[0] != "."]
    arrays = [name for name in names if name.lower().endswith(ARRAY_SUFFIXES)]
    return arrays or [name for name in names if name.lower().endswith(TEXT_SUFFIX)]


def by_output(names: list[str], mark: str, to_first_dot: bool) -> Names:
    """Names that do not follow this naming are left out, and so is a stem's second file."""
    found: Names = {}
    for name in names:
        stem, _, number = name[:-4].rpartition(mark) if mark else (name[:-4], "", "0")
        if stem and number in _OUTPUT_NUMBERS:
            stem = stem.partition(".")[0] if to_first_dot else stem
            found.setdefault(_OUTPUT_NUMBERS[number], {}).setdefault(stem, name)
    return found


class ResultNames(Source):
    """A row for each result in a folder, whose key is the name that its input must have had."""

    format = "bin"
    has_keys = is_unordered = True

    def __init__(self, path: Path) -> None:
        self.path, self.schema = path, Schema([KEY])
        _, names = find_folder(path)
        readings = [by_output(names, mark, False) for mark in ("_output_", "_", "")]
        # Under the right naming, every name is read, and all outputs have the same stems.
        fitting = (r for r in readings if len(r) * len(r.get(0, ())) == len(names))
        stems = next(fitting, readings[-1]).get(0, {})
        self._keys = objects(f"{stem}.bin" for stem in sorted(stems, key=natural_order))

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        values = dict.fromkeys(columns, self._keys[rows])
        return Batch.of(self.schema.select(columns), values, len(rows), self._keys[rows])
