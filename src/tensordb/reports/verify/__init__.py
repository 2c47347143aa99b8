"""Everything that is wrong with a dataset, and what could not be checked."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tensordb.converters.job import Selection
from tensordb.converters.meter import OnProgress
from tensordb.converters.publish import leftovers
from tensordb.core.errors import (
    MissingError,
    TensorDBError,
    UncheckableError,
    UnsupportedError,
    reading,
)
from tensordb.core.source import Source, View
from tensordb.core.text import natural_order
from tensordb.formats.discovery import is_companion
from tensordb.formats.foreign import UnrecognisedError
from tensordb.formats.mindrecord import detect as is_mindrecord
from tensordb.formats.mindrecord import repair_index
from tensordb.formats.mindrecord.shards import numbered, siblings_of
from tensordb.formats.opening import Argument, Opened, Sources
from tensordb.formats.probe import Probe
from tensordb.formats.table import format_named
from tensordb.reports.verify.rows import FILE_ERRORS, ROW_ERRORS, RowCheck
from tensordb.steps.flow import Flow
from tensordb.steps.picked import as_slice, parse_rows, require_end
from tensordb.steps.recipe import Recipe

_DAMAGE = (*ROW_ERRORS, *FILE_ERRORS)


@dataclass
class Damage:
    """One fault. It spoils `rows` rows from source row `row` on, where it is tied to rows."""

    place: str
    cause: str
    cure: str | None = None
    row: int | None = None
    rows: int = 0


@dataclass
class Verification:
    rows: int = 0
    """How many source rows were tried, the bad ones included."""
    damage: list[Damage] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    """What a clean result does not vouch for."""
    repaired: list[str] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)
    """Outputs here that a job is still writing, or left unfinished."""

    @property
    def ok(self) -> bool:
        return not self.damage

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **asdict(self)}


def verify(
    sources: Sources | Opened,
    selection: Selection,
    *,
    repair: bool = False,
    plugins: Sequence[Path] = (),
    workers: int | None = None,
    progress: OnProgress | None = None,
) -> Verification:
    """With `repair`, MindRecord indexes are rebuilt first where they need it."""
    verifier = _Verifier(replace(selection, on_error="skip"), repair, plugins, workers, progress)
    found = verifier.found
    if isinstance(sources, Opened):
        verifier.check(sources)
        paths = [source.path for source in _stored(sources.source)]
    else:
        paths = list(_paths(sources))
        if verifier.check(sources) is None and selection.rows is None:
            verifier.check_each(sources, paths)
        if not sources.checksums:
            found.unchecked.append("stored checksums were passed over, as asked")
    if selection.rows is not None or selection.columns is not None:
        found.unchecked.append("only the chosen rows and columns were read")
    found.unchecked = list(dict.fromkeys(found.unchecked))
    stagings = (staging for path in paths for staging in leftovers(path))
    found.leftovers = list(dict.fromkeys(str(staging.path) for staging in stagings))
    return found


@dataclass
class _Verifier:
    selection: Selection
    repair: bool
    plugins: Sequence[Path]
    workers: int | None
    progress: OnProgress | None
    found: Verification = field(default_factory=Verification)
    _listed: dict[tuple[str, str], Damage] = field(default_factory=dict)

    def check(self, sources: Sources | Opened) -> Source | None:
        """The source that was checked, or None if it is too damaged to be opened."""
        opened = self._open(sources)
        if opened is not None and self.repair and self._repair(opened.source):
            opened = self._open(sources)
        if opened is None:
            return None
        recipe = self.selection.recipe(opened, self.plugins, self.workers)
        before = len(self.found.damage)
        try:
            self._read(recipe, recipe.flow())
        except _DAMAGE as error:
            if _is_mistyped(error, self.plugins):
                raise
            self._list(error)
            self.found.unchecked.append("the steps could not start, so the rows were not read")
        self._audit(opened.source)
        damage = self.found.damage
        damage[before:] = sorted(damage[before:], key=lambda d: (d.row is None, d.row or 0))
        return opened.source

    def check_each(self, sources: Sources, paths: Sequence[Path]) -> None:
        """So that one file that does not open cannot hide the damage in the others."""
        covered: set[Path] = set()
        for path in paths:
            try:
                if path in covered or is_companion(path):
                    continue
                alone = replace(sources, patterns=(str(path),), join="position")
                if len(paths) > 1 and (source := self.check(alone)) is not None:
                    covered.update(source.anchors())
                    continue
                for shard in (shard for shard in _shards_of(path) if shard not in covered):
                    covered.add(shard)
                    self.check(replace(alone, patterns=(str(shard),), only_shards=True))
            except TensorDBError as error:
                self.found.unchecked.append(f"{path} could not be read on its own: {error.cause}")

    def _open(self, sources: Sources | Opened) -> Opened | None:
        if isinstance(sources, Opened) or sources.format == "sample":
            recipe = self.selection.recipe(sources)
            return Opened(recipe.source, recipe.source_starts)
        try:
            return sources.open(skipping=True)
        except _DAMAGE as error:
            patterns = [Argument.parse(text).pattern or "''" for text in sources.patterns]
            if _is_mistyped(error, patterns) or _is_foreign(error):
                raise
            self._list(error)
            self.found.unchecked.append("the rows of a dataset that does not open")
            return None

    def _repair(self, source: Source) -> bool:
        stored = list(_stored(source))
        before = len(self.found.repaired)
        # With no MindRecord among them, the first one gets to hear why it cannot be repaired.
        for member in [s for s in stored if s.format == "mindrecord"] or stored[:1]:
            try:
                with reading(member.path):
                    self.found.repaired += map(str, repair_index(member))
            except _DAMAGE as error:
                self.found.unchecked.append(
                    f"the index of {member.path} cannot be rebuilt: {error.cause}"
                )
        return len(self.found.repaired) > before

    def _read(self, recipe: Recipe, flow: Flow) -> None:
        require_end(flow.base, "verify")
        numbers = _source_rows(recipe, flow)
        # A picture folder decodes its own pictures, in its audit.
        check = RowCheck(flow, decode_pictures=recipe.source.format != "images")
        # Threads pay where Pillow or a step lets go of the interpreter, and cost elsewhere.
        heavy = flow.steps or any(column.dtype == "bytes" for column in flow.schema)
        for positions, error in check.run(recipe.threads if heavy else 0, self.progress):
            damage = self._list(error)
            if not damage.rows and numbers is not None:
                damage.row = numbers[positions.start]
            damage.rows += len(positions)
        for message in recipe.tally_of_counting().skipped:
            place, _, cause = message.partition(": ")
            self._list(TensorDBError(cause, place=place)).rows = 1
        self.found.rows += len(flow.base)

    def _audit(self, source: Source) -> None:
        places: dict[str, list[str]] = {}
        for damage in self.found.damage:
            if damage.rows:
                places.setdefault(damage.cause, []).append(damage.place)
        try:
            with reading(source.path):
                for error in source.audit():
                    self._list_unless_known(error, places)
                self.found.unchecked += source.unchecked()
        except _DAMAGE as error:
            self._list_unless_known(error, places)

    def _list_unless_known(self, error: TensorDBError, places: dict[str, list[str]]) -> None:
        """`places` has the places of the bad rows, by their cause."""
        if places and isinstance(error, UncheckableError):
            self.found.unchecked.append(f"{error.place}: {error.cause}")
        elif not any(
            re.search(rf"{re.escape(error.place or '')}(?!\d)", place)
            or not isinstance(error, ROW_ERRORS)
            for place in places.get(error.cause, ())
        ):
            damage = self._list(error)
            if match := re.search(r", row (\d+)\b", damage.place):
                damage.row, damage.rows = int(match[1]), 1

    def _list(self, error: TensorDBError) -> Damage:
        key = error.place or "", error.cause
        if key not in self._listed:
            # Skipping is a way to live with damage, and no cure for it.
            cure = error.cure and re.sub(r",? or [^,]*--on-error skip", "", error.cure)
            self._listed[key] = Damage(*key, cure)
            self.found.damage.append(self._listed[key])
        return self._listed[key]


def _is_mistyped(error: TensorDBError, arguments: Iterable[str | Path]) -> bool:
    """Whether it is a path that the user gave that is missing, and not a part of a dataset."""
    missing = (os.path.abspath(path) for path in arguments if not os.path.exists(path))
    return isinstance(error, MissingError) and os.path.abspath(error.place or "") in missing


def _is_foreign(error: TensorDBError) -> bool:
    # A file that is named as a dataset or a shard was one once, even if its signature is gone.
    path = Path(error.place or "")
    defaced = isinstance(error, UnrecognisedError) and (format_named(path) or _shards_of(path))
    denied = isinstance(error.__cause__, PermissionError)
    return denied or (isinstance(error, UnsupportedError) and not defaced)


def _source_rows(recipe: Recipe, flow: Flow) -> range | None:
    """The source row at each position, unless a step has reordered them."""
    if len(flow.steps) < len(recipe.steps):
        return None
    rows = range(len(recipe.source))
    return rows if recipe.rows is None else rows[as_slice(parse_rows(recipe.rows), recipe.source)]


def _stored(source: Source) -> Iterator[Source]:
    """The sources on disk that `source` is a view of."""
    if isinstance(source, View):
        for inner in source.inner:
            yield from _stored(inner)
    else:
        yield source


def _shards_of(path: Path) -> list[Path]:
    """Going by names alone, as the set does not open."""
    if path.is_dir():
        return sorted(file.parent for file in path.glob("shard-*/data.mdb"))
    siblings = siblings_of(path) or numbered(path.parent, path.name)
    return siblings if any(is_mindrecord(Probe(file)) for file in siblings) else []


def _paths(sources: Sources) -> Iterator[Path]:
    for text in sources.patterns:
        pattern = os.path.expanduser(Argument.parse(text).pattern)
        matches = [] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        yield from map(Path, sorted(matches, key=natural_order) or [pattern])
