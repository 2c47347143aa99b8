"""Where something is in a dataset, as text for people and as fields for programs."""

from __future__ import annotations

import os

from tensordb.core.urls import shown


class Location(str):
    """Reads as ``data.lmdb, row 7 (key '7'), column 'x'``, and keeps those parts as fields."""

    path: str | None = None
    row: int | None = None
    key: str | None = None
    column: str | None = None

    @classmethod
    def of(
        cls,
        path: str | os.PathLike[str] | None = None,
        *,
        line: int | None = None,
        row: int | None = None,
        key: str | None = None,
        column: str | None = None,
        text: str | None = None,
    ) -> Location:
        """Build a location from its parts. `text` replaces the usual wording."""
        path = None if path is None else shown(os.fspath(path))
        if text is None:
            record = ""
            for name, value in (("line", line), ("row", row), ("key", key)):
                if value is not None:
                    record += f" ({name} {value!r})" if record else f"{name} {value!r}"
            text = ", ".join(filter(None, (path, record, column and f"column {column!r}")))
        location = cls(text)
        location.path, location.row, location.key, location.column = path, row, key, column
        return location

    def within(self, outer: Place) -> Location:
        """This location inside `outer`, such as a column inside a row, or a row inside a file."""
        outer = as_location(outer)
        return Location.of(
            self.path or outer.path,
            # Code further in may only know a row's number within a batch.
            row=self.row if outer.row is None else outer.row,
            key=outer.key if self.key is None else self.key,
            column=self.column or outer.column,
            text=f"{outer}, {self}",
        )


Place = str | os.PathLike[str]
"""A `Location`, a path object, or a plain label such as the name of an option."""


def as_location(place: Place) -> Location:
    if isinstance(place, Location):
        return place
    return Location(place) if isinstance(place, str) else Location.of(place)
