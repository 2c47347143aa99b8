"""Rows of results, their targets, and their table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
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
    seconds: float
    other_seconds: float
    peak_mb: int
    other_peak_mb: int
    target: Target | None
    memory_limit_mb: int | None

    @property
    def speedup(self) -> float:
        return self.other_seconds / self.seconds

    @property
    def met(self) -> bool | None:
        return self.speedup >= self.target.speedup if self.target else None

    @property
    def ratio(self) -> str:
        if self.speedup >= 1:
            return f"{self.speedup:.3g}x as fast"
        return f"{1 / self.speedup:.3g}x the time"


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


def table(rows: Sequence[Row]) -> str:
    header = ["Job", "Size", "tensordb", "Against", "Its time", "Ratio", "Target"]
    return markdown([*header, "Our peak MB", "Its peak MB"], [_cells(row) for row in rows])


def _cells(row: Row) -> list[str]:
    memory = f"{row.peak_mb:,}"
    if limit := row.memory_limit_mb:
        memory += f" (under {limit}: {_verdict(row.peak_mb < limit)})"
    return [
        row.job,
        row.size,
        duration(row.seconds),
        row.against,
        duration(row.other_seconds),
        row.ratio,
        f"{row.target}: {_verdict(bool(row.met))}" if row.target else "",
        memory,
        f"{row.other_peak_mb:,}",
    ]


def _verdict(met: bool) -> str:
    return "met" if met else "MISSED"
