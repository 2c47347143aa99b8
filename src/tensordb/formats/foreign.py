"""Saying what a file is when it is not what was hoped for."""

from __future__ import annotations

from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.probe import Probe

_UNPACK = "Unpack it, and name what is inside"
_SIGNATURES = (
    (0, b"version https://git-lfs", "a Git LFS pointer, not the data", "Run: git lfs pull"),
    (0, b"<!doctype html", "a web page, not the data", "Download it again from the direct link"),
    (0, b"<html", "a web page, not the data", "Download it again from the direct link"),
    (0, b"sqlite format 3", "an SQLite database", "If it indexes a MindRecord, name that file"),
    (4, b"standard jet db", "a Microsoft Access database", "Export its tables as CSV"),
    (0, b"\x89hdf", "an HDF5 file", "Read it with h5py, and pass the arrays to tensordb.write"),
    (0, b"pk\x03\x04", "a zip archive", _UNPACK),
    (0, b"\x1f\x8b", "a gzip archive", _UNPACK),
    (0, b"\xfd7zxz", "an xz archive", _UNPACK),
    (0, b"7z\xbc\xaf", "a 7-Zip archive", _UNPACK),
    (257, b"ustar", "a tar archive", _UNPACK),
)
_PLACEHOLDERS = _SIGNATURES[:3]


class UnrecognisedError(UnsupportedError):
    """A file that bears no known signature at all."""


def stands_in_for_data(probe: Probe) -> bool:
    """Whether a file is what a failed download leaves, whatever its name promises."""
    start = probe.head[:32].lower()
    return not probe.size or any(start.startswith(magic) for _, magic, _, _ in _PLACEHOLDERS)


def unrecognised(
    probe: Probe, wanted: str = "a dataset in a format that tensordb reads"
) -> FormatError:
    if not probe.size:
        return UnsupportedError(
            "the file is empty", place=probe.path, cure="Write, copy or download it again"
        )
    start = probe.head[:512].lower()
    for offset, magic, what, cure in _SIGNATURES:
        if start.startswith(magic, offset):
            return UnsupportedError(f"this is {what}", place=probe.path, cure=cure)
    return UnrecognisedError(
        f"this is not {wanted} (it starts with {probe.head[:12]!r})",
        place=probe.path,
        cure="Check the path and that the file is whole, or name its format with --from",
    )
