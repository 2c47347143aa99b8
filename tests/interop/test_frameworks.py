import copy

import jax
import mindspore.dataset
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import collate

import tensordb
from tensordb import Batch, TensorDBError
from tests.examples import manual
from tests.support import ROOT, assert_same, tree

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")


@pytest.fixture
def dataset(tmp_path):
    tensordb.write(tensordb.sample("classic", 100), tmp_path / "db", "lmdb")
    return tensordb.open(tmp_path / "db")


def test_export_bin_equals_llnets_preprocessing(cli, tmp_path):
    source, columns = str(ROOT / "examples/llnet/val.mindrecords"), ["noise_darkened", "origin"]
    rows = mindspore.dataset.MindDataset(source, columns, shuffle=False).batch(1)
    expected = {
        f"{name}/{index:07d}.bin": row[name].tobytes()
        for index, row in enumerate(rows.create_dict_iterator(num_epochs=1, output_numpy=True))
        for name in columns
    }
    cli.ok("export-bin", source, "-c", ",".join(columns), "-o", tmp_path)
    assert {name: data for name, data in tree(tmp_path).items() if "/" in name} == expected


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_classic_loop_over_a_data_loader(dataset, method):
    expected = {row["image"].tobytes(): row["label"] for row in dataset}
    loader = DataLoader(
        dataset.to_torch(as_tuple=True),
        32,
        shuffle=True,
        num_workers=4,
        multiprocessing_context=method,
    )
    seen = {}
    for data in loader:
        img, label = data
        assert (img.dtype, img.shape[1:], label.dtype) == (torch.float32, (3, 64, 32), torch.int64)
        seen.update(zip((one.numpy().tobytes() for one in img), label.tolist(), strict=True))
    assert seen == expected
    assert list(seen) != list(expected)


def sort_and_pad(rows):
    rows.sort(key=lambda row: -len(row["ids"]))
    ids = torch.nn.utils.rnn.pad_sequence([row.pop("ids") for row in rows], batch_first=True)
    rest = default_collate(rows)
    rest["img"]["x"] += 1
    return ids, rest, rest["y"].bfloat16(), rest["w"].requires_grad_()


@pytest.mark.parametrize("width", [3, 100_000], ids=["through the pipe", "in shared memory"])
@pytest.mark.parametrize("how", ["tuples", "dicts", "a collate function"])
def test_workers_give_just_what_the_main_process_does(tmp_path, width, how):
    rng = np.random.default_rng(0)
    columns = {
        "img.x": rng.random((20, width), np.float32),
        "y": np.arange(20),
        "w": rng.random(20),
    }
    columns["name"] = list(map(str, range(20)))
    collate = sort_and_pad if how == "a collate function" else None
    if collate:
        columns["ids"] = [[7] * (row % 5 + 1) for row in range(20)]
    tensordb.write(columns, tmp_path / "db", "lmdb")
    rows = tensordb.open(tmp_path / "db").to_torch(as_tuple=how == "tuples")

    def described(value):
        if isinstance(value, torch.Tensor):
            value.detach().add_(0)  # It is writable.
            return type(value), value.dtype, value.requires_grad, value.tolist()
        if isinstance(value, dict):
            return type(value), {name: described(item) for name, item in value.items()}
        return value if isinstance(value, str) else (type(value), list(map(described, value)))

    alone, parallel = (list(DataLoader(rows, 8, num_workers=n, collate_fn=collate)) for n in (0, 2))
    assert described(parallel) == described(alone)


def halved_and_joined(rows):
    rows = tree_map_only(torch.Tensor, torch.Tensor.half, rows)
    joined = collate(rows, collate_fn_map={torch.Tensor: lambda tensors, **_: torch.cat(tensors)})
    return copy.deepcopy(joined), default_collate(rows)[0].t(), torch.eye(2).to_sparse()


def test_a_collate_function_sees_plain_rows_in_a_worker_and_may_return_any_tensor(tmp_path):
    tensordb.write({"x": np.ones((4, 3), np.float32)}, tmp_path / "db", "lmdb")
    rows = tensordb.open(tmp_path / "db").to_torch(as_tuple=True)
    [([joined], turned, sparse)] = DataLoader(rows, 4, num_workers=1, collate_fn=halved_and_joined)
    assert (joined.shape, joined.dtype) == ((12,), torch.float16)
    assert turned.stride() == (1, 3)
    assert sparse.to_dense().tolist() == [[1, 0], [0, 1]]


