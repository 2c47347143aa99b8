"""Class names that are made or merged in Python, and written as folders."""

import os
from itertools import chain
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column, TensorDBError, TensorDBWarning


def labelled(labels, classes):
    columns = ["image=uint8[2,2]", Column("label", "int32", classes=classes)]
    return Batch({"image": np.zeros((len(labels), 2, 2), np.uint8), "label": labels}, columns)


@pytest.mark.parametrize("names", [(("a", "b"), ("b", "c")), (None, ("a", "b")), (("a",), None)])
def test_batches_with_other_names_are_not_merged_in_silence(here, names):
    batches = [labelled([0], classes) for classes in names]
    with pytest.warns(TensorDBWarning, match="differ in the class names"):
        assert Batch.concat(batches).schema["label"].classes is None
    with pytest.warns(TensorDBWarning, match="differ in the class names"):
        tensordb.write(chain(batches), "out.lmdb")
    assert tensordb.open("out.lmdb").schema["label"].classes is None


def test_class_names_are_text():
    assert repr(Column("y", "int8", classes=np.array(["a", "b"])).classes) == "('a', 'b')"
    for classes in ((3, 7), np.arange(2), "ab"):
        with pytest.raises(TensorDBError, match="a list of names"):
            Column("y", "int8", classes=classes)


def test_a_class_without_rows_keeps_its_folder_and_number(here):
    tensordb.write(labelled([1, 2], ("ant", "cat", "dog")), "out", "images")
    assert sorted(os.listdir("out")) == ["ant", "cat", "dog"]
    assert tensordb.open("out").load()["label"].tolist() == [1, 2]
    Path("names.json").write_text('["ant", "cat", "dog"]')
    with pytest.raises(TensorDBError, match="looks like JSON"):
        tensordb.open("out", classes="names.json")


def test_the_advice_for_16_bit_pictures_keeps_their_values(here):
    data = {"image": np.uint16([[[0, 5000]]])}
    with pytest.raises(TensorDBError, match=r"encode\(.png.\)"):
        tensordb.write(data, "out", "images")
    tensordb.write(data, "out", "images", steps='image |= encode("png")')
    assert tensordb.open("out", steps='image |= decode("raw")')[0]["image"].tolist() == [[0, 5000]]
