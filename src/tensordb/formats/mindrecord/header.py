"""The header of a shard: a u64 length, then that much JSON, which includes the schema."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tensordb.codecs.mindrecord.framing import PREFIX
from tensordb.core import limits
from tensordb.core.errors import FormatError, UnsupportedError, located
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.wording import option
from tensordb.formats.mindrecord import pages
from tensordb.formats.mindrecord.format import INDEX_SUFFIX, encryption_of, holds_index
from tensordb.formats.mindrecord.pages import Geometry, Group, end_of, whole_number
from tensordb.io import storage
from tensordb.io.probe import Probe

NUMBERS = ("int32", "int64", "float32", "float64")
KEY_VARIABLE = "TENSORDB_MINDRECORD_KEY"
PACKED_VERSION = "3.0"
_VERSIONS = ("2.0", PACKED_VERSION)
# MindSpore ignores top-level keys that it does not know.
_OUR_KEY = "tensordb"


@dataclass(frozen=True)
class Fields:
    """The columns in each half of a row, in the order of their names, as they are stored."""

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
        raise ValueError(f"{name!a:.40} is not a name for a field")
    if dtype not in (NUMBERS if "shape" in entry else (*NUMBERS, "string", "bytes")):
        raise ValueError(f"field {name!r} has the type {dtype!r:.40}")
    valid = all(type(size) is int and (size > 0 or size == VARIES) for size in shape)
    if not valid or shape.count(VARIES) > 1:
        raise ValueError(f"field {name!r} has the shape {shape!r:.40}")
    return Column(name, dtype, tuple(shape))


@dataclass(frozen=True)
class SetHeader:
    """What all shards of a set have in common."""

    version: str
    geometry: Geometry
    fields: Fields
    index_fields: tuple[str, ...]
    order: tuple[str, ...] = ()
    """The order in which the columns were declared, where tensordb wrote them."""
    fingerprint: str | None = None
    classes: str | None = None
    """The columns' class names, as `classes_to_text` gives them."""
    history: str | None = None
    """As JSON text, for the same reason as the class names."""

    @cached_property
    def schema(self) -> Schema:
        schema = self.fields.schema
        if self.classes:
            schema = _with_classes(schema, self.classes)
        return schema.select(self.order) if sorted(self.order) == list(schema.names) else schema

    def details(self) -> dict[str, Any]:
        sizes = self.geometry._asdict()
        return {"version": self.version, **sizes, "index_fields": list(self.index_fields)}


@dataclass(frozen=True)
class Header:
    common: SetHeader
    addresses: list[str]
    """The names of all shards, as stored: full paths, if it was written on Windows."""
    number: int
    groups: list[Group]

    def to_bytes(self) -> bytes:
        common = self.common
        indexed = [{"index_field": name, "schema_id": 0} for name in common.index_fields]
        blob_fields = [field.name for field in common.fields.blobs]
        ours = {"columns": common.order, "fingerprint": common.fingerprint}
        if common.classes:
            ours["classes"] = common.classes
        if common.history:
            ours["history"] = common.history
        document = {
            "compression_size": 0,
            "header_size": common.geometry.header_size,
            "index_fields": indexed or None,
            "page": pages.groups_to_json(self.groups, self.number),
            "page_size": common.geometry.page_size,
            "schema": [{"blob_fields": blob_fields, "desc": "", "schema": common.fields.to_json()}],
            "shard_addresses": self.addresses,
            "shard_id": self.number,
            "statistics": None,
            _OUR_KEY: ours,
            "version": common.version,
        }
        return to_bytes(document)


def classes_to_text(schema: Schema) -> str | None:
    """Class names as ASCII JSON, to be stored as one string in the header.

    A name from a folder that is not UTF-8 has lone surrogates, which MindSpore's parser refuses.
    """
    classes = {column.name: column.classes for column in schema if column.classes}
    return json.dumps(classes, separators=(",", ":")) if classes else None


def _with_classes(schema: Schema, text: str) -> Schema:
    try:
        classes = json.loads(text)
        return Schema.from_json(
            {**column.to_json(), "classes": classes.get(column.name, [])} for column in schema
        )
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise _damaged("its class names cannot be read") from None


def to_bytes(document: dict[str, Any]) -> bytes:
    text = json.dumps(document, separators=(",", ":")).encode()
    return len(text).to_bytes(PREFIX, "little") + text


