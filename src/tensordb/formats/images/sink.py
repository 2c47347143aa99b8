"""Writing rows as a folder of pictures."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from tensordb.codecs.pictures import EXTENSIONS
from tensordb.core.batch import Batch
from tensordb.core.errors import OutputError, SchemaError, UsageError, notify
from tensordb.core.location import Location
from tensordb.core.schema import KEY, Schema
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option, worded
from tensordb.formats.base.shared_options import FileNaming
from tensordb.formats.images import labels
from tensordb.formats.images.opening import picture_files
from tensordb.formats.images.outputs import BY_INDEX, Picture, PictureColumn
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, State, Writer
from tensordb.io.append_log import AppendLog
from tensordb.io.files import no_longer_complete, opened, require_kept, usage_below, write_all

_LEAST_PART_ROWS = 256
_MOST_PARTS = 64


@dataclass(frozen=True)
class _Encoded:
    pictures: list[list[Picture]]
    """For each picture column, a picture a row."""
    keys: Sequence[str | None]
    labels: Sequence[int | None]


class PictureSink(Sink):
    stores_classes = True
    synced = False
    replaces_namesakes = True
    reads_back = False  # Arrays come back encoded, and rows in the order of their new names.

    def __init__(self, path: Path, spec: OutputSpec, options: FileNaming) -> None:
        super().__init__(path, spec)
        self.options = options
        schema = spec.schema
        self._key_column = schema.get(KEY.name) == KEY
        label = schema.get("label")
        self.labelled = label is not None and label.is_integer and label.layout == label.dtype
        self.class_folders = labels.class_folders(label.classes if label else None)
        held = schema.without(["key"]) if self._key_column else schema
        held = held.without(["label"]) if self.labelled else held
        if paths := [
            c.name for c in held if c.logical and c.logical.is_file and c.dtype == "string"
        ]:
            notify(f"{path}: the pictures are not named after {listed(paths)}, which is left out")
            held = held.without(paths)
        _check_columns(held, schema)
        held.require(name for name in {**options.names, **options.folders} if name)
        keyed = self._key_column or spec.has_keys
        self.columns = [PictureColumn(column, options, keyed, len(held) > 1) for column in held]
        if len({column.folder.lower() for column in self.columns}) < len(held):
            cause = "two columns would share a folder"
            raise UsageError(cause, place=option("--folder"), hint="Give each its own")

    def owned_files(self) -> Iterator[Path]:
        for folder in dict.fromkeys(["", *(column.folder for column in self.columns)]):
            yield from picture_files(self.path / folder)

    def planned_files(self, keys: Iterable[str | None]) -> Iterator[Path]:
        # The extension follows a picture's content, which is not known yet.
        extensions = set(EXTENSIONS.values())
        for index, key in enumerate(keys, self.options.first_index or 0):
            for column in self.columns:
                folder = self.path / column.folder / column.subfolder(key, self.labelled)
                yield from (folder / column.file_name(index, key, kind) for kind in extensions)

    def footprint(self) -> tuple[int, int]:
        return 0, (self.spec.rows or 0) * len(self.columns) + 1

    def plan(self) -> list[Part]:
        rows = self.spec.rows
        if rows is None:
            return super().plan()
        count = min(max(rows // _LEAST_PART_ROWS, 1), _MOST_PARTS)
        cuts = pairwise(rows * number // count for number in range(count + 1))
        return [Part(number, start, stop) for number, (start, stop) in enumerate(cuts)]

    def prepare(self, stage: Stage) -> None:
        for column in self.columns:
            self.folder_of(stage, column).mkdir(parents=True, exist_ok=True)

    def encode(self, batch: Batch) -> _Encoded:
        keys = batch.columns["key"] if self._key_column else batch.row_keys
        absent = [None] * len(batch)
        row_labels = batch.columns["label"].tolist() if self.labelled else absent
        for index, label in enumerate(row_labels):
            if label is not None and abs(label) >= 1 << 31:
                raise SchemaError(
                    f"a picture's label is an int32, which cannot hold {label}",
                    place=Location.of(column="label").within(batch.place_of(index)),
                    hint="Number the classes with remap(…), "
                    f"or leave the column out with {option('-c')}",
                )
        row_keys: Sequence[str | None] = absent if keys is None else keys.tolist()
        pictures = [column.encode(batch, row_keys) for column in self.columns]
        return _Encoded(pictures, row_keys, row_labels)

    def open_part(self, stage: Stage, part: Part, saved: Checkpoint | None) -> Writer:
        return _PictureWriter(self, stage, part, saved)

    def commit(self, stage: Stage, parts: Sequence[Checkpoint]) -> list[str]:
        for position, column in enumerate(self.columns):
            folder = self.folder_of(stage, column)
            (folder / labels.LIST_NAME).unlink(missing_ok=True)
            self._check_files(folder, position, parts)
            journals = [_journal(stage, number, position) for number in range(len(parts))]
            for journal, part in zip(journals, parts, strict=True):
                require_kept(journal, part.state["journal_bytes"][position])
            if self.labelled and not labels.settle(folder, journals, self.class_folders):
                notify(
                    f"{self.path / column.folder}: its class folders do not read back as the same "
                    f"labels; open {labels.LIST_NAME} in it to get those"
                )
        if renamed := sum(part.state["renamed"] for part in parts):
            notify(
                f"{self.path}: {pluralize(renamed, 'picture')} came already encoded and got the "
                f"extension of the content, not that of {option('--name')}; "
                "add a decode step to convert them"
            )
        return [self.path.name]

    def folder_of(self, stage: Stage, column: PictureColumn) -> Path:
        return stage.out / self.path.name / column.folder

    def name_clash(self, cause: str) -> OutputError:
        hint = f"Put the row's number in the names: {option('--name', BY_INDEX)}"
        return OutputError(cause, place=self.path, hint=hint)

    def _check_files(self, folder: Path, position: int, parts: Sequence[Checkpoint]) -> None:
        rows, (files, size) = sum(part.rows for part in parts), usage_below(folder)
        if files != rows and any(part.state["reopened"] for part in parts):
            raise self.name_clash(
                f"{pluralize(rows, 'row')} gave {pluralize(files, 'file')}: rows share names, "
                "or what was written earlier is no longer complete"
            )
        if (files, size) != (rows, sum(part.state["bytes"][position] for part in parts)):
            raise no_longer_complete(self.path, "some of its pictures are missing or cut short")


class _PictureWriter(Writer):
    """Makes a part's files, and notes each label in a journal for `labels.settle`."""

    def __init__(
        self, sink: PictureSink, stage: Stage, part: Part, saved: Checkpoint | None
    ) -> None:
        self._sink = sink
        self._first_index = (sink.options.first_index or 0) + part.start
        self._roots = [sink.folder_of(stage, column) for column in sink.columns]
        paths = [_journal(stage, part.number, n) for n in range(len(sink.columns))]
        # A file that is in the way of a new part is another row's. A part that ran before may
        # meet its own, so it writes over them and leaves the check to the count at commit.
        self._reopened = paths[0].exists()
        self.rows = saved.rows if saved else 0
        self._renamed: int = saved.state["renamed"] if saved else 0
        self._bytes: list[int] = list(saved.state["bytes"]) if saved else [0] * len(self._roots)
        sizes = saved.state["journal_bytes"] if saved else [0] * len(paths)
        self._journals = list(map(AppendLog, paths, sizes))
        for path in paths:
            path.touch()  # Even an empty journal shows a later run that this part has begun.

    def write(self, encoded: _Encoded) -> None:
        for position, column in enumerate(self._sink.columns):
            root, pictures, lines = self._roots[position], encoded.pictures[position], []
            rows = zip(pictures, encoded.keys, encoded.labels, strict=True)
            for index, (picture, key, label) in enumerate(rows, self._first_index + self.rows):
                name = column.file_name(index, key, picture.extension)
                folder = column.subfolder(key, self._sink.labelled)
                if label is not None:
                    folder = folder or self._sink.class_folders.get(label, "")
                    lines.append(labels.journal_line(folder, name, label))
                    folder = folder or str(label)
                self._create(root, os.path.join(folder, name), picture.content)
                self._renamed += column.kind not in (None, picture.extension)
            self._journals[position].append(b"".join(lines))
            self._bytes[position] += sum(len(picture.content) for picture in pictures)
        self.rows += len(encoded.keys)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.rows, self.finish())

    def finish(self) -> State:
        return {
            "reopened": self._reopened,
            "renamed": self._renamed,
            "bytes": list(self._bytes),
            "journal_bytes": [journal.size for journal in self._journals],
        }

    def _create(self, root: Path, relative: str, content: bytes) -> None:
        path = os.path.join(root, os.fsdecode(relative.encode()))  # UTF-8, whatever the locale.
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if self._reopened else os.O_EXCL)
        try:
            if not os.path.isdir(parent := os.path.dirname(path)):
                os.makedirs(parent, exist_ok=True)
            with opened(path, flags) as descriptor:
                write_all(descriptor, content, 0)
        except (FileExistsError, NotADirectoryError, IsADirectoryError):
            raise self._sink.name_clash(f"two rows would both be written to {relative!r}") from None


