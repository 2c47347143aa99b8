"""JSON Lines: one object a line, as `tensordb.codecs.json_values` writes it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tensordb.codecs.json_columns import parse_json
from tensordb.codecs.json_pieces import COMPACT, Text
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.formats.base.json_rows import JsonRows
from tensordb.formats.base.text_tables import Entry, TextSink
from tensordb.io.probe import Probe
from tensordb.io.text_files import (
    head_text,
    is_binary,
    raw_lines,
    require_decoded,
    suffix_of,
)

_SHAPE_HINT = 'Write one complete object on each line, as in {"text": "a", "label": 3}'


def detect(probe: Probe) -> bool:
    text = head_text(probe)
    if text is None:
        return False
    first, ending, _ = text.lstrip().replace("\r", "\n").partition("\n")
    if suffix_of(probe.path) in (".jsonl", ".ndjson"):
        return not is_binary(first)
    opens = first.replace(" ", "").startswith('{"')
    return opens and not is_binary(first) and (first.rstrip().endswith("}") or not ending)


class JsonLinesSource(JsonRows):
    format = "jsonl"

    def entries(self) -> Iterator[Entry]:
        for number, line in enumerate(raw_lines(self.path), 1):
            if not line.isspace():
                yield Entry(number, len(line), line)

    def object_in(self, content: str) -> dict[str, Any]:
        require_decoded(content)
        try:
            # Files that were concatenated each bring their BOM.
            record = parse_json(content.removeprefix("\ufeff"))
        except RecordError as error:
            raise RecordError(error.cause, hint=_SHAPE_HINT, kind=error.kind) from None
        if type(record) is not dict:
            raise RecordError(
                "the line is JSON, but not an object", hint=_SHAPE_HINT, kind="unsupported"
            )
        return record


class JsonLinesSink(TextSink):
    def records(self, batch: Batch) -> Iterator[Text]:
        return COMPACT.rows(batch)
