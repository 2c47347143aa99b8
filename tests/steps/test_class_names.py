"""Steps keep class names only while the numbers stay as they are."""

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column

NAMES = ("ant", "cat", "dog")


@pytest.fixture(autouse=True)
def database(here):
    schema = [
        Column("label", "int32", classes=NAMES),
        Column("map", "uint8", (2, 2), classes=NAMES),
    ]
    maps = np.ones((3, 2, 2), np.uint8)
    tensordb.write(Batch({"label": [0, 1, 2], "map": maps}, schema), "db_lmdb")


def names_after(step, column, **options):
    dataset = tensordb.open("db_lmdb", steps=step, **options)
    assert dataset.load().schema[column].classes == dataset.schema[column].classes
    return dataset.schema[column].classes


@pytest.mark.parametrize(
    ("step", "column"),
    [
        ("where(label > 0)", "label"),
        ("shuffle(2)", "label"),
        ("repeat(2)", "label"),
        ("split('val', 0.5, by='label')", "label"),
        ("label |= cast('uint8') | cast('float32') | cast('int64')", "label"),
        ("label |= reshape(1) | pad(2, -1) | take(0)", "label"),
        ("rename({'label': 'y'})", "y"),
        ("y = label", "y"),
        ("y = label | add(1)", "label"),
        ("map |= transpose | flip(0)", "map"),
        ("patches('map', 1, 1)", "map"),
        ("unbatch('map')", "map"),
    ],
)
def test_steps_that_keep_the_numbers_keep_the_names(step, column):
    assert names_after(step, column) == NAMES


@pytest.mark.parametrize(
    "step",
    [
        "label |= add(1)",
        "label |= remap({0: 1})",
        "label |= clip(0, 1)",
        "label |= threshold(0)",
        "label |= one_hot(3)",
        "label |= rescale(2)",
        "label |= cast('string') | cast('int32')",
        "label = map | size",
        "label = map | argmax",
        "constant('label', 1)",
    ],
)
def test_steps_that_change_the_numbers_drop_the_names(step):
    assert names_after(step, "label") is None


def test_a_float_too_narrow_for_the_labels_drops_the_names():
    column = Column("label", "int32", classes=tuple(map(str, range(3000))))
    tensordb.write(Batch({"label": [0]}, [column]), "db_lmdb", overwrite=True)
    assert names_after("label |= cast('float16')", "label") is None


PLUGIN = """
import numpy as np
import tensordb

@tensordb.step
def next_label(label):
    return label + np.int32(1)

@tensordb.step
def next_row(row):
    return {**row, "label": row["label"] + np.int32(1)}

@tensordb.step(returns=tensordb.Column("label", "int32", classes=("other", "cat")))
def is_cat(label):
    return int(label == 1)
"""


@pytest.mark.parametrize(
    ("step", "names"),
    [("label |= next_label", None), ("next_row()", None), ("label |= is_cat", ("other", "cat"))],
)
def test_a_plugin_has_only_the_names_that_it_declares(here, step, names):
    (here / "labelling.py").write_text(PLUGIN)
    assert names_after(step, "label", plugins="labelling.py") == names
