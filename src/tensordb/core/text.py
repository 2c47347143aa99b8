"""Names and numbers as people read them."""

from __future__ import annotations

import re
from collections.abc import Iterable

_DIGITS = re.compile(r"([0-9]+)")


def counted(number: int, noun: str, plural: str | None = None) -> str:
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


def printable(text: str) -> str:
    """Spell out control codes, so that a name from a file cannot drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def natural_order(name: object) -> tuple[list[str | int], str]:
    """A sort key that puts 2 before 10."""
    text = str(name)
    pieces = _DIGITS.split(text)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], text
