"""An output and its content as JSON, from which its sink can be made without the sources."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensordb.converters.output import given_fields
from tensordb.core.errors import UsageError, without_notes
from tensordb.core.schema import Schema
from tensordb.core.sink import OutputSpec, Sink, WriteOptions
from tensordb.core.source import ReadOptions, Source
from tensordb.formats.registry import parse_format
from tensordb.sources.discovery import Finder

_FLAGS = {"names": "--name", "folders": "--folder", "dialect": "a dialect"}
_LEAST = {"shards": 1, "batch_size": 1, "first_index": 0}


@dataclass(frozen=True)
class Target:
    format: str
    spec: OutputSpec
    options: WriteOptions
    buckets: tuple[tuple[int, int, int], ...] = ()
    """The bound, batch size and row count of each bucket of an export."""

    def sink(self, path: Path) -> Sink:
        if self.buckets:
            from tensordb.formats.bin.buckets import BucketSink

            return BucketSink(path, self.spec, self.options, self.buckets)
        sink = parse_format(self.format)[0].sink(self.options.dialect)
        return sink(path, self.spec, self.options)

    def open(self, path: Path) -> Source:
        """The written output, wherever it is now, without the notes that opening it would give."""
        format = ":".join(filter(None, (self.format, self.options.dialect)))
        with without_notes():
            [written] = Finder(format, ReadOptions(schema=self.spec.schema)).open(str(path))
        return written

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
            "options": dataclasses.asdict(self.options),
            "buckets": self.buckets,
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Target:
        stored = fields["content"]
        schema, hidden = Schema.from_json(stored["schema"]), Schema.from_json(stored["carried"])
        spec = OutputSpec(schema, stored["rows"], stored["has_keys"], stored["fingerprint"], hidden)
        options, buckets = WriteOptions(**fields["options"]), tuple(map(tuple, fields["buckets"]))
        return cls(fields["format"], spec, options, buckets)


def check_options(format: str, sink: type[Sink], options: WriteOptions) -> None:
    """An option that the format would ignore is a mistake."""
    for name, value in given_fields(options).items():
        flag = _FLAGS.get(name, f"--{name.replace('_', '-')}")
        if name not in sink.accepts:
            raise UsageError(f"{flag} does not apply to {format} output", hint="Leave it out")
        if name in _LEAST and value < _LEAST[name]:
            raise UsageError(f"{flag} cannot be {value}", hint=f"Give {_LEAST[name]} or more")
