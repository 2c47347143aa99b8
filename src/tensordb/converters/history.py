"""The entry that a job adds to the history of its output: what it did, but not where or when."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import Any

from tensordb.core.errors import FormatError, notify
from tensordb.core.text import listed, shortened
from tensordb.core.urls import shown, url_in
from tensordb.engine.recipe import Recipe
from tensordb.formats.base.views import history_of_set
from tensordb.formats.history import JobEntry, bounded_history, json_size, with_lists_cut
from tensordb.formats.memory import InMemory
from tensordb.formats.source import Source, stored_sources
from tensordb.io.standard_input import is_standard_input
from tensordb.sources.opening import Named, Sources

_LONGEST_TEXT = 1000
_LIST_BYTES = 10 << 10
_NESTED_BYTES = 20 << 10
_NESTED_LEVELS = 5
# Text that starts at the root, a home folder, a drive or a server, and has a folder.
_FOLDER = re.compile(
    r"""(?<=["'\s=:,#(])(?:/[\w.]|~\w*(?=/)|[A-Za-z]:(?=[\\/])|\w+://)[^"']*[\\/]"""
)


def job_entry(recipe: Recipe, action: str, fingerprint: str) -> JobEntry:
    """The record of a job. `action` is "write", "append", "edit", or "open" for a `Dataset`."""
    arguments = recipe.named or [Named(None, len(recipe.source), [recipe.source])]
    entry: JobEntry = {
        "action": action,
        "version": sys.modules["tensordb"].__version__,  # The package imports every layer.
        "sources": [{"name": _name(named), "rows": named.rows} for named in arguments],
        "steps": _steps(recipe.steps),
        "seed": recipe.seed,
        "fingerprint": fingerprint,
    }
    given = {
        "columns": list(map(_shortened, recipe.columns or ())),
        "rows": _shortened(recipe.rows or ""),
        "on_error": recipe.skipping and "skip",
    }
    entry = with_lists_cut(entry | {key: v for key, v in given.items() if v}, _LIST_BYTES)
    if action != "edit":
        _nest_histories(entry["sources"], arguments)
    return entry


def _name(named: Named) -> str:
    if named.argument is None:
        stored = (each for source in named.sources for each in stored_sources(source))
        names = dict.fromkeys(
            _last_part(str(s.path)) for s in stored if not isinstance(s, InMemory)
        )
        return _shortened(f"a Dataset of {listed(names, 3)}") if names else "data in memory"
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
    return [_shortened(_FOLDER.sub("…/", shown(step))) for step in moved]


def _shortened(text: str) -> str:
    return shortened(text, _LONGEST_TEXT)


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
