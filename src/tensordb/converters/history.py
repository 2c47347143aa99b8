"""The entry that a job adds to the history of its output: what it did, but not where or when."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any

from tensordb.core.errors import FormatError, notify
from tensordb.core.urls import shown, url_in
from tensordb.engine.recipe import Recipe
from tensordb.formats.base.views import history_of_set
from tensordb.formats.history import JobEntry, bounded_history, json_size, leading
from tensordb.formats.memory import InMemory
from tensordb.formats.source import Source, stored_sources
from tensordb.io.standard_input import is_standard_input
from tensordb.sources.opening import Named, Sources

_LONGEST_TEXT = 1000
_LIST_BYTES = 16 << 10
_NESTED_BYTES = 32 << 10
_NESTED_LEVELS = 5
# Text in quotes that starts at the root, a home folder, a drive or a server, and has a folder.
_QUOTED_FOLDER = re.compile(
    r"""(?<=["'])(?:/[\w.]|~\w*(?=/)|[A-Za-z]:(?=[\\/])|\w+://)[^"']*[\\/]"""
)


def job_entry(recipe: Recipe, action: str, fingerprint: str) -> JobEntry:
    """The record of a job. `action` is "write", "append" or "edit"."""
    arguments = recipe.named or [Named(None, len(recipe.source), [recipe.source])]
    lists: dict[str, Sequence[Any] | None] = {
        "sources": [{"name": _name(named), "rows": named.rows} for named in arguments],
        "steps": _steps(recipe.steps),
        "columns": None if recipe.columns is None else list(map(_shortened, recipe.columns)),
    }
    kept = {key: leading(items, _LIST_BYTES) for key, items in lists.items() if items is not None}
    cut = {key: len(lists[key] or ()) - len(items) for key, items in kept.items()}
    if action != "edit":
        _nest_histories(kept["sources"], arguments)
    optional = {
        "rows": recipe.rows and _shortened(recipe.rows),
        "on_error": recipe.skipping and "skip",
        "cut": {key: count for key, count in cut.items() if count},
    }
    version = sys.modules["tensordb"].__version__  # The package imports every layer.
    entry = {"action": action, "version": version, **kept, "seed": recipe.seed}
    return {**entry, "fingerprint": fingerprint, **{k: v for k, v in optional.items() if v}}


def _name(named: Named) -> str:
    if named.argument is None:
        stored = (each for source in named.sources for each in stored_sources(source))
        return "data in memory" if all(isinstance(s, InMemory) for s in stored) else "a Dataset"
    pattern = named.argument.pattern
    last = "standard input" if is_standard_input(pattern) else _last_part(pattern)
    return _shortened(str(named.argument._replace(pattern=last)))


def _last_part(path: str) -> str:
    [path] = Sources((path,)).patterns  # Without the secrets of a URL.
    if url := url_in(path):
        return shown(url.name) or "a server"
    return shown(re.split(r"[\\/]", path.rstrip("\\/"))[-1]) or "/"


def _steps(steps: Sequence[str]) -> list[str]:
    if not steps:
        return []
    from tensordb.steps.language.file_names import with_files_moved

    # A step may also get a path as plain text, and a plugin's step has no other way.
    moved = with_files_moved(steps, _last_part)
    return [_shortened(_QUOTED_FOLDER.sub("…/", shown(step))) for step in moved]


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"


def _nest_histories(items: Sequence[dict[str, Any]], arguments: Sequence[Named]) -> None:
    room = _NESTED_BYTES
    for item, named in zip(items, arguments, strict=False):
        if history := _readable_history(named.sources):
            kept = bounded_history(_within_levels(history, _NESTED_LEVELS), room)
            if (size := json_size(kept)) <= room:
                item["history"], room = kept, room - size
            else:
                item["cut"] = {"history": len(history)}


def _readable_history(sources: Sequence[Source]) -> list[JobEntry]:
    try:
        return history_of_set(sources)
    except FormatError as error:
        notify(f"{error.place}: {error.cause}, so the output does not record it")
        return []


def _within_levels(history: Sequence[JobEntry], levels: int) -> list[JobEntry]:
    def within(item: dict[str, Any]) -> dict[str, Any]:
        if "history" not in item:
            return item
        if levels > 1:
            return {**item, "history": _within_levels(item["history"], levels - 1)}
        rest = {key: value for key, value in item.items() if key != "history"}
        return {**rest, "cut": {"history": len(item["history"])}}

    return [{**entry, "sources": list(map(within, entry["sources"]))} for entry in history]
