"""Picture files as rows, however they were listed."""

from __future__ import annotations

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.arrays import Array, Indices, digest, objects
from tensordb.core.bad_rows import map_rows
from tensordb.core.batch import Batch
from tensordb.core.errors import LimitError, RecordError, TensorDBError
from tensordb.core.location import Location
from tensordb.core.schema import Schema
from tensordb.formats.base.unrecognised import placeholder_error
from tensordb.formats.source import Source
from tensordb.io import storage
from tensordb.io.archives.members import MemberError
from tensordb.io.stamp import Stamp


class PathList:
    """Relative paths in one buffer: a million take little more memory than their text."""

    def __init__(self, paths: Iterable[str] = ()) -> None:
        self._buffer = bytearray()
        self._offsets = array("q", [0])
        self.extend(paths)

    def extend(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._buffer += path.encode(errors="surrogateescape")
            self._offsets.append(len(self._buffer))

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, row: int) -> str:
        return os.fsdecode(bytes(self._encoded(row)))

    def key(self, row: int) -> str:
        """The path as text that any format can store, even if its bytes are not UTF-8."""
        return self._encoded(row).decode(errors="replace")

    def digest(self) -> str:
        return digest(np.frombuffer(self._buffer, np.uint8))

    def _encoded(self, row: int) -> bytearray:
        return self._buffer[self._offsets[row] : self._offsets[row + 1]]


class PictureSource(Source):
    """The files at `paths` under `root`, undecoded."""

    format = "images"
    has_keys = checks_room = True

    def __init__(
        self, path: Path, root: Path, paths: PathList, labels: Array | None, **facts: Any
    ) -> None:
        """`facts` are what `details` gives: the ``layout``, and perhaps the ``classes``."""
        self.path, self._root, self._paths = path, root, paths
        self._labels, self._facts = labels, facts
        self.lists_folder = facts["layout"] in ("class folders", "flat folder")
        # The lines of a list may lead anywhere, so only the other layouts stay in one archive.
        archive = storage.storage_of(os.path.join(root, "")).container
        self._archive = Stamp(archive) if archive and facts["layout"] != "list" else None
        schema = Schema(["image=bytes", "label=int32", "key=string"])
        label = schema["label"].replace(classes=facts.get("classes"))
        self.schema = schema.without(["label"]) if labels is None else schema.with_column(label)

    def __len__(self) -> int:
        return len(self._paths)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        keys = objects(map(self._paths.key, rows.tolist()))
        values = {}
        for name in columns:
            if name == "image":
                with self._reader() as load:
                    values[name] = objects(map_rows(partial(self._content, load), rows, len))
            elif name == "label" and self._labels is not None:
                values[name] = self._labels[rows]
            else:
                values[name] = keys.copy()
        return Batch.of(self.schema.select(columns), values, len(rows), keys)

    def files(self) -> Iterator[Path]:
        return (self._root / self._paths[row] for row in range(len(self)))

    def fingerprint_files(self) -> Iterator[Path]:
        return self.files() if self._archive is None else iter([self._archive.path])

    def cache_key(self) -> Any:
        if self._archive is None:
            return None
        return [os.path.relpath(self._root, self._archive.path), self._paths.digest()]

    def locate(self, row: int) -> Location:
        key = self._paths.key(row)
        path = self._root / key
        return Location.of(path, row=row, key=key, text=f"{path}, row {row}")

    def details(self) -> dict[str, Any]:
        return dict(self._facts)

    def audit(self) -> Iterator[TensorDBError]:
        for row in range(len(self)):
            try:
                content = self._content(self._load, row)
            except RecordError:
                continue  # Reading the row reports this one.
            try:
                pictures.check(content)
            except RecordError as error:
                yield error.at(self.locate(row))

    def unchecked(self) -> list[str]:
        return ["a changed picture that still decodes passes, and a deleted one is not missed"]

    def _reader(self) -> AbstractContextManager[storage.ReadFile]:
        if self._archive is None:
            return nullcontext(self._load)
        self._archive.check()
        return storage.file_reader(self._root)

    def _load(self, name: str, size: int | None) -> bytes:
        path = os.path.join(self._root, name)
        holder = storage.storage_of(path)
        status = holder.status(path)
        if not status.is_file:  # Opening a named pipe would wait for ever.
            holder.require_target(path)
            raise FileNotFoundError(0, "it is not a file")
        with holder.open(path) as file:
            return file.read(0, status.size)

    def _content(self, load: storage.ReadFile, row: int) -> bytes:
        try:
            content = load(self._paths[row], None) or b""
        except (MemberError, LimitError) as failure:
            raise RecordError(
                failure.cause,
                place=self.locate(row),
                hint=failure.hint,
                kind=failure.kind,
                or_skip=True,
            ) from None
        except OSError as failure:
            is_missing = isinstance(failure, FileNotFoundError | NotADirectoryError)
            raise RecordError(
                f"cannot read the picture: {str(failure.strerror).lower()}",
                place=self.locate(row),
                hint="Put it there" if is_missing else "Check the file and its permissions",
                kind="damaged" if is_missing else "environment",
                or_skip=True,
            ) from failure
        if error := placeholder_error(content):
            raise RecordError.from_error(error).at(self.locate(row))
        return content
