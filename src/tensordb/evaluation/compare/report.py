"""The verdict of a comparison, and adding it up file by file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import UsageError, did_you_mean
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.evaluation.compare.measures import MAXIMUM, MEASURES, MINIMUM, TOP_CLASS, badness
from tensordb.evaluation.compare.reading import Files
from tensordb.evaluation.thresholds import json_figures, missed_thresholds


class WorstFile(NamedTuple):
    file: Path
    figures: dict[str, float]


@dataclass(frozen=True)
class OutputComparison:
    """How one of a model's outputs compares. ``output["cosine"]`` is a figure."""

    index: int
    name: str | None
    dtypes: tuple[str, str]
    """Those of the results and of the golden files."""
    figures: dict[str, float]
    """The worst of each measure over all files, and ``top_class`` if the output has classes."""
    failed_files: int
    worst: list[WorstFile]
    missed: list[str]

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def to_json(self) -> dict[str, Any]:
        return {
            "index": self.index,
            "name": self.name,
            "ok": not self.missed,
            "dtype": self.dtypes[0],
            "golden_dtype": self.dtypes[1],
            **dict.fromkeys((*MEASURES, TOP_CLASS)),
            **json_figures(self.figures),
            "failed_files": self.failed_files,
            "worst": [{"file": str(file), **json_figures(own)} for file, own in self.worst],
            "missed": self.missed,
        }


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`."""

    rows: int
    """How many rows the compared files hold. Without a model or a record, a file counts as one."""
    files: int
    """How many input files were compared."""
    outputs: list[OutputComparison]
    """For each output: its ``name``, ``figures`` and ``worst`` files, and what it ``missed``."""

    @property
    def ok(self) -> bool:
        """Whether every file of every output meets every mark."""
        return not any(output.missed for output in self.outputs)

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        outputs = [output.to_json() for output in self.outputs]
        return {"ok": self.ok, "rows": self.rows, "files": self.files, "outputs": outputs}


class Marks(NamedTuple):
    minimum: Mapping[str, float]
    maximum: Mapping[str, float]

    @classmethod
    def of(cls, minimum: Mapping[str, float], maximum: Mapping[str, float]) -> Marks:
        """msprobe's marks, with the user's in their place."""
        for keyword, given, names in (
            ("minimum", minimum, (MEASURES[0], TOP_CLASS)),
            ("maximum", maximum, MEASURES[1:]),
        ):
            if unknown := [name for name in given if name not in names]:
                raise UsageError(
                    f"{unknown[0]!r} cannot have a {keyword}",
                    place=option(f"--{keyword[:3]}", keyword=keyword),
                    hint=did_you_mean(unknown[0], names) or f"It takes {listed(names)}",
                )
        return cls({**MINIMUM, **minimum}, {**MAXIMUM, **maximum})

    def failing(self, figures: Array) -> Array:
        """Which files miss a mark. NaN misses them all."""
        low = [self.minimum.get(name, -np.inf) for name in MEASURES]
        high = [self.maximum.get(name, np.inf) for name in MEASURES]
        return np.asarray(~((figures >= low) & (figures <= high)).all(axis=1))


class Measured(NamedTuple):
    """The figures of some files of one output."""

    stems: list[str]
    figures: Array
    values: int
    same_classes: int
    choices: int


class Tally:
    """The worst figures and files of one output so far."""

    def __init__(self, marks: Marks, listed_files: int) -> None:
        self._marks, self._listed = marks, listed_files
        self._worst = np.array([1.0, 0.0, 0.0, 0.0])
        self._stems, self._figures = list[str](), np.empty((0, len(MEASURES)))
        self.values = self._failed = self._same = self._choices = 0

    def add(self, measured: Measured) -> None:
        stems, figures, values, same, choices = measured
        self.values += values
        self._worst[:1] = np.minimum(self._worst[:1], figures[:, :1].min(axis=0))
        self._worst[1:] = np.maximum(self._worst[1:], figures[:, 1:].max(axis=0))
        self._failed += int(self._marks.failing(figures).sum())
        self._same, self._choices = self._same + same, self._choices + choices
        stems, figures = self._stems + stems, np.concatenate([self._figures, figures])
        losses = badness(figures)
        # Names settle ties, since files come in the order of their folder's listing.
        order = np.lexsort((np.array(stems), -losses, ~self._marks.failing(figures)))
        kept = order[losses[order] > 0][: self._listed]
        self._stems, self._figures = [stems[at] for at in kept], figures[kept]

    def report(self, name: str | None, ours: Files, golden: Files) -> OutputComparison:
        figures = _named(self._worst)
        if self._choices:
            figures[TOP_CLASS] = self._same / self._choices
        marks = ({k: v for k, v in side.items() if k in figures} for side in self._marks)
        missed = list(missed_thresholds(figures, *marks))
        worst = list(map(WorstFile, map(ours.path, self._stems), map(_named, self._figures)))
        dtypes = ours.dtype, golden.dtype
        return OutputComparison(ours.output, name, dtypes, figures, self._failed, worst, missed)


def _named(figures: Array) -> dict[str, float]:
    return dict(zip(MEASURES, figures.tolist(), strict=True))
