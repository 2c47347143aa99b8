"""Names and numbers as people read them."""

from __future__ import annotations

import json
import keyword
import re
from collections.abc import Iterable

_DIGITS = re.compile(r"[0-9]+")


def pluralize(number: int, noun: str, plural: str | None = None) -> str:
    """``1 row``, ``1,024 rows``."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def size_text(size: float) -> str:
    """``912 B``, ``24.6 kB``, ``1.2 GB``."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"


def listed(items: Iterable[object], most: int = 12) -> str:
    """A comma-separated list that says how many items it leaves out."""
    texts = [str(item) for item in items]
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[:most] + "…"


def printable(text: str) -> str:
    """Escape control codes, so that a name from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def is_plain_word(name: str) -> bool:
    """Whether a step can name this column as it is, as it can ``label`` and ``img.tensor``."""
    return all(word.isidentifier() and not keyword.iskeyword(word) for word in name.split("."))


def name_in_steps(name: str) -> str:
    """A column's name in a step, fit to stand between a shell's single quotes."""
    if is_plain_word(name):
        return name
    return "col[{}]".format(json.dumps(name, ensure_ascii=False).replace("'", r"\x27"))


def natural_order(name: object) -> str:
    """A sort key that puts 2 before 10. As one string, it takes a fifth of a list's memory."""
    text = str(name)
    return f"{_DIGITS.sub(_led_by_length, text)}\0\0{text}"


def _led_by_length(number: re.Match[str]) -> str:
    digits = number[0].lstrip("0")
    return f"\0{chr(len(digits) + 1)}{digits}"
