"""What tensordb notes in the schema of a Parquet or Arrow file, beside the columns."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from tensordb.codecs import empty_shapes
from tensordb.formats.base.arrow.columns import METADATA_KEY, is_unchanged, stored_fields
from tensordb.formats.base.arrow.meanings import FEATURES_KEY
from tensordb.formats.history import history_text
from tensordb.formats.sink import OutputSpec

HISTORY_KEY = b"tensordb.history"
SHARDS_KEY = b"tensordb.shards"
_OUR_KEYS = {METADATA_KEY, FEATURES_KEY, HISTORY_KEY, SHARDS_KEY}


def marks_of(spec: OutputSpec, shards: int | None) -> dict[bytes, str]:
    marks = {HISTORY_KEY: history_text(spec.history)} if spec.history else {}
    return marks if shards is None else {**marks, SHARDS_KEY: json.dumps(shards)}


def has_our_schema(arrow_schema: Any, as_stored: Callable[[Any], Any] = lambda f: f) -> bool:
    """Whether the fields and the metadata are just those that tensordb wrote."""
    written = [field for field, _ in stored_fields(arrow_schema).values()]
    found = [field for field in arrow_schema if field.name != empty_shapes.COLUMN]
    return (
        len(written) == len(found)
        and _OUR_KEYS.issuperset(arrow_schema.metadata)
        and all(
            is_unchanged(own, field, as_stored) and _notes(own) == _notes(field)
            for own, field in zip(written, found, strict=True)
        )
    )


def _notes(field: Any) -> set[bytes]:
    return {key for key in field.metadata or () if not key.startswith((b"PARQUET:", b"ARROW:"))}
