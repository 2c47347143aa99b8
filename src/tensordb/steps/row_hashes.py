"""Hashing the values of rows into 128 bits, and finding the rows whose hashes are equal.

A hash depends on the values and their shapes, and not on whether the column is ragged or optional.
Text is hashed as UTF-8. All NaNs are equal, and so are 0.0 and -0.0.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from tensordb.core.arrays import Array, offsets_of, raw_bytes, row_numbers, runs_of
from tensordb.core.batch import Batch
from tensordb.core.errors import UsageError
from tensordb.core.interop.logical_types import path_column
from tensordb.core.ragged import Ragged
from tensordb.core.randomness import fold
from tensordb.core.schema import Column, Schema
from tensordb.core.values import Values, stack
from tensordb.core.wording import option
from tensordb.steps.base import SetColumn

HASH = Column("hash", "uint64", (2,))
NAMES, EXACT, DECIMAL = "names", "exact", "decimal"
Form = str | Mapping[str, Any] | None

_HALVES = np.array([[1], [2]], np.uint64)
"""In this module, hashes are arrays ``[2, rows]``, whose halves start from different seeds."""
_BLOCK_ROWS = 1 << 16
_SMALL_ROW_BYTES = 1024
# A multiple of this has at most 53 significant bits in a 64-bit integer, so float64 holds it.
_COARSE = 1 << 11
# pyarrow 15 leaves a point with no digit after it, as in 0.E-9.
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]*)?(E[+-][0-9]{1,2})?")
_PANDAS_INDEX = re.compile(r"__index_level_\d+__|Unnamed: 0")


@dataclass(frozen=True)
class Compared:
    """A column whose values are hashed."""

    column: Column
    form: Form = None
    """How values are hashed, if not as they are: as another dtype, by their class `NAMES`, as a
    `DECIMAL`, or in an `EXACT` form that is the same for every dtype. Records have one a field."""
    path: str | None = None
    """For a Hugging Face file: the column of its path."""
    files: Literal["as stored", "bytes or path", "bytes"] = "as stored"
    """What stands for a Hugging Face file, here and in records."""

    @property
    def reads(self) -> list[str]:
        return [self.column.name, *filter(None, [self.path])]

    def values(self, batch: Batch) -> Values:
        values: Values = batch.columns[self.column.name]
        return values

    def hashes(self, batch: Batch) -> Array:
        values = self.values(batch)
        hashes = _column_hashes(self, values)
        if self.path is None or not self.column.optional:
            return hashes
        paths = batch.columns[self.path]
        if rows := [row for row, data in enumerate(values) if data is None and paths[row]]:
            if self.files == "bytes":
                raise _only_a_path(self.path, paths[rows[0]])
            hashes[:, rows] = _digests(map(_utf8, paths[rows]))
        return hashes


def _only_a_path(column: str, path: str) -> UsageError:
    hint = "Store the files' bytes in the list, or compare other columns"
    if name := column.rpartition(".")[0]:
        hint = (
            f"Load the files with {option('--files', name)}, or compare just their paths with "
            f"{option('-c', column)}"
        )
    cause = f"only the path of {path!r} is stored, so a copy of that file would not be found"
    return UsageError(cause, hint=hint)


def compared_columns(schema: Schema) -> dict[str, Compared]:
    """Return what to hash for the columns of `schema`, by name. A file and its path are one."""
    compared = {column.name: Compared(column, files="bytes or path") for column in schema}
    for name in schema.names:
        if path := path_column(schema, name):
            del compared[path]
            compared[name] = replace(compared[name], path=path)
    short = {name: name.removesuffix(".bytes") for name, each in compared.items() if each.path}
    return {
        name if short.get(name, name) in schema else short[name]: each
        for name, each in compared.items()
    }


def without_pandas_index(schema: Schema) -> Schema:
    """Leave out an index without a name. pandas stores it as a column, which no two rows share."""
    return schema.without(filter(_PANDAS_INDEX.fullmatch, schema.names)) or schema


def hashing(schema: Schema, compared: Sequence[Compared], into: Column = HASH) -> SetColumn:
    """Return a step that puts the hash of each row in the column `into`."""
    reads = {name for each in compared for name in each.reads}
    return SetColumn(
        schema, into, lambda batch: fold(*(c.hashes(batch) for c in compared)).T, reads
    )


def common_form(a: Column, b: Column) -> Form:
    """Return the `Compared.form` in which equal values of two columns get equal hashes."""
    if a.fields is not None and b.fields is not None:
        return {c.name: common_form(c, b.fields[c.name]) for c in a.fields if c.name in b.fields}
    if not (a.numeric or b.numeric) and any(c.logical and c.logical.is_decimal for c in (a, b)):
        return DECIMAL
    if all(column.classes or not column.numeric for column in (a, b)):
        return NAMES
    if a.is_float and b.is_float:  # A copy in the narrower one was rounded.
        return min(a.numpy, b.numpy).name
    common = np.promote_types(a.numpy, b.numpy)
    rounds = common.kind == "f" and not {a.dtype, b.dtype}.isdisjoint(("int64", "uint64"))
    return EXACT if rounds else common.name


def plain_decimal(text: str) -> str:
    """Write a decimal as every scale has it: ``10.50`` as ``10.5``. Other text stays as it is."""
    if not _DECIMAL.fullmatch(text):
        return text
    whole, _, fraction = format(Decimal(text), "f").partition(".")
    return f"{whole}.{fraction.rstrip('0')}".removesuffix(".")


def value_name(column: Column, number: float) -> str:
    """Return a number's class name or else its text, which for a whole number is its digits."""
    return column.class_name(number) or str(int(number) if float(number).is_integer() else number)


