"""One schema for files that have each guessed their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensordb.core.inference.survey import ColumnPath
from tensordb.core.inference.widening import dtype_across_files, shape_across_files
from tensordb.core.schema import Column, Schema, groups_above
from tensordb.formats.registry import formats_of
from tensordb.formats.source import Source


class _Guess(NamedTuple):
    """The columns of one file, or the fields of one of its columns."""

    schema: Schema
    untyped: frozenset[ColumnPath]

    def is_null(self, name: str) -> bool:
        return (name,) in self.untyped and name in self.schema and not self.schema[name].shape

    def inside(self, name: str) -> _Guess:
        paths = frozenset(path[1:] for path in self.untyped if path[0] == name)
        return _Guess(self.schema[name].fields or Schema(), paths)


def common_guesses(sources: Sequence[Source]) -> list[Column]:
    """For each column that files have guessed differently, the guess over all their rows."""
    if len(sources) < 2 or not all(f.guesses for source in sources for f in formats_of(source)):
        return []
    if all(source.schema == sources[0].schema for source in sources):
        return []
    guesses = [_Guess(source.schema, frozenset(source.untyped())) for source in sources]
    # A file with a header and no rows says nothing, but needs the common columns too.
    informed = [guess for guess, source in zip(guesses, sources, strict=True) if len(source)]
    settled = []
    for name in _names(informed):
        own = {guess.schema[name] for guess in guesses if name in guess.schema}
        is_null_above = any(g.is_null(group) for g in informed for group in groups_above(name))
        if (len(own) > 1 or is_null_above) and (column := _merged(name, informed)):
            settled.append(column.replace(optional=column.optional or is_null_above))
    return settled


def _names(guesses: Sequence[_Guess]) -> list[str]:
    """Every name, except a null that stands where another file has an object."""
    names = dict.fromkeys(name for guess in guesses for name in guess.schema.names)
    groups = {group for name in names for group in groups_above(name)}
    return [
        name
        for name in names
        if name not in groups or not all(g.is_null(name) for g in guesses if name in g.schema)
    ]


def _merged(name: str, guesses: Sequence[_Guess]) -> Column | None:
    """The column that holds the values of all files that have it, if there is one."""
    holders = [guess for guess in guesses if name in guess.schema]
    # CSV reads a column of nothing but NA as text, which is not optional.
    optional = any(guess.schema[name].optional or guess.is_null(name) for guess in holders)
    valued = [guess for guess in holders if not guess.is_null(name)] or holders
    typed = [guess for guess in valued if (name,) not in guess.untyped] or valued
    columns = [guess.schema[name] for guess in typed]
    if all(column.fields is not None for column in columns):
        fields = _merged_fields([guess.inside(name) for guess in typed])
        return None if fields is None else columns[0].replace(optional=optional, fields=fields)
    dtype = dtype_across_files({column.dtype for column in columns})
    shape = shape_across_files([guess.schema[name].shape for guess in valued])
    return None if dtype is None else Column(name, dtype, shape, optional)


def _merged_fields(guesses: Sequence[_Guess]) -> Schema | None:
    """Within records, a key that a file lacks is missing there, as it would be within one file."""
    fields = []
    for name in _names(guesses):
        if (field := _merged(name, guesses)) is None:
            return None
        is_lacking = any(name not in guess.schema for guess in guesses)
        fields.append(field.replace(optional=field.optional or is_lacking))
    return Schema(fields)
