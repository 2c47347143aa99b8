import json
import os
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tests.evaluation.detections import CATEGORIES, write_coco

pytestmark = pytest.mark.usefixtures("here")
TRUTH = "instances_val.json"


def as_files(coco, found, change=lambda rows: rows):
    os.makedirs("out", exist_ok=True)
    for image in coco["images"]:
        own = [each for each in found if each["image_id"] == image["id"]]
        rows = np.reshape(
            [[*each["bbox"], each["score"], each["category_id"]] for each in own], (-1, 6)
        )
        change(rows).tofile(f"out/{image['file_name'][:-4]}_0.bin")


def from_files(column, *steps):
    return tensordb.score("out", TRUTH, column, "map", schema="result=float64[-1,6]", steps=steps)


def test_a_case_worked_by_hand(cli):
    box = {"image_id": 1, "category_id": 5, "bbox": [0, 0, 10, 10]}
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 20, "width": 20}],
        "annotations": [box],
        "categories": [{"id": 5, "name": "cat"}],
    }
    Path(TRUTH).write_text(json.dumps(coco))
    # An overlap of 0.72 passes five of the ten thresholds, behind one false detection.
    found = [
        box | {"bbox": [0, 0, 10, 7.2], "score": 0.5},
        box | {"bbox": [15, 15, 2, 2], "score": 0.9},
    ]
    Path("found.json").write_text(json.dumps(found))
    command = ["score", "found.json", "--truth", TRUTH, "-m", "map"]
    score = json.loads(cli.ok(*command, "--json").out)
    assert [score[name] for name in ("map", "map50", "map75")] == pytest.approx([0.25, 0.5, 0])
    assert cli(*command, "--min", "map50=0.6").code == 1


def test_result_files_score_as_a_results_file_does():
    coco, found = write_coco()
    expected = tensordb.score("found.json", TRUTH, metrics="map", per_class=True)
    assert 0 < expected["map"] < expected["map50"] < 1 and list(expected.per_class) == [3, 17, 18]
    as_files(coco, found)
    assert from_files("category_ids", 'result |= box_format("xywh")').metrics == expected.metrics
    counted = [
        each | {"category_id": list(CATEGORIES).index(each["category_id"])} for each in found
    ]
    as_files(coco, counted)
    assert from_files("labels", 'result |= box_format("xywh")').metrics == expected.metrics
    with pytest.raises(tensordb.TensorDBError, match="category_ids if the model gives"):
        from_files(None)


def test_detections_in_other_terms_are_refused_with_the_step():
    coco, found = write_coco()
    as_files(coco, found)
    with pytest.raises(tensordb.TensorDBError, match="box_format"):
        from_files("category_ids")
    with pytest.warns(tensordb.TensorDBWarning, match="category_ids"):
        from_files("labels", 'result |= box_format("xywh")')
    as_files(coco, found, lambda rows: rows / [400, 300, 400, 300, 1, 1])
    with pytest.raises(tensordb.TensorDBError, match="undo_resize"):
        from_files("category_ids", 'result |= box_format("xywh")')


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[{"image_id": 5555, "category_id": 3, "bbox": [0, 0, 1, 1], "score": 1}]', "5555"),
        (
            '[{"image_id": 1, "category_id": 3, "bbox": [0, 0, 1], "score": 1}]',
            "list of detections",
        ),
        ('{"annotations": []}', "list of detections"),
        ("[{", "not valid JSON"),
    ],
)
def test_a_bad_results_file(cli, text, said):
    write_coco()
    Path("found.json").write_text(text)
    assert said in cli.fails("score", "found.json", "--truth", TRUTH, "-m", "map")


def test_no_detections_score_zero(cli):
    write_coco()
    Path("found.json").write_text("[]")
    outcome = cli.ok(
        "score", "found.json", "--truth", TRUTH, "-m", "map", "--json", notes="no detection"
    )
    assert json.loads(outcome.out)["map"] == 0


def test_classes_that_are_off_by_one_get_a_note(cli):
    coco, _ = write_coco()
    found = [a | {"category_id": a["category_id"] - 1, "score": 1} for a in coco["annotations"]]
    Path("found.json").write_text(json.dumps(found))
    said = cli.ok("score", "found.json", "--truth", TRUTH, "-m", "map", notes=["shifted by one"])
    assert "truth |= sub(1)" in said.err
