import pickle

import pytest

from tensordb import Column, Schema, TensorDBError
from tensordb.core.text import natural_order


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("image=float32[3,224,224]", Column("image", "float32", (3, 224, 224))),
        (" tokens = INT32[ -1 ] ", Column("tokens", "int32", (-1,))),
        ("label=int64", Column("label", "int64")),
        ("a=b=uint8(2,)?", Column("a=b", "uint8", (2,), optional=True)),
        (
            "x=records(a=int8[1,2], b=records()?)",
            Column("x", "records", fields=Schema(["a=int8[1,2]", "b=records()?"])),
        ),
        ("x=bool[]", Column("x", "bool")),
    ],
)
def test_text_form(text, column):
    assert Column.parse(text) == column == Column.parse(str(column))


@pytest.mark.parametrize(
    "text", ["x", "=int32", "x=float", "x=int32[2x3]", "x=int32[-2]", "x=int32[1,,2]", "x=records"]
)
def test_bad_text_is_refused_with_a_hint(text):
    with pytest.raises(TensorDBError) as caught:
        Column.parse(text)
    assert caught.value.hint


def test_an_unknown_column_lists_the_real_ones_and_survives_pickling():
    with pytest.raises(KeyError) as caught:
        Schema(["image=bytes", "label=int32"])["lable"]
    message = "there is no column 'lable'. The columns are: image, label. Did you mean 'label'?"
    assert str(pickle.loads(pickle.dumps(caught.value))) == message


def test_a_group_stands_for_its_members():
    schema = Schema(["img.a=int8", "label=int8", "img.b=int8"])
    assert schema.expand(["label", "img"]) == ("label", "img.a", "img.b")


def test_a_limit_can_be_raised(monkeypatch):
    with pytest.raises(TensorDBError, match="TENSORDB_MAX_RANK=17"):
        Column("x", "int8", (1,) * 17)
    monkeypatch.setenv("TENSORDB_MAX_RANK", "17")
    assert len(Column("x", "int8", (1,) * 17).shape) == 17


def test_names_sort_by_the_value_of_their_numbers():
    names = ["a", "a01", "a1", "a1b", "a2", "a10", "a10.2", "a10.11", "a99999999999999999999", "ab"]
    assert sorted(set(names), key=natural_order) == names
