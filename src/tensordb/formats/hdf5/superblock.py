"""Where an HDF5 file begins, and where it should end."""

from __future__ import annotations

from tensordb.core.errors import FormatError, notify
from tensordb.io.probe import Probe

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_SMALLEST_USER_BLOCK = 512
# By version: where the superblock has the width of an address, and where its addresses begin.
_LAYOUTS = {0: (13, 24), 1: (13, 28), 2: (9, 12), 3: (9, 12)}
_FLAGS_AT = 11
_LONGEST = 128


def find(probe: Probe, stop: int) -> int | None:
    """The offset of the superblock. It may follow a user block, whose size is a power of two."""
    at = 0
    while at < stop:
        start = probe.head[at : at + len(_SIGNATURE)] or probe.read(at, len(_SIGNATURE))
        if start == _SIGNATURE:
            return at
        at = max(2 * at, _SMALLEST_USER_BLOCK)
    return None


def declared_size(probe: Probe) -> int:
    """The bytes that the file had when it was written, or 0 if its superblock does not tell."""
    start = find(probe, probe.size)
    if start is None:
        hint = "Check the path and the format"
        raise FormatError("this is not an HDF5 file", place=probe.path, hint=hint)
    block = probe.read(start, _LONGEST)
    if len(block) < _LONGEST or (version := block[len(_SIGNATURE)]) not in _LAYOUTS:
        return 0
    if version == 3 and block[_FLAGS_AT]:
        notify(f"{probe.path}: the program that wrote it has not closed it, so data may be missing")
    width_at, first = _LAYOUTS[version]
    width = block[width_at]
    base, _, end = (int.from_bytes(block[first + n * width :][:width], "little") for n in range(3))
    return start + end - base
