"""What a job writes, in a form from which its sink can be made without the sources."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensordb.core.errors import SchemaError, UsageError, without_notes
from tensordb.core.options import Options, is_given
from tensordb.core.schema import Schema
from tensordb.core.wording import option
from tensordb.formats.contract import Format
from tensordb.formats.registry import find_option, parse_format
from tensordb.formats.sink import BucketSize, OutputSpec, Sink
from tensordb.formats.source import ReadOptions, Source
from tensordb.sources.concatenation import concatenate
from tensordb.sources.discovery import Finder


@dataclass(frozen=True)
class Target:
    format: str
    spec: OutputSpec
    options: Mapping[str, Any]
    """The values that were given for the format's own options."""

    def sink(self, path: Path) -> Sink:
        format, _ = parse_format(self.format)
        return format.sink(path, self.spec, format.write_options(**self.options))

    def open(self, path: Path) -> Source:
        """The written output, wherever it is now, without the notes that opening it would give."""
        format = ":".join(filter(None, (self.format, self.spec.dialect)))
        with without_notes():
            return concatenate(Finder(format, ReadOptions(schema=self.spec.schema)).open(str(path)))

    def to_json(self) -> dict[str, Any]:
        spec = self.spec
        return {
            "format": self.format,
            "content": {
                "schema": spec.schema.to_json(),
                "rows": spec.rows,
                "has_keys": spec.has_keys,
                "fingerprint": spec.fingerprint,
                "carried": spec.hidden.to_json(),
            },
            "options": {"dialect": spec.dialect, **self.options},
            "buckets": spec.buckets,
            **({"settings": spec.settings} if spec.settings else {}),
            "history": spec.history,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Target:
        content = fields["content"]
        # Version 1 lists the options of all formats, with those not given at their defaults.
        options = {name: value for name, value in fields["options"].items() if is_given(value)}
        spec = OutputSpec(
            Schema.from_json(content["schema"]),
            content["rows"],
            content["has_keys"],
            content["fingerprint"],
            Schema.from_json(content["carried"]),
            options.pop("dialect", None),
            tuple(BucketSize(*bucket) for bucket in fields["buckets"]),
            fields.get("settings", {}),
            fields.get("history", ()),
        )
        return cls(fields["format"], spec, options)


def checked_options(format: Format, dialect: str | None, given: Mapping[str, Any]) -> Options:
    """An option that the format would ignore is a mistake."""
    declared = format.write_options.declared()
    foreign = [str(find_option(name, "write")[1]) for name in given if name not in declared]
    if dialect and not format.has_dialects:
        foreign.append("a dialect")
    if foreign:
        raise UsageError(
            f"{foreign[0]} does not apply to {format.name} output", hint="Leave it out"
        )
    return format.write_options(**given)


def check_dtypes(format: Format, schema: Schema) -> None:
    for column in schema:
        if format.dtypes is not None and column.dtype not in format.dtypes:
            raise SchemaError(
                f"{format.name} cannot hold {column.dtype}, but only {', '.join(format.dtypes)}",
                place=column.place,
                hint=f"Convert it with the cast step, or leave it out with {option('-c')}",
            )
