"""What the plain values of a column stand for: times, decimals, categories or files."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensordb.core.schema import Schema

FILE_FEATURES = ("Image", "Audio", "Video", "Pdf")
"""The Hugging Face features that are stored as a struct of ``bytes`` and ``path``."""

_JSON_TYPES = {"type": str, "index": str, "ordered": bool, "categories": list, "options": dict}


@dataclass(frozen=True)
class LogicalType:
    """The type that a column's elements had in Arrow or Parquet, and get there again."""

    type: str
    """Arrow's name for it, such as ``timestamp[ms, tz=UTC]``, or Hugging Face's, as ``Image``."""
    index: str | None = None
    """For a category: the dtype of the codes. `type` is then that of the categories."""
    ordered: bool = False
    categories: tuple[Any, ...] = ()
    """Those that are known, used or not, as the column holds them. The rows may have others."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The settings of a feature, such as the ``mode`` of an ``Image``."""

    def __str__(self) -> str:
        return f"{'ordered ' if self.ordered else ''}category" if self.index else self.type

    @property
    def is_file(self) -> bool:
        return self.type in FILE_FEATURES

    @property
    def is_decimal(self) -> bool:
        return self.type.startswith("decimal")

    @property
    def time_unit(self) -> str | None:
        """What a time, a date or a duration counts, such as ``ms`` or ``day``."""
        return self.type.partition("[")[2].partition(",")[0].removesuffix("]") or None

    def to_json(self) -> dict[str, Any]:
        entry = {**vars(self), "categories": list(self.categories)}
        return {key: value for key, value in entry.items() if value}

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> LogicalType:
        known = {key: entry[key] for key in _JSON_TYPES if key in entry}
        if not all(isinstance(value, _JSON_TYPES[key]) for key, value in known.items()):
            raise TypeError("a column's logical type is not valid")
        return cls(**{**known, "categories": tuple(known.get("categories", ()))})


def path_column(schema: Schema, name: str) -> str | None:
    """If the column `name` is the content of a Hugging Face file, decoded or not: its path."""
    if name not in schema or name.rpartition(".")[2] != "bytes":
        return None
    path = schema.get(name.removesuffix("bytes") + "path")
    return path.name if path and path.logical and path.logical.is_file else None


def common_type(one: LogicalType | None, other: LogicalType | None) -> LogicalType | None:
    """The type that is true of the rows of both, if there is one."""
    if one is other or one == other:
        return one
    if not (one and other and one.index and other.index and one.type == other.type):
        return None
    longer, shorter = sorted((one.categories, other.categories), key=len, reverse=True)
    rest = iter(longer)
    is_contained = all(category in rest for category in shorter)  # And in the same order.
    return dataclasses.replace(
        one,
        # Where the lists differ, rows that have not been seen may add more than narrow codes count.
        index=one.index if one.index == other.index and not shorter else "int32",
        ordered=one.ordered and other.ordered and is_contained,
        categories=longer if is_contained else (*dict.fromkeys(one.categories + other.categories),),
    )
