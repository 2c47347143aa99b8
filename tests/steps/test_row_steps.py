from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensordb
from tensordb.core.errors import RecordError, StepError
from tests.steps.running import bound, identical, run

TABLE = {
    "n": np.arange(6, dtype=np.uint8),
    "name": ["cat", "dog", "cow", "cat", "catfish", ""],
    "score": np.float32([0.1, 0.2, np.nan, 0.1, 1, 0]),
    "big": np.uint64([2**63, 2**63 + 1, 0, 0, 0, 0]),
    "maybe": [None, 1, 2, None, 4, 5],
    "flag": [True, False] * 3,
    "boxed": [[n] for n in range(6)],
}


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ("n < 5 and n not in [0, 2]", [1, 3, 4]),
        ("1 < n <= 3 or name == ''", [2, 3, 5]),
        ("not flag", [1, 3, 5]),
        ("n - 3 < -1", [0, 1]),
        ("n % 2 == 0 and n < 1000", [0, 2, 4]),
        ("n != 0 and 6 // n == 2", [3]),
        ("score == 0.1", [0, 3]),
        ("score in (0.1, 1)", [0, 3, 4]),
        ("score == score", [0, 1, 3, 4, 5]),
        ("big == 2**63 + 1", [1]),
        ("name in ['cat', 'cow']", [0, 2, 3]),
        ("'cat' not in name", [1, 2, 5]),
        ("maybe is None", [0, 3]),
        ("maybe + 1 > 2", [2, 4, 5]),
        ("maybe != 2", [0, 1, 3, 4, 5]),
        ("boxed == maybe", [1, 2, 4, 5]),
        ("n > 9", []),
    ],
)
def test_where(condition, kept):
    result = run(TABLE, f"where({condition})")
    assert result["n"].tolist() == result.origin["row"].tolist() == kept


def test_where_takes_a_varying_column_of_single_values():
    assert len(run({"y": [[1], [2]]}, "where(y == 2)", schema=["y=int64[-1]"])) == 1
    with pytest.raises(RecordError, match="this row has 2"):
        run({"y": [[1], [2, 3]]}, "where(y == 2)")


def test_rename_drop_and_constant():
    result = run(
        {"a": [1], "b": [2], "c": [3], "d": [4], "img": {"id": [5]}},
        "rename({'a': 'b', 'b': 'a', 'img': 'photo'})",
        "drop(['c', 'd'])",
        "constant('size', [416, 416], 'float32')",
        "constant('mask', 1, 'int32[2]')",
        "constant('tag', 'val')",
    )
    assert {name: values.tolist() for name, values in result.columns.items()} == {
        "b": [1],
        "a": [2],
        "photo.id": [5],
        "size": [[416, 416]],
        "mask": [[1, 1]],
        "tag": ["val"],
    }
    assert (result["size"].dtype, result["mask"].dtype) == (np.float32, np.int32)
    for text, said in [("rename({'n': 'name'})", "twice"), ("constant('c', 300, uint8)", "300")]:
        with pytest.raises(StepError, match=said):
            run(TABLE, text)


def test_unbatch_as_deepfm_packs_samples():
    ids = np.arange(5 * 39, dtype=np.int32)
    data = {"ids": [ids[:117], ids[:0], ids[117:]], "y": [[0, 1, 0], [], [1, 1]], "file": [7, 8, 9]}
    result = run(data, "ids |= reshape(-1, 39)", "y |= reshape(-1, 1)", "unbatch")
    assert str(result.schema) == "ids=int32[39], y=int64[1], file=int64"
    identical(result["ids"], ids.reshape(5, 39))
    assert result["file"].tolist() == [7, 7, 7, 9, 9]
    assert len(set(result.origin.tolist())) == 5
    assert len(run(data, "unbatch('y')")) == 5
    with pytest.raises(RecordError, match="'ids' packs 117 samples, but 'y' packs 3"):
        run(data, "unbatch")


def test_where_with_one_equals_sign():
    with pytest.raises(StepError, match=r"where\(n == 3\)"):
        run(TABLE, "where(n = 3)")


def test_threads_can_share_a_steps_constants(tmp_path):
    tensordb.write({"n": np.arange(600)}, tmp_path / "a.npz")
    dataset = tensordb.open(tmp_path / "a.npz", steps=["where(n != 1)", 'constant("c", "text")'])
    with ThreadPoolExecutor(6) as pool:
        batches = pool.map(lambda n: dataset.source.read(np.arange(n), ["c"]), range(1, 600))
        assert [batch["c"].tolist() for batch in batches] == [["text"] * n for n in range(1, 600)]


def test_a_column_of_any_shape_can_be_tested_for_none():
    data = {"id": [0, 1], "box": [None, np.ones((2, 2))], "ids": [[1], [2, 3]]}
    assert run(data, "where(box is not None)")["id"].tolist() == [1]
    assert run(data, "where(box is None or ids is None)")["id"].tolist() == [0]
    assert bound("where(ids is not None)", data).needs({"id"}) == {"id", "ids"}
