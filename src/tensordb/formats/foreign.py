"""Saying what a file is when it is not what was hoped for."""

from __future__ import annotations

import re

from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.probe import Probe

_UNPACK = "Unpack it, and name what is inside"
_PLACEHOLDERS = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data", "Run: git lfs pull"),
    (b"<!doctype html", "a web page, not the data", "Download it again from the direct link"),
    (b"<html", "a web page, not the data", "Download it again from the direct link"),
)
_SIGNATURES = (
    (0, b"sqlite format 3", "an SQLite database", "If it indexes a MindRecord, name that file"),
    (4, b"standard jet db", "a Microsoft Access database", "Export its tables as CSV"),
    (0, b"\x89hdf", "an HDF5 file", "Read it with h5py, and pass the arrays to tensordb.write"),
    (0, b"pk\x03\x04", "a zip archive", _UNPACK),
    (0, b"\x1f\x8b", "a gzip archive", _UNPACK),
    (0, b"\xfd7zxz", "an xz archive", _UNPACK),
    (0, b"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (257, b"ustar", "a tar archive", _UNPACK),
)
_NEAR_MISSES = (
    (
        re.compile(rb'\s*\[\s*\{\s*"'),
        "a JSON array, not JSON Lines",
        "Put one object on each line, as jq -c '.[]' does",
    ),
    (
        re.compile(rb"[^\0\r\n]{1,200}\.(?:jpe?g|png|bmp)[ ,\t\r\n]", re.IGNORECASE),
        "a list of pictures whose lines are not a path, a space and a whole number",
        "Read it as a table: --from csv:space,no-header (or csv:no-header) --files column_0",
    ),
)


class UnrecognisedError(UnsupportedError):
    """A file that bears no known signature at all."""


def stand_in(head: bytes) -> FormatError | None:
    """The error for what a failed download leaves, whatever its name promises."""
    if not head:
        return UnrecognisedError("the file is empty", cure="Write, copy or download it again")
    start = head[:32].lower()
    for magic, what, cure in _PLACEHOLDERS:
        if start.startswith(magic):
            return UnsupportedError(f"this is {what}", cure=cure)
    return None


def unrecognised(
    probe: Probe, wanted: str = "a dataset in a format that tensordb reads"
) -> FormatError:
    if error := stand_in(probe.head):
        return error.at(probe.path)
    start = probe.head[:512].lower()
    known = [(what, cure) for at, magic, what, cure in _SIGNATURES if start.startswith(magic, at)]
    known += [(what, cure) for pattern, what, cure in _NEAR_MISSES if pattern.match(start)]
    for what, cure in known:
        return UnsupportedError(f"this is {what}", place=probe.path, cure=cure)
    return UnrecognisedError(
        f"this is not {wanted} (it starts with {probe.head[:12]!r})",
        place=probe.path,
        cure="Check the path and that the file is whole, or name its format with --from",
    )
