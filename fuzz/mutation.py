"""Mutations that keep most of an input's structure, and so reach past its first checks."""

import random
import re
from collections.abc import Callable

from fuzz.harness import SEPARATOR

_TOKEN = re.compile(rb""""[^"]{0,40}"|'[^']{0,40}'|-?\d+(?:\.\d+)?|[A-Za-z_]\w+|\[[^][]{0,60}\]""")
_DIGITS = re.compile(rb"-?\d+")
_NOT_ZERO = re.compile(rb"[^\0]")
_ODD_TOKENS = [
    *(str(number).encode() for number in (0, 1, -1, -2, 255, 70000, 2**31, 2**40, 2**61, 2**64)),
    *b'0.5 1e999 -1e39 NaN null true None True [] {} () "" [[]] [0,0] [-1,-1] [null]'.split(),
    *rb'"\u0000" "\ud800" ".." "{" "{index:c}" "{index!r}" "string" "bool" "uint64"'.split(),
    b"[4294967296,4294967296]",
    b"[0,4611686018427387904]",
    b"9" * 400,
    "²".encode(),
]
_ODD_BYTES = [b"\0", b"\1", b"\x7f", b"\x80", b"\xff", bytes(8), b"\xff" * 4, b"\xff" * 8]
_ODD_BYTES += [b"\xff\xff\xff\x7f", b"\xff" * 7 + b"\x7f", b"\xff" * 9 + b"\1"]


def mutate(data: bytes, seed: int, blindly: Callable[[bytes], bytes]) -> bytes:
    """Change one piece of `data`; `blindly` is the fuzzing engine's own way to."""
    draw = random.Random(seed)
    pieces = data.split(SEPARATOR)
    chosen = draw.choice([number for number, piece in enumerate(pieces) if piece] or [0])
    piece = pieces[chosen]
    in_kind = _swap_token if piece[10:60].isascii() and b"\0" not in piece[10:60] else _overwrite
    change = draw.choice([in_kind, in_kind, _overwrite, None, None])
    pieces[chosen] = (piece and change and change(piece, draw)) or blindly(piece)
    return SEPARATOR.join(pieces)


def _swap_token(text: bytes, draw: random.Random) -> bytes | None:
    tokens = list(draw.choice([_TOKEN, _TOKEN, _DIGITS]).finditer(text))
    if not tokens:
        return None
    old = draw.choice(tokens)
    new = draw.choice(_ODD_TOKENS) if draw.random() < 0.7 else draw.choice(tokens)[0]
    return text[: old.start()] + new + text[old.end() :]


def _overwrite(data: bytes, draw: random.Random) -> bytes:
    """In place, so that offsets hold, and near content, as pages are mostly zeros."""
    content = _NOT_ZERO.search(data, draw.randrange(len(data)))
    at = min((content.start() if content else 0) + int(draw.expovariate(1 / 16)), len(data) - 1)
    near = bytes([(data[at] + draw.choice([-2, -1, 1, 2, 8, 128])) % 256])
    new = draw.choice([near, draw.choice(_ODD_BYTES)])
    return data[:at] + new + data[at + len(new) :]
