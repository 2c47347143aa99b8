"""Errors that say what a file is, when it is not a dataset that tensordb reads."""

from __future__ import annotations

import re

from tensordb.core.errors import FormatError, LimitError, UnsupportedError
from tensordb.core.wording import option
from tensordb.formats.base.signatures import SIGNATURES, Signature
from tensordb.io.compression import plain_name
from tensordb.io.probe import Probe

_PLACEHOLDERS = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data", "Run: git lfs pull"),
    (b"<!doctype html", "a web page, not the data", "Download it again from the direct link"),
    (b"<html", "a web page, not the data", "Download it again from the direct link"),
)
_PICTURE_LIST = rb"(?i)[^\0\r\n]{1,200}\.(?:jpe?g|png|bmp)[ ,\t\r\n]"


class UnrecognisedError(UnsupportedError):
    """A file that has no known signature at all."""


def empty_file() -> FormatError:
    return UnrecognisedError(
        "the file is empty", hint="Write, copy or download it again", kind="damaged"
    )


def placeholder_error(head: bytes) -> FormatError | None:
    """The error for what a failed download leaves, whatever its name promises."""
    if not head:
        return empty_file()
    start = head[:32].lower()
    for magic, what, hint in _PLACEHOLDERS:
        if start.startswith(magic):
            return UnsupportedError(f"this is {what}", hint=hint, kind="damaged")
    return None


def identify(probe: Probe) -> Signature | None:
    """The well-known format of a file that tensordb does not read, even if compressed."""
    inside = _signature_of(plain_name(probe.path), probe.unzipped_head)
    return inside or _signature_of(probe.path.name, probe.head)


def _signature_of(name: str, head: bytes) -> Signature | None:
    return next((signature for signature in SIGNATURES if signature.matches(name, head)), None)


def not_supported(signature: Signature) -> UnsupportedError:
    choice = option("--from", signature.format)
    hint = signature.advice.format(files=option("--files"), choice=choice)
    why = "is not read in this way" if signature.format else "is not supported"
    return UnsupportedError(f"this is {signature.what}, which {why}", hint=hint)


def unrecognised(
    probe: Probe, wanted: str = "a dataset in a format that tensordb reads"
) -> FormatError | LimitError:
    """Return the most helpful error for a file that is not the `wanted` thing."""
    if error := placeholder_error(probe.head):
        return error.at(probe.path)
    if probe.unzip_error:
        return probe.unzip_error
    if probe.compression and not _signature_of(plain_name(probe.path), probe.unzipped_head):
        return UnsupportedError(
            f"this is a {probe.compression.name} file whose content is not supported "
            f"(it starts with {probe.unzipped_head[:12]!r})",
            place=probe.path,
            hint=f"Decompress it, or if it holds text, name its format with {option('--from')}",
        )
    if signature := identify(probe):
        return not_supported(signature).at(probe.path)
    if error := near_miss(probe.head):
        return error.at(probe.path)
    return UnrecognisedError(
        f"this is not {wanted} (it starts with {probe.head[:12]!r})",
        place=probe.path,
        hint="Check the path and that the file is complete, or name its format with "
        + option("--from"),
    )


def near_miss(head: bytes) -> UnsupportedError | None:
    """Return an error if the text is close to a list of pictures."""
    if not re.match(_PICTURE_LIST, head[:512]):
        return None
    table, files = option("--from", "csv:space,no-header"), option("--files", "column_0")
    return UnsupportedError(
        "this is a list of pictures whose lines are not a path, a space and a whole number",
        hint=f"Read it as a table: {table} (or csv:no-header) {files}",
    )
