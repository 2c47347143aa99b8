"""Holding figures to the bounds of ``--min`` and ``--max``."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from tensordb.codecs.json_values import json_number


def missed_thresholds(
    values: Mapping[str, float], minimum: Mapping[str, float], maximum: Mapping[str, float]
) -> Iterator[str]:
    """Yield a sentence for each threshold that is missed. NaN misses them all."""
    for name, bound in minimum.items():
        if not values[name] >= bound:
            yield f"{name} is {values[name]:.8g}, which misses the minimum of {bound:.8g}"
    for name, bound in maximum.items():
        if not values[name] <= bound:
            yield f"{name} is {values[name]:.8g}, which misses the maximum of {bound:.8g}"


def json_figures(figures: Mapping[str, float]) -> dict[str, float | str]:
    return {name: json_number(figure) for name, figure in figures.items()}
