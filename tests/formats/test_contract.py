"""What holds for every format, the example plugin included.

A new format adds a row to `WRITABLE`, or to `READ_ONLY` for files as other tools write them.
"""

import itertools
import json
import os
import pickle
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import tensordb
from tensordb import Batch, Column
from tensordb.codecs import pictures
from tensordb.core.schema import DTYPES, NUMERIC_DTYPES
from tensordb.formats.registry import file_formats
from tensordb.io import storage
from tests.evaluation.detections import write_coco
from tests.formats.dataset_samples import (
    blobs,
    example,
    framed,
    ints,
    write_cifar,
    write_mnist,
    write_voc,
)
from tests.formats.memory_storage import MemoryStorage
from tests.support import assert_same, random_batch, random_column, tree

# Random values include empty ones, and text with line breaks.
NOTES_OF_RANDOM_VALUES = pytest.mark.filterwarnings(
    "ignore:.* there are empty values in",
    "ignore:.* makes one cell of lines",
    "ignore:.*a tf.Example has no",
)
pytestmark = [NOTES_OF_RANDOM_VALUES, pytest.mark.usefixtures("example_plugin")]
ALL_SHAPES = ((), (3,), (2, 3), (-1,), (2, -1))
FIXED_SHAPES = ALL_SHAPES[:3]


@dataclass
class Holds:
    """What a format keeps exactly."""

    to: str
    dtypes: tuple = DTYPES
    shapes: tuple = ALL_SHAPES
    nulls: bool = False
    text: bool = False
    """Its dtypes have to be declared, and it has one NaN."""
    only: tuple = ()
    """The one schema that it keeps, if it is not general."""
    options: dict = field(default_factory=dict)
    suffix: str = ""
    """What a name must end in for the format to be detected."""


MINDRECORD_DTYPES = ("int32", "int64", "float32", "float64", "string", "bytes")
WRITABLE = {
    "lmdb": Holds("lmdb", nulls=True),
    "lmdb-compact-shards": Holds("lmdb", nulls=True, options={"compact": True, "shards": 3}),
    "bin": Holds("bin"),
    "mindrecord": Holds("mindrecord", MINDRECORD_DTYPES),
    "npz": Holds("npz", (*NUMERIC_DTYPES, "string"), FIXED_SHAPES),
    "npy": Holds("npy", only=("data=float32[2,3]",)),
    "parquet": Holds("parquet", nulls=True),
    "parquet-shards": Holds("parquet", nulls=True, options={"shards": 3}),
    "arrow": Holds("arrow", nulls=True),
    "feather-shards": Holds("arrow", nulls=True, options={"shards": 3}, suffix=".feather"),
    "hdf5": Holds("hdf5", DTYPES, FIXED_SHAPES),
    "hdf5-varying": Holds("hdf5", NUMERIC_DTYPES),
    "webdataset": Holds("webdataset", nulls=True),
    "tfrecord-shards": Holds("tfrecord", nulls=True, options={"shards": 3}),
    "csv": Holds("csv", nulls=True, text=True),
    "jsonl": Holds("jsonl", nulls=True, text=True),
    "results": Holds("results", NUMERIC_DTYPES),
    "images": Holds("images", only=("image=bytes",)),
    "fvecs": Holds("fvecs", only=("vector=float32[3]",), suffix=".fvecs"),
}
READ_ONLY = {
    "tfrecord": lambda folder: (folder / "data").write_bytes(
        framed(example(n=ints(n), v=ints(*range(n)), b=blobs(b"x")) for n in range(5))
    ),
    "pickle": lambda folder: (folder / "data.pkl").write_bytes(
        pickle.dumps({"x": np.arange(500.0).reshape(5, 100), "name": list("abcde")})
    ),
    "mnist": write_mnist,
    "json": lambda folder: (folder / "data").write_text(json.dumps([{"n": n} for n in range(5)])),
    "lines": lambda folder: (folder / "data.txt").write_text("a\nb c\n\nd\ne\n"),
    "coco": lambda folder: write_coco(0, 5, folder / "data.json", os.devnull),
    "voc": write_voc,
    "cifar": lambda folder: write_cifar(folder / "test_batch.bin"),
}


