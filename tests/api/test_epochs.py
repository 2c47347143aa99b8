import gc
import json
import pickle
from itertools import islice

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Pipeline, TensorDBError, TensorDBWarning
from tests.support import assert_same

NOISE = "x |= noise(1)"
RANDOM_FILTER = [NOISE, "where(x > 0)"]
BUCKET = "bucket(ids, bounds=[2, 5, 9], batch_sizes=[4, 3, 2])"


@pytest.fixture(autouse=True)
def source(here):
    ids = [np.arange(n * n % 7 + n // 20, dtype=np.int32) for n in range(41)]
    tensordb.write({"x": np.zeros(41), "n": range(41), "ids": ids}, "db", "lmdb")


def rows_of(batches):
    return Batch.concat(list(batches))


def epoch_of(steps, number):
    return rows_of(Pipeline("db", steps, 8).epoch(number))


def is_positive(row):
    return row["x"] > 0


def unchanged(row):
    return {}


@pytest.mark.parametrize(
    "steps", [[NOISE], ["shuffle(buffer=9)", NOISE, "repeat(2)"], RANDOM_FILTER]
)
def test_a_dataset_draws_as_the_pipelines_epoch_does(steps):
    dataset = tensordb.open("db", steps=steps)
    for number in (2, 1, 0, 5, 6, 2):
        dataset.set_epoch(number)
        expected = epoch_of(steps, number)
        assert (len(dataset), dataset[-1]["x"]) == (len(expected), expected["x"][-1])
        assert_same(pickle.loads(pickle.dumps(dataset)).load(), expected)


VIEWS = {
    "slice": lambda dataset: dataset[3:30:2],
    "list": lambda dataset: dataset[[5, 1, 5]][["x"]],
    "steps": lambda dataset: dataset[1:].with_steps("x |= mul(2)", "where(x > 0)"),
    "sort": lambda dataset: dataset.map(unchanged).with_steps("sort(x)"),
    "map": lambda dataset: dataset.map(unchanged).shuffle(3)[:9],
    "filter": lambda dataset: dataset.filter(is_positive).shuffle(3).map(unchanged),
    "open": lambda dataset: tensordb.open(dataset[2:], ["x"], rows="4:", schema="x=float64[1]"),
}


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_the_epoch_reaches_through_views(make):
    tensordb.write(epoch_of([NOISE], 3), "third", "lmdb")
    expected = make(tensordb.open("third")).load()
    dataset = tensordb.open("db", steps=NOISE)
    own, follower, first = make(dataset), make(dataset), dataset.load()
    assert follower.load() != expected
    own.set_epoch(3)
    assert_same(own.load(), expected)
    assert_same(dataset.load(), first)
    pipeline = pickle.loads(pickle.dumps(Pipeline(follower, batch_size=4)))
    assert_same(rows_of(pipeline.epoch(3)), expected)
    gc.collect()
    dataset.set_epoch(3)
    for view in (follower, make(dataset)):
        assert_same(view.load(), expected)


def test_steps_that_are_added_later_follow_the_epoch():
    dataset = tensordb.open("db")
    before = dataset.map(unchanged).with_steps(NOISE).map(unchanged).with_steps(NOISE, "repeat(2)")
    dataset.set_epoch(4)
    for view in (before, dataset.with_steps(NOISE).with_steps(NOISE, "repeat(2)")):
        assert_same(view.load(), epoch_of([NOISE, NOISE, "repeat(2)"], 4))


def test_each_epoch_is_another_job_to_write():
    dataset = tensordb.open("db", steps=NOISE)
    tensordb.write(dataset, "out.lmdb")
    dataset.set_epoch(1)
    with pytest.raises(TensorDBError, match="another job"):
        tensordb.write(dataset, "out.lmdb", resume=True)


def test_row_numbers_that_lose_their_meaning_are_reported():
    view = tensordb.open("db", steps=RANDOM_FILTER)[:5]
    view.set_epoch(1)
    with pytest.raises(TensorDBError, match=r"picks by number among \d+ rows.*in epoch 1"):
        view[0]
    held_out = tensordb.open("db", steps='shuffle(buffer="all")')[:5]
    held_out.set_epoch(1)
    with pytest.warns(TensorDBWarning, match="holds other rows"):
        assert_same(held_out.load(), epoch_of('shuffle(buffer="all")', 1)[:5])


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(
    "steps",
    [[], ["where(n > 99)"], RANDOM_FILTER, ["unbatch(ids)", "repeat(2)"], [*RANDOM_FILTER, BUCKET]],
)
def test_the_length_is_the_number_of_batches(steps, drop_last):
    pipeline = Pipeline("db", steps, None if BUCKET in steps else 4, drop_last=drop_last)
    for number in range(3):
        pipeline.set_epoch(number)
        batches = list(pipeline.epoch(number))
        assert (len(pipeline), list(pipeline), bool(pipeline)) == (len(batches), batches, True)
        sizes = {2: 4, 5: 3, 9: 2} if BUCKET in steps else None
        full = [len(b) == (sizes[b["ids"].shape[1]] if sizes else 4) for b in batches]
        assert all(full) or not drop_last


def test_the_length_counts_skipped_rows_and_leaves_them_to_be_reported():
    pipeline = Pipeline("db", ["n *= 10", 'n |= cast("uint8")'], 5, on_error="skip")
    assert len(pipeline) == 6
    with pytest.warns(TensorDBWarning) as notes:
        assert len(list(pipeline)) == 6
    assert len(notes) == 15


def test_pipelines_without_a_length_work_as_iterables():
    from tqdm import tqdm

    endless = Pipeline("db", ["repeat()", "where(n > 3)"], 4)
    with pytest.raises(TypeError, match="never end"):
        len(endless)
    assert endless
    assert len(list(islice(tqdm(endless, disable=True), 30))) == 30
    with pytest.raises(ValueError, match="row 26"):
        list(Pipeline("db", ["n *= 10", 'n |= cast("uint8")', "where(n > 0)"]))


def test_drop_last_is_saved():
    text = Pipeline("db", batch_size=8, drop_last=True, columns="n").serialize()
    assert len(list(Pipeline.deserialize(text))) == 5
    assert tensordb.Job.from_text(text).with_output("out", "bin").run().files == 5


def ranks(count, remainder, before=(), after=(), **options):
    shards = (f'shard({rank}, {count}, remainder="{remainder}")' for rank in range(count))
    return [Pipeline("db", [*before, shard, *after], **options) for shard in shards]


@pytest.mark.filterwarnings("ignore:shard has 41 rows for 100 shares")
@pytest.mark.parametrize("count", [1, 2, 7, 41, 100])
def test_the_remainder_is_kept_dropped_or_repeated(count):
    rows = np.arange(41)
    padded = np.resize(rows, -(-41 // count) * count)
    for remainder, kept in (("keep", rows), ("drop", rows[: 41 - 41 % count]), ("repeat", padded)):
        for rank in {0, count // 2, count - 1}:
            share = tensordb.open("db", steps=f'shard({rank}, {count}, "{remainder}")')
            assert share["n"].tolist() == kept[rank::count].tolist()


def test_dropping_every_row_as_the_remainder_is_mentioned():
    with pytest.warns(TensorDBWarning, match="41 rows for 42 shares, so it drops every row"):
        assert list(Pipeline("db", 'shard(0, 42, "drop")')) == []


def test_the_source_of_a_dataset_can_be_assigned_as_in_version_1():
    dataset = tensordb.open("db", steps="slice(0, 5)")
    dataset.source = tensordb.open("db", rows="10:12").source
    assert (len(dataset), int(dataset[0]["n"])) == (2, 10)
    assert dataset.with_steps("n = n + 1")["n"].tolist() == [11, 12]


UNEVEN = {
    "filter before": (RANDOM_FILTER, []),
    "filter after": (["shuffle(buffer=50)"], ["where(n % 3 == 0 or n < 9)"]),
    "filter, then shuffle": (["where(n > 0)"], ["where(n % 3 > 0 or n < 9)", "shuffle(buffer=5)"]),
    "buckets": (["shuffle(buffer=50)"], [BUCKET]),
}


@pytest.mark.parametrize("remainder", ["drop", "repeat"])
@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize(("before", "after"), UNEVEN.values(), ids=UNEVEN)
def test_every_rank_gets_the_same_number_of_batches(before, after, drop_last, remainder):
    size = None if BUCKET in after else 2
    pipelines = ranks(3, remainder, before, after, batch_size=size, drop_last=drop_last, workers=0)
    for number in range(2):
        shares = [list(pipeline.epoch(number)) for pipeline in pipelines]
        for pipeline in pipelines:
            pipeline.set_epoch(number)
        assert len({*map(len, shares), *map(len, pipelines)}) == 1
        numbers = np.concatenate([batch["n"] for share in shares for batch in share]).tolist()
        everything = {n for b in Pipeline("db", [*before, *after]).epoch(number) for n in b["n"]}
        if remainder == "drop":
            assert numbers
            assert len(set(numbers) & everything) == len(numbers)
        elif not drop_last:
            assert set(numbers) == everything


@pytest.mark.parametrize("remainder", ["drop", "repeat"])
def test_an_evened_rank_resumes_after_any_batch(remainder):
    for pipeline in ranks(2, remainder, after=["where(n % 2 > 0 or n < 6)"], batch_size=2):
        iterator = iter(pipeline)
        states, batches = [iterator.state_dict()], []
        for batch in iterator:
            batches.append(batch)
            states.append(json.loads(json.dumps(iterator.state_dict())))
        assert len(batches) == {"drop": 2, "repeat": 11}[remainder]
        for given, state in enumerate(states):
            resumed = iter(pipeline)
            resumed.load_state_dict(state)
            assert list(resumed) == batches[given:]


@pytest.mark.filterwarnings("ignore:skipped", "ignore:dropped")
def test_datasets_skipped_rows_and_shards_of_shards_are_evened_too():
    def share(rank):
        return tensordb.open("db", steps=f'shard({rank}, 2, "drop")')

    assert [len(share(rank).filter("n % 2 > 0 or n < 6")) for rank in (0, 1)] == [3, 3]
    failing = ["n = n % 2 * n * 10", 'n |= cast("uint8")']
    assert [len(list(p)) for p in ranks(2, "drop", after=failing, on_error="skip")] == [13, 13]
    repeats = ["n = n % 2 * n", "unique(n)"]
    assert [len(list(p)) for p in ranks(2, "repeat", after=repeats)] == [21, 21]
    nested = (ranks(2, "drop", [f'shard({at}, 2, "drop")'], ["where(n < 6)"]) for at in (0, 1))
    assert {len(list(pipeline)) for pair in nested for pipeline in pair} == {1}
    with pytest.warns(TensorDBWarning, match="Put shard last"):
        share(0).filter(bool)
    with pytest.warns(TensorDBWarning, match="Put shard last"):
        Pipeline(share(0).map(unchanged), BUCKET)
    for remainder in ("drop", "repeat"):
        with pytest.raises(TensorDBError, match="leave one rank nothing"):
            list(ranks(2, remainder, after=["where(n == 3)"])[1])


SAME_ROWS = {
    "whole": lambda dataset: dataset[:],
    "columns": lambda dataset: dataset[["n", "ids"]],
    "shuffle": lambda dataset: dataset.shuffle(3)[::-1],
    "map": lambda dataset: dataset.map(unchanged),
    "filter": lambda dataset: dataset.filter(bool),
    "open": lambda dataset: tensordb.open(dataset, ["n", "ids"]),
    "skip": lambda dataset: tensordb.open(dataset, steps="shuffle(buffer=7)", on_error="skip"),
}


@pytest.mark.parametrize("make", SAME_ROWS.values(), ids=SAME_ROWS)
@pytest.mark.parametrize("before", [[], ['shuffle(buffer="all")'], ["unbatch(ids)"]])
@pytest.mark.parametrize("split", ["split(val, 0.3)", "split(val, 0.3, group=n)"])
def test_a_view_splits_as_its_dataset_does_in_every_epoch(make, before, split):
    expected = sorted(tensordb.open("db", steps=[*before, split], seed=5)["n"])
    view = make(tensordb.open("db", steps=before, seed=5))
    for number in (0, 1):
        view.set_epoch(number)
        for part in (view.with_steps(split), tensordb.open(view, steps=split)):
            assert sorted(part["n"]) == expected
        assert sorted(rows_of(Pipeline(view, split, 8))["n"]) == expected


def test_a_view_hides_no_repeated_or_changing_rows_from_split():
    for view in (tensordb.open("db", ["n"], steps="repeat(2)"), tensordb.open("db")[[1, 2, 1]]):
        with pytest.raises(TensorDBError, match="once each"):
            len(view.with_steps("split(val)"))
    part = tensordb.open("db", ["n"], steps=RANDOM_FILTER).with_steps("split(val)")
    part.set_epoch(1)
    with pytest.raises(TensorDBError, match="same rows in every epoch"):
        len(part)


@pytest.mark.parametrize("columns", [None, ["n"]])
def test_a_slice_step_on_a_changing_order_is_reported(columns):
    part = tensordb.open("db", columns, steps='shuffle(buffer="all")').with_steps("slice(0, 5)")
    part.set_epoch(1)
    with pytest.warns(TensorDBWarning, match="holds other rows"):
        assert part["n"].tolist() == epoch_of('shuffle(buffer="all")', 1)["n"][:5].tolist()


@pytest.mark.parametrize("step", [NOISE, "split(val, 0.3)"])
def test_write_keeps_seed_0_and_says_so(step):
    dataset = tensordb.open("db", seed=5)
    with pytest.warns(TensorDBWarning, match="not the dataset's 5"):
        tensordb.write(dataset, "default.lmdb", steps=step)
    tensordb.write(dataset, "given.lmdb", steps=step, seed=0)
    for path in ("default.lmdb", "given.lmdb"):
        assert_same(tensordb.open(path).load(), tensordb.open("db", steps=step).load())


def test_a_pipeline_follows_its_dataset():
    dataset = tensordb.open("db")
    pipeline = Pipeline(dataset[:][:], NOISE, 8)
    dataset.set_epoch(2)
    for each in (pipeline, Pipeline(dataset[:], NOISE, 8)):
        assert_same(rows_of(each), epoch_of(NOISE, 2))


def test_a_pipeline_says_once_that_its_draws_repeat():
    pipeline = Pipeline("db", NOISE, 8)
    first, resumed = list(pipeline), iter(pipeline)
    resumed.load_state_dict(pipeline.epoch(0).state_dict())
    assert list(resumed) == list(pipeline.epoch(0)) == first
    with pytest.warns(TensorDBWarning, match="same batches again"):
        assert list(pipeline) == first
    assert list(pipeline) == first


def test_a_state_fits_only_the_same_view():
    def iterators():
        rows = tensordb.open("db")
        views = rows, rows.shuffle(1), rows.shuffle(2), rows[:20], rows[20:40].map(unchanged)
        return [iter(Pipeline(view, batch_size=4)) for view in views]

    for at, saved in enumerate(iterators()):
        next(saved)
        others = iterators()
        resumed = others.pop(at)
        resumed.load_state_dict(saved.state_dict())
        assert next(resumed) == next(saved)
        for other in others:
            with pytest.raises(TensorDBError, match="not from this pipeline"):
                other.load_state_dict(saved.state_dict())
