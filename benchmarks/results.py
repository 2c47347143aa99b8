"""Rows of results, their targets, and their table."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal


@dataclass(frozen=True)
class Target:
    kind: Literal["faster", "within"]
    """At least `factor` times a peer's speed, or at most `factor` times a limit's time."""
    factor: float

    @property
    def speedup(self) -> float:
        return self.factor if self.kind == "faster" else 1 / self.factor

    def __str__(self) -> str:
        return f"{self.factor:g}x as fast" if self.kind == "faster" else f"within {self.factor:g}x"


def faster(factor: float) -> Target:
    return Target("faster", factor)


def within(factor: float) -> Target:
    return Target("within", factor)


@dataclass(frozen=True)
class Row:
    job: str
    size: str
    against: str
    baseline: bool
    seconds: Sequence[float]
    """Our time in each pair of runs."""
    other_seconds: Sequence[float]
    peak_mb: int
    other_peak_mb: int
    target: Target | None = None
    memory_limit_mb: int | None = None

    @property
    def speedups(self) -> list[float]:
        """The ratio of each pair, from the lowest to the highest."""
        pairs = zip(self.seconds, self.other_seconds, strict=True)
        return sorted(other / ours for ours, other in pairs)

    @property
    def speedup(self) -> float:
        return median(self.speedups)

    @property
    def ratio(self) -> str:
        if self.speedup >= 1:
            return f"{_figure(self.speedup)}x as fast"
        return f"{_figure(1 / self.speedup)}x the time"

    @property
    def range(self) -> str:
        """The extremes of the pairs' ratios, the same way up as `ratio`."""
        ratios = [speedup if self.speedup >= 1 else 1 / speedup for speedup in self.speedups]
        return f"{_figure(min(ratios))} to {_figure(max(ratios))}"


def _figure(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 10 else 1 if ratio < 100 else 0}f}"


def duration(seconds: float) -> str:
    seconds = float(f"{seconds:.3g}")  # Rounded first, as that may change the unit.
    if seconds < 1e-3:
        return f"{seconds * 1e6:.3g} µs"
    return f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table that is aligned in a terminal too."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


_COLUMNS: dict[str, Callable[[Row], str]] = {
    "Job": lambda row: row.job,
    "Size": lambda row: row.size,
    "tensordb": lambda row: duration(median(row.seconds)),
    "Against": lambda row: row.against,
    "Its time": lambda row: duration(median(row.other_seconds)),
    "Median ratio": lambda row: row.ratio,
    "Range": lambda row: row.range,
    "Pairs": lambda row: str(len(row.seconds)),
    "Our peak MB": lambda row: f"{row.peak_mb:,}",
    "Its peak MB": lambda row: f"{row.other_peak_mb:,}",
}


def table(rows: Sequence[Row], *, targets: bool = False) -> str:
    """`targets` adds a column for developers, which the manual leaves out."""
    columns = {**_COLUMNS, "Targets": _targets} if targets else _COLUMNS
    return markdown(list(columns), [[cell(row) for cell in columns.values()] for row in rows])


def _targets(row: Row) -> str:
    verdicts = []
    if row.target:
        verdicts.append(f"{row.target}: {_verdict(row.speedup >= row.target.speedup)}")
    if limit := row.memory_limit_mb:
        verdicts.append(f"under {limit} MB: {_verdict(row.peak_mb < limit)}")
    return "; ".join(verdicts)


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