def read_header(path: Path) -> Header:
    """A shard's header, checked against itself and against the length of the file."""
    document, size = read_document(path)
    with located(path):
        try:
            header = _parse(document)
        except KeyError as error:
            raise _damaged(f"it lacks the key {error}") from None
        except (TypeError, AttributeError):
            raise _damaged("an entry is of the wrong kind") from None
        except ValueError as error:
            raise _damaged(str(error)) from None
    if size < end_of(header.groups):
        raise storage.truncated(path, size, end_of(header.groups))
    return header


def read_document(path: Path) -> tuple[dict[str, Any], int]:
    """The header's JSON, and the length of the file."""
    if storage.is_dir(path):
        raise UnsupportedError(
            "a folder is not a MindRecord", place=path, hint="Name one of its files"
        )
    with storage.open_file(path) as file:
        size, front = file.size(), file.read(0, PREFIX + 1)
        length = int.from_bytes(front[:PREFIX], "little")
        if front[4:] != b"\0\0\0\0{" or not length:
            raise _headless(Probe(path))
        limits.HEADER_BYTES.check(length, path)
        text = file.read_array(PREFIX, length).tobytes()
    try:
        return json.loads(text.decode()), size
    except (ValueError, RecursionError):
        raise _damaged("it is not JSON").at(path) from None


def _parse(document: dict[str, Any]) -> Header:
    addresses, number = document["shard_addresses"], whole_number(document["shard_id"], "shard_id")
    if not isinstance(addresses, list) or number >= len(addresses):
        raise ValueError("the file is not among the shards that it lists")
    if set(map(type, addresses)) != {str}:
        raise TypeError
    if document["version"] not in _VERSIONS:
        raise UnsupportedError(
            f"its MindRecord version is {document['version']!r:.40}, not 2.0 or 3.0",
            hint="Upgrade tensordb, or check that the file is intact",
        )
    geometry = Geometry(*(whole_number(document[key], key) for key in Geometry._fields))
    if len(document["schema"]) != 1 or not document["schema"][0]["schema"]:
        raise ValueError("it has no schema, or several")
    fields = Fields.from_json(document["schema"][0]["schema"])
    indexed = tuple(entry["index_field"] for entry in document.get("index_fields") or ())
    if not set(indexed) <= {field.name for field in fields.scalars}:
        raise ValueError("it indexes a field that is not a scalar of the schema")
    ours = document.get(_OUR_KEY, {})
    order = tuple(map(str, ours.get("columns", ())))
    notes = map(ours.get, ("fingerprint", "classes", "history"))
    common = SetHeader(document["version"], geometry, fields, indexed, order, *notes)
    groups = pages.groups_from_json(document["page"] or [], geometry)
    return Header(common, addresses, number, groups)


def _headless(probe: Probe) -> FormatError:
    if cipher := encryption_of(probe):
        return UnsupportedError(
            f"the MindRecord is encrypted ({cipher})",
            place=probe.path,
            hint=f"Put its key in {KEY_VARIABLE} and add {option('--engine', 'mindspore')}",
        )
    if holds_index(probe):
        data = probe.path.with_suffix("")
        if probe.path.suffix == INDEX_SUFFIX and not storage.exists(data):
            return FormatError(
                f"{data.name} is missing: this is only the index of a MindRecord",
                place=probe.path,
                hint=f"Copy or download {data.name} too",
            )
        return UnsupportedError(
            "this is the index of a MindRecord, and holds none of its data",
            place=probe.path,
            hint=f"Name the data file, {probe.path.stem}",
        )
    if not any(probe.head[:PREFIX]):
        cause = "the MindRecord is unfinished: it has no header, which is written at commit()"
        hint = "Wait for its writer to finish, or write it again"
    elif probe.size <= PREFIX:
        return storage.truncated(
            probe.path, probe.size, PREFIX + int.from_bytes(probe.head, "little")
        )
    else:
        cause = "it does not begin with a MindRecord header"
        hint = "Check the path and the format, or restore the file from a copy"
    return FormatError(cause, place=probe.path, hint=hint)


def _damaged(cause: str) -> FormatError:
    return FormatError(
        f"the MindRecord header is damaged: {cause}", hint="Restore the file from a copy"
    )
