"""What Parquet files must agree on before their rows are concatenated."""

from __future__ import annotations

from collections.abc import Sequence

from tensordb.core.errors import SchemaError
from tensordb.core.location import Location
from tensordb.core.schema import VARIES
from tensordb.formats.parquet.source import ParquetSource
from tensordb.formats.source import Source


def align_parquet_files(sources: Sequence[Source]) -> None:
    """Give a column without values the type that other files have, and refuse mixed time units."""
    files = [source for source in sources if isinstance(source, ParquetSource) and len(source)]
    for name in {name for file in files for name in file.schema.names}:
        holders = [file for file in files if name in file.schema]
        typed = [file for file in holders if name not in file.columns.untyped]
        for file in holders if typed else ():
            if name in file.columns.untyped:
                _adopt_type(file, typed[0], name)
            else:
                _check_units(file, typed[0], name)


def _adopt_type(file: ParquetSource, model: ParquetSource, name: str) -> None:
    own, typed = file.schema[name], model.schema[name]
    if own.shape and typed.fields is None:
        if not typed.shape:
            return
        typed = typed.replace(shape=(VARIES, *typed.shape[1:]))
    file.schema = file.schema.with_column(typed.replace(optional=own.optional))


def _check_units(file: ParquetSource, model: ParquetSource, name: str) -> None:
    """Times are read as plain integers, so nothing later could tell the units apart."""
    own, other = (each.columns.time_units.get(name) for each in (file, model))
    if own and other and own != other:
        file.columns.refused[name] = SchemaError(
            f"its times count in {own}, and those of {model.path} in {other}",
            place=Location.of(column=name),
            hint="Leave the column out with --columns, or cast the files to one unit with pyarrow",
            kind="unsupported",
        )
