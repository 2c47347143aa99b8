"""Single rows: a plain record, and a live view into a batch."""

from __future__ import annotations

from collections.abc import Container, Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

from tensordb.core.errors import UsageError

if TYPE_CHECKING:
    from tensordb.core.batch import Batch


class Record(dict[str, Any]):
    """A row as a dict. Groups are nested, and ``row["img.tensor"]`` reaches into them too."""

    def __missing__(self, name: str) -> Any:
        group, dot, rest = str(name).partition(".")
        if dot and isinstance(self.get(group), Record):
            return self[group][rest]
        raise KeyError(name)


def split_name(name: str, names: Container[str]) -> tuple[str, str]:
    """A dotted name's group and the rest. Where the group's name is taken, it is not split."""
    group, _, rest = name.partition(".")
    return (group, rest) if group and rest and group not in names else (name, "")


def nest(flat: dict[str, Any]) -> Record:
    """Turn dotted names into nested records."""
    if "." not in "".join(flat):
        return Record(flat)
    record = Record()
    groups: dict[str, dict[str, Any]] = {}
    for name, value in flat.items():
        group, rest = split_name(name, flat)
        record[group] = value
        if rest:
            groups.setdefault(group, {})[rest] = value
    record.update((group, nest(members)) for group, members in groups.items())
    return record


class Row(MutableMapping[str, Any]):
    """One row of a batch. Assignments are checked against the schema and change the batch."""

    def __init__(self, batch: Batch, index: int) -> None:
        self._batch = batch
        self._index = index

    def __getitem__(self, name: str) -> Any:
        return self._batch[name][self._index]

    def __setitem__(self, name: str, value: Any) -> None:
        self._batch.set_cell(self._index, name, value)

    def __delitem__(self, name: str) -> None:
        raise UsageError("one row cannot lose a column", hint="Set it to None, or select columns")

    def __iter__(self) -> Iterator[str]:
        schema = self._batch.schema
        return iter(dict.fromkeys(split_name(name, schema)[0] for name in schema.names))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return f"Row({dict(self)!r})"
