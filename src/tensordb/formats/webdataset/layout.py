"""Which members hold which columns, and how a shard's manifest records that."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from tensordb.codecs.pictures.kinds import EXTENSIONS
from tensordb.core.errors import FormatError
from tensordb.core.schema import KEY, Column, Schema, groups_above
from tensordb.formats.history import JobEntry
from tensordb.formats.manifest import Manifest, dump_manifest, manifest_errors
from tensordb.formats.webdataset.naming import DECODED, NO_VALUES, last_part

BYTES, PICTURE = "bytes", "picture"
# The webdataset package decodes these too, and would fail on other bytes.
_DECODED_ELSEWHERE = ("text", "transcript", "cls2", "index", "inx", "id", "jsn")
_USUAL_NAMES = {("image", PICTURE), ("label", "cls")}
_PICTURE_KINDS = sorted(set(EXTENSIONS.values()))


@dataclass(frozen=True)
class Field:
    """One member of each sample."""

    name: str
    """Its column, or the group of columns that it holds as JSON."""
    codec: str
    """One of `DECODED`, `BYTES`, or `PICTURE` for bytes whose extension follows their content."""
    extension: str
    columns: tuple[str, ...]
    picture_prefix: str = ""

    def extensions(self) -> list[str]:
        kinds = _PICTURE_KINDS if self.codec == PICTURE else ()
        return [self.extension, *(self.picture_prefix + kind for kind in kinds)]


@dataclass(frozen=True)
class Layout:
    schema: Schema
    fields: tuple[Field, ...]
    has_keys: bool = True

    @classmethod
    def for_writing(cls, schema: Schema, has_keys: bool) -> Layout:
        keyed = schema.get(KEY.name) == KEY
        groups: dict[str, list[Column]] = {}
        for column in schema.without([KEY.name] if keyed else []):
            documents = (g for g in groups_above(column.name) if last_part(g) == "json")
            group = next((g for g in documents if g not in schema), column.name)
            groups.setdefault(group, []).append(column)
        fields, taken = [], {NO_VALUES}
        for name, columns in groups.items():
            field = next(f for f in _choices(name, columns) if taken.isdisjoint(f.extensions()))
            taken.update(field.extensions())
            fields.append(field)
        return cls(schema, tuple(fields), has_keys or keyed)

    def manifest(self, fingerprint: str, history: Sequence[JobEntry], shards: int | None) -> bytes:
        described = {
            "fingerprint": fingerprint,
            "schema": self.schema.to_json(),
            "has_keys": self.has_keys,
            "members": [vars(field) for field in self.fields],
            "history": history,
            "shards": shards,
        }
        return dump_manifest("webdataset", (), described)

    @classmethod
    def from_manifest(cls, stored: Manifest, path: Path) -> Layout:
        with manifest_errors(path):
            schema = Schema.from_json(stored["schema"])
            fields = tuple(
                Field(**{**f, "columns": tuple(f["columns"])}) for f in stored["members"]
            )
            layout = cls(schema, fields, bool(stored["has_keys"]))
            unstored = schema.without(layout.field_by_column)
            if unstored not in (Schema(), Schema([KEY])) or not all(map(layout._fits, fields)):
                raise ValueError("its members do not fit its columns")
        return layout

    @cached_property
    def field_by_column(self) -> dict[str, Field]:
        return {name: field for field in self.fields for name in field.columns}

    def field_of(self, extension: str) -> str:
        """The name of the field that a member with this extension belongs to."""
        if extension not in self._field_names:
            raise FormatError(
                f"it has a .{extension} member, which its manifest does not list",
                hint="If files were added on purpose, delete the member __tensordb__",
            )
        return self._field_names[extension]

    @cached_property
    def _field_names(self) -> dict[str, str]:
        names = {extension: f.name for f in self.fields for extension in f.extensions()}
        return {NO_VALUES: "", **names}

    def _fits(self, field: Field) -> bool:
        codec = _codec_for(field.name, list(self.schema.select(field.columns)))
        texts = field.name + field.extension + field.picture_prefix
        return bool(texts) and (codec == field.codec or {codec, field.codec} == {BYTES, PICTURE})


def _codec_for(name: str, columns: list[Column]) -> str:
    column = columns[0]
    if column.name != name or column.fields is not None or (column.shape and not column.numeric):
        return "json"
    if column.dtype == "bytes":
        return BYTES if last_part(name.lower()) in EXTENSIONS else PICTURE
    if column.dtype == "string":
        return "txt"
    return "cls" if column.is_integer and not column.shape else "npy"


def _choices(name: str, columns: list[Column]) -> Iterator[Field]:
    """Ways to store a field, the best first. Extensions are read in lower case."""
    codec, names = _codec_for(name, columns), tuple(column.name for column in columns)
    plain = re.sub(r"[^\w.-]", "_", name.lower()).strip("._") or "data"
    for stem in (plain if n == 1 else f"{n}.{plain}" for n in count(1)):
        extension = stem
        if codec in DECODED and last_part(stem) != codec:
            extension = f"{stem}.{codec}"
        elif codec == PICTURE and last_part(stem) in (*DECODED, *_DECODED_ELSEWHERE):
            extension = f"{stem}.bin"
        if (stem, codec) in _USUAL_NAMES:
            yield Field(name, codec, stem if codec == PICTURE else codec, names)
        yield Field(name, codec, extension, names, f"{stem}." if codec == PICTURE else "")
