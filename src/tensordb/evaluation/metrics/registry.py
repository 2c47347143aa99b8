"""The metrics by name, and parsing the text that names one."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path

from tensordb.core.errors import UsageError, did_you_mean
from tensordb.evaluation.metrics import (
    classes,
    correlation,
    detection,
    distances,
    plugins,
    ranking,
    similarity,
)
from tensordb.evaluation.metrics.base import SIDES, Metric
from tensordb.steps.language.binding import call_with, parse_call
from tensordb.steps.plugins import load_plugin

METRICS: dict[str, Callable[..., Metric]] = {
    "top1": classes.top1,
    "top5": classes.top5,
    "accuracy": classes.accuracy,
    "f1": classes.f1,
    "mcc": classes.mcc,
    "auc": ranking.auc,
    "miou": classes.miou,
    "dice": classes.dice,
    "psnr": distances.psnr,
    "ssim": similarity.ssim,
    "mae": distances.mae,
    "rmse": distances.rmse,
    "pearson": correlation.pearson,
    "cosine": correlation.cosine,
    "mean": distances.mean,
    "map": detection.map_,
}


def parse_metrics(texts: Iterable[str], plugin_files: Iterable[Path] = ()) -> dict[str, Metric]:
    """Make new metrics, keyed by name, or by their text if they repeat one or name columns."""
    metrics: dict[str, Metric] = {}
    for file in plugin_files:
        load_plugin(file)
    known = METRICS | plugins.defined
    choices = f"Use {', '.join(known)}"
    for text in dict.fromkeys(text.strip() for text in texts):
        name, _, keywords = parse_call(text)
        if name not in known:
            raise UsageError(
                f"there is no metric {name!r}", hint=did_you_mean(name, known) or choices
            )
        if name in metrics and text == name:
            text = f"{name}()"
        metric = call_with(known[name], text, without=SIDES)
        metric.sides = tuple(str(keywords.get(side, side)) for side in SIDES)
        metrics[name if name not in metrics and metric.sides == SIDES else text] = metric
    if not metrics:
        raise UsageError("no metric is named", hint=choices)
    return metrics
