"""`warp` against OpenCV, with the map worked out from the region's corners."""

import numpy as np
import pytest

from tensordb import TensorDBError
from tests.steps.running import identical, picture, run, through

cv2 = pytest.importorskip("cv2")


def expected(pixels, frame, center, width):
    scale = frame[1] / width
    shift = np.divide(frame[::-1], 2) - np.multiply(center, scale)
    return cv2.warpAffine(pixels, np.column_stack([np.eye(2) * scale, shift]), frame[::-1])


@pytest.mark.parametrize("sides", [(40, 64), (128, 33), (16, 16)])
@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_the_whole_picture_is_fitted_into_the_middle(sides, channels):
    pixels = picture(np.random.default_rng(0), *sides, channels)
    whole = expected(pixels, (32, 32), np.divide(sides[::-1], 2), max(sides))
    identical(through(pixels, "warp(32)"), whole.reshape(32, 32, *channels))


def test_each_row_has_its_own_region():
    pixels = picture(np.random.default_rng(0), 50, 70)
    rows = {"x": [pixels] * 2, "middle": [[10.5, 20], [60, 45.25]], "span": [48, 12]}
    warped = run(rows, "x |= warp([32, 24], middle, span)")["x"]
    for ours, center, width in zip(warped, rows["middle"], rows["span"], strict=True):
        identical(ours, expected(pixels, (32, 24), center, width))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("8, middle", "both center and width"),
        ("8, span, middle", r"takes \[x, y\]"),
        ("8, middle, span - 4", "no region of width 0"),
        ("8, middle * 1e300, span", "no region"),
    ],
)
def test_what_is_no_region_is_refused(arguments, said):
    rows = {"x": np.zeros((1, 4, 4), np.uint8), "middle": [[2.0, 2.0]], "span": [4]}
    with pytest.raises(TensorDBError, match=said):
        run(rows, f"x |= warp({arguments})")
