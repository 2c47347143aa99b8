"""How one column's values become picture files: their content, name and subfolder."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tensordb.codecs import pictures
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, UsageError
from tensordb.core.schema import VARIES, Column
from tensordb.core.wording import option, worded
from tensordb.formats.base.naming import LONGEST_NAME, FileNames, is_plain_name
from tensordb.formats.base.shared_options import FileNaming
from tensordb.io.probe import is_clutter

BY_INDEX = "{index:07d}"

_CHANNELS = (1, 3, 4)
_GREY_AND_ALPHA = 2
_CONTROL_CODES = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
_ARRAY_EXTENSION = re.compile(r"(?<=.)\.(bin|npy)$", re.IGNORECASE)


class Picture(NamedTuple):
    extension: str
    content: bytes


class PictureColumn:
    def __init__(self, column: Column, options: FileNaming, keyed: bool, several: bool) -> None:
        self._column = column
        self.folder = options.folders.get(column.name, column.name if several else "")
        if (self.folder or several) and not is_plain_name(self.folder):
            raise UsageError(
                f"{self.folder!r} is not a plain name for a folder",
                place=column.place,
                hint=f"Choose one with {option('--folder', 'COLUMN=NAME')}",
            )
        pattern = options.names.get(column.name, options.names.get(""))
        if pattern is None and not (keyed and options.first_index is None):
            pattern = BY_INDEX
        self._names = None if pattern is None else FileNames(pattern, column.name)
        if self._names is not None:
            self._names.check_keys(keyed)
        self.kind = _kind_named(pattern or "")
        """The kind of picture that the pattern's extension asks for, if it has one."""
        if column.numeric and self.kind not in (None, *pictures.WRITABLE):
            raise UsageError(
                f"cannot write pictures as {self.kind}",
                place=option("--name"),
                hint=f"Use one of {', '.join(pictures.WRITABLE)}",
            )

    @staticmethod
    def holds(column: Column) -> bool:
        if column.dtype == "bytes":
            return not column.shape
        if column.dtype != "uint8" or len(column.shape) not in (2, 3):
            return False
        ends = {column.shape[0], column.shape[-1]}
        return len(column.shape) == 2 or bool(ends & {VARIES, *_CHANNELS})

    def encode(self, batch: Batch, keys: Sequence[str | None]) -> list[Picture]:
        values, encoded = batch.columns[self._column.name], []
        for row, (value, key) in enumerate(zip(values, keys, strict=True)):
            try:
                encoded.append(self._picture(value, key))
            except RecordError as error:
                place = batch.place_of(row).within(self._column.place)
                raise SchemaError.from_error(error).at(place) from None
        return encoded

    def file_name(self, index: int, key: str | None, extension: str) -> str:
        """Name a file by the pattern, or else by the row's key, with the right extension."""
        if self._names is None:
            name = _ARRAY_EXTENSION.sub("", (_path_parts(key or "") or ["_"])[-1])
        else:
            [name] = self._names.names([index], [key or ""])
        named = _kind_named(name)
        if named != extension:
            name = f"{name.rpartition('.')[0] if named else name}.{extension}"
        return _short_enough(name, key)

    def subfolder(self, key: str | None, labelled: bool) -> str:
        """The key's folders. A pattern lays files flat, unless the folders stand for labels."""
        if key is None or not (self._names is None or labelled):
            return ""
        return "/".join(_short_enough(name, key) for name in _path_parts(key)[:-1])

    def _picture(self, value: Any, key: str | None) -> Picture:
        if value is None:
            hint = "Leave out such rows with where(…)"
            raise RecordError("the picture is missing", hint=hint, kind="usage")
        if isinstance(value, bytes):
            # A damaged file that was named as a picture is copied as it was.
            extension = pictures.sniff(value) or _kind_named(key or "")
            if extension is None:
                raise RecordError(
                    f"the bytes are not a picture: they begin {value[:12]!r}",
                    hint=f"Leave the column out with {option('-c')}, or write it with "
                    + worded("export-bin", 'format="bin"'),
                    kind="usage",
                )
            return Picture(extension, value)
        if value.ndim == 3 and self._channels_first(value.shape):
            value = value.transpose(1, 2, 0)
        return Picture(self.kind or "png", pictures.encode(value, self.kind or "png"))

    def _channels_first(self, shape: Sequence[int]) -> bool:
        """Whether a value is CHW. The schema decides first, as a row may be three pixels wide."""
        if self._column.shape[-1] == _GREY_AND_ALPHA and self._column.shape[0] not in _CHANNELS:
            return False
        for sizes in (self._column.shape, shape):
            if sizes[-1] in _CHANNELS or sizes[0] in _CHANNELS:
                return sizes[-1] not in _CHANNELS
        return False


def _kind_named(name: str) -> str | None:
    _, dot, extension = name.rpartition(".")
    return pictures.EXTENSIONS.get(extension.lower()) if dot else None


def _path_parts(key: str) -> list[str]:
    """Sanitise a key into the parts of a relative path with no ``..`` and no hidden names."""
    names = _CONTROL_CODES.sub("_", key).replace("\\", "/").split("/")
    return [f"_{name}" if is_clutter(name) else name for name in names if name.strip(".")]


def _short_enough(name: str, key: str | None) -> str:
    if len(os.fsencode(name)) > LONGEST_NAME:
        raise SchemaError(
            f"the key {key!r:.60} is too long for a file name",
            hint="Name the files by number: " + option("--name", BY_INDEX),
        )
    return name
