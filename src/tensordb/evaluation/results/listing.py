"""The results in a folder, where no dataset says what their inputs were called."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

from tensordb.core.arrays import Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import MissingError, UsageError, reading
from tensordb.core.schema import KEY, Schema
from tensordb.core.text import listed, natural_order
from tensordb.evaluation.results.contents import ARRAY_SUFFIXES, TEXT_SUFFIX
from tensordb.formats.source import Source
from tensordb.io import storage

# What stands between the stem and the output's number: for msame, for the zoo's main and
# ais_bench, and for a main that keeps the input's name.
_MARKS = ("_output_", "_", "")
_OUTPUT_NUMBERS = {str(number): number for number in range(256)}
_USUAL_OUTPUTS = 8
_SAMPLED_NAMES = 32


@dataclass(frozen=True)
class Listing:
    """The result files of one folder. They are listed as they are needed, and never all held."""

    folder: Path
    suffixes: tuple[str, ...]

    @classmethod
    def find(cls, path: Path) -> Listing:
        """Look in `path`, or in its one subfolder with results, as msame and ais_bench make."""
        with reading(path):
            if found := cls._of(path):
                return found
            folders = sorted(Path(entry.path) for entry in storage.entries(path) if entry.is_dir())
            runs = list(filter(None, map(cls._of, folders)))
        if len(runs) > 1:
            cause = f"it holds several sets of results: {listed(run.folder.name for run in runs)}"
            raise UsageError(cause, place=path, hint=f"Name one, as in {runs[-1].folder}")
        if not runs:
            cause = "it holds no .bin, .npy or .txt files"
            raise MissingError(cause, place=path, hint="Check the path")
        return runs[0]

    @classmethod
    def _of(cls, folder: Path) -> Listing | None:
        listings = (cls(folder, suffixes) for suffixes in (ARRAY_SUFFIXES, (TEXT_SUFFIX,)))
        return next((listing for listing in listings if any(listing.names())), None)

    def names(self) -> Iterator[str]:
        names = (entry.name for entry in storage.entries(self.folder))
        return (name for name in names if name.endswith(self.suffixes) and name[0] != ".")

    def sample(self) -> list[str]:
        return list(islice(self.names(), _SAMPLED_NAMES))

    def namings(self, outputs: int | None) -> Iterator[Naming]:
        """Yield each naming that some of the files follow. The model has `outputs`, if known."""
        names = self.sample()
        for mark in _MARKS:
            for suffix in sorted({name[-4:] for name in names}):
                naming = Naming(self, mark, suffix)
                stems = [parsed[0] for parsed in map(naming.parse, names) if parsed]
                if not stems or not (found := naming.outputs_of(stems[0])):
                    continue
                # x_0.bin to x_99.bin are a hundred inputs, rather than the outputs of one.
                if found <= (outputs or _USUAL_OUTPUTS) or len(set(stems)) > 1:
                    yield naming


@dataclass(frozen=True)
class Naming:
    """How a runner made the names of its results from the stems of the inputs."""

    listing: Listing
    mark: str
    suffix: str
    to_first_dot: bool = False

    def names(self, stems: Sequence[str], output: int) -> list[str]:
        ending = f"{self.mark}{output}{self.suffix}" if self.mark or output else self.suffix
        if self.to_first_dot:
            return [stem.partition(".")[0] + ending for stem in stems]
        return [stem + ending for stem in stems]

    def path(self, stem: str, output: int) -> Path:
        return self.listing.folder / self.names([stem], output)[0]

    def has(self, stem: str, output: int) -> bool:
        return bool(self.mark or not output) and storage.is_file(self.path(stem, output))

    def outputs_of(self, stem: str) -> int:
        return next(output for output in count() if not self.has(stem, output))

    def parse(self, name: str) -> tuple[str, int] | None:
        """Return the stem and the output, or None for a name that does not follow this naming."""
        stem, _, number = name[:-4].rpartition(self.mark) if self.mark else (name[:-4], "", "0")
        is_own = stem and name.endswith(self.suffix) and number in _OUTPUT_NUMBERS
        return (stem, _OUTPUT_NUMBERS[number]) if is_own else None

    def stems(self) -> Iterator[str]:
        """The stems that have a first output, in the order of the listing."""
        [ending] = self.names([""], 0)
        return (name[: -len(ending)] for name in self.listing.names() if name.endswith(ending))


class ResultNames(Source):
    """A row for each result in a folder, whose key is the name that its input must have had."""

    format = "bin"
    has_keys = is_unordered = True

    def __init__(self, path: Path) -> None:
        self.path, self.schema = path, Schema([KEY])
        listing = Listing.find(path)
        names = listing.sample()
        naming = max(listing.namings(None), key=lambda n: sum(map(bool, map(n.parse, names))))
        self._keys = objects(f"{stem}.bin" for stem in sorted(naming.stems(), key=natural_order))

    def __len__(self) -> int:
        return len(self._keys)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        values = dict.fromkeys(columns, self._keys[rows])
        return Batch.of(self.schema.select(columns), values, len(rows), self._keys[rows])
