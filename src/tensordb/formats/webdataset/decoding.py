"""From the bytes of members to columns."""

from __future__ import annotations

import io
from collections.abc import Set
from typing import Any

from tensordb.codecs import npy
from tensordb.codecs.json_columns import batch_from_json, flat_record, parse_json, values_from_json
from tensordb.codecs.json_values import json_text
from tensordb.core.errors import FormatError, RecordError, UnsupportedError
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, declaration, stack, to_cell
from tensordb.formats.webdataset.layout import Field


def decode_field(
    field: Field, schema: Schema, contents: list[bytes | None], as_text: Set[str]
) -> dict[str, Values]:
    """The columns of `schema`, all of which are in `field`, from its member in each row."""
    if field.codec == "json":
        records = [{} if c is None else flat_document(field.name, c, as_text) for c in contents]
        return batch_from_json(schema, records).columns
    [column] = schema
    if not column.optional and None in contents:
        raise RecordError("the sample has no such member", hint="Write the shard again")
    if field.codec == "cls":
        labels = [None if content is None else _label(column, content) for content in contents]
        return {column.name: values_from_json(column, labels)}
    if decode := {"txt": _text, "npy": _array}.get(field.codec):
        contents = [None if content is None else decode(column, content) for content in contents]
    return {column.name: stack(column, contents)}


def text_columns(declared: Schema) -> set[str]:
    return {column.name for column in declared if column.dtype == "string" and not column.shape}


def flat_document(name: str, data: bytes, as_text: Set[str]) -> dict[str, Any]:
    """A JSON member's values by column. Those in `as_text` are given as their JSON text."""
    try:
        document = parse_json(data.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError:
        raise _not_decoded(name, "it is not UTF-8", "bytes") from None
    if as_text:
        document = _with_text(name, document, as_text)
    if type(document) is not dict:
        return {name: document}
    return flat_record({f"{name}.{key}": value for key, value in document.items()})


def _with_text(name: str, value: Any, as_text: Set[str]) -> Any:
    if name in as_text and not isinstance(value, str | None):
        return json_text(value)
    if type(value) is dict and any(other.startswith(f"{name}.") for other in as_text):
        return {key: _with_text(f"{name}.{key}", inner, as_text) for key, inner in value.items()}
    return value


def array_column(header: npy.Header) -> Column:
    if header.dtype.names is not None:
        raise UnsupportedError("no column can hold a structured array")
    return npy.columns_of("data", header.dtype, header.shape)[0]


def _array(column: Column, data: bytes) -> Any:
    try:
        header = npy.read_header(io.BytesIO(data))
        found = array_column(header)
    except FormatError as error:
        raise _not_decoded(column.name, error.cause, "bytes") from None
    if len(data) < header.file_size:
        raise _not_decoded(column.name, "the array is shorter than its header says", "bytes")
    stored = header.view(memoryview(data)[header.size :], header.shape)[None]
    return to_cell(column, npy.to_batch(Schema([found]), stored).columns[found.name][0])


def _label(column: Column, data: bytes) -> int:
    try:
        return int(data)
    except ValueError:
        raise _not_decoded(column.name, f"{data[:20]!r} is not an integer", "string") from None


def _text(column: Column, data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise _not_decoded(column.name, "it is not UTF-8", "bytes") from None


def _not_decoded(name: str, cause: str, dtype: str) -> RecordError:
    hint = f"Read such members as they are with {declaration(Column(name, dtype))}"
    return RecordError(cause, hint=hint, or_skip=True)
