"""Reading the rows of a preview, and turning each into a cell of the sheet."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tensordb.codecs.pictures import sniff
from tensordb.converters.guards import already_exists, writing
from tensordb.converters.job import Job
from tensordb.converters.output import local_path
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import (
    LimitError,
    OutputError,
    OutputExistsError,
    RecordError,
    TensorDBError,
    UsageError,
    reading,
)
from tensordb.core.room import NoRoom
from tensordb.core.schema import KEY, Column
from tensordb.core.wording import option
from tensordb.engine.flow import Flow, OnProgress
from tensordb.engine.skipping import SkippedRow
from tensordb.formats.source import Source
from tensordb.io.files import replacing
from tensordb.io.probe import Probe
from tensordb.reports.preview.by_class import class_column, recipe_with_labels, spread_over_classes
from tensordb.reports.preview.overlays import Overlay, OverlayColumns
from tensordb.reports.preview.pixels import Picture, as_picture, assumed_range, misfit, to_rgb
from tensordb.reports.readable import describe

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_ROWS = 1000
_MOST_PICTURE_COLUMNS = 8
_MOST_LABELS = 2
_LONGEST_SEARCH = 256


@dataclass(frozen=True)
class Assumption:
    """How the values of a column were interpreted as pictures."""

    layout: str
    """The order of the axes, such as ``HWC``, ``CHW`` or ``grey``, or ``encoded`` for files."""
    range: tuple[float, float]
    """The values that were drawn as black and as white."""

    def __str__(self) -> str:
        return f"{self.layout}, {self.range[0]:.4g} to {self.range[1]:.4g}"


@dataclass(frozen=True)
class Preview:
    """The result of `preview`: a contact sheet, and what was assumed in drawing it."""

    image: Image
    """The sheet, as a Pillow image."""
    path: Path | None
    """Where the sheet was saved, or None if it was not."""
    rows: int
    """How many rows the sheet shows."""
    columns: dict[str, Assumption]
    """For each column that is shown as pictures, how its values were interpreted."""
    bad: list[str]
    """A message for each row or picture that could not be shown."""
    boxes: str | None = None
    """The column whose boxes are drawn over the first picture of each row."""
    masks: str | None = None
    """Likewise for masks."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        return {
            "path": self.path and str(self.path),
            "rows": self.rows,
            "width": self.image.width,
            "height": self.image.height,
            "columns": {name: asdict(assumed) for name, assumed in self.columns.items()},
            **{key: name for key, name in (("boxes", self.boxes), ("masks", self.masks)) if name},
            "bad": self.bad,
        }


@dataclass
class _Row:
    """What is kept of one row, which may be far less than it holds."""

    title: str
    place: str
    error: TensorDBError | None = None
    """Why nothing of it could be read."""
    pictures: dict[str, Picture | RecordError] = field(default_factory=dict)
    others: dict[str, RecordError] = field(default_factory=dict)
    """For each value that does not look like a picture, what to say if it should have."""
    labels: dict[str, str] = field(default_factory=dict)
    key: str | None = None
    overlay: Overlay | None = None


def preview(
    job: Job,
    path: Path | None,
    count: int,
    by_class: bool,
    overwrite: bool,
    progress: OnProgress | None,
    boxes: str | None,
    masks: str | None,
) -> Preview:
    """Draw `count` rows, the first or some of each class, and save the sheet at any `path`."""
    from tensordb.reports.preview.sheet import Cell, draw

    recipe = recipe_with_labels(job) if by_class else job.recipe
    if not 1 <= count <= MOST_ROWS:
        raise UsageError(f"count cannot be {count}", hint=f"Give a number from 1 to {MOST_ROWS:,}")
    if path is not None:
        path = local_path(path)
        _check_output(path, overwrite, recipe.source)
    flow = recipe.flow()
    bad = recipe.losses_of_counting().skipped
    drawn = OverlayColumns.choose(flow.schema, boxes, masks)
    read = partial(_rows, flow, drawn, bad, len(bad))
    if by_class:
        label = class_column(flow)
        rows = spread_over_classes(flow, label, count, read, bad, progress)
    else:
        label, rows = None, []
        for row in islice(read(range(len(flow.base))), count):
            rows.append(row)
            if progress is not None:
                progress(len(rows), count)
    shown = _picture_columns(flow, rows)
    under = [name for name in shown if name not in drawn]
    if not under:  # What has the usual name of boxes or masks is then all that there is to see.
        drawn = OverlayColumns(None, None)
    shown = [*under, *(name for name in shown if name not in (*under, drawn.boxes))]
    columns = {name: _assume(name, rows) for name in shown}
    captioned = [name for name in flow.columns if name not in columns]
    if label is not None:
        captioned.sort(key=lambda name: name != label.name)
    cells = []
    for row in rows:
        names = [name for name in captioned if name in row.labels]
        caption = [row.title, *(row.labels[name] for name in names[:_MOST_LABELS])]
        tiles = [_tile(row, name, assumed, bad) for name, assumed in columns.items()]
        keys = {} if row.key is None else {row.labels[KEY.name]: row.key}
        first = row.pictures.get(shown[0])
        overlay = None
        if any(drawn) and row.overlay is not None and isinstance(first, Picture):
            overlay = partial(row.overlay.draw, sides=first.sides)
        cells.append(Cell(tiles, caption, keys, overlay))
    heading = [f"{name}: {assumed}" for name, assumed in columns.items()]
    image = draw(["  |  ".join(heading)] if len(heading) < 3 else heading, cells)
    if path is not None:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path, path.parent) as temporary:
                image.save(temporary, "PNG")
                _check_output(path, overwrite, recipe.source)
    return Preview(image, path, len(rows), columns, bad, *drawn)


