"""Loading a tokenizer through the tokenizers library, whose version 1 has a new interface."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tensordb.core import extras
from tensordb.core.errors import StepError, reading
from tensordb.io.json_files import read_json
from tensordb.io.text_files import read_lines
from tensordb.steps.base import FILTER_FIRST, StepValueError

_PAD_TOKENS = ("[PAD]", "<pad>", "<|pad|>")
_BERT_TOKENS = ("[UNK]", "[CLS]", "[SEP]")
_THREADS = "TOKENIZERS_PARALLELISM"
_FILE_HINT = "Give the model's tokenizer.json, or a BERT model's vocab.txt"


class Tokenizer:
    """Encodes texts, or pairs of them, cut to `length` tokens but not padded."""

    def __init__(
        self,
        path: Path,
        length: int | None,
        lowercase: bool | None,
        pad_id: int | None,
        pairs: bool,
    ) -> None:
        library = extras.require("tokenizers", extra="text", purpose="tokenize")
        _turn_threads_off_in_forks()
        with reading(path):
            settings = _settings(path, lowercase)
        padding, truncation = settings.get("padding") or {}, settings.get("truncation") or {}
        if length is not None and padding.get("direction", "Right").lower() != "right":
            cause = "this tokenizer pads at the start, which is not supported"
            raise StepError(cause, place=path, hint="Leave out length=, and pad in a plugin")
        plain = settings | {"padding": None, "truncation": None}
        try:
            tokenizer = library.Tokenizer.from_str(json.dumps(plain))
            tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
        except Exception as error:  # The library raises this base class itself.
            raise StepError(
                f"it is not a tokenizer ({error})", place=path, hint=_FILE_HINT
            ) from None
        self.pad_id = 0
        self._encode: Callable[[Sequence[Any]], list[Any]] = getattr(
            tokenizer, "encode_batch_fast", tokenizer.encode_batch
        )
        if length is None:
            return
        if length <= (special := len(self.encode([("", "") if pairs else ""])[0])):
            cause = f"a length of {length} leaves no room beside {special} special tokens"
            raise StepError(cause, hint="Give a larger one")
        known = (pad_id, padding.get("pad_id"), *map(tokenizer.token_to_id, _PAD_TOKENS))
        self.pad_id = next((number for number in known if number is not None), -1)
        if self.pad_id < 0:
            raise StepError("it has no padding token", place=path, hint="Choose one with pad_id=")
        direction = truncation.get("direction", "Right").lower()
        if hasattr(tokenizer, "enable_truncation"):
            tokenizer.enable_truncation(length, direction=direction)
        else:
            cut = library.Truncation(length, direction=direction)
            self._encode = lambda inputs: tokenizer.encode_batch(inputs, truncation=cut)

    def encode(self, inputs: Sequence[Any]) -> list[Any]:
        """Return an object with ``ids`` and ``type_ids`` for each input."""
        try:
            return self._encode(inputs)
        except Exception as error:
            raise StepValueError(f"cannot tokenize this ({error})", hint=FILTER_FIRST) from None


@cache
def _turn_threads_off_in_forks() -> None:
    """Otherwise the library turns its threads off itself, and warns of that from every worker.

    It decides at the moment of the fork, so the variable has to be set beforehand.
    """
    turned_off: list[str] = []

    def before() -> None:
        if _THREADS not in os.environ:
            os.environ[_THREADS] = "false"
            turned_off.append(_THREADS)

    def after_in_parent() -> None:
        while turned_off:
            os.environ.pop(turned_off.pop(), None)

    os.register_at_fork(before=before, after_in_parent=after_in_parent)


def _settings(path: Path, lowercase: bool | None) -> dict[str, Any]:
    if path.suffix.lower() != ".json":
        return _bert_settings(path, lowercase is not False)
    if lowercase is not None:
        raise StepError("a tokenizer.json has its own case rules", hint="Leave out lowercase=")
    settings = read_json(path)
    if not isinstance(settings, dict) or not isinstance(settings.get("model"), dict):
        raise StepError("it is not a tokenizer", place=path, hint=_FILE_HINT)
    return settings


def _bert_settings(path: Path, lowercase: bool) -> dict[str, Any]:
    """The tokenizer.json that a vocab.txt stands for. A token's id is its line's number."""
    vocabulary = {line.strip(" \t"): number for number, line in enumerate(read_lines(path))}
    if lacking := [token for token in _BERT_TOKENS if token not in vocabulary]:
        raise StepError(f"it has no line {lacking[0]}", place=path, hint=_FILE_HINT)
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary[token], "content": token, "special": True, **flags}
            for token in ("[PAD]", *_BERT_TOKENS, "[MASK]")
            if token in vocabulary
        ],
        "normalizer": {
            "type": "BertNormalizer",
            "clean_text": True,
            "handle_chinese_chars": True,
            "strip_accents": None,
            "lowercase": lowercase,
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "BertProcessing",
            "sep": ["[SEP]", vocabulary["[SEP]"]],
            "cls": ["[CLS]", vocabulary["[CLS]"]],
        },
        "decoder": None,
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }
