"""Metrics against published check values and sums that can be done on paper."""

import math

import numpy as np
import pytest

from tensordb.core.errors import RecordError, TensorDBError
from tensordb.evaluation.metrics.registry import parse_metrics


def value(text, result, truth, step=1000):
    [metric] = parse_metrics([text]).values()
    result, truth = np.asarray(result), np.asarray(truth)
    with np.errstate(all="ignore"):
        for at in range(0, len(truth), step):
            metric.add(metric.measure(result[at : at + step], truth[at : at + step]).part)
        return metric.value()


def test_llnet_check_values():
    ramp = (np.arange(289) / 288).astype(np.float32)[None]
    assert value("psnr", ramp * ramp, ramp) == pytest.approx(14.7863, abs=5e-5)
    assert value("ssim", ramp * ramp, ramp) == pytest.approx(0.69392, abs=5e-6)
    square = ramp.reshape(1, 17, 17)
    assert value("ssim", ramp * ramp, square) == pytest.approx(0.73706, abs=5e-6)


def test_psnr_is_a_mean_over_rows_and_stops_at_100():
    truth = np.zeros((3, 4))
    assert value("psnr", truth + np.c_[[0.1, 0.01, 0]], truth) == pytest.approx((20 + 40 + 100) / 3)
    assert value("psnr(peak=255)", truth + 25.5, truth) == pytest.approx(20)


def test_unsigned_differences_do_not_wrap():
    result, truth = np.uint8([[0, 10]]), np.uint8([[3, 6]])
    assert value("mae", result, truth) == 3.5
    assert value("rmse", result, truth) == math.sqrt(12.5)


def test_ties_go_to_the_first_class_and_nan_is_never_right():
    scores = [[1.0, 1.0, 0.0], [1.0, 1.0, 0.0], [np.nan, 0.0, 0.0], [0.0, 0.0, 2.0]]
    assert value("top1", scores, [0, 1, 0, 2]) == 0.5
    assert value("top5", scores, [0, 1, 0, 2]) == 0.75


def test_top1_also_takes_the_class_itself():
    assert value("top1", [3.0, 0.0, 7.0, 1.0], [3, 0, 2, 1]) == 0.75


def test_class_scores_of_a_map_come_first_unless_the_shape_says_otherwise():
    labels = np.arange(12).reshape(1, 3, 4) % 5
    last = np.eye(5)[labels]
    first = last.transpose(0, 3, 1, 2)
    for scores in (last, first, first.reshape(1, -1)):
        assert value("accuracy", scores, labels) == value("miou(5)", scores, labels) == 1


def test_small_cases():
    assert value("miou(classes=4, ignore=-1)", [[0, 1, 1, 2]], [[0, 0, 1, -1]]) == 0.5
    assert value("dice", [[0.9, 0.6, 0.1], [0, 0, 0]], [[1, 0, 0], [0, 0, 0]]) == pytest.approx(
        5 / 6
    )
    assert value("dice(pooled=True)", [[1, 1, 0], [0, 0, 1]], [[1, 0, 0], [0, 0, 1]]) == 0.8
    assert value("f1", [1, 1, 0, 0], [1, 0, 1, 1]) == 0.4
    assert value("auc", [0.1, 0.4, 0.4, 0.8], [0, 0, 1, 1]) == 0.875
    assert math.isnan(value("auc", [0.1, np.nan], [0, 1]))
    assert value("accuracy", [0.9, 1.0, 0.5, 0.0], [1, 1, 1, 0]) == 0.75


@pytest.mark.parametrize("text", ["psnr", "ssim", 'ssim("gaussian")', "mae", "rmse", "dice", "auc"])
def test_no_bit_depends_on_batching(text):
    random = np.random.default_rng(0)
    result, truth = random.random((90, 12, 13), np.float32), random.integers(0, 2, (90, 12, 13))
    assert len({value(text, result, truth, step) for step in (1, 7, 90)}) == 1


@pytest.mark.parametrize(
    ("text", "result", "truth", "message"),
    [
        ("psnr", np.zeros((1, 8), "f4"), np.zeros((1, 4)), "twice too large: float64"),
        ("psnr", np.zeros((1, 3, 8, 9)), np.zeros((1, 8, 9, 3)), "hwc"),
        ("ssim", np.zeros((1, 6, 9)), np.zeros((1, 6, 9)), "window of 7"),
        ("top1", np.zeros((1, 5)), [7], "label is 7, and there are 5 scores"),
        ("top5", np.zeros((1, 5)), np.zeros((1, 5)), "needs class scores"),
        ("miou(3)", [[0]], [[255]], "ignore="),
        ("f1", [0.7], [3], "one probability"),
        ("f1", [-2.5], [0], "neither a class number nor a probability"),
        ("accuracy", [0.5], [0.5], "not a class number"),
        ("miou(3)", np.zeros((1, 3, 5, 4)), np.zeros((1, 4, 5)), "cannot be class scores"),
        ("auc", [0.5], [2], "0 and 1"),
    ],
)
def test_rows_that_cannot_be_measured(text, result, truth, message):
    with pytest.raises(RecordError, match=message):
        value(text, result, truth)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("pnsr", "Did you mean 'psnr'"),
        ("psnr(peek=1)", "Did you mean 'peak'"),
        ("psnr(0)", "peak cannot be 0"),
        ("miou", "needs its argument 'classes'"),
        ("ssim(window=gauss)", "Did you mean 'gaussian'"),
        ("f1", "3 classes occur"),
    ],
)
def test_mistakes(text, message):
    with pytest.raises(TensorDBError, match=message):
        value(text, [0, 1, 2], [0, 1, 2])


def test_white_in_a_mask():
    probabilities, mask = [[0.9, 0.2, 0.8]], [[255, 0, 255]]
    with pytest.raises(RecordError, match=r"truth \|= threshold"):
        value("dice", probabilities, mask)
    assert value("dice", mask, mask) == 1
    assert value("dice(pooled=True)", [[0, 0]], [[0, 0]]) == 1
    assert value("miou(2, ignore=255)", probabilities, [[1, 0, 255]]) == 1
