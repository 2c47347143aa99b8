import copy
import json
import pickle
import socket
import subprocess
import sys
import warnings
from functools import partial

import datasets
import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    Subset,
    random_split,
)

import tensordb
from tensordb import Pipeline, TensorDBWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")

NOISE = "x |= noise(1)"


@pytest.fixture(autouse=True)
def source(here):
    ids = [np.arange(n % 5, dtype=np.int32) for n in range(40)]
    tensordb.write({"x": np.zeros(40), "n": range(40), "ids": ids}, "db", "lmdb")


def noisy(*more):
    return tensordb.open("db", ["x", "n"], steps=[NOISE, *more])


def draws(batches):
    return {n: x for b in batches for n, x in zip(b["n"].tolist(), b["x"].tolist(), strict=True)}


def expected_draws(epoch, *more):
    return draws(Pipeline("db", [NOISE, *more], 40).epoch(epoch))


@pytest.mark.parametrize("method", [None, "fork", "spawn"])
def test_persistent_workers_draw_as_the_pipelines_epoch_does(method):
    dataset = noisy()
    rows = dataset[4:].map(dict).shuffle().with_steps("n |= mul(1)").to_torch(transform=dict)
    train, _ = random_split(rows, [30, 6])
    workers = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": method}
    loader = DataLoader(train, 8, shuffle=True, **workers if method else {})
    for epoch, owner in ((0, rows), (1, rows), (5, dataset), (0, train.dataset)):
        owner.set_epoch(epoch)
        seen = draws(loader)
        assert len(seen) == 30
        assert seen.items() <= expected_draws(epoch).items()


def test_a_length_that_depends_on_the_epoch_is_followed_with_one_note():
    rows = noisy("where(x > 0)").to_torch()
    loader = DataLoader(rows, 8, shuffle=True, num_workers=2, persistent_workers=True)
    with pytest.warns(TensorDBWarning, match="change the number of rows") as notes:
        for epoch in range(4):
            rows.set_epoch(epoch)
            assert draws(loader) == expected_draws(epoch, "where(x > 0)")
    assert sum(note.category is TensorDBWarning for note in notes) == 1


def test_copies_and_forked_processes_have_their_own_epochs():
    rows = noisy().to_torch()
    rows.set_epoch(1)
    for other in (copy.deepcopy(rows), pickle.loads(pickle.dumps(rows))):
        loader = DataLoader(other, 8, num_workers=1, persistent_workers=True)
        assert draws(loader) == expected_draws(1)
        other.set_epoch(2)
        assert draws(loader) == expected_draws(2)
    rank = torch.multiprocessing.get_context("fork").Process(target=rows.set_epoch, args=[3])
    rank.start()
    rank.join(60)
    assert rank.exitcode == 0
    assert draws(DataLoader(rows, 8, num_workers=1)) == expected_draws(1)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_second_epoch_without_set_epoch_gets_one_note(workers, here):
    loader = DataLoader(Subset(noisy().to_torch(), range(30)), 5, shuffle=True, num_workers=workers)
    log = here / "notes.txt"
    with log.open("a", buffering=1) as file, warnings.catch_warnings():
        warnings.simplefilter("always", TensorDBWarning)
        warnings.showwarning = lambda message, *_: print(message, file=file)  # Workers inherit it.
        counts = [len(list(loader)) and log.read_text().count("Call set_epoch") for _ in range(3)]
    assert counts == [0, 1, 1]


def test_other_ways_of_reading_get_no_note():
    looked_at, drawn, fixed = (noisy().to_torch() for _ in range(3))
    plain = tensordb.open("db", ["x", "n"]).to_torch()
    assert looked_at[0] == looked_at[0]
    assert len(draws(DataLoader(looked_at, 8))) == 40
    sampler = RandomSampler(drawn, True, generator=torch.Generator().manual_seed(0))
    assert len(draws(DataLoader(drawn, 8, sampler=sampler))) < 40
    fixed.set_epoch(0)
    for rows in (fixed, plain):
        assert draws(DataLoader(rows, 8)) == draws(DataLoader(rows, 8))


def test_a_transform_gets_each_row_as_the_loader_would():
    rows = tensordb.open("db", ["n", "x"]).to_torch(as_tuple=True, transform=lambda r: r[0] * 2)
    assert torch.cat(list(DataLoader(rows, 16))).tolist() == list(range(0, 80, 2))
    assert rows[-1] == 78


@pytest.mark.parametrize("workers", [0, 1])
def test_collate_pads_as_pad_sequence_does(workers):
    dataset = tensordb.open("db", ["ids", "n"])
    sequences = [torch.from_numpy(ids) for ids in dataset["ids"]]
    collate = partial(tensordb.collate, pad=-1)
    dicts, tuples = (
        DataLoader(rows, 3, collate_fn=collate, num_workers=workers)
        for rows in (dataset.to_torch(), ConcatDataset([dataset.to_torch(as_tuple=True)]))
    )
    for batch, (ids, numbers, lengths) in zip(dicts, tuples, strict=True):
        own = [sequences[n] for n in numbers]
        for padded in (batch["ids"], ids):
            torch.testing.assert_close(padded, pad_sequence(own, True, -1))
        assert batch["ids_length"].tolist() == lengths.tolist() == list(map(len, own))


