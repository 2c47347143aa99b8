"""The units of time columns, which are read as plain integers and so do not show in a schema."""

from __future__ import annotations

from tensordb.core.source import Source, View
from tensordb.formats.base.views import Renamed


def time_unit(source: Source, name: str) -> str | None:
    """The unit that a column's times count in, such as ``ms``, if its files store one."""
    if name not in source.schema:
        return None
    if isinstance(source, View):
        stored = source.old_names[name] if isinstance(source, Renamed) else name
        units = (time_unit(inner, stored) for inner in source.inner if len(inner))
        return next(filter(None, units), None)
    if source.format != "parquet":
        return None
    from tensordb.formats.parquet.source import ParquetSource  # It imports pyarrow.

    return source.columns.time_units.get(name) if isinstance(source, ParquetSource) else None