def batch_for(seed, rows, *formats):
    """Random rows that all these formats can hold."""
    rng = np.random.default_rng(seed)
    only = next((holds.only for holds in formats if holds.only), None)
    if only == ("image=bytes",):
        images = rng.integers(256, size=(rows, 4, 5, 3), dtype=np.uint8)
        return Batch({"image": [pictures.encode(image, "png") for image in images]}, only)
    dtypes = [dtype for dtype in DTYPES if all(dtype in holds.dtypes for holds in formats)]
    shapes = [shape for shape in ALL_SHAPES if all(shape in holds.shapes for holds in formats)]
    nulls = 0.3 * all(holds.nulls for holds in formats)
    columns = [random_column(rng, f"c{n}", dtypes, shapes, nulls) for n in range(4)]
    batch = random_batch(rng, list(map(Column.parse, only)) if only else columns, rows)
    for column in batch.schema:
        # MindRecord keeps a scalar as a double, which quiets a signalling NaN.
        one_nan = any(h.text or (h.to == "mindrecord" and not column.shape) for h in formats)
        if one_nan and column.dtype.startswith("float"):
            tamed = [
                v if v is None else np.where(v != v, np.nan, v).astype(v.dtype)
                for v in batch[column.name]
            ]
            batch[column.name] = tamed
    return batch


def through(holds, data, schema, path, **options):
    path = path.with_suffix(holds.suffix)
    tensordb.write(data, path, holds.to, **holds.options, **{"workers": 1, **options})
    declared = schema if holds.text else None
    format = holds.to if holds.text else None
    return tensordb.open(path, schema.names, schema=declared, format=format)


def test_every_format_has_a_row():
    assert {holds.to for holds in WRITABLE.values()} | set(READ_ONLY) == {
        f.name for f in file_formats()
    }


PAIRS = [
    (a, b)
    for a, b in itertools.permutations(WRITABLE, 2)
    if not (WRITABLE[a].only and WRITABLE[b].only)
    and {a, b} not in ({"images", "npz"}, {"images", "results"})
]


@pytest.mark.parametrize(("a", "b"), PAIRS)
def test_a_to_b_to_a_keeps_every_value_that_b_can_hold(a, b, tmp_path):
    first, second = WRITABLE[a], WRITABLE[b]
    for seed in range(2):
        data = batch = batch_for([seed, PAIRS.index((a, b))], 6, first, second)
        for hop, holds in enumerate((first, second, first)):
            data = through(holds, data, batch.schema, tmp_path / f"{seed}-{hop}" / "out")
        assert_same(data.load(), batch)


@pytest.mark.parametrize(
    "name", [name for name in WRITABLE if name not in ("images", "fvecs", "tfrecord-shards")]
)
def test_no_rows_keep_their_schema(name, tmp_path):
    batch = batch_for(0, 0, WRITABLE[name])
    assert_same(through(WRITABLE[name], batch, batch.schema, tmp_path / "out").load(), batch)


@pytest.mark.parametrize("name", WRITABLE)
def test_output_is_the_same_for_any_workers_and_is_replaced_only_when_asked(name, tmp_path):
    holds = WRITABLE[name]
    batch = batch_for(1, 300, holds)
    for workers in (1, 3):
        options = {"workers": workers, "steps": ["slice(0)"], "read_back": name != "images"}
        through(holds, batch, batch.schema, tmp_path / str(workers) / "out", **options)
    written = tree(tmp_path / "1")
    assert written == tree(tmp_path / "3")
    assert not any("partial" in path for path in written)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        through(holds, batch[:5], batch.schema, tmp_path / "1/out")
    assert tree(tmp_path / "1") == written
    replaced = through(holds, batch[:5], batch.schema, tmp_path / "1/out", overwrite=True)
    assert_same(replaced.load(), batch[:5])
    with pytest.raises(tensordb.TensorDBError, match="a source of this job"):
        through(holds, replaced, batch.schema, tmp_path / "1/out", overwrite=True)


