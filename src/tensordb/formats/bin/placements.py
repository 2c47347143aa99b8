"""Where an export keeps each column: what its manifest says, and the options that lead to that."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tensordb.codecs import pictures
from tensordb.core.arrays import Indices
from tensordb.core.errors import SchemaError, UsageError, located
from tensordb.core.schema import Column, Schema
from tensordb.core.wording import option, worded
from tensordb.formats import manifest
from tensordb.formats.base.naming import FileNames, is_plain_name
from tensordb.formats.base.raw_files import DEFAULT_NAMES
from tensordb.formats.bin.format import SIDE_FILE, BinOptions
from tensordb.formats.bin.side_file import SideFile
from tensordb.formats.registry import PACKED_SUFFIXES, format_named
from tensordb.formats.sink import OutputSpec

FEATURES = ("buckets", "npy-files")
"""What a manifest may require of its reader."""


@dataclass(frozen=True)
class Placement:
    """One column's folder and file name pattern or, without a pattern, its one `.npy` file."""

    column: Column
    entry: str
    pattern: str | None
    npy_files: bool = False
    """Whether each file starts with a `.npy` header."""

    @cached_property
    def names(self) -> FileNames:
        assert self.pattern is not None
        return FileNames(self.pattern, safe_name(self.column.name))

    @property
    def axes(self) -> int:
        """How many sizes the side file keeps a row: a shape, a byte count, or none."""
        if not self.column.numeric:
            return 1
        return len(self.column.shape) if self.column.varies else 0


