"""Torch's tensors in pickles, judged by torch."""

import io
import pickle
from functools import partial

import lmdb
import numpy as np
import pytest

import tensordb
from tensordb.codecs import pickles
from tensordb.codecs.plain_data import Unsupported
from tensordb.core.schema import NUMERIC_DTYPES
from tests.support import random_elements

torch = pytest.importorskip("torch")


def saved(value, **options):
    file = io.BytesIO()
    torch.save(value, file, **options)
    return file.getvalue()


PICKLERS = [partial(pickle.dumps, protocol=protocol) for protocol in (0, 2, 4, 5)]
WRITERS = [*PICKLERS, saved, partial(saved, _use_new_zipfile_serialization=False)]


class Marked(torch.Tensor):
    pass


def views_of(dtype):
    """They share one storage."""
    base = torch.from_numpy(random_elements(np.random.default_rng(0), dtype, (8, 8, 8)))
    return [base, base.permute(2, 0, 1), base[:, 1::3, 2:], base[5], base[1, 2].expand(8, 8)]


def assert_equal(array, tensor):
    expected = tensor.detach().numpy()
    assert (array.dtype, array.shape) == (expected.dtype, expected.shape)
    assert array.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dumps", WRITERS)
@pytest.mark.parametrize("dtype", NUMERIC_DTYPES)
def test_views_of_every_dtype(dumps, dtype):
    views = views_of(dtype)
    views += views[0][3, 4, 5], views[0][:0], views[0].as_subclass(Marked)
    for array, tensor in zip(pickles.load(dumps(views)), views, strict=True):
        assert_equal(array, tensor)


@pytest.mark.parametrize("dumps", PICKLERS)
def test_a_file_of_tensors(tmp_path, dumps):
    tensors = {f"{t}{at}": v for t in NUMERIC_DTYPES for at, v in enumerate(views_of(t))}
    (tmp_path / "a.pkl").write_bytes(dumps(tensors))
    batch = tensordb.open(tmp_path / "a.pkl")[[6, 1, 2, 3]].load()
    for name, tensor in tensors.items():
        assert_equal(batch[name], torch.from_numpy(tensor.numpy()[[6, 1, 2, 3]]))


@pytest.mark.parametrize("dumps", WRITERS)
def test_other_kinds_of_tensor(dumps):
    floats = torch.tensor([1.5, -3e38, float("inf"), 1e-40])
    loaded = pickles.load_noting(dumps([floats.bfloat16()[1:], torch.nn.Parameter(floats)]))
    assert_equal(loaded.value[0], floats.bfloat16()[1:].float())
    assert_equal(loaded.value[1], floats)
    assert ["float32" in note for note in loaded.notes] == [True]
    others = [floats.cfloat(), floats.to_sparse(), floats.to(torch.float8_e5m2), floats._neg_view()]
    assert all(isinstance(value, Unsupported) for value in pickles.load(dumps(others)))


def test_a_real_database(shared_data):
    path = shared_data / "lmdb/pickle-torch/data.lmdb"
    batch = tensordb.open(path).load()
    with lmdb.open(str(path), subdir=False, readonly=True, lock=False) as env, env.begin() as txn:
        for row in range(200):
            expected = pickle.loads(txn.get(b"%d" % row))
            assert batch.schema.names == tuple(expected)
            for name, value in expected.items():
                if torch.is_tensor(value):
                    assert_equal(batch[name][row], value)
                else:
                    assert batch[name][row] == value
