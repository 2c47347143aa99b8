"""Results in the layouts that models really give, and a user who follows the errors' advice."""

import json
import re
import shlex

import numpy as np

import tensordb
from tests.evaluation.runners import in_batches, leave_results


def logits(rng, predicted, classes):
    """Rows with an offset of their own, whose greatest value is at `predicted`."""
    noise = rng.random((*predicted.shape, classes)) + rng.normal(0, 2, (*predicted.shape, 1))
    return noise + 3 * np.eye(classes)[predicted]


def softmax(rng, predicted, classes):
    powers = np.exp(logits(rng, predicted, classes))
    return powers / powers.sum(axis=-1, keepdims=True)


def single_logit(rng, predicted, _):
    return (2 * predicted - 1) * rng.uniform(0.1, 6, predicted.shape)


def best_five(rng, predicted, classes):
    return np.argsort(-logits(rng, predicted, classes))[:, :5]


OUTPUTS = {
    "number": lambda rng, predicted, _: predicted,
    "one-hot": lambda rng, predicted, classes: np.eye(classes)[predicted],
    "logits": logits,
    "softmax": softmax,
    "best five": best_five,
    "logit": single_logit,
    "round logit": lambda rng, predicted, _: 8 * predicted - 4,
    "probability": lambda rng, p, _: 1 / (1 + np.exp(-single_logit(rng, p, 2))),
    "round probability": lambda rng, predicted, _: predicted * 0.8 + 0.1,
    "byte": lambda rng, predicted, _: predicted * 128 + rng.integers(0, 128, predicted.shape),
    "white": lambda rng, predicted, _: predicted * 255,
    "percent": lambda rng, predicted, _: predicted * 80 + 10,
    "background first": lambda rng, predicted, classes: logits(rng, predicted + 1, classes + 1),
}
TRUTHS = {
    "plain": lambda labels, _: labels,
    "one-hot": lambda labels, classes: np.eye(classes, dtype="f4")[labels],
    "smoothed": lambda labels, classes: np.eye(classes)[labels] * 0.9 + 0.1 / classes,
    "from 1": lambda labels, _: labels + 1,
    "signs": lambda labels, _: 2 * labels - 1,
    "white": lambda labels, _: (255 * labels).astype("u1"),
}

# The classes, the model's output, its dtype, the truth's form, and the declared dtype.
CASES = [
    *((10, "number", dtype, "plain", None) for dtype in ("i8", "i4", "u1", "f2", "f4", "f8")),
    *((2, "number", dtype, "plain", None) for dtype in ("i8", "i4", "?", "f4")),
    *((10, "number", "i8", "plain", wrong) for wrong in ("int32", "float64", "uint8")),
    (10, "number", "f4", "plain", "int32"),
    (10, "number", "i4", "plain", "float32"),
    (10, "number", "i8", "one-hot", None),
    (10, "number", "i8", "from 1", None),
    (10, "best five", "i8", "plain", None),
    *(
        (classes, output, dtype, "plain", wrong)
        for classes in (2, 10)
        for output in ("logits", "softmax", "one-hot")
        for dtype, wrong in (("f4", None), ("f2", None), ("f8", None), ("f4", "float16"))
    ),
    (10, "logits", "f4", "plain", "int32"),
    (10, "logits", "f4", "plain", "float64"),
    (10, "background first", "f4", "plain", None),
    *((10, "logits", "f4", truth, None) for truth in ("one-hot", "smoothed", "from 1")),
    (10, "one-hot", "f4", "one-hot", None),
    (2, "softmax", "f4", "one-hot", None),
    *((2, "probability", dtype, "plain", None) for dtype in ("f4", "f2", "f8")),
    *((2, output, "f4", "plain", None) for output in ("logit", "round logit", "round probability")),
    (2, "byte", "u1", "plain", None),
    *((2, "white", "u1", "plain", declared) for declared in (None, "uint8", "int8")),
    (2, "percent", "f4", "plain", None),
    (2, "number", "f4", "from 1", None),
    *((2, out, "f4", t, None) for out in ("probability", "number") for t in ("signs", "white")),
    (2, "probability", "f4", "from 1", None),
]


def leave_case(rng, case, labels, predicted, batch_size=1):
    """Write the export `val` and the results `out`. Returns the flags that the user gives."""
    classes, output, dtype, truth, declared = case
    results = OUTPUTS[output](rng, predicted, classes).astype(dtype)
    options = {"batch_size": batch_size, "last_batch": "pad"} if batch_size > 1 else {}
    tensordb.write({"y": TRUTHS[truth](labels, classes)}, "val", "bin", **options)
    padding = np.zeros((-len(results) % batch_size, *results.shape[1:]), dtype)
    leave_results("out", in_batches(np.concatenate([results, padding]), batch_size))
    return ["--schema", f"result={declared}"] if declared else []


def follow_advice(cli, metrics, *flags, truth="val"):
    """Score, doing what each error or note says. Returns the metrics' values, and the flags."""
    flags = list(flags)
    for _ in range(4):
        named = [word for metric in metrics for word in ("-m", metric)]
        outcome = cli("score", "out", "--truth", truth, *named, *flags, "--json", notes=...)
        if outcome.code == 0 and "note: " not in outcome.err:
            return list(json.loads(outcome.out).values())[1 : 1 + len(metrics)], flags
        advice = re.search(r"(?:Use|[Aa]dd) ((?:(?:--?[a-z-]+) (?:'.*?'|[\w=]+) ?)+)", outcome.err)
        assert advice, outcome.err
        more = shlex.split(advice[1])
        if more[0] == "--schema" and "--schema" in flags:
            del flags[flags.index("--schema") : flags.index("--schema") + 2]
        flags += more
    raise AssertionError(f"the advice leads nowhere: {flags}: {outcome.err}")