@dataclass(frozen=True)
class Layout:
    placements: tuple[Placement, ...]
    batch_size: int
    first_index: int
    has_keys: bool
    hidden: Schema
    feeds: Mapping[str, str]
    """The column for each of the model's inputs, in their order; empty without a model."""
    info: str | None
    """The name of the list of input files, if there is one."""

    @cached_property
    def schema(self) -> Schema:
        return Schema(placement.column for placement in self.placements)

    def folders(self) -> Iterator[Placement]:
        return (placement for placement in self.placements if placement.pattern is not None)

    def requires(self) -> set[str]:
        return {"npy-files" for placement in self.placements if placement.npy_files}

    def file_names(self, placement: Placement, files: Sequence[int], keys: Any) -> list[str]:
        """The names of `files`. `keys` has the key of each one's first row, if that is needed."""
        placement.names.check_count(files[-1] + 1 if len(files) else 0)
        indices = map(self.first_index.__add__, files) if self.first_index else files
        return placement.names.names(indices, keys)

    def stored_names(
        self, placement: Placement, files: Indices, side: SideFile | None
    ) -> list[str]:
        """The names of ascending `files`. Only a pattern with a stem needs the `side` file."""
        keys = side.keys(files * self.batch_size) if side and placement.names.by_stem else None
        return self.file_names(placement, files.tolist(), keys)

    def to_json(self) -> dict[str, Any]:
        return {
            "batch_size": self.batch_size,
            "first_index": self.first_index,
            "columns": [
                p.column.to_json()
                | (
                    {"npy": p.entry}
                    if p.pattern is None
                    else {"folder": p.entry, "names": p.pattern}
                )
                | ({"npy_files": True} if p.npy_files else {})
                for p in self.placements
            ],
            "keys": self.has_keys,
            "carried": self.hidden.to_json(),
            **({"feeds": list(map(list, self.feeds.items()))} if self.feeds else {}),
            **({"info": self.info} if self.info else {}),
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Layout:
        layout = cls(
            tuple(
                Placement(
                    Column.from_json(c),
                    c.get("npy") or c["folder"],
                    c.get("names"),
                    bool(c.get("npy_files")),
                )
                for c in fields["columns"]
            ),
            manifest.whole_number(fields["batch_size"], least=1),
            manifest.whole_number(fields["first_index"]),
            bool(fields["keys"]),
            Schema.from_json(fields["carried"]),
            dict(fields.get("feeds", ())),
            fields.get("info"),
        )
        layout.check()
        return layout

    @classmethod
    def choose(cls, spec: OutputSpec, options: BinOptions) -> Layout:
        schema = spec.schema
        by_flag = {"--name": options.names, "--folder": options.folders, "--npy": options.npy}
        for flag, chosen in by_flag.items():
            with located(option(flag)):
                schema.require(filter(None, chosen))
        placements = []
        for column in schema:
            name = column.name
            if name in options.npy:
                file = options.npy[name].removesuffix(".npy") + ".npy"
                placements.append(Placement(column, file, None))
            else:
                pattern = options.names.get(name, options.names.get("", DEFAULT_NAMES))
                folder = options.folders.get(name, safe_name(name))
                placements.append(
                    Placement(column, folder, pattern, _asks_for_npy(column, pattern))
                )
        hidden = Schema(column for column in spec.hidden if column.nbytes)
        layout = cls(
            tuple(placements),
            options.batch_size or spec.settings.get("batch_size") or 1,
            options.first_index or 0,
            spec.has_keys,
            hidden,
            {feed["name"]: feed["column"] for feed in spec.settings.get("feeds", ())},
            options.info and options.info.removesuffix(".info") + ".info",
        )
        layout.check()
        return layout

    def unused_options(self, options: BinOptions) -> Iterator[str]:
        """Yield a note for each option that has no effect in this layout."""
        npy = option("--npy")
        for flag, chosen in (("--name", options.names), ("--folder", options.folders)):
            for name in chosen.keys() & options.npy.keys():
                yield f"{option(flag)} has no effect on {name!r}, which {npy} writes as one file"
        if options.first_index and not any("index" in p.names.fields for p in self.folders()):
            yield f"{option('--first-index')} has no effect: no file name has an {{index}}"

    def check(self) -> None:
        entries = Counter([manifest.FILE_NAME, SIDE_FILE])
        for placement in self.placements:
            column = placement.column
            if not column.numeric and (column.shape or column.fields or not placement.pattern):
                target = ".bin" if placement.pattern else option("--npy")
                raise SchemaError(
                    f"{target} cannot hold {column.layout}",
                    place=column.place,
                    hint=f"Leave it out with {option('-c')}",
                )
            # Some file systems take names that differ in case for the same.
            entries[placement.entry.lower()] += 1
            if not is_plain_name(placement.entry) or entries[placement.entry.lower()] > 1:
                example = option("--folder", f"{safe_name(column.name)}=input_0")
                raise UsageError(
                    f"{placement.entry!r} is taken, or is not a plain name inside the output",
                    place=column.place,
                    hint=f"Choose another, as in {example}",
                )
            if placement.pattern is not None:
                placement.names.check_keys(self.has_keys)
        if self.info is not None and (entries[self.info.lower()] or not is_plain_name(self.info)):
            raise UsageError(
                f"{self.info!r} is taken, or is not a plain name inside the output",
                place=option("--info"),
                hint="Give a name such as inputs.info",
            )
        if any(not column.nbytes for column in self.hidden) or not len(self.schema):
            raise SchemaError("there is no column to export", hint=f"Name some with {option('-c')}")


def _asks_for_npy(column: Column, pattern: str) -> bool:
    """Whether the files get `.npy` headers. Raises if their suffix is that of another format.

    Text and bytes are written verbatim, so their files may have any suffix.
    """
    suffix = os.path.splitext(pattern)[1].lower()
    if not column.numeric or suffix == ".npy":
        return column.numeric
    is_picture = suffix[1:] in pictures.EXTENSIONS
    if (
        is_picture
        or suffix in (".txt", ".json", *PACKED_SUFFIXES)
        or format_named(Path(suffix), with_plugins=False)
    ):
        pictures_hint = worded("Use convert --to images", 'Use format="images"')
        raise UsageError(
            f"these files would hold raw numbers, which is not what {suffix} means",
            place=option("--name"),
            hint=pictures_hint if is_picture else "End the names in .bin or .npy",
        )
    return False


def safe_name(column: str) -> str:
    """A column's name as one entry of a folder: ``image/encoded`` gives ``image_encoded``."""
    visible = "".join(char if char.isprintable() else "_" for char in column)
    return re.sub(r"[/\\]|^\.", "_", visible)