def _column_hashes(compared: Compared, values: Values) -> Array:
    column, form = compared.column, compared.form
    if column.optional:
        required = column.replace(optional=False)
        present = [row for row, value in enumerate(values) if value is not None]
        hashes = np.zeros((2, len(values)), np.uint64)
        if present:
            cells = stack(required, list(values[present]))
            hashes[:, present] = _column_hashes(replace(compared, column=required), cells)
        return hashes
    if isinstance(values, Ragged):
        words = _words(column, values.values, form)
        return fold(_span_digests(words, values.offsets), *values.shapes.T)
    if column.fields is not None:
        return _record_hashes(compared, column.fields, values)
    words = _words(column, values.reshape(-1), form)
    if not column.shape:  # A call for each row would take ten times as long.
        return fold(_HALVES, *words.view(f"u{words.itemsize}").T)
    return fold(_span_digests(words, np.arange(len(values) + 1) * values[0].size), *column.shape)


def _record_hashes(compared: Compared, fields: Schema, lists: Array) -> Array:
    counts = np.array([len(records) for records in lists])
    words = np.empty((0, 2), np.uint64)
    if counts.any():
        records = Batch.concat(list(lists))
        forms, files = compared.form if isinstance(compared.form, Mapping) else {}, compared.files
        parts = map(Compared, fields) if files == "as stored" else compared_columns(fields).values()
        each = (
            replace(part, form=forms.get(part.column.name), files=files).hashes(records)
            for part in sorted(parts, key=lambda part: part.column.name)
        )
        words = fold(_HALVES, np.zeros(len(records), np.uint64), *each).T
    return _span_digests(words, offsets_of(counts))


def _words(column: Column, elements: Array, form: Any) -> Array:
    """Return an array ``[elements, words]`` in which just the equal elements have equal bytes."""
    if form == DECIMAL and column.dtype == "string":
        return _digests(_utf8(plain_decimal(text)) for text in elements).T
    if not column.numeric:
        return _digests(map(_utf8, elements) if column.dtype == "string" else elements).T
    if form == NAMES:
        labels, places = np.unique(elements, return_inverse=True)
        return _digests(_utf8(value_name(column, label)) for label in labels.tolist()).T[places]
    if column.is_float:
        with np.errstate(all="ignore"):
            rounded = elements if form in (None, EXACT) else elements.astype(form, copy=False)
        elements = _canonical(rounded)
    if form == EXACT:
        return _exact(elements)
    if column.dtype == "bool":  # A file may have any byte but 0 for True.
        elements = elements.view(np.uint8) != 0
    return elements.astype(form or column.dtype, copy=False)[:, None]