def test_only_small_tensors_leave_a_worker_through_its_pipe(tmp_path):
    tensordb.write({"x": np.ones((4, 3000), np.float32), "y": range(4)}, tmp_path / "db", "lmdb")
    [batch] = DataLoader(tensordb.open(tmp_path / "db").to_torch(), 4, num_workers=1)
    assert (batch["x"].is_shared(), batch["y"].is_shared()) == (True, False)


def test_a_data_loader_reads_a_batch_at_once(dataset, monkeypatch):
    reads, read = [], dataset.source.read
    monkeypatch.setattr(dataset.source, "read", lambda *args: reads.append(1) or read(*args))
    assert [len(batch["label"]) for batch in DataLoader(dataset.to_torch(), 64)] == [64, 36]
    assert len(reads) == 2


def test_a_model_learns_from_an_lmdb(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=300)
    points = (np.eye(3, 8)[labels] * 3 + rng.normal(size=(300, 8))).astype(np.float32)
    tensordb.write({"x": points, "y": labels}, tmp_path / "db", "lmdb")
    loader = DataLoader(tensordb.open(tmp_path / "db").to_torch(as_tuple=True), 32, shuffle=True)
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 3)
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(5):
        for x, y in loader:
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(model(x), y)
            loss.backward()
            optimiser.step()
            losses.append(loss.item())
    assert np.mean(losses[-5:]) < np.mean(losses[:5]) / 3


def test_framework_arrays_are_accepted_like_numpys(tmp_path):
    x = np.arange(6, dtype=np.float32).reshape(3, 2)
    expected = Batch({"t": x, "j": x.astype(np.int16)})
    given = {"t": torch.tensor(x, requires_grad=True), "j": jax.numpy.array(x, "int16")}
    assert_same(Batch(given), expected)
    rows = [{name: values[n] for name, values in given.items()} for n in range(3)]
    assert_same(Batch.from_rows(rows), expected)
    for name, data in (("columns", given), ("rows", iter(rows))):
        tensordb.write(data, tmp_path / name, "lmdb")
        assert_same(tensordb.open(tmp_path / name).load(), expected)
    expected["t"] = jax.numpy.ones((3, 2))
    expected[0]["j"] = torch.tensor([7, 8])
    assert (expected["t"].sum(), expected["j"][0].tolist()) == (6, [7, 8])
    with pytest.raises(TensorDBError, match="column 't'"):
        Batch({"t": torch.zeros(2, dtype=torch.bfloat16)})


def test_whole_batches_convert_without_a_copy_or_a_silent_narrowing():
    batch = Batch(
        {
            "img": {"x": np.ones((2, 3), np.float16)},
            "n": [1, 2],
            "v": [[1], [1, 2]],
            "s": ["a", "b"],
        }
    )
    tensors = batch.to_torch()
    assert np.shares_memory(tensors["img"]["x"].numpy(), batch["img.x"])
    assert (tensors["n"].dtype, tensors["v"][1].tolist(), tensors["s"]) == (
        torch.int64,
        [1, 2],
        ["a", "b"],
    )
    assert batch.to_numpy()["img"]["x"] is batch["img.x"]
    with pytest.raises(TensorDBError, match="narrow int64 to int32"):
        batch.to_jax()
    converted = batch.select(["img.x"]).to_jax()["img"]["x"]
    assert (isinstance(converted, jax.Array), converted.dtype) == (True, np.float16)


def test_to_mindspore(dataset):
    batches = dataset[:10].to_mindspore().batch(4)
    assert batches.get_dataset_size() == 3
    rows = list(batches.create_dict_iterator(num_epochs=1, output_numpy=True))
    joined = {name: np.concatenate([row[name] for row in rows]) for name in ("image", "label")}
    assert_same(Batch(joined), dataset[:10].load())


def test_the_dataset_that_the_manual_maintains_trains_a_model(here):
    page = "docs/maintain-a-dataset.md"
    text, names = manual.run(page, frameworks=True)
    assert text == (manual.ROOT / page).read_text()
    assert names["images"].shape[1:] == (3, 32, 32) and names["loss"].isfinite()


def test_the_training_page_runs_with_its_frameworks(here):
    torch.manual_seed(0)
    _, names = manual.run("docs/train-from-python.md", frameworks=True)
    assert (names["image"].shape[1:], names["label"].dtype) == ((3, 64, 64), torch.int32)
    assert names["loss"].item() < np.log(2)
