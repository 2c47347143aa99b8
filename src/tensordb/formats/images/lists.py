"""List files of ``path label`` lines, as Caffe, MMPreTrain and PaddleClas use."""

from __future__ import annotations

import re
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, UnsupportedError, notify
from tensordb.core.location import Location
from tensordb.formats.images.folders import is_picture_name
from tensordb.formats.images.source import PathList, PictureSource
from tensordb.io import storage, text_files
from tensordb.io.probe import Probe

_LABEL = re.compile(r"[-+]?[0-9]{1,10}")
_MOST_TITLE_LINES = 3
_LINE_HINT = "Write each line as a path, a space and a whole number"


def is_list(probe: Probe) -> bool:
    """Whether a file lists pictures. With a header and tabs, it is a table instead."""
    lines = filter(_has_content, (text_files.head_text(probe) or "").splitlines())
    for position, line in enumerate(islice(lines, _MOST_TITLE_LINES + 1)):
        entry = _parse(line)
        if entry is not None and is_picture_name(entry[0]):
            tabular = "\t" in line or text_files.suffix_of(probe.path) in (".csv", ".tsv")
            return not (position and tabular)
    return False


class ListSource(PictureSource):
    """Paths count from the list's own folder. A line that makes no sense is one bad row."""

    def __init__(self, path: Path) -> None:
        paths, labels = PathList(), array("i")
        self._lines = array("q")
        self._bad_rows: set[int] = set()
        titles = 0
        for number, line in enumerate(text_files.read_lines(path), 1):
            if not _has_content(line):
                continue
            entry = _parse(line)
            names_picture = any(map(is_picture_name, re.split(r"[\s,;\"']+", line)))
            if not (labels or names_picture or titles == _MOST_TITLE_LINES) and (
                entry is None
                or not ("/" in entry[0] or storage.is_reachable_file(path.parent / entry[0]))
            ):
                notify(f"{path}, line {number}: skipped {line[:60]!r} as a title")
                titles += 1
                continue
            if entry is None:
                self._bad_rows.add(len(labels))
            name, label = entry or (line.replace("\0", "")[:60], 0)
            paths.extend([name])
            labels.append(label)
            self._lines.append(number)
        if len(self._bad_rows) == len(labels) and (labels or titles):
            cause = "it is not a picture or a list of them"
            raise UnsupportedError(cause, place=path, hint=_LINE_HINT)
        super().__init__(path, path.parent, paths, np.array(labels, np.int32), layout="list")

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        if not self._bad_rows.isdisjoint(rows.tolist()):
            map_rows(self._check_line, rows)
        return super().read(rows, columns)

    def _check_line(self, row: int) -> None:
        if row in self._bad_rows:
            raise RecordError(
                f"cannot read {self._paths.key(row)!r} as a path and a label",
                place=Location.of(self.path, line=self._lines[row]),
                hint=_LINE_HINT,
            )

    def files(self) -> Iterator[Path]:
        yield self.path
        yield from super().files()

    def locate(self, row: int) -> Location:
        key = self._paths.key(row)
        text = f"{self.path}, line {self._lines[row]} ({key})"
        return Location.of(self.path, row=row, key=key, text=text)


def _has_content(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _parse(line: str) -> tuple[str, int] | None:
    *names, label = line.strip().rsplit(maxsplit=1)
    if not names or "\0" in line or not _LABEL.fullmatch(label) or abs(int(label)) >= 1 << 31:
        return None
    name = names[0]
    if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'":
        name = name[1:-1]
    return name.replace("\\", "/").removeprefix("./"), int(label)