@pytest.mark.parametrize("name", WRITABLE)
@pytest.mark.filterwarnings("ignore:ais_bench refuses inputs that the group")
def test_files_get_the_users_umask(name, tmp_path):
    batch, before = batch_for(1, 3, WRITABLE[name]), os.umask(0o002)
    try:
        through(WRITABLE[name], batch, batch.schema, tmp_path / "out")
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o666 for path in tmp_path.rglob("*")} == {0o664}


@pytest.fixture(params=[*WRITABLE, *READ_ONLY])
def stored(request, tmp_path):
    """A small dataset with its format's name."""
    name = request.param
    if name in READ_ONLY:
        (tmp_path / "data").mkdir()
        READ_ONLY[name](tmp_path / "data")
        if name in ("json", "lines", "coco", "pickle"):  # These are never looked for in a folder.
            [file] = (tmp_path / "data").iterdir()
            file = file.rename(tmp_path / f"data{file.suffix or '.json'}")
            (tmp_path / "data").rmdir()
            return name, file
        return name, tmp_path / "data"
    holds = WRITABLE[name]
    simple = Batch({"a": np.arange(7), "b": list("tuvwxyz") if name != "results" else np.ones(7)})
    path = tmp_path / ("data.csv" if name == "csv" else f"data{holds.suffix}")
    tensordb.write(
        batch_for(2, 7, holds) if holds.only else simple, path, holds.to, **holds.options
    )
    return holds.to, path


def test_any_rows_and_columns_can_be_read(stored):
    format, path = stored
    before = tree(Path(path).parent)
    dataset = tensordb.open(path)
    whole = dataset.load()
    assert dataset.format == format
    assert len(dataset) == len(whole) >= 3
    picks = [2, 0, 2, len(whole) - 1]
    assert_same(pickle.loads(pickle.dumps(dataset))[picks].load(), whole[picks])
    assert_same(Batch.from_rows([dataset[n] for n in picks], whole.schema), whole[picks])
    backwards = whole.schema.names[::-1]
    assert_same(tensordb.open(path, backwards, rows="1:").load(), whole[1:].select(backwards))
    assert len(dataset.source.read(np.array(picks), [])) == len(picks)
    assert tree(Path(path).parent) == before


def test_any_storage_can_supply_the_bytes(stored, tmp_path):
    """No reader may go to the disk itself, or an archive could not stand in for a folder."""
    format, path = stored
    expected = tensordb.open(path).load()
    nowhere = tmp_path.with_name(f"{tmp_path.name}-in-memory")
    with storage.mounted(nowhere, MemoryStorage(nowhere, tree(tmp_path))):
        dataset = tensordb.open(nowhere / path.name)
        assert dataset.format == format
        assert_same(dataset.load(), expected)
        assert tensordb.inspect(nowhere / "da[t]*").bytes == tensordb.inspect(path).bytes
        tensordb.write(nowhere / path.name, tmp_path / "copy_lmdb", read_back=True)
    assert not nowhere.exists()


def test_changing_what_was_read_does_not_change_the_source(stored):
    dataset = tensordb.open(stored[1])
    expected = pickle.loads(pickle.dumps(dataset[:2].load()))
    dataset.source.read(np.arange(2), dataset.schema.names)[0] = dataset[2]
    assert_same(dataset[:2].load(), expected)


def test_every_command_takes_every_source(stored, cli, tmp_path):
    format, path = stored
    rows = len(tensordb.open(path))
    described = json.loads(cli.ok("inspect", path, "--json").out)
    assert (described["format"], described["rows"]) == (format, rows)
    assert described["bytes"] > 0 < described["files"]
    assert len(cli.ok("dump", path, "--json").out.splitlines()) == rows
    assert json.loads(cli.ok("stats", path, "--json").out)["rows"] == rows
    for command in ("create", "export-bin"):
        cli.ok(command, path, "-o", tmp_path / command)
        cli.ok("diff", path, tmp_path / command)
        cli.ok("verify", tmp_path / command)
