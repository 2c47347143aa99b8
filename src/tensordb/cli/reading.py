"""From the flags of `options.reading` to a recipe."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.sources.opening import Sources

Flags = Mapping[str, Any]


def sources_of(flags: Flags, patterns: Sequence[str] | None = None) -> Sources:
    given = {f.name: flags[f.name] for f in dataclasses.fields(Sources) if f.name in flags}
    if patterns is not None:
        given["patterns"] = tuple(patterns)
    return Sources(**given, checksums=not flags["no_checksums"])


def selection_of(flags: Flags) -> Selection:
    names = (name.strip() for text in flags.get("columns", ()) for name in text.split(","))
    columns = tuple(filter(None, names)) if flags.get("columns") else None
    return Selection(
        flags["steps"],
        columns,
        flags["rows"],
        flags["seed"],
        flags["on_error"],
        flags.get("max_errors"),
    )


def recipe_of(flags: Flags, patterns: Sequence[str] | None = None) -> Recipe:
    """`patterns` stand in for the SOURCE arguments, where a command has others."""
    return selection_of(flags).recipe(
        sources_of(flags, patterns), flags["plugins"], flags["workers"]
    )
