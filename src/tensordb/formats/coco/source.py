"""Reading a COCO file into a row for each of its pictures, in the file's order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.json_columns import values_from_json
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import KEY, Column, Schema
from tensordb.formats.base.annotations import (
    BOXES,
    LABELS,
    SIDES,
    AnnotatedPictures,
    folder_above,
    stays_inside,
)
from tensordb.io import storage
from tensordb.io.json_files import open_json

# The members that are kept of the entries of each list. Outlines are most of a file, and are not.
_MEMBERS = {
    "images": ("id", "file_name", "height", "width"),
    "annotations": ("image_id", "category_id", "bbox", "area", "iscrowd"),
    "categories": ("id", "name"),
}
_PICTURES_TRIED = 8


class _Lists:
    """The kept members of the file's three lists."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._values: dict[tuple[str, str], list[Any]] = defaultdict(list)
        seen = set()
        with open_json(path) as reader:
            for name in reader.members():
                seen.add(name)
                if name not in _MEMBERS:
                    reader.value()
                    continue
                for _ in reader.elements():
                    if type(entry := reader.value()) is not dict:
                        raise self.error(f"an entry of {name!r} is not an object")
                    for member in _MEMBERS[name]:
                        self._values[name, member].append(entry.get(member))
        if "images" not in seen:
            raise self.error("it has no list of 'images'")

    def get(self, name: str, member: str) -> list[Any]:
        return self._values[name, member]

    def column(
        self, name: str, member: str, column: Column, values: list[Any] | None = None
    ) -> Any:
        try:
            return values_from_json(column, self.get(name, member) if values is None else values)
        except RecordError as error:
            raise self.error(f"in the {member!r} of its {name!r}, {error.cause}") from None

    def ids(self, name: str) -> list[Any]:
        dtype = "string" if set(map(type, self.get(name, "id"))) == {str} else "int64"
        ids: list[Any] = self.column(name, "id", Column("id", dtype)).tolist()
        if repeated := [each for each, count in Counter(ids).items() if count > 1]:
            raise self.error(f"two of its {name!r} have the id {repeated[0]!r}")
        return ids

    def places(self, member: str, ids: list[Any]) -> Any:
        """For each annotation, the position in `ids` of the one that it refers to."""
        positions = {each: at for at, each in enumerate(ids)}
        for wanted in self.get("annotations", member):
            if isinstance(wanted, list | dict) or wanted not in positions:
                raise self.error(
                    f"an annotation has the {member} {wanted!r:.40}, which is not listed"
                )
        return np.array([positions[each] for each in self.get("annotations", member)], np.int64)

    def error(self, cause: str) -> FormatError:
        hint = (
            "Correct it. Only files for detection, whose annotations have boxes, are read as COCO"
        )
        return FormatError(cause, place=self.path, hint=hint)


def open_coco(path: Path) -> AnnotatedPictures:
    lists = _Lists(path)
    image_ids, category_ids = lists.ids("images"), lists.ids("categories")
    id_column = Column("image_id", "string" if str in map(type, image_ids) else "int64")
    keys = lists.column("images", "file_name", KEY)
    keys[:] = [key.replace("\\", "/") for key in keys]
    columns = {KEY: keys, id_column: lists.column("images", "id", id_column)}
    columns |= {side: lists.column("images", side.name, side) for side in SIDES}
    owners = lists.places("image_id", image_ids)
    order, counts = np.argsort(owners, kind="stable"), np.bincount(owners, minlength=len(keys))
    for column, values in _annotations(lists, category_ids):
        shapes = np.column_stack([counts, *(np.full(len(keys), size) for size in column.shape[1:])])
        columns[column] = Ragged(values[order].reshape(-1), shapes)
    rows = Batch.of(Schema(columns), {c.name: values for c, values in columns.items()}, len(keys))
    return AnnotatedPictures(path, rows, _pictures_folder(path, keys[:_PICTURES_TRIED]), [path])


def _annotations(lists: _Lists, category_ids: list[Any]) -> Iterator[tuple[Column, Any]]:
    """Yield each column that has an entry for every box, with the entries in the file's order."""
    given = lists.column("annotations", "bbox", Column("bbox", "float64", (4,)))
    yield BOXES, np.concatenate([given[:, :2], given[:, :2] + given[:, 2:]], axis=1)
    ids = lists.column("categories", "id", Column("id", "int64"))
    names = lists.column("categories", "name", Column("name", "string"))[np.argsort(ids)]
    labels = lists.places("category_id", sorted(category_ids))
    yield LABELS.replace(classes=tuple(names)), labels.astype(np.int32)
    yield Column("category_ids", "int64", (-1,)), np.sort(ids)[labels]
    crowd = [flag or 0 for flag in lists.get("annotations", "iscrowd")]
    yield (
        Column("crowd", "bool", (-1,)),
        lists.column("annotations", "iscrowd", Column("iscrowd", "bool"), crowd),
    )
    pairs = zip(lists.get("annotations", "area"), given[:, 2:].prod(axis=1).tolist(), strict=True)
    areas = [of_box if area is None else area for area, of_box in pairs]
    yield (
        Column("areas", "float64", (-1,)),
        lists.column("annotations", "area", Column("area", "float64"), areas),
    )


def _pictures_folder(path: Path, keys: Any) -> Path | None:
    """Where COCO itself, and the usual labelling tools, put the pictures."""
    split, here = path.name.partition(".")[0].rpartition("_")[2], path.parent
    above = folder_above(here)
    places = [
        top / inner for top in (here, above) for inner in (split, f"images/{split}", "images")
    ]
    for folder in (here, *places, here / "data"):
        if any(stays_inside(key) and storage.is_reachable_file(folder / key) for key in keys):
            return folder
    return None
