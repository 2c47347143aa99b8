"""What reading Parquet and reading Arrow files have in common."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Schema
from tensordb.core.values import leave_out
from tensordb.formats.base.arrow.columns import METADATA_KEY, TableColumns
from tensordb.formats.base.arrow.marks import HISTORY_KEY, SHARDS_KEY
from tensordb.formats.base.blocks import Run
from tensordb.formats.base.own_shards import OwnFile
from tensordb.formats.base.streams import Block, StreamSource
from tensordb.formats.history import JobEntry, cannot_rewrite, checked_history
from tensordb.formats.source import Source

ARROW_ERRORS = (pa.ArrowException, OSError, UnicodeDecodeError)
DAMAGE_HINT = "Copy or download the file again"

_LOST_ROWS_AT_ONCE = 1024


class TableSource(StreamSource):
    """A file of row groups or record batches, which begin at the rows in `starts`."""

    columns: TableColumns
    starts: Indices

    def __len__(self) -> int:
        return int(self.starts[-1])

    @abstractmethod
    def metadata(self) -> Mapping[bytes, bytes]:
        """That of the Arrow schema."""

    @abstractmethod
    def is_as_written(self) -> bool:
        """For a file with our metadata: whether we wrote it, or a program that copied that."""

    def history(self) -> list[JobEntry]:
        stored = self.metadata().get(HISTORY_KEY)
        return checked_history(stored, self.path) if stored and self.is_as_written() else []

    def as_own_file(self) -> OwnFile | None:
        metadata = self.metadata()
        if METADATA_KEY not in metadata:
            return None
        if not self.is_as_written():
            raise cannot_rewrite("another program has written it since", self.path)
        shards = metadata.get(SHARDS_KEY, b"")[:20]
        return OwnFile(self, int(shards) if shards.isdigit() else None)

    def time_unit(self, name: str) -> str | None:
        return self.columns.time_units.get(name)

    def lost_rows(self, rows: range, schema: Schema, damage: str) -> Iterator[Block]:
        """pyarrow cannot go on after damage, so the rest of a group is lost with it."""
        for first in rows[::_LOST_ROWS_AT_ONCE]:
            places = map(self.locate, range(first, min(first + _LOST_ROWS_AT_ONCE, rows.stop)))
            errors = (RecordError(damage, place=place, hint=DAMAGE_HINT) for place in places)
            yield first, Run(Batch.empty(schema), dict(enumerate(errors)))


def align_files(sources: Sequence[Source]) -> None:
    """Give a column without values the type that other files have, and refuse mixed time units."""
    files = [source for source in sources if isinstance(source, TableSource) and len(source)]
    for name in {name for file in files for name in file.schema.names}:
        holders = [file for file in files if name in file.schema]
        typed = [file for file in holders if name not in file.columns.untyped]
        if not typed:
            continue
        for file in holders:
            if name in file.columns.untyped:
                _adopt_type(file, typed[0], name)
            else:
                _check_units(file, typed[0], name)


def _adopt_type(file: TableSource, model: TableSource, name: str) -> None:
    own, typed = file.schema[name], model.schema[name]
    if own.shape and typed.fields is None:
        if not typed.shape:
            return
        typed = typed.replace(shape=(VARIES, *typed.shape[1:]))
    file.schema = file.schema.with_column(typed.replace(optional=own.optional))


def _check_units(file: TableSource, model: TableSource, name: str) -> None:
    """Times are read as plain integers, so nothing later could tell the units apart."""
    own, other = (each.columns.time_units.get(name) for each in (file, model))
    if own and other and own != other:
        file.columns.refused[name] = SchemaError(
            f"its times count in {own}, and those of {model.path} in {other}",
            place=Location.of(column=name),
            hint=f"{leave_out()}, or cast the files to one unit with pyarrow",
            kind="unsupported",
        )


def damage_in(error: Exception) -> str:
    """What is wrong with a file. An error of the system is not damage, and is raised again."""
    if isinstance(error, OSError) and error.errno:
        raise error
    return gist(error)


def gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")[:160]
