"""The options that write an export again as it is."""

from __future__ import annotations

from pathlib import Path

from tensordb.formats import manifest
from tensordb.formats.base.raw_files import DEFAULT_NAMES
from tensordb.formats.bin.export import Export, open_export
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
        raise cannot_rewrite("it is sorted into buckets, by a step that would have to run", path)
    layout = export.layout
    if layout.feeds:
        raise cannot_rewrite("it was fitted to a model, which it does not store", path)
    folders = {p.column.name: p.entry for p in layout.folders()}
    # Columns are named only where they must be, since a step may rename or remove any.
    chosen = {
        "batch_size": layout.batch_size,
        "last_batch": _last_batch(export, described),
        "names": _names(layout),
        "first_index": layout.first_index or None,
        "folders": {name: entry for name, entry in folders.items() if entry != safe_name(name)},
        "npy": {p.column.name: p.entry for p in layout.placements if p.pattern is None},
        "expect": described.get("expect", ()),
        "model": None,
        "info": layout.info,
    }
    return OwnOutput(path, export, chosen)


def _last_batch(export: Export, described: manifest.Manifest) -> str | None:
    """Never "drop", which would delete rows that nobody asked to have deleted."""
    if export.padded_rows or described.get("last_batch") == "pad":
        return "pad"
    is_short = len(export) % export.layout.batch_size
    return "keep" if is_short or described.get("last_batch") == "keep" else None


def _names(layout: Layout) -> dict[str, str]:
    names = {p.column.name: p.pattern or "" for p in layout.folders()}
    if len(set(names.values())) == 1:
        names = {"": names.popitem()[1]}
    return {name: pattern for name, pattern in names.items() if pattern != DEFAULT_NAMES}
