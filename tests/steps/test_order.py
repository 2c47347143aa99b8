from collections import Counter
from itertools import islice

import numpy as np
import pytest

import tensordb
from tensordb import Pipeline, TensorDBError

ROWS = 100


@pytest.fixture(autouse=True)
def sources(here):
    ids = np.arange(ROWS)
    np.savez("a.npz", id=ids, label=np.minimum(ids % 10, 2))
    np.savez("b.npz", id=ids + 1000, label=ids * 0)


def ids(*steps, sources="a.npz", epoch=0, **options):
    batches = Pipeline(sources, steps, 7, **options).epoch(epoch)
    return [int(n) for batch in batches for n in batch["id"]]


def test_order_is_sequential_unless_asked():
    assert ids() == list(range(ROWS))


@pytest.mark.parametrize("buffer", ["2", "7", "64", "1000", '"all"'])
def test_a_shuffle_has_every_row_once_in_an_order_that_seed_and_epoch_fix(buffer):
    step = f"shuffle(buffer={buffer})"
    orders = [ids(step, seed=seed, epoch=epoch) for seed in (0, 1) for epoch in (0, 1)]
    assert all(sorted(order) == list(range(ROWS)) for order in orders)
    assert len({tuple(order) for order in [*orders, range(ROWS)]}) == 5
    assert ids(step, workers=3) == ids(step, workers=0) == orders[0]
    assert ids(step, "repeat(2)") == orders[0] + orders[1]
    if buffer.isdigit():
        assert max(abs(at - row) for at, row in enumerate(orders[0])) < int(buffer)


def test_the_random_orders_are_pinned():
    assert ids('shuffle(buffer="all")')[:6] == [12, 34, 39, 85, 90, 0]
    assert ids('split("val", fraction=0.05)') == [13, 16, 35, 41, 48]
    assert ids("mix(weights=[1, 1])", sources=["a.npz", "b.npz"])[:6] == [0, 1000, 1, 2, 1001, 1002]


def test_a_full_shuffle_favours_no_place():
    pipeline = Pipeline("a.npz", ['shuffle(buffer="all")'], 4, workers=0, rows="0:4")
    orders = Counter(tuple(next(pipeline.epoch(n))["id"].tolist()) for n in range(240))
    places = Counter((at, row) for order in orders.elements() for at, row in enumerate(order))
    assert len(places) == 16
    assert 35 < min(places.values()) <= max(places.values()) < 85


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        (["shuffle()"], "buffer must be set"),
        (["shard(2, 2)"], "no shard 2 of 2"),
        (["mix(weights=[1, 2])"], "one weight per source"),
        (['split("val", fraction=2)'], "2 is not a fraction"),
        (["repeat()", 'shuffle(buffer="all")'], "never end"),
    ],
)
def test_mistakes(steps, cause):
    with pytest.raises(TensorDBError, match=cause):
        Pipeline("a.npz", steps)


def test_slices_and_shards_agree_with_a_list():
    rng = np.random.default_rng(0)
    kept = [n for n in range(ROWS) if n % 10 >= 2]
    for _ in range(25):
        start, stop, step = *rng.integers(-90, 90, 2).tolist(), int(rng.choice([1, 3, -2]))
        assert ids("where(label == 2)", f"slice({start}, {stop}, {step})") == kept[start:stop:step]
    assert [ids(f"shard({rank}, 3)") for rank in range(3)] == [
        list(range(r, ROWS, 3)) for r in range(3)
    ]


def test_an_endless_repeat_is_for_iteration_only(cli):
    steps = ["shuffle(buffer=10)", "repeat()", "shard(1, 3)"]
    endless = [
        n for batch in islice(Pipeline("a.npz", steps, 10), 20) for n in batch["id"].tolist()
    ]
    assert endless == ids("shuffle(buffer=10)", "repeat(6)")[1::3]
    assert ids("repeat()", "slice(98, 102)") == [98, 99, 0, 1]
    assert "never end" in cli.fails("create", "a.npz", "-s", "repeat()", "-o", "db")


@pytest.mark.parametrize("before", [(), ('shuffle(buffer="all")',)])
def test_a_split_is_disjoint_complete_stratified_and_the_same_in_every_epoch(before):
    train, val = (f'split("{part}", fraction=0.2, by="label")' for part in ("train", "val"))
    held = ids(*before, val)
    assert sorted(held + ids(*before, train, epoch=3)) == list(range(ROWS))
    assert Counter(min(n % 10, 2) for n in held) == {0: 2, 1: 2, 2: 16}
    assert sorted(held) != sorted(ids(*before, val, seed=1))


def test_mix_follows_its_weights_and_loses_nothing():
    steps = ["mix(weights=[3, 1])", "source_id()"]
    [batch] = Pipeline(["a.npz", "b*.npz"], steps, 1000)
    assert batch["source_id"].dtype == np.int32
    assert batch["source_id"].tolist() == (batch["id"] >= 1000).tolist()
    assert batch["id"][batch["source_id"] == 1].tolist() == list(range(1000, 1100))
    assert 12 < batch["source_id"][:100].sum() < 38
    cut = ids('mix(weights=[3, 1], until="first")', sources=["a.npz", "b.npz"])
    assert cut == batch["id"].tolist()[: len(cut)]
    assert cut[-1] == 99


def test_rows_that_a_step_multiplies_can_be_shuffled():
    np.savez("packed.npz", id=np.arange(600).reshape(20, 30))
    order = ids("unbatch", 'shuffle(buffer="all")', sources="packed.npz")
    assert sorted(order) == list(range(600)) != order
    dataset = tensordb.open("packed.npz", steps=["unbatch"])
    assert (len(dataset), dataset[-1]["id"], dataset[31]["id"]) == (600, 599, 31)


@pytest.mark.parametrize("before", [["repeat(2)"], ['shuffle(buffer="all")', "shard(0, 2)"]])
def test_a_split_whose_sides_could_overlap_is_refused(before):
    with pytest.raises(TensorDBError, match="same rows in every epoch"):
        ids(*before, 'split("val")', epoch=1)
