"""Scores of result folders against scikit-image and scikit-learn."""

import numpy as np
import pytest
from skimage import metrics as pictures
from sklearn import metrics as learn

import tensordb
from tests.evaluation.misread import CASES, follow_advice, leave_case, logits
from tests.evaluation.runners import in_batches, leave_results

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_scores(results, truth, expected):
    tensordb.write({"truth": truth}, "val", "bin", batch_size=7, last_batch="keep")
    leave_results("out", in_batches(results.astype(np.float32), 7))
    found = tensordb.score("out", "val", metrics=list(expected), workers=1)
    assert list(found.metrics.values()) == pytest.approx(list(expected.values()), rel=1e-9)


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [((289,), None), ((17, 17), None), ((20, 31, 3), 2), ((3, 31, 20), 0), ((11, 12, 13), None)],
)
@pytest.mark.parametrize("peak", [1, 255])
def test_pictures(rng, shape, channel_axis, peak):
    truth = (rng.random((20, *shape)) * peak).astype(np.uint8 if peak == 255 else np.float32)
    results = (truth + rng.normal(0, 0.1 * peak, truth.shape)).astype(np.float32)

    def mean(function, **options):
        both = zip(truth.astype(float), results.astype(float), strict=True)
        return np.mean([function(a, b, data_range=peak, **options) for a, b in both])

    ssim, flat = (
        pictures.structural_similarity,
        (truth.ravel() / 1.0, results.ravel().astype(float)),
    )
    gaussian = {"gaussian_weights": True, "use_sample_covariance": False}
    expected = {
        f"psnr({peak})": mean(pictures.peak_signal_noise_ratio),
        f"ssim(peak={peak})": mean(ssim, channel_axis=channel_axis),
        f"ssim(gaussian, {peak})": mean(ssim, channel_axis=channel_axis, **gaussian),
        "mae": learn.mean_absolute_error(*flat),
        "rmse": learn.root_mean_squared_error(*flat),
    }
    assert_scores(results, truth, expected)


def test_classification(rng):
    labels = rng.integers(0, 11, 200)
    scores = (rng.random((200, 12)) + 0.3 * np.eye(12)[labels]).astype(np.float32)
    best = scores.argmax(axis=1)
    expected = {
        f"top{k}": learn.top_k_accuracy_score(labels, scores, k=k, labels=range(12)) for k in (1, 5)
    }
    expected["accuracy"] = learn.accuracy_score(labels, best)
    for average in ("macro", "micro", "weighted"):
        expected[f"f1({average})"] = learn.f1_score(labels, best, average=average)
    assert_scores(scores, labels, expected)


@pytest.mark.parametrize("both_classes", [False, True])
def test_binary_with_ties(rng, both_classes):
    labels = rng.integers(0, 2, 300).astype(np.float32)
    chance = np.round(rng.random(300) * 0.8 + 0.2 * labels, 1).astype(np.float32)
    expected = {
        "auc": learn.roc_auc_score(labels, chance),
        "f1": learn.f1_score(labels, chance > 0.5),
        "accuracy": learn.accuracy_score(labels, chance > 0.5),
        "top1": learn.accuracy_score(labels, chance > 0.5),
    }
    assert_scores(np.c_[1 - chance, chance] if both_classes else chance, labels, expected)


def test_segmentation(rng):
    truth = rng.integers(-1, 4, (10, 8, 9))
    scores = rng.random((10, 6, 8, 9), np.float32) * (np.arange(6) < 5)[:, None, None]
    best, kept = scores.argmax(axis=1), truth >= 0
    expected = {
        "miou(classes=6, ignore=-1)": learn.jaccard_score(truth[kept], best[kept], average="macro"),
        "f1(macro, ignore=-1)": learn.f1_score(truth[kept], best[kept], average="macro"),
        "accuracy(ignore=-1)": learn.accuracy_score(truth[kept], best[kept]),
        "top1(ignore=-1)": learn.accuracy_score(truth[kept], best[kept]),
    }
    assert_scores(scores, truth, expected)


def test_dice(rng):
    truth, chance = rng.integers(0, 2, (10, 8, 9)), rng.random((10, 8, 9), np.float32)
    rows = [learn.f1_score(t.ravel(), c.ravel() > 0.5) for t, c in zip(truth, chance, strict=True)]
    pooled = learn.f1_score(truth.ravel(), chance.ravel() > 0.5)
    assert_scores(chance, truth, {"dice": np.mean(rows), "dice(pooled=True)": pooled})


def test_auc_of_two_logits_is_that_of_their_softmax(rng):
    labels = rng.integers(0, 2, 300)
    scores = logits(rng, np.where(rng.random(300) < 0.8, labels, 1 - labels), 2).astype("f4")
    powers = np.exp(scores.astype(float))
    chance = powers[:, 1] / powers.sum(axis=1)
    assert_scores(scores, labels, {"auc": learn.roc_auc_score(labels, chance)})


@pytest.mark.parametrize("case", CASES, ids=str)
def test_following_the_advice_gives_the_right_score(cli, rng, case):
    labels = rng.integers(0, case[0], 150)
    predicted = np.where(rng.random(150) < 0.6, labels, rng.integers(0, case[0], 150))
    flags = leave_case(rng, case, labels, predicted, batch_size=rng.choice([1, 16]))
    right = learn.accuracy_score(labels, predicted)
    expected = [right, right, learn.f1_score(labels, predicted, average="macro")]
    assert follow_advice(cli, ["accuracy", "top1", "f1(macro)"], *flags)[0] == pytest.approx(
        expected
    )