def _journal(stage: Stage, part: int, column: int) -> Path:
    return stage.scratch / f"labels-{part}-{column}"


def _check_columns(columns: Schema, everything: Schema) -> None:
    """Refuse, by name, whatever is neither a picture nor the label or key."""
    misfits = [column for column in columns if not PictureColumn.holds(column)]
    if len(columns) and not misfits:
        return
    hints = []
    for column in misfits:
        if column.numeric and column.dtype != "uint8" and len(column.shape) in (2, 3):
            scaling = "mul(255) | round | " if column.is_float else ""
            when = " (without mul if it is 0..255 already)" if scaling else ""
            step = f'{column.in_steps} |= {scaling}clip(0, 255) | cast("uint8")'
            if column.dtype == "uint16" and len(column.shape) == 2:
                step, when = f'{column.in_steps} |= encode("png")', ", which keeps all 16 bits"
            hints = [f"add {option('-s', step)}{when}"]
            break
    if "label" not in everything and (
        found := [c for c in misfits if c.is_integer and not c.shape]
    ):
        renaming = f'rename({{{json.dumps(found[0].name, ensure_ascii=False)}: "label"}})'
        hints.append(f"make class folders with {option('-s', renaming)}")
    if len(misfits) < len(columns):
        kept = everything.without(column.name for column in misfits).names
        choice = worded(f"-c {','.join(kept)}", f"columns={list(kept)}")
        hints.append(f"keep the others with {choice}")
    hint = ", or ".join(hints) or 'make one uint8 HW, HWC or CHW with reshape(…) and cast("uint8")'
    raise SchemaError(
        f"a picture folder cannot hold {listed(misfits)}" if misfits else "no column is a picture",
        hint=hint[0].upper() + hint[1:],
    )
