import numpy as np
import pytest

from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, StepError
from tests.steps.running import batch_of, identical, picture, run

DARKEN = "dark = x | gamma(2, 5) | noise(0.1) | clip(0, 1)"


@pytest.fixture
def pictures():
    rng = np.random.default_rng(0)
    grey = [picture(rng, 20, 25, ()) / 255, picture(rng, 31, 17, ()) / 255]
    return batch_of({"x": grey, "y": [np.dstack([g, -g]) for g in grey], "label": [5, 6]})


@pytest.mark.parametrize("edge", ["drop", "pad"])
def test_the_grid_is_llnets(pictures, edge):
    expected = []
    for number, row in enumerate(pictures):
        height, width = row["x"].shape
        padded, margin = np.pad(row["x"], (0, 20)), 16 * (edge == "drop")
        for left in range(0, width - margin, 3):
            for top in range(0, height - margin, 3):
                patch = padded[top : top + 17, left : left + 17]
                expected.append((patch, 5 + number, number, top, left, height, width))
    result = run(pictures, f"patches(['x', 'y'], size=17, stride=3, edge='{edge}')")
    assert str(result.schema) == (
        "x=float64[17,17], y=float64[17,17,2], label=int64, patch_source=int64, patch_top=int32, "
        "patch_left=int32, source_height=int32, source_width=int32"
    )
    names = result.schema.without(["y"]).names
    for name, column in zip(names, zip(*expected, strict=True), strict=True):
        np.testing.assert_array_equal(result[name], column)
    identical(result["y"][..., 0], result["x"])


def test_seeded_places_reach_every_position(pictures):
    result = run(pictures[:1], "patches('x', size=[18, 24], count=200)")
    places = list(zip(result["patch_top"].tolist(), result["patch_left"].tolist(), strict=True))
    assert set(places) == {(top, left) for top in range(3) for left in range(2)}
    for (top, left), patch in zip(places, result["x"], strict=True):
        identical(patch, pictures["x"][0][top : top + 18, left : left + 24])


def test_refusals(pictures):
    with pytest.raises(RecordError, match="31x17 picture is smaller"):
        run(pictures, "patches('x', size=18)")
    with pytest.raises(RecordError, match="'x' is 20x25, but 'y' is 20x20"):
        run(pictures, "y |= center_crop(20)", "patches(['x', 'y'])")
    with pytest.raises(StepError, match="floats from 0 to 1"):
        run(pictures, "label |= gamma(2, 5)")


def test_draws_depend_on_the_row_and_seed_alone(pictures):
    steps = "patches('x', count=300)", DARKEN
    whole = run(pictures, *steps)
    identical(Batch.concat([run(pictures[[n]], *steps) for n in (0, 1)])["dark"], whole["dark"])
    assert not np.array_equal(run(pictures, *steps, seed=1)["patch_top"], whole["patch_top"])


def test_golden_streams():
    data = {"x": np.full((1, 50, 50), 0.5, np.float32)}
    result = run(data, "patches('x', size=1, count=3)", "g = x | gamma(2, 5)", "n = x | noise(0.1)")
    assert result["patch_top"].tolist() == [5, 31, 38]
    assert result["patch_left"].tolist() == [1, 16, 2]
    identical(result["g"].ravel(), np.float32([0.04909933, 0.22681667, 0.2385232]))
    identical(result["n"].ravel(), np.float32([0.39489922, 0.3925274, 0.4698658]))


def test_distributions_are_llnets():
    result = run({"x": np.full((2000, 289), 0.5)}, "g = x | gamma(2, 5)", "n = x | noise(0.1)")
    assert (result["g"] == result["g"][:, :1]).all()
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    powers = -np.log2(result["g"][:, 0])
    np.testing.assert_allclose(np.quantile(powers, quartiles), np.linspace(2, 5, 5), atol=0.1)
    shares = result["n"].var(axis=1) / 0.1**2
    np.testing.assert_allclose(np.quantile(shares, quartiles[:4]), quartiles[:4], atol=0.04)
    assert result["n"].mean() == pytest.approx(0.5, abs=1e-3)