def _check_output(path: Path, overwrite: bool, source: Source) -> None:
    if path.suffix.lower() != ".png":
        raise UsageError("a preview is a PNG file", place=path, hint="End its name with .png")
    namesakes = (file for file in source.files() if file.name == path.name and file.exists())
    if path.exists() and any(map(path.samefile, namesakes)):
        raise OutputError("it is a source of this job", place=path, hint="Choose another output")
    if not os.path.lexists(path):
        return
    if not _is_replaceable(path):
        cause = "this exists and is not a PNG file"
        raise OutputExistsError(cause, place=path, hint="Choose another output")
    if not overwrite:
        raise already_exists(path)


def _is_replaceable(path: Path) -> bool:
    with reading(path):
        return path.is_file() and (not Probe(path).size or sniff(Probe(path).head) == "png")


def _rows(
    flow: Flow, drawn: OverlayColumns, bad: list[str], earlier: int, positions: range
) -> Iterator[_Row]:
    """Read one position at a time, so none is read in vain, unless a filter lets few through.

    Bad rows are added to `bad`, whose first `earlier` messages the error budget has counted.
    """
    strict, start, size = replace(flow, skipping=False), positions.start, 1
    while start < positions.stop:
        span = range(start, min(start + size, positions.stop))
        try:
            batch = strict.run(span).payload
        except NoRoom:
            size = 1
            continue
        except (RecordError, LimitError) as error:
            size = 1
            if len(span) > 1:
                continue
            bad.append(SkippedRow.of(copy(error), start))
            if not flow.skipping:
                place = flow.base.locate(start)
                yield _Row(f"row {start if place.row is None else place.row}", place, error)
            elif flow.budget is not None:
                flow.budget.check(len(bad) - earlier, bad, len(flow.base))
        else:
            size = 1 if len(batch) else min(2 * size, _LONGEST_SEARCH)
            yield from (_row(flow, drawn, batch, index) for index in range(len(batch)))
        start = span.stop


def _row(flow: Flow, drawn: OverlayColumns, batch: Batch, index: int) -> _Row:
    assert batch.origin is not None
    number = int(batch.origin["row"][index])
    row = _Row(f"row {number}", flow.locate(number))
    if any(drawn):
        cells = {name: values[index] for name, values in batch.columns.items()}
        row.overlay = Overlay.of(drawn, batch.schema, cells)
    for column in batch.schema:
        value = batch.columns[column.name][index]
        if value is None:
            continue
        if _is_label(column, value):
            row.labels[column.name] = f"{column.name} {describe(column, value)[1]}"
        if column.name == KEY.name and isinstance(value, str):
            row.key = value
        try:
            if picture := as_picture(value):
                row.pictures[column.name] = picture
            elif column.shape or column.dtype == "bytes":
                row.others[column.name] = misfit(value)
        except RecordError as error:
            row.pictures[column.name] = RecordError(error.cause, kind=error.kind)
    return row


def _is_label(column: Column, value: Any) -> bool:
    return (column.numeric or column.dtype == "string") and (not column.shape or value.size <= 4)


def _picture_columns(flow: Flow, rows: Sequence[_Row]) -> list[str]:
    """Return the columns in which at least half of the values look like pictures."""
    names = []
    for name in flow.columns:
        like = sum(name in row.pictures for row in rows)
        if like and like >= sum(name in row.others for row in rows):
            names.append(name)
    if names:
        return names[:_MOST_PICTURE_COLUMNS]
    if not rows:
        raise UsageError("there are no rows to show", place=flow.base.path, hint="Check the rows")
    if rows[0].error is not None and all(row.error for row in rows):
        raise rows[0].error
    raise UsageError(
        f"no column looks like pictures ({flow.schema})",
        place=flow.base.path,
        hint=f"Give one the shape HW, HWC or CHW, as in {option('-s', 'x |= reshape([28, 28])')}",
    )


def _assume(name: str, rows: Sequence[_Row]) -> Assumption:
    shown = [p for row in rows if isinstance(p := row.pictures.get(name), Picture)]
    layouts = list(dict.fromkeys(picture.layout for picture in shown))
    return Assumption(" or ".join(layouts[:3]) or "encoded", assumed_range(shown))


def _tile(row: _Row, name: str, assumed: Assumption, bad: list[str]) -> Array | str:
    found = row.error or row.pictures.get(name) or row.others.get(name)
    if isinstance(found, Picture):
        return to_rgb(found, *assumed.range)
    if found is None:
        return "null"
    if found is not row.error:
        bad.append(f"{row.place}, column {name!r}: {found.cause}")
    return found.cause
