"""The metrics by name, and parsing the text that names one."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from tensordb.core.errors import UsageError, did_you_mean
from tensordb.evaluation.metrics import classes, distances, ranking, similarity
from tensordb.evaluation.metrics.base import Metric
from tensordb.steps.language.binding import call_with, parse_call

METRICS: dict[str, Callable[..., Metric]] = {
    "top1": classes.top1,
    "top5": classes.top5,
    "accuracy": classes.accuracy,
    "f1": classes.f1,
    "auc": ranking.auc,
    "miou": classes.miou,
    "dice": classes.dice,
    "psnr": distances.psnr,
    "ssim": similarity.ssim,
    "mae": distances.mae,
    "rmse": distances.rmse,
}


def parse_metrics(texts: Iterable[str]) -> dict[str, Metric]:
    """Make new metrics, keyed by name. A second one of the same name is keyed by its text."""
    metrics: dict[str, Metric] = {}
    choices = f"Use {', '.join(METRICS)}"
    for text in dict.fromkeys(text.strip() for text in texts):
        name, _, _ = parse_call(text)
        if name not in METRICS:
            raise UsageError(
                f"there is no metric {name!r}", hint=did_you_mean(name, METRICS) or choices
            )
        if name in metrics and text == name:
            text = f"{name}()"
        metrics[text if name in metrics else name] = call_with(METRICS[name], text)
    if not metrics:
        raise UsageError("no metric is named", hint=choices)
    return metrics