def test_collate_pads_the_fields_of_records():
    boxes = [[{"box": [1.0, 2.0]}, {"box": [3.0, 4.0]}], []]
    tensordb.write([{"name": "a", "objects": each} for each in boxes], "boxes.jsonl")
    [batch] = DataLoader(tensordb.open("boxes.jsonl").to_torch(), 2, collate_fn=tensordb.collate)
    assert batch["objects"]["box"].tolist() == [[[1, 2], [3, 4]], [[0, 0], [0, 0]]]
    assert (batch["objects"]["box_length"].tolist(), batch["name"]) == ([2, 0], ["a", "a"])


def test_map_and_filter_give_what_hugging_faces_do():
    columns = {"text": ["a b", "c", "", "d e f"], "label": [0, 1, 1, 0]}
    tensordb.write(columns, "texts.jsonl")

    def prepared(rows):
        return rows.map(
            lambda row, at: {"ids": list(row["text"].encode()), "label": row["label"] + at},
            with_indices=True,
            remove_columns=["text"],
        ).filter(lambda row: len(row["ids"]) != 1)

    ours = prepared(tensordb.open("texts.jsonl"))
    theirs = prepared(datasets.Dataset.from_dict(columns))
    assert {name: ours[name].tolist() for name in ours.columns} == theirs.to_dict()


@pytest.mark.parametrize("remainder", ["drop", "repeat"])
def test_shards_are_those_of_a_distributed_sampler(remainder):
    for rank in range(7):
        sampler = DistributedSampler(range(40), 7, rank, False, drop_last=remainder == "drop")
        share = tensordb.open("db", steps=f'shard({rank}, 7, "{remainder}")')
        assert share["n"].tolist() == list(sampler)


RANK = """
import datetime, json, sys
import torch, torch.distributed as dist
import tensordb

rank, port, timeout = int(sys.argv[1]), int(sys.argv[2]), datetime.timedelta(seconds=60)
store = dist.TCPStore("127.0.0.1", port, is_master=False, timeout=timeout)
dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timeout)
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=0.01)
counts = []
for remainder, after in json.loads(sys.argv[3]):
    steps = ['shuffle(buffer="all")', f'shard({rank}, 2, remainder="{remainder}")', *after]
    pipeline = tensordb.Pipeline("odd", steps, None if "bucket" in str(after) else 1)
    for epoch in range(2):
        pipeline.set_epoch(epoch)
        given = 0
        for batch in pipeline:
            optimiser.zero_grad()
            (model(batch.to_torch()["x"]) - 1).square().mean().backward()
            optimiser.step()
            given += 1
        counts.append([given, len(pipeline)])
print(json.dumps({"counts": counts, "weight": model.module.weight.item()}))
dist.destroy_process_group()
"""


def test_two_ranks_train_in_step(monkeypatch):
    ids = [np.arange(n % 7) for n in range(899)]
    x = np.random.default_rng(0).random((899, 1), np.float32)
    tensordb.write({"x": x, "n": range(899), "ids": ids}, "odd", "lmdb")
    assert [len(Pipeline("odd", f"shard({rank}, 2)")) for rank in (0, 1)] == [450, 449]
    afters = [[], ["where(n % 9 == 0)"], ["bucket(ids, bounds=[2, 6], batch_sizes=[16, 5])"]]
    cases = json.dumps([[how, after] for after in afters for how in ("drop", "repeat")])
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # Given no socket, the store would listen on every interface.
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1",
        port,
        is_master=True,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    commands = ([sys.executable, "-c", RANK, str(r), str(store.port), cases] for r in (0, 1))
    ranks = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    try:
        first, second = (json.loads(rank.communicate(timeout=240)[0]) for rank in ranks)
    finally:
        for rank in ranks:
            rank.kill()
            rank.communicate()
    assert first == second
    assert all(given == length > 0 for given, length in first["counts"])
    assert [given for given, _ in first["counts"][:4]] == [449, 449, 450, 450]


def test_persistent_workers_that_miss_the_epoch_are_reported():
    dataset = noisy()
    loader = DataLoader(dataset, batch_size=40, num_workers=1, persistent_workers=True)
    [first] = loader
    with pytest.warns(TensorDBWarning, match="does not reach worker processes"):
        dataset.set_epoch(1)
    assert torch.equal(next(iter(loader))["x"], first["x"])


def test_collate_measures_none_among_tensors():
    lengths = tensordb.collate([{"v": torch.ones(2)}, {"v": None}])["v_length"]
    assert torch.equal(lengths, torch.tensor([2, 0]))