def _canonical(floats: Array) -> Array:
    """Give all NaNs the same bits, and both zeros. Most arrays need no copy."""
    signed, unsigned = (floats.view(f"{kind}{floats.itemsize}") for kind in "iu")
    limits = np.array([np.inf, -np.inf, -0.0], floats.dtype)
    if (
        signed.max(initial=0) <= limits.view(signed.dtype)[0]
        and unsigned.max(initial=0) <= limits.view(unsigned.dtype)[1]
        and signed.min(initial=0) > limits.view(signed.dtype)[2]
    ):
        return floats
    with np.errstate(invalid="ignore"):
        changed: Array = floats + floats.dtype.type(0)
    changed[np.isnan(changed)] = np.nan
    return changed


def _exact(numbers: Array) -> Array:
    """Return each number as the nearest float64, and what is left of it after that rounding."""
    words = np.zeros((len(numbers), 2))
    words[:, 0] = numbers
    if numbers.dtype.kind in "iu" and numbers.itemsize == 8:
        fine = np.fmod(numbers, numbers.dtype.type(_COARSE))
        words[:, 1] = (numbers - fine).astype(np.float64) - words[:, 0] + fine
    return words


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _span_digests(words: Array, offsets: Array) -> Array:
    """Hash the bytes of each row's elements, which lie between two of `offsets`."""
    data, bounds = raw_bytes(words), offsets * (words.shape[1] * words.itemsize)
    size = int(bounds[1])
    # For small rows, copies are made faster than views are.
    if 0 < size <= _SMALL_ROW_BYTES and (np.diff(bounds) == size).all():
        return _digests(data.view(f"V{size}").tolist())
    view = data.data
    return _digests(view[start:stop] for start, stop in pairwise(bounds.tolist()))


def _digests(buffers: Iterable[bytes | memoryview]) -> Array:
    from xxhash import xxh3_128_digest  # Here, so that jobs with other steps do not load it.

    return np.frombuffer(b"".join(map(xxh3_128_digest, buffers)), np.uint64).reshape(-1, 2).T


class HashList:
    """The hashes of a sequence of rows, in 16 bytes each."""

    def __init__(self) -> None:
        # Bytes grow in place, where joining the arrays of all batches would hold them twice.
        self._high, self._low = bytearray(), bytearray()

    def __len__(self) -> int:
        return len(self._high) // 8

    def add(self, hashes: Array) -> None:
        """Append the values of a column that `hashing` made."""
        self._high += hashes[:, 0].tobytes()
        self._low += hashes[:, 1].tobytes()

    def take_firsts(self) -> Array:
        """Empty the list, and return for each row the first row that has the same hash.

        Each row's number replaces the lowest bits of its hash's high half, so that a sort in place
        puts equal rows together and in order. With 4 billion rows, 96 bits are still compared.
        """
        entries, low = (np.frombuffer(half, np.uint64) for half in (self._high, self._low))
        self._high, self._low = bytearray(), bytearray()
        firsts = row_numbers(len(entries))
        mask = np.uint64((1 << len(entries).bit_length()) - 1)
        entries &= ~mask
        entries |= firsts
        entries.sort()
        while len(entries):
            entries = _match_runs(entries, mask, low, firsts)
        return firsts


def _match_runs(entries: Array, mask: np.uint64, low: Array, firsts: Array) -> Array:
    """Match each row with the first of its run of equal high halves, and record that in `firsts`.

    The rows whose low halves then differ are moved to the front of `entries`, and returned.
    """
    left, leader = 0, entries[:1].copy()
    for places in runs_of(len(entries), _BLOCK_ROWS):
        block = np.concatenate([leader, entries[places[0] : places[-1] + 1]])
        starts = np.concatenate([[True], (block[1:] ^ block[:-1]) > mask])
        leaders, later = block[starts], np.flatnonzero(~starts)
        leader = leaders[-1:]
        # The places before a later row that are not later rows themselves each start a run.
        rows, heads = block[later] & mask, leaders[later - np.arange(len(later)) - 1] & mask
        equal = low[rows] == low[heads]
        firsts[rows[equal]] = heads[equal]
        others = block[later[~equal]]
        entries[left : left + len(others)] = others
        left += len(others)
    return entries[:left]
