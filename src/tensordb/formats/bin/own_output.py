"""The options that write an export again as it is."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensordb.core.schema import Schema
from tensordb.formats import manifest
from tensordb.formats.base.raw_files import DEFAULT_NAMES
from tensordb.formats.bin.export import Export, open_export
from tensordb.formats.bin.format import BinOptions
from tensordb.formats.bin.owned import manifest_of
from tensordb.formats.bin.placements import Layout, safe_name
from tensordb.formats.history import OwnOutput, cannot_rewrite
from tensordb.formats.source import ReadOptions


def own_export(path: Path, options: ReadOptions) -> OwnOutput | None:
    described = manifest_of(path)
    if not described:
        return None
    export = open_export(path, options)
    with manifest.manifest_errors(path / manifest.FILE_NAME):
        is_bucket = path.name in manifest_of(path.parent).get("buckets", ())
    if is_bucket or not isinstance(export, Export):
        raise cannot_rewrite("it is sorted into buckets, which only the bucket step can do", path)
    layout = export.layout
    if layout.feeds:
        raise cannot_rewrite("it was fitted to a model, which it does not store", path)
    with manifest.manifest_errors(path / manifest.FILE_NAME):
        given = BinOptions(**described.get("options") or _options_for(layout)).given
    if len(export) % layout.batch_size:
        given["last_batch"] = "pad" if export.padded_rows else "keep"
    elif layout.batch_size > 1 and given.get("last_batch") != "keep":
        given["last_batch"] = "pad"  # Its files stay of one size, and no row is dropped.
    return OwnOutput(path, export, dict.fromkeys(BinOptions.declared()) | given)


def for_columns(options: BinOptions, schema: Schema) -> BinOptions:
    """The options without what they say of columns that an edit has removed."""
    kept = {
        name: {column: text for column, text in chosen.items() if not column or column in schema}
        for name, chosen in options.given.items()
        if isinstance(chosen, Mapping)
    }
    return BinOptions(**options.given | kept)


def _options_for(layout: Layout) -> dict[str, Any]:
    """Work out the options from the layout, for a version 1 manifest, which stores none."""
    folders = {p.column.name: p.entry for p in layout.folders()}
    return {
        "batch_size": layout.batch_size,
        "names": _names(layout),
        "first_index": layout.first_index,
        "folders": {name: entry for name, entry in folders.items() if entry != safe_name(name)},
        "npy": {p.column.name: p.entry for p in layout.placements if p.pattern is None},
        "info": layout.info,
    }


def _names(layout: Layout) -> dict[str, str]:
    names = {p.column.name: p.pattern or "" for p in layout.folders()}
    if len(set(names.values())) == 1:
        names = {"": names.popitem()[1]}
    return {name: pattern for name, pattern in names.items() if pattern != DEFAULT_NAMES}
