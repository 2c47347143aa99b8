"""What COCO and VOC share: one row a picture, with its boxes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensordb.core.arrays import Indices, objects
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Column, Schema
from tensordb.formats.base.raw_files import unreadable
from tensordb.formats.source import Source
from tensordb.io import storage

IMAGE = Column("image", "bytes")
BOXES = Column("boxes", "float64", (-1, 4))
"""Left, top, right and bottom, in pixels."""
LABELS = Column("labels", "int32", (-1,))
SIDES = (Column("height", "int32"), Column("width", "int32"))


class AnnotatedPictures(Source):
    """Annotations that are held in memory and, if their folder is known, the pictures' files."""

    has_keys = checks_room = True

    def __init__(
        self, path: Path, rows: Batch, pictures: Path | None, annotation_files: Sequence[Path]
    ) -> None:
        self.path, self._rows, self._pictures = path, rows, pictures
        self._annotation_files = annotation_files
        self.schema = Schema([*([] if pictures is None else [IMAGE]), *rows.schema])

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        keys = self._rows.columns[KEY.name][rows]
        values = {
            name: objects(map_rows(self._picture, rows, len))
            if name == IMAGE.name
            else self._rows.columns[name][rows]
            for name in columns
        }
        return Batch.of(self.schema.select(columns), values, len(rows), keys)

    def files(self) -> Iterator[Path]:
        yield from self._annotation_files
        if self._pictures is not None:
            yield from (self._pictures / key for key in self._rows[KEY.name] if stays_inside(key))

    def locate(self, row: int) -> Location:
        return Location.of(self.path, row=row, key=self._rows.columns[KEY.name][row])

    def details(self) -> dict[str, Any]:
        pictures = "not found" if self._pictures is None else str(self._pictures)
        return {"boxes": int(self._rows[BOXES.name].shapes[:, 0].sum()), "pictures": pictures}

    def _picture(self, row: int) -> bytes:
        assert self._pictures is not None
        key = self._rows.columns[KEY.name][row]
        if not stays_inside(key):
            cause = f"the picture's name {key!r} leads out of its folder"
            raise RecordError(cause, place=self.path, hint="Correct the name", or_skip=True)
        path = self._pictures / key
        try:
            if not storage.is_file(path):  # Opening a named pipe would wait for ever.
                raise FileNotFoundError
            return storage.read_bytes(path)
        except OSError as error:
            raise unreadable(path, error) from error


def stays_inside(name: str) -> bool:
    return not (name.startswith("/") or ".." in name.split("/") or "\0" in name)


def folder_above(folder: Path) -> Path:
    """Unlike `Path.parent`, this also leads out of ``.`` and ``..``."""
    return folder / ".." if folder.name in ("", "..") else folder.parent
