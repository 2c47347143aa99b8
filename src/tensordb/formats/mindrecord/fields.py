"""A MindRecord's schema, and which half of a row each field is stored in."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tensordb.core.errors import UnsupportedError
from tensordb.core.schema import VARIES, Column, Schema

NUMBERS = ("int32", "int64", "float32", "float64")


@dataclass(frozen=True)
class Fields:
    """Each half is in the order of the names, as it is stored."""

    scalars: tuple[Column, ...]
    blobs: tuple[Column, ...]

    @classmethod
    def of(cls, schema: Schema) -> Fields:
        return cls.from_json({column.name: _to_json(column) for column in schema})

    @classmethod
    def from_json(cls, entries: dict[str, Any]) -> Fields:
        """Raises `ValueError`, `TypeError` or `KeyError` on what is not a schema."""
        scalars: list[Column] = []
        blobs: list[Column] = []
        for name in sorted(entries):
            column = _from_json(name, entries[name])
            # A number with the shape [] is a scalar that is stored as an array.
            is_blob = "shape" in entries[name] or column.dtype == "bytes"
            (blobs if is_blob else scalars).append(column)
        return cls(tuple(scalars), tuple(blobs))

    def to_json(self) -> dict[str, Any]:
        return {column.name: _to_json(column) for column in self.schema}

    @property
    def schema(self) -> Schema:
        return Schema(sorted(self.scalars + self.blobs, key=lambda column: column.name))


def _to_json(column: Column) -> dict[str, Any]:
    return {"type": column.dtype, **({"shape": list(column.shape)} if column.shape else {})}


def _from_json(name: str, entry: dict[str, Any]) -> Column:
    dtype, shape = entry["type"], entry.get("shape", [])
    if dtype in ("number", "array"):
        raise UnsupportedError(
            f"field {name!r} has the type {dtype!r} of the schema from before MindRecord 2.0, "
            "which MindSpore no longer reads either",
            hint="Write the dataset again from its original data",
        )
    if not name or not name.isprintable():
        raise ValueError(f"{name!a:.40} is no name for a field")
    if dtype not in (NUMBERS if "shape" in entry else (*NUMBERS, "string", "bytes")):
        raise ValueError(f"field {name!r} has the type {dtype!r:.40}")
    valid = all(type(size) is int and (size > 0 or size == VARIES) for size in shape)
    if not valid or shape.count(VARIES) > 1:
        raise ValueError(f"field {name!r} has the shape {shape!r:.40}")
    return Column(name, dtype, tuple(shape))
