"""Views that give a column of labels other class names, or other numbers for the same names."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, did_you_mean, located
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import Column
from tensordb.core.text import listed
from tensordb.core.values import Values, to_elements
from tensordb.formats.base.views import read_in_runs
from tensordb.formats.source import ColumnView, Source

Names = tuple[str, ...]

_UNLISTED = -1


def numbers_of(names: Names, numbering: Names) -> Indices:
    """The position of each name in `numbering`, or -1 where it is not listed."""
    if numbering[: len(names)] == names:
        return np.arange(len(names))
    for each in (names, numbering):
        if len(set(each)) < len(each):
            [(name, _)] = Counter(each).most_common(1)
            raise SchemaError(
                f"two classes are named {name!r}, so labels cannot be matched by name",
                hint="Give each class a name of its own",
            )
    exact = {name: number for number, name in enumerate(numbering)}
    # macOS stores the accents of a folder's name apart from their letters.
    composed = {_composed(name): number for name, number in exact.items()}
    found = (exact.get(name, composed.get(_composed(name), _UNLISTED)) for name in names)
    return np.fromiter(found, np.int64, len(names))


def extended(numbering: Names, others: Iterable[Names]) -> Names:
    """`numbering`, followed by the names that only the others have, in the order of appearance."""
    for names in dict.fromkeys(others):
        if names[: len(numbering)] == numbering:
            numbering = names
        else:
            new = np.flatnonzero(numbers_of(names, numbering) == _UNLISTED)
            numbering += tuple(names[number] for number in new)
    return numbering


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def named(source: Source, column: Column, *, fingerprinted: bool = False) -> Source:
    """`source` with the class names of `column`, or with none. The numbers stay as they are.

    Names are part of a job's fingerprint only if `fingerprinted`: a job that an earlier release
    wrote without them is still the same job.
    """
    own = source.schema[column.name]
    if own.classes == column.classes:
        return source
    return _Named(source, own.replace(classes=column.classes), fingerprinted)


def renumbered(source: Source, column: Column, *, fingerprinted: bool = True) -> Source:
    """`source` with its labels matched by name to the classes of `column`, and in its dtype.

    A class that `column` does not list is an error, unless no row has it.
    """
    own = source.schema[column.name]
    new = own.replace(dtype=column.dtype, classes=column.classes)
    if (own.dtype, own.classes) == (new.dtype, new.classes):
        return source
    with located(Location.of(source.path, column=own.name)):
        numbers = numbers_of(own.classes or (), new.classes or ())
    if (numbers == _UNLISTED).any():
        _require_unused(source, own, np.flatnonzero(numbers == _UNLISTED), new.classes or ())
    return _Renumbered(source, new, fingerprinted, numbers)


def _require_unused(source: Source, column: Column, labels: Indices, numbering: Names) -> None:
    used = np.zeros(len(labels), bool)
    for batch in read_in_runs(source, [column.name]):
        for elements in _elements(column, batch.columns[column.name]):
            used |= np.isin(labels, elements)
    if used.any():
        names = [(column.classes or ())[label] for label in labels[used]]
        hint = "Add the missing names to the end of the list, or correct their spelling"
        guess = did_you_mean(names[0], numbering)
        raise SchemaError(
            f"the list of classes lacks {listed(map(repr, names))}",
            place=Location.of(source.path, column=column.name),
            hint=f"{hint}. {guess}" if guess else hint,
        )


def _elements(column: Column, values: Values) -> Iterator[Array]:
    if isinstance(values, Ragged):
        yield values.values
    elif column.optional:
        yield from (cell for cell in values if cell is not None)
    else:
        yield values


class _Named(ColumnView):
    def __init__(self, source: Source, column: Column, fingerprinted: bool) -> None:
        super().__init__(source)
        self._column, self._fingerprinted = column, fingerprinted
        self.schema = self.schema.with_column(column)

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        batch, name = self.inner[0].read(rows, columns), self._column.name
        if name not in columns:
            return batch
        with located(self.locate(int(rows[0])) if len(rows) == 1 else self.path):
            return batch.with_column(self._column, self._values(batch.columns[name]))

    def _values(self, values: Values) -> Values:
        return values

    def cache_key(self) -> Any:
        inner = self.inner[0].cache_key()
        return [self._column.name, self._column.classes, inner] if self._fingerprinted else inner

    def details(self) -> dict[str, Any]:
        """A picture folder lists its classes here as well."""
        details = self.inner[0].details()
        if "classes" in details and self._column.classes:
            return details | {"classes": list(self._column.classes)}
        return details


class _Renumbered(_Named):
    def __init__(
        self, source: Source, column: Column, fingerprinted: bool, numbers: Indices
    ) -> None:
        super().__init__(source, column, fingerprinted)
        self._numbers = numbers

    def _values(self, values: Values) -> Values:
        if isinstance(values, Ragged):
            return Ragged(self._renumber(values.values), values.shapes)
        if self._column.optional:
            return objects(
                None if cell is None else self._renumber(np.asarray(cell))[()] for cell in values
            )
        return self._renumber(values)

    def _renumber(self, labels: Array) -> Array:
        """A label without a name, such as -1 or 255, stays, unless a class now has its number."""
        classes, wide = self._column.classes or (), labels.astype(np.float64)
        is_class = (wide >= 0) & (wide == np.floor(wide))
        has_name = is_class & (wide < len(self._numbers))
        taken = wide[is_class & ~has_name & (wide < len(classes))]
        if taken.size:
            label = int(taken[0])
            raise RecordError(
                f"the label {label} has no class name here, and would become {classes[label]!r}",
                place=self._column.place,
                hint="Give such rows a label that no class has, such as -1",
                kind="unsupported",
                or_skip=True,
            )
        result = to_elements(self._column, labels).copy()
        result[has_name] = self._numbers[wide[has_name].astype(np.int64)]
        return result
