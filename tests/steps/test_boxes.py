import itertools

import numpy as np
import pytest

from tensordb import TensorDBError
from tests.steps.running import run, through

FORMS = {
    "xyxy": [10, 20, 50, 80],
    "yxyx": [20, 10, 80, 50],
    "xywh": [10, 20, 40, 60],
    "cxcywh": [30, 50, 40, 60],
}


@pytest.mark.parametrize(("old", "new"), list(itertools.product(FORMS, repeat=2)))
def test_box_formats(old, new):
    converted = through(np.array([[*FORMS[old], 7]]), f'box_format("{old}", "{new}")')
    assert converted.tolist() == [[*FORMS[new], 7]]


@pytest.mark.parametrize(
    ("forward", "back"),
    [
        ("resize([60, 200], nearest)", "undo_resize([60, 200], h, w)"),
        ("letterbox(200, method=nearest)", "undo_letterbox(200, h, w)"),
        ("letterbox([200, 300], 0, corner, nearest)", "undo_letterbox([200, 300], h, w, corner)"),
    ],
)
def test_undoing_finds_the_box_that_was_drawn(forward, back):
    picture = np.zeros((30, 100), np.uint8)
    picture[6:21, 40:90] = 1
    ys, xs = np.nonzero(through(picture, forward))
    box = np.array([[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]])
    batch = run({"boxes": [box], "h": [30], "w": [100]}, f"boxes |= {back}")
    assert batch["boxes"][0].tolist() == [[40, 6, 90, 21]]


def test_clipping():
    boxes = through(np.array([[-0.1, 0.5, 1.2, 1]]), "undo_resize(1, 10, 20, clip=True)")
    assert boxes.tolist() == [[0, 5, 20, 10]]


def test_detections_take_the_best_class_or_every_class():
    rows = {"b": [np.arange(8).reshape(2, 4)], "s": [np.array([[0.25, 0.5], [0.125, 0]])]}
    assert run(rows, "d = detections(b, s)")["d"][0][:, 3:].tolist() == [[3, 0.5, 1], [7, 0.125, 0]]
    every = run(rows, "d = detections(b, s, 0.2, every_class=True, first_class=1)")["d"][0]
    assert every[:, 3:].tolist() == [[3, 0.25, 1], [3, 0.5, 2]]


def test_nms():
    found = np.array(
        [
            [0, 0, 10, 10, 0.5, 0],
            [0, 0, 10, 6, 0.9, 0],
            [0, 0, 10, 10, 0.7, 1],
            [0, 0, 10, 3, 0.6, 0],
        ]
    )

    def kept(arguments):
        return through(found, f"nms({arguments})")[:, 4].tolist()

    assert kept("0.5") == [0.9, 0.7, 0.6]
    assert kept("0.5, inclusive=True") == [0.9, 0.7]
    assert kept("0.5, per_class=False") == [0.9, 0.6]
    assert kept("1, limit=2") == [0.9, 0.7]
    assert through(found[:0], "nms").shape == (0, 6)
    with pytest.raises(TensorDBError, match="NaN"):
        through(found * np.nan, "nms")
