"""Steps on text: taking a part of it, and turning it into token ids."""

from __future__ import annotations

import re
from collections.abc import Set
from itertools import chain as concatenated
from typing import Any

import numpy as np

from tensordb.core import limits
from tensordb.core.arrays import Array, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import StepError
from tensordb.core.ragged import Ragged
from tensordb.core.room import require_room_for
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.steps.base import Context, FileName, StepValueError, Transform
from tensordb.steps.builtin.tokenizing import Tokenizer
from tensordb.steps.chain import Chain, wrong_input
from tensordb.steps.registry import row_step, value_step

# The tokenizer holds far more for each token than its number, even for those that it cuts off.
_BYTES_A_CHARACTER = 16
_TOKEN_COLUMNS = ("input_ids", "attention_mask", "token_type_ids")


@value_step
def extract(chain: Chain, pattern: str, default: str | None = None) -> Chain:
    """Take the part of a text that a regular expression finds: its first group, if it has one.

    A text without a match becomes `default`, or else is an error. The result is text, so follow
    this with cast(…) or remap(…) to get a label.

    Example: ``first = name | extract("^([a-z])")``
    """
    if chain.column.dtype != "string":
        raise chain.refuse("text", 'Put cast("string") first')
    try:
        compiled = re.compile(pattern)
    except (re.error, OverflowError, RecursionError) as error:
        hint = 'Write it in Python\'s syntax, as in r"_(\\d+)\\."'
        raise StepError(f"this is not a regular expression: {error}", hint=hint) from None

    def part_of(text: str) -> str:
        match = compiled.search(text)
        part = match[min(compiled.groups, 1)] if match else None
        if part is None and default is None:
            hint = "Correct the pattern, or add default="
            raise StepValueError(f"{pattern!r} finds nothing in {text!r:.80}", hint=hint)
        return str(default if part is None else part)

    return chain.elementwise(lambda texts: objects(map(part_of, texts.flat)).reshape(texts.shape))


@row_step
def tokenize(
    context: Context,
    column: str,
    file: FileName,
    length: int | None = None,
    pair: str | None = None,
    lowercase: bool | None = None,
    pad_id: int | None = None,
) -> Transform:
    """Turn text into the int64 columns input_ids, attention_mask and token_type_ids.

    `file` is a Hugging Face tokenizer.json or a BERT vocab.txt, which is uncased unless
    ``lowercase=False``. `pair` names a column with a second text. Needs the text extra.

    With `length`, longer rows are cut, the longer text of a pair first, and shorter ones are padded
    at the end. `pad_id` is for a tokenizer that has no padding token. Without `length`, rows keep
    their own lengths.

    Example: ``tokenize(name, "vocab.txt", length=8)``
    """
    texts = [context.schema[name] for name in (column, pair) if name is not None]
    for text in texts:
        if (text.dtype, text.shape) != ("string", ()):
            raise wrong_input(
                text, "one text a row", 'For bytes or numbers, put cast("string") first'
            )
    if length is not None:
        limits.ELEMENTS.check(length)
    elif pad_id is not None:
        raise StepError("pad_id has no effect without a length", hint="Add length=")
    tokenizer = Tokenizer(context.input_file(file), length, lowercase, pad_id, pair is not None)
    return _Tokenize(context.schema, texts, tokenizer, length)


class _Tokenize(Transform):
    def __init__(
        self, schema: Schema, texts: list[Column], tokenizer: Tokenizer, length: int | None
    ) -> None:
        self._texts, self._tokenizer, self._length = texts, tokenizer, length
        shape = (VARIES if length is None else length,)
        self._columns = [Column(name, "int64", shape) for name in _TOKEN_COLUMNS]
        self.schema = Schema({c.name: c for c in (*schema, *self._columns)}.values())

    def needs(self, wanted: Set[str]) -> Set[str] | None:
        if wanted.isdisjoint(_TOKEN_COLUMNS):
            return None
        return (wanted - set(_TOKEN_COLUMNS)) | {text.name for text in self._texts}

    def __call__(self, batch: Batch) -> Batch:
        sides = [batch.columns[text.name].tolist() for text in self._texts]
        for text, side in zip(self._texts, sides, strict=True):
            if text.optional and None in side:
                hint = f"Leave such rows out first, with where({text.in_steps} is not None)"
                raise StepValueError("the text is missing", place=text.place, hint=hint)
        characters = np.sum([list(map(len, side)) for side in sides], axis=0)
        require_room_for(characters * _BYTES_A_CHARACTER)
        inputs = sides[0] if len(sides) == 1 else list(zip(*sides, strict=True))
        encodings = self._tokenizer.encode(inputs)
        lengths = np.fromiter(map(len, encodings), np.int64, len(encodings))
        ids = _flat([encoding.ids for encoding in encodings], lengths)
        types = _flat([encoding.type_ids for encoding in encodings], lengths)
        flats = (ids, self._tokenizer.pad_id), (np.ones_like(ids), 0), (types, 0)
        for column, (flat, fill) in zip(self._columns, flats, strict=True):
            batch = batch.with_column(column, self._as_rows(flat, lengths, fill))
        return batch

    def _as_rows(self, flat: Array, lengths: Array, fill: int) -> Any:
        """Padding here spares the tokenizer from making a Python number of every pad."""
        if self._length is None:
            return Ragged(flat, lengths[:, None])
        padded = np.full((len(lengths), self._length), fill, np.int64)
        padded[np.arange(self._length) < lengths[:, None]] = flat
        return padded


def _flat(rows: list[list[int]], lengths: Array) -> Array:
    return np.fromiter(concatenated.from_iterable(rows), np.int64, int(lengths.sum()))
