"""Checks for files that the runners would mishandle: the model zoo's main, msame and ais_bench."""

from __future__ import annotations

import re
import shlex
import stat
from collections.abc import Container, Iterable, Iterator, Sequence
from pathlib import Path

from tensordb.core.errors import FormatError, SchemaError
from tensordb.core.urls import url_in
from tensordb.core.wording import option
from tensordb.formats.bin.placements import Layout, Placement
from tensordb.io import storage

_ODD_CHARACTER = re.compile(r"[^_A-Za-z0-9/.-]")

FileRuns = Iterable[tuple[Sequence[int], list[str] | None]]
"""File numbers, with their keys where the rows have any."""


def check_names(layout: Layout, placement: Placement, runs: FileRuns) -> Iterator[str]:
    """Warnings about one folder's names. Two files of one name are an error."""
    by_stem = placement.names.by_stem
    by_position = not by_stem or any(other.pattern is None for other in layout.placements)
    seen: dict[str, str] = {}
    results: dict[str, str] = {}
    warnings: dict[str, str] = {}
    previous = ""
    for files, keys in runs:
        for at, name in enumerate(layout.file_names(placement, files, keys)):
            if name in seen:
                assert keys is not None
                raise SchemaError(
                    f"the keys {seen[name]!r} and {keys[at]!r} both give the file name {name!r}",
                    place=option("--name"),
                    hint="Put {index} in the pattern too",
                )
            seen[name] = keys[at] if keys else name
            if (twin := results.setdefault(name.partition(".")[0], name)) != name:
                warnings.setdefault(
                    "dots",
                    f"{twin} and {name} collide: the zoo's main and ais_bench name a result by "
                    "what is before the first dot. Keep to one dot, or start with {index}",
                )
            if by_position and name < previous:
                warnings.setdefault(
                    "order",
                    f"the zoo's main and msame sort names bytewise, so they take {name} before "
                    f"{previous}, out of order. Start with a padded index, as in {{index:07d}}",
                )
            if not name.endswith((".bin", ".BIN")) and not placement.npy_files:
                warnings.setdefault("suffix", f"ais_bench skips {name}: end names in .bin")
            if odd := _ODD_CHARACTER.search(name):
                hint = f"Change {option('--name')}"
                warnings.setdefault("character", _refused_path(name, odd[0], hint))
            previous = name
    return iter(warnings.values())


def files_to_check(layout: Layout, count: int) -> FileRuns:
    """The files around each point where the index gains a digit, as only there can order break."""
    firsts = {0, *(10**digits - 1 - layout.first_index for digits in range(1, 19))}
    numbers = sorted({first + step for first in firsts for step in (0, 1)})
    return [([number], None) for number in numbers if 0 <= number < count]


def check_folders(layout: Layout, root: Path) -> Iterator[str]:
    folders = list(layout.folders())
    root = Path(root.name) if url_in(root) else root  # It is downloaded before it is run.
    names = {layout.file_names(placement, [0], ["stem"])[0] for placement in folders}
    if len(names) > 1:
        yield (
            f"names differ between folders ({', '.join(sorted(names))}), "
            "but msame opens the first folder's names in all of them"
        )
    if any(".bin" in str(root / placement.entry) for placement in folders):
        yield "msame takes a folder whose path contains '.bin' for a file"
    for placement in layout.placements:
        path = root / placement.entry
        if odd := _ODD_CHARACTER.search(str(path)):
            yield _refused_path(str(path), odd[0], "Move or rename the folder before the run")
            break


def check_mode(staged_file: Path, root: Path) -> Iterator[str]:
    """Warn if others may write `staged_file`, whose mode all files of the export share."""
    if staged_file.stat().st_mode & (stat.S_IWGRP | stat.S_IWOTH) and url_in(root) is None:
        yield (
            "ais_bench refuses inputs that the group or others may write. "
            f"Export under umask 022, or run: chmod -R go-w {shlex.quote(str(root))}"
        )


def audit_folder(folder: Path, expected: Container[str]) -> Iterator[FormatError]:
    """Report the entries of an input folder that are not `expected`, or are symlinks."""
    for entry in storage.entries(folder):
        if entry.name not in expected:
            yield FormatError(
                "an unexpected file in an input folder, which a runner would take for an input",
                place=Path(entry.path),
                hint="Move it out",
            )
        elif entry.is_symlink():
            yield FormatError(
                "a symlink, which the zoo's main skips",
                place=Path(entry.path),
                hint="Replace it with the file itself",
            )


def _refused_path(path: str, character: str, hint: str) -> str:
    return (
        f"ais_bench refuses {path} because of its {character!r}: a path may have only ASCII "
        f"letters, digits, '_', '-', '.' and '/'. {hint}"
    )
