"""Saying what a file is when it is not what was hoped for."""

from __future__ import annotations

import re

from tensordb.core.errors import FormatError, UnsupportedError
from tensordb.formats.base.signatures import SIGNATURES, Signature
from tensordb.io.probe import Probe

_PLACEHOLDERS = (
    (b"version https://git-lfs", "a Git LFS pointer, not the data", "Run: git lfs pull"),
    (b"<!doctype html", "a web page, not the data", "Download it again from the direct link"),
    (b"<html", "a web page, not the data", "Download it again from the direct link"),
)
_NEAR_MISSES = (
    (
        re.compile(rb'\s*\[\s*\{\s*"'),
        "a JSON array, not JSON Lines",
        "Put one object on each line, as jq -c '.[]' does",
    ),
    (
        re.compile(rb'\s*\{\s*\n\s*"'),
        "a JSON document, not JSON Lines",
        "Put each of its records on a line of its own, as jq -c '.NAME[]' does",
    ),
    (
        re.compile(rb"[^\0\r\n]{1,200}\.(?:jpe?g|png|bmp)[ ,\t\r\n]", re.IGNORECASE),
        "a list of pictures whose lines are not a path, a space and a whole number",
        "Read it as a table: --from csv:space,no-header (or csv:no-header) --files column_0",
    ),
)


class UnrecognisedError(UnsupportedError):
    """A file that bears no known signature at all."""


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
    """The well-known format of a file that tensordb does not read, looking through gzip."""
    name = probe.path.name
    for known_as, head in ((name.removesuffix(".gz"), probe.unzipped_head), (name, probe.head)):
        for foreign in SIGNATURES:
            if foreign.matches(known_as, head):
                return foreign
    return None


def not_supported(foreign: Signature) -> UnsupportedError:
    return UnsupportedError(f"this is {foreign.what}, which is not supported", hint=foreign.advice)


def unrecognised(
    probe: Probe, wanted: str = "a dataset in a format that tensordb reads"
) -> FormatError:
    if error := placeholder_error(probe.head):
        return error.at(probe.path)
    if foreign := identify(probe):
        return not_supported(foreign).at(probe.path)
    for pattern, what, hint in _NEAR_MISSES:
        if pattern.match(probe.head[:512]):
            return UnsupportedError(f"this is {what}", place=probe.path, hint=hint)
    return UnrecognisedError(
        f"this is not {wanted} (it starts with {probe.head[:12]!r})",
        place=probe.path,
        hint="Check the path and that the file is complete, or name its format with --from",
    )
