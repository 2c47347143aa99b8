import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensordb
from tensordb import Batch, TensorDBError
from tests.support import assert_same


@pytest.fixture
def dataset(here):
    tensordb.write(
        {"x": np.arange(40, dtype=np.float32).reshape(20, 2), "n": range(20)}, "db", "lmdb"
    )
    return tensordb.open("db")


def numbers(dataset):
    return [int(row["n"]) for row in dataset]


def test_rows_and_views(dataset):
    assert dataset[-1]["x"].tolist() == [38, 39]
    assert dataset[np.int32(3)]["x"].flags.writeable
    assert numbers(dataset[2:18][::-3][[3, 1]]) == [8, 14]
    assert numbers(dataset[np.arange(20) > 17]) == [18, 19]
    assert numbers(dataset[5:5]) == []
    assert numbers(tensordb.open("db", rows=range(3, -1, -1))) == [3, 2, 1, 0]
    with pytest.raises(IndexError):
        dataset[20]


def test_batches(dataset):
    assert [len(batch) for batch in dataset.batches(8)] == [8, 8, 4]
    assert [len(batch) for batch in dataset.batches(8, drop_last=True)] == [8, 8]
    assert_same(Batch.concat(list(dataset.batches(3))), dataset.load())


def test_a_dataset_with_steps_pickles_and_outlives_a_change_of_folder(dataset):
    stepped = tensordb.open(
        "db", ["n"], steps=["where(n > 14)", "n |= mul(2)", "shuffle(buffer=9)"]
    )
    os.chdir("/")
    assert numbers(pickle.loads(pickle.dumps(stepped[1:]))) == numbers(stepped)[1:]
    assert sorted(numbers(stepped)) == [30, 32, 34, 36, 38]


def test_a_generator_may_reuse_its_buffer_and_change_its_mind(here):
    def rows():
        buffer = np.zeros(3, np.uint8)
        for n in range(3000):
            buffer[:] = n % 256
            yield {"x": buffer[: 2 + (n == 2999)], "y": None if n == 2000 else n}

    assert tensordb.write(rows(), "db", "lmdb").rows == 3000
    written = tensordb.open("db")
    assert str(written.schema) == "x=uint8[-1], y=int64?"
    assert (written[5]["x"].tolist(), written[2000]["y"], len(written[-1]["x"])) == (
        [5, 5],
        None,
        3,
    )


def test_tuples_take_declared_names_and_dtypes(here):
    tensordb.write(zip([[1, 2]], [3], strict=True), "db", "lmdb", schema=["a=int8[2]", "b=float32"])
    assert_same(tensordb.open("db").load(), Batch({"a": np.int8([[1, 2]]), "b": np.float32([3])}))


def test_a_failing_generator_leaves_nothing(here):
    def rows():
        yield {"x": 1}
        raise RuntimeError("mine")

    with pytest.raises(RuntimeError, match="mine"):
        tensordb.write(rows(), "deep/er/db", "lmdb")
    with pytest.raises(TensorDBError, match="row 1, column 'x'"):
        tensordb.write([{"x": 1}, {"x": "a"}], "db", "lmdb")
    assert os.listdir() == []


def test_misspelt_keywords(dataset):
    with pytest.raises(TypeError, match="Did you mean 'overwrite'"):
        tensordb.write(dataset, "out", "lmdb", overwrit=True)
    with pytest.raises(TensorDBError, match="compact=True does not apply to bin"):
        tensordb.write(dataset, "out", "bin", compact=True)


def test_heavy_imports_wait(dataset):
    def imported(code):
        script = f"import sys\n{code}\nprint(*sys.modules)"
        done = subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        )
        return set(done.stdout.split())

    heavy = {"torch", "jax", "mindspore", "pyarrow", "cv2", "PIL", "dask", "tqdm"}
    assert not imported("import tensordb; tensordb.open('db')[0]") & {*heavy, "click"}
    assert not imported("import tensordb.cli.main") & {*heavy, "numpy"}


def test_resume_tells_views_of_one_file_apart(dataset):
    def stepped(**options):
        return tensordb.open("db", steps=["x |= noise(1)"], **options)

    pairs = [
        (dataset[0:3], dataset[5:8]),
        (dataset[[1, 2]], dataset[[2, 1]]),
        (stepped(seed=1), stepped(seed=2)),
        (tensordb.open("v=db::n"), tensordb.open("v=db::n", rows="::-1")),
        (tensordb.sample("classic", 2, seed=1), tensordb.sample("classic", 2, seed=2)),
    ]
    for number, (first, other) in enumerate(pairs):
        tensordb.write(first, f"{number}.lmdb")
        assert tensordb.write(first, f"{number}.lmdb", resume=True).status == "finished before"
        with pytest.raises(TensorDBError, match="another job"):
            tensordb.write(other, f"{number}.lmdb", resume=True)


def test_a_plugin_that_fails_on_the_first_rows(dataset):
    @tensordb.step
    def inverse(n):
        return 1 / (int(n) // 2)

    with pytest.raises(TensorDBError, match="row 0"):
        tensordb.open("db", steps=["n |= inverse"])
    with pytest.warns(tensordb.TensorDBWarning, match="skipped .* division by zero"):
        rest = tensordb.open("db", steps=["n |= inverse"], on_error="skip")
    report = tensordb.write(rest, "out.lmdb")
    assert (report.rows, len(report.skipped), rest[0]["n"]) == (18, 2, 1.0)


def test_many_databases_under_a_low_limit_of_open_files(here):
    tensordb.write({"n": range(150)}, "set", "lmdb", shards=150, workers=1)
    script = (
        "import resource, tensordb; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))\n"
        "for source in ('set', 'set/shard-*'): print(tensordb.open(source).load()['n'].sum())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["11175", "11175"], done.stderr
