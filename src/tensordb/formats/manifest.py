"""Reading and writing the manifest: the JSON that describes an LMDB or a `.bin` export."""

from __future__ import annotations

import json
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError, Place, SchemaError, UnsupportedError, UsageError
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.io.storage import read_header_file

FILE_NAME = "tensordb.json"
VERSION = 1
_SIGNS_OF_DAMAGE = LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError

Manifest = dict[str, Any]


def dump_manifest(
    format: str, requires: Collection[str], fields: Manifest, indent: int | None = None
) -> bytes:
    manifest = {"format": format, "version": VERSION, "requires": sorted(requires), **fields}
    manifest["checksum"] = _checksum(manifest)
    return json.dumps(manifest, indent=indent, separators=None if indent else (",", ":")).encode()


def changed(
    old: Manifest, requires: Collection[str], fields: Mapping[str, Any], indent: int | None = None
) -> bytes:
    """As `dump_manifest`, for a manifest that keeps all its other fields."""
    kept = {
        key: old[key] for key in old if key not in ("format", "version", "requires", "checksum")
    }
    return dump_manifest(old["format"], requires, {**kept, **fields}, indent)


def load_manifest(data: bytes, place: Place, features: Collection[str], check: bool) -> Manifest:
    """Parse a manifest, provided that this release has every feature that it requires."""
    with manifest_errors(place):
        manifest: Manifest = json.loads(data)
        if manifest["version"] > VERSION:
            raise _too_new(place, f"manifest version {manifest['version']}")
        if lacking := [feature for feature in manifest["requires"] if feature not in features]:
            raise _too_new(place, f"the feature {listed(map(repr, lacking))}")
        if check and manifest["checksum"] != _checksum(manifest):
            raise FormatError(
                "the manifest does not match its checksum, so it is damaged or was edited",
                place=place,
                hint=f"Restore it, or trust it as it is with {option('--no-checksums')}",
            )
    return manifest


def peek_manifest(path: Path) -> Manifest:
    """A manifest file's fields, unchecked; none if there is no such file or it does not parse."""
    try:
        manifest = json.loads(read_header_file(path))
    except (OSError, ValueError, RecursionError):
        return {}
    return manifest if isinstance(manifest, dict) else {}


@contextmanager
def manifest_errors(place: Place) -> Iterator[None]:
    """Report a missing or mistyped field, in code that takes a manifest apart, as damage."""
    try:
        yield
    except _SIGNS_OF_DAMAGE as error:
        detail = error.cause if isinstance(error, SchemaError | UsageError) else error
        raise FormatError(
            f"the manifest is damaged ({type(error).__name__}: {detail})",
            place=place,
            hint="Restore it from a copy, or write the dataset again",
        ) from error


def missing(folder: Path, sign: str, what: str) -> FormatError:
    """The error for a folder whose entry `sign` shows that it has lost its manifest."""
    return FormatError(
        f"{FILE_NAME} is missing, and {sign} shows that this is {what}",
        place=folder,
        hint="Restore it from a copy, or read the parts as they are with a glob",
    )


def whole_number(value: Any, least: int = 0) -> int:
    if type(value) is not int or not least <= value < 2**62:
        raise ValueError(f"{value!r} is not a whole number from {least} up")
    return value


def _checksum(manifest: Manifest) -> str:
    """Checksum the parsed content, so that other line ends or indentation do no harm."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    canonical = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(canonical.encode()):08x}"


def _too_new(place: Place, need: str) -> FormatError:
    return UnsupportedError(
        f"it was written by a newer tensordb and needs {need}", place=place, hint="Upgrade tensordb"
    )
