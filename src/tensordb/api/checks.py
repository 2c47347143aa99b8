"""`tensordb.stats`, `preview`, `verify` and `diff`.

Each takes a `Dataset`, or a source and the keywords of `tensordb.open`, and returns a report
whose ``to_json()`` is what the command prints with ``--json``.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensordb.api import arguments
from tensordb.api.arguments import PathText, Rows, SourceArgument, SourceOptions, Texts
from tensordb.api.dataset import Dataset, report_losses
from tensordb.core.errors import UsageError, notify
from tensordb.core.text import listed
from tensordb.engine.flow import OnProgress
from tensordb.engine.recipe import Recipe
from tensordb.engine.selection import Selection
from tensordb.reports.diff import comparison as diffing
from tensordb.reports.diff.sides import open_sides
from tensordb.reports.diff.values import Tolerance
from tensordb.reports.preview import cells as previewing
from tensordb.reports.stats import summary as surveying
from tensordb.reports.verify import verification as verifying
from tensordb.sources.opening import Opened, Sources

if TYPE_CHECKING:
    from typing_extensions import Unpack

Data = Dataset | SourceArgument

_BETWEEN_SIDES = ("schema", "by_position", "join", "key_replace")


class Options(SourceOptions, total=False):
    columns: Texts | None
    rows: Rows | None
    steps: Texts
    seed: int
    on_error: str
    max_errors: int | str | None
    plugins: PathText | list[PathText]
    workers: int | None
    progress: OnProgress | None


def stats(
    data: Data, *, per_channel: int | None = None, **options: Unpack[Options]
) -> surveying.Stats:
    """Each column's range, mean, spread, NaN and Inf, lengths and classes.

    >>> tensordb.stats("train_lmdb").columns["image"].mean  # doctest: +SKIP
    """
    request = _Request.of(options)
    found = surveying.stats(request.recipe(data), per_channel, request.progress)
    report_losses(found.losses)
    return found


def preview(
    data: Data,
    path: PathText | None = None,
    *,
    count: int = 24,
    overwrite: bool = False,
    **options: Unpack[Options],
) -> previewing.Preview:
    """A contact sheet of the first `count` rows: a Pillow ``.image``, saved if `path` is given."""
    request = _Request.of(options)
    target = None if path is None else Path(path)
    found = previewing.preview(
        request.recipe(data), target, count, overwrite=overwrite, progress=request.progress
    )
    for message in found.bad:
        notify(f"cannot show {message}")
    return found


def verify(
    data: Data, *, repair_index: bool = False, **options: Unpack[Options]
) -> verifying.Verification:
    """Read and check everything. Damage raises nothing: see ``.ok`` and ``.damage``."""
    request = _Request.of(options)
    return verifying.verify(
        request.sources(data), request.selection, repair=repair_index, **request.running
    )


def diff(
    a: Data, b: Data, *, atol: float = 0.0, rtol: float = 0.0, **options: Unpack[Options]
) -> diffing.Diff:
    """Compare columns and values; the keywords apply to both sides. See ``.equal``."""
    request, tolerance = _Request.of(options), Tolerance(atol, rtol)
    sides = [Opened(s.source) if isinstance(s, Dataset) else request.sources(s) for s in (a, b)]
    declared = arguments.texts(options.get("schema"))
    join = diffing.Join(
        options.get("join", "position"), arguments.texts(options.get("key_replace"))
    )
    late = [name for name in request.opening if name not in _BETWEEN_SIDES]
    if late and all(isinstance(side, Opened) for side in sides):
        notify(f"both datasets are already open, so {listed(late)} has no effect")
    found = diffing.diff(
        open_sides(sides, declared, request.selection.on_error == "skip"),
        request.selection,
        tolerance,
        join,
        by_position=options.get("by_position", False),
        **request.running,
    )
    report_losses(found.losses)
    return found


@dataclass(frozen=True)
class _Request:
    """The keywords, sorted by whom they concern."""

    opening: dict[str, Any]
    selection: Selection
    plugins: list[Path]
    workers: int | None
    progress: OnProgress | None

    @classmethod
    def of(cls, options: Options) -> _Request:
        arguments.refuse_unknown(options, Options.__annotations__)
        arguments.check_int(options.get("workers"), "workers")
        selection = arguments.selection_of(
            options.get("steps", ()),
            options.get("columns"),
            options.get("rows"),
            options.get("seed", 0),
            options.get("on_error", "stop"),
            options.get("max_errors"),
        )
        opening = {k: v for k, v in options.items() if k in SourceOptions.__annotations__}
        plugins = arguments.paths(options.get("plugins", ()))
        return cls(opening, selection, plugins, options.get("workers"), options.get("progress"))

    @property
    def running(self) -> dict[str, Any]:
        return {"plugins": self.plugins, "workers": self.workers, "progress": self.progress}

    def sources(self, data: Data) -> Sources | Opened:
        if not isinstance(data, Dataset):
            return arguments.sources_of(data, self.opening)
        if late := [name for name in self.opening if name != "schema"]:
            raise UsageError(
                f"the dataset is already open, so {listed(late)} cannot apply",
                hint="Give that to tensordb.open",
            )
        declared = arguments.texts(self.opening.get("schema"))
        return open_sides([Opened(data.source)], declared, skipping=False)[0]

    def recipe(self, data: Data) -> Recipe:
        return self.selection.recipe(self.sources(data), self.plugins, self.workers)
