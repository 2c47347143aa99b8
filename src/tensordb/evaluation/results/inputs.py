"""Which input file each row went into, since a result is named after that file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.errors import UsageError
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
