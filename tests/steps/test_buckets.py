import json
import os

import numpy as np
import pytest

import tensordb
from tensordb import Pipeline, TensorDBError
from tests.support import tree

LENGTHS = [1, 4, 2, 9, 3, 0, 4, 2, 2]
STEP = 'bucket("tokens", bounds=[2, 4], batch_sizes=[3, 2], pad=-1)'


@pytest.fixture(autouse=True)
def source(here):
    rows = [
        {
            "tokens": np.full(n, row, np.int32),
            "mask": np.ones((2, n), np.int8),
            "text": "é" * n,
            "id": row,
        }
        for row, n in enumerate(LENGTHS)
    ]
    tensordb.write(rows, "db", "lmdb")


def test_batches_hold_one_bucket_padded_to_its_bound():
    iterator = iter(Pipeline("db", [STEP]))
    with pytest.warns(tensordb.TensorDBWarning, match="dropped 1 row longer than 4"):
        batches = list(iterator)
    assert [batch["id"].tolist() for batch in batches] == [[1, 4], [0, 2, 5], [7, 8], [6]]
    assert iterator.dropped == 1
    assert batches[0]["tokens"].tolist() == [[1, 1, 1, 1], [4, 4, 4, -1]]
    assert batches[1]["tokens_length"].tolist() == [1, 2, 0]
    assert batches[1]["mask"][0].tolist() == [[1, -1], [1, -1]]
    assert batches[1]["mask"].shape == (3, 2, 2)


def test_text_goes_by_length_unpadded():
    batches = Pipeline("db", ['bucket("text", [2, 4], [9, 9])'], columns=["text"])
    with pytest.warns(tensordb.TensorDBWarning, match="dropped 1 row longer than 4"):
        lengths = [[len(text) for text in batch["text"]] for batch in batches]
    assert lengths == [[1, 2, 0, 2, 2], [4, 3, 4]]


def test_an_export_has_a_folder_set_a_bucket(cli):
    job = ["export-bin", "db", "-s", STEP, "-c", "tokens,id", "-o", "out", "--read-back"]
    assert "bucket 2: batches of 3 leave 2 rows" in cli.fails(*job)
    outcome = cli.ok(*job, "--last-batch", "pad", "--json")
    assert json.loads(outcome.out)["dropped"] == {"longer than 4 in 'tokens'": 1}
    assert sorted(os.listdir("out")) == ["bucket_2", "bucket_4", "tensordb.json"]
    assert tree("out/bucket_4/tokens") == {
        "0000000.bin": np.int32([1, 1, 1, 1, 4, 4, 4, -1]).tobytes(),
        "0000001.bin": np.int32([6, 6, 6, 6, 0, 0, 0, 0]).tobytes(),
    }
    assert tensordb.open("out").load()["id"].tolist() == [0, 2, 5, 7, 8, 1, 4, 6]
    cli.ok(*job, "--last-batch", "drop", "--overwrite")
    assert tensordb.open("out").load()["id"].tolist() == [0, 2, 5, 1, 4]


@pytest.mark.parametrize(
    "step",
    ['bucket("tokens", [4, 2], [1, 1])', 'bucket("tokens", [2], [1, 1])', 'bucket("id", [2], [1])',
     'bucket("tokens", [2], [1], pad=300)'],
)  # fmt: skip
def test_mistakes_show_before_any_data_moves(step):
    with pytest.raises(TensorDBError, match=r"\^"):
        Pipeline("db", [step])
