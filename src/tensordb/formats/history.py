"""What an output remembers of the jobs that made it, and what it takes to write it again."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensordb.core.errors import FormatError, Place, UnsupportedError
from tensordb.core.wording import worded
from tensordb.io.files import is_taken

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec
    from tensordb.formats.source import Source

JobEntry = dict[str, Any]
"""One job in a history, as JSON values."""

_HISTORY_BYTES = 128 << 10
_DEEPEST = 40
_ENTRY_FIELDS = {"action": str, "version": str, "sources": list, "steps": list, "seed": int}


class Extension(ABC):
    """Adds rows to one dataset in place. They are first staged as an output of their own."""

    def write_options(self, given: Mapping[str, Any]) -> Mapping[str, Any]:
        """The options for staging the rows that need not be the dataset's own."""
        return {}

    @abstractmethod
    def add(self, staged: Path, spec: OutputSpec) -> Mapping[Path, Path]:
        """Add the rows of `staged`, all or none, and store the schema and history of `spec`.

        Returns the renames that are left to do, of which the last makes the rows count.
        """

    def discard(self) -> None:  # noqa: B027
        """Remove whatever a stopped `add` has left in the dataset."""


@dataclass(frozen=True)
class OwnOutput:
    """A dataset that tensordb wrote, and in which nothing has been put that `source` leaves out.

    Writing `source` to `path` with `dialect` and `options` gives the same dataset again.
    """

    path: Path
    """The output's name. For a set of shards, no file may have it."""
    source: Source
    options: Mapping[str, Any] = field(default_factory=dict)
    """Values for the format's `write_options`, including those that were left at their default."""
    dialect: str | None = None
    extension: Extension | None = None
    """Set if rows can be added without writing the dataset again."""


def cannot_rewrite(reason: str, place: Place) -> UnsupportedError:
    """The error of `Format.own_output` for an output that is no longer, or not only, its rows."""
    convert = worded("tensordb convert", "tensordb.write(), or tensordb convert")
    return UnsupportedError(
        f"tensordb cannot change it in place, because {reason}",
        place=place,
        hint=f"Write a new dataset from it with {convert}",
    )


def require_free_name(output: Path) -> None:
    """Writing a set of shards replaces a file that has the name of the set."""
    if is_taken(output):
        raise UnsupportedError(
            "this has the name of the set of shards beside it, whose change would replace it",
            place=output,
            hint="Move it away first",
        )


def checked_history(stored: Any, place: Place) -> list[JobEntry]:
    """The entries in what a file holds: JSON text, parsed JSON, or None if it has no history.

    Anything else is a `FormatError`. The text in an entry is as untrusted as a column's name.
    """
    try:
        history = json.loads(stored) if isinstance(stored, str | bytes) else stored
        if history is None:
            return []
        _check_depth(history, _DEEPEST)
        _check_entries(history)
        # Also a copy, which the caller may change.
        entries: list[JobEntry] = json.loads(json.dumps(history, allow_nan=False))
    except (ValueError, TypeError, RecursionError) as error:
        reason = error if isinstance(error, _Malformed) else "it is not valid JSON"
        raise FormatError(
            f"its history is damaged ({reason})",
            place=place,
            hint="Restore it from a copy, or convert it, which starts a new history",
        ) from error
    return entries


class _Malformed(ValueError):
    pass


def _check_depth(value: Any, levels: int) -> None:
    if isinstance(value, dict | list):
        if not levels:
            raise _Malformed("it is nested too deeply")
        for inner in value.values() if isinstance(value, dict) else value:
            _check_depth(inner, levels - 1)


def _check_entries(history: Any) -> None:
    if type(history) is not list:
        raise _Malformed("it is not a list of jobs")
    for entry in history:
        _check_fields(entry, "job", _ENTRY_FIELDS)
        if not all(type(step) is str for step in entry["steps"]):
            raise _Malformed("a step is not text")
        for source in entry["sources"]:
            _check_fields(source, "source", {"name": str, "rows": int})
            _check_entries(source.get("history", []))


def _check_fields(item: Any, what: str, kinds: Mapping[str, type]) -> None:
    for name, kind in kinds.items():
        if type(item) is not dict or type(item.get(name)) is not kind:
            raise _Malformed(f"a {what} has no valid {name!r}")
    cut = item.get("cut", {})
    if type(cut) is not dict or not all(type(count) is int for count in cut.values()):
        raise _Malformed(f"a {what} has no valid 'cut'")


def bounded_history(history: Sequence[JobEntry], room: int = _HISTORY_BYTES) -> list[JobEntry]:
    """The first job, the last, and as many of the latest as fit in about `room` bytes.

    The job after the gap counts those that are left out, as ``"cut": {"jobs": N}``.
    """
    history = [with_lists_cut(e, room // 8) if json_size(e) > room // 2 else e for e in history]
    if len(history) < 3:
        return history
    first, *later = history
    count = max(len(_leading(later[::-1], room - json_size(first) - 100)), 1)
    if count == len(later):
        return history
    resumed, *latest = later[-count:]
    cut_before = sum(entry.get("cut", {}).get("jobs", 0) for entry in later[: 1 - count or None])
    cut = {**resumed.get("cut", {}), "jobs": len(later) - count + cut_before}
    return [first, {**resumed, "cut": cut}, *latest]


def with_lists_cut(entry: JobEntry, room: int) -> JobEntry:
    """The entry with `room` bytes of each list, and in ``cut`` the number of items left out."""
    kept = {key: _leading(items, room) for key, items in entry.items() if type(items) is list}
    cut = Counter(entry.get("cut")) + Counter({k: len(entry[k]) - len(kept[k]) for k in kept})
    return {**entry, **kept, **({"cut": dict(cut)} if cut else {})}


def _leading(items: Sequence[Any], room: int) -> list[Any]:
    """As many of the first items as fit in `room` bytes of JSON."""
    ends = accumulate(json_size(item) + 1 for item in items)
    return list(items[: next((at for at, end in enumerate(ends) if end > room), len(items))])


def history_text(history: Any) -> str:
    """As ASCII, without a control code."""
    return json.dumps(history, separators=(",", ":"))


def json_size(value: Any) -> int:
    return len(history_text(value))
