"""Matching the labels of sources by class name, before their rows are concatenated."""

from __future__ import annotations

import os
from collections.abc import Sequence

from tensordb.core.errors import located, notify
from tensordb.core.inference.widening import label_dtype
from tensordb.core.location import Location
from tensordb.core.schema import Column
from tensordb.core.text import listed, pluralize
from tensordb.core.wording import option
from tensordb.formats.base.labels import Names, extended, named, renumbered
from tensordb.formats.registry import formats_of
from tensordb.formats.source import Source


def match_classes(sources: Sequence[Source], wanted: Sequence[str] = ()) -> Sequence[Source]:
    """The sources, with one number for each class name in every column that has names.

    If `wanted` lists the columns that will be read, there are no notes about the others.
    """
    names = (column.name for source in sources for column in source.schema if column.classes)
    for name in dict.fromkeys(names):
        if all(name in source.schema and source.schema[name].numeric for source in sources):
            notes: list[str] = []
            sources = _match_column(sources, name, notes)
            if not wanted or name in wanted:
                for note in notes:
                    notify(note)
    return sources


def leading_source(sources: Sequence[Source], name: str) -> Source | None:
    """The first source that stores names for this column, or else the first folder of classes."""
    having = (s for s in sources if name in s.schema and s.schema[name].classes)
    return min(having, key=_sorts_classes, default=None)


def with_room_for(column: Column, classes: Names) -> Column:
    """`column` with these classes, in a wider dtype if its own cannot count them."""
    dtype = column.dtype
    if len(classes) - 1 > column.largest_label:
        dtype = "float32" if column.is_float else "int32"
    return column.replace(dtype=dtype, classes=classes)


def _match_column(sources: Sequence[Source], name: str, notes: list[str]) -> list[Source]:
    having = [source for source in sources if source.schema[name].classes]
    column = _common_column(having, name, notes)
    matched = []
    for source in sources:
        own = source.schema[name].classes
        if own is None:
            matched.append(named(source, column))
        else:
            # Earlier releases kept the numbers too, or numbered picture folders in the same way.
            as_released = own == (column.classes or ())[: len(own)] or all(
                map(_sorts_classes, sources)
            )
            matched.append(renumbered(source, column, fingerprinted=not as_released))
    unnamed = [s.path for s in sources if len(s) and not s.schema[name].classes]
    if not unnamed:
        return matched
    notes.append(
        f"{column.place} has class names in {having[0].path} but none in {listed(unnamed, 3)}, so "
        "the labels cannot be matched by name, and the result has no names. If you know which "
        f"names those labels count, give them with {option('--classes', 'FILE')}"
    )
    return [named(source, column.replace(classes=None)) for source in matched]


def _common_column(sources: Sequence[Source], name: str, notes: list[str]) -> Column:
    """The classes of all the sources, in a dtype that holds the labels of all."""
    columns = [source.schema[name] for source in sources]
    lists = list(dict.fromkeys(column.classes or () for column in columns))
    leader = leading_source(sources, name) or sources[0]
    first = leader.schema[name]
    classes = first.classes or ()
    if len(lists) > 1 and _sorts_classes(leader):
        classes = tuple(sorted(set().union(*lists), key=os.fsencode))
        notes.append(
            f"the folders differ in their classes, so labels count through all: {listed(classes)}"
        )
    elif len(lists) > 1:
        with located(Location.of(leader.path, column=name)):
            classes = extended(classes, lists)
        mapped = [s.path for s in sources if s.schema[name].classes != first.classes]
        new = classes[len(first.classes or ()) :]
        notes.append(
            f"the labels of {listed(mapped, 3)} are mapped by class name to those of {leader.path}"
            + (f"; new classes come last: {listed(new)}" if new else "")
        )
    common = with_room_for(first.replace(dtype=label_dtype(columns)), classes)
    if common.dtype != first.dtype:
        notes.append(
            f"{first.place} is {first.dtype} in {leader.path}, and becomes {common.dtype} to hold "
            f"the labels of all sources ({pluralize(len(classes), 'class', 'classes')})"
        )
    return common


def _sorts_classes(source: Source) -> bool:
    return all(format.sorts_classes for format in formats_of(source))
