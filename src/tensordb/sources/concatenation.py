"""Sources with the same columns, one after another."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import zip_longest

from tensordb.core.errors import SchemaError, notify
from tensordb.core.inference.widening import concatenated
from tensordb.core.schema import Schema
from tensordb.core.wording import option, worded
from tensordb.formats.base.conform import conform
from tensordb.formats.base.views import Concatenation, Renamed
from tensordb.formats.source import Source
from tensordb.sources.class_matching import match_classes


def concatenate(
    sources: Sequence[Source], by_position: bool = False, wanted: Sequence[str] = ()
) -> Source:
    """Match columns by name or in order. Where one source varies or is optional, all become so.

    Labels are matched by class name. Where only the `wanted` columns will be read, the others need
    not agree.
    """
    # A file with no rows may have had nothing to name its columns by.
    sources = [source for source in sources if len(source) or len(source.schema)] or sources[:1]
    first = sources[0]
    if len(sources) == 1:
        return first
    names = first.schema.names
    if by_position:
        sources = [_with_names(source, names) for source in sources]
    sources = match_classes(sources, wanted)
    schema = sources[0].schema
    for source in sources:
        widened = [
            concatenated(c, source.schema[c.name]) for c in schema if c.name in source.schema
        ]
        if None in widened or set(source.schema.names) != set(names):
            if wanted and all(name in each.schema for each in sources for name in wanted):
                return concatenate([Renamed(s, {name: name for name in wanted}) for s in sources])
            with_rows = [each for each in sources if len(each)]
            if 0 < len(with_rows) < len(sources):  # An empty file's columns may be a mere guess.
                return concatenate(with_rows, by_position, wanted)
            raise _disagreement(sources[0], source)
        schema = Schema(filter(None, widened))
    for name in wanted or names:
        _mention_different_types(sources, name)
    return Concatenation([conform(source, schema) for source in sources])


def _mention_different_types(sources: Sequence[Source], name: str) -> None:
    columns = ((source.path, source.schema.get(name)) for source in sources if len(source))
    places = {c.logical.type: path for path, c in columns if c and c.logical}
    if len(places) > 1:
        types = " and ".join(f"{kind} in {path}" for kind, path in list(places.items())[:2])
        notify(f"column {name!r} is {types}, so its values are not converted and lose their type")


def _with_names(source: Source, names: Sequence[str]) -> Source:
    if len(source.schema) != len(names):
        return source
    return Renamed(source, dict(zip(names, source.schema.names, strict=True)))


def _disagreement(first: Source, other: Source) -> SchemaError:
    left = [str(first.path), *map(str, first.schema)]
    right = [str(other.path), *map(str, other.schema)]
    width = max(map(len, left))
    table = "\n".join(f"  {a:{width}}   {b}" for a, b in zip_longest(left, right, fillvalue=""))
    return SchemaError(
        f"the sources' columns disagree:\n{table}\n"
        f"Use {option('--by-position', True)} if only the names differ, {option('-c')} to leave "
        f"columns out, or {option('--schema')} to declare one layout for all, with a final ? for a "
        "column that some lack. To join the columns of sources, "
        f"{worded('write NAME=PATH', 'give a dict of names to paths')}."
    )
