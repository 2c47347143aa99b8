"""What the MindRecord tests share: the fixtures, and driving the sink by hand."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

from tensordb.core.batch import Batch
from tensordb.core.schema import Column, Schema
from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.mindrecord.format import MindRecord
from tensordb.formats.sink import Checkpoint, OutputSpec, Stage
from tensordb.formats.source import ReadOptions
from tests.fixtures.mindrecord import make

FIXTURES = make.HERE
# The second is what Python makes of a folder name that is not UTF-8.
CLASSES = ("猫", "caf\udce9", 'a "b"\\', "🐕", *(f"类别 number {n}" for n in range(50_000)))


def labelled(dtype="int32", classes=CLASSES):
    columns = [Column("label", dtype, classes=classes), Column("x", "int64")]
    return Batch({"label": [1, 0, 1], "x": [5, 6, 7]}, Schema(columns))


def batch_of(fields, rows):
    """FileWriter's schema and rows as a batch, with the columns in MindRecord's order."""
    columns = (Column(name, f["type"], f.get("shape", ())) for name, f in sorted(fields.items()))
    return Batch.from_rows(rows, Schema(columns))


def open_source(path, **options):
    return MindRecord().open(Path(path), ReadOptions(own=options))


def load(path, **options):
    source = open_source(path, **options)
    if not len(source):
        return Batch.empty(source.schema)
    return source.read(np.arange(len(source)), source.schema.names)


def copied(name, folder):
    for path in FIXTURES.glob(f"{name}*"):
        shutil.copyfile(path, folder / path.name)
    return folder / name


def edit_header(path, **changes):
    with open(path, "r+b") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        text = json.dumps({**header, **changes}).encode()
        file.seek(0)
        file.write(len(text).to_bytes(8, "little") + text)
    return header


def sink_for(path, batch, shards=None):
    stage = Stage(path.parent / ".out", path.parent / ".scratch")
    stage.out.mkdir(parents=True, exist_ok=True)
    stage.scratch.mkdir(exist_ok=True)
    content = OutputSpec(batch.schema, len(batch), fingerprint="job")
    return MindRecord().sink(path, content, Sharding(shards=shards)), stage


def feed(sink, writer, batch, step):
    for start in range(0, len(batch), step):
        writer.write(sink.encode(batch[start : start + step]))


def write_parts(sink, stage, batch, step=1000, saved=None):
    receipts = []
    for part in sink.plan():
        writer = sink.open_part(stage, part, saved)
        feed(sink, writer, batch[part.start + writer.rows : part.stop], step)
        receipts.append(Checkpoint(part.stop - part.start, json.loads(json.dumps(writer.finish()))))
        writer.close()
    return receipts


def publish(sink, stage, receipts):
    names = sink.commit(stage, receipts)
    assert sorted(names) == sorted(path.name for path in stage.out.iterdir())
    for name in names:
        (stage.out / name).replace(sink.path.parent / name)
    stage.out.rmdir()
    shutil.rmtree(stage.scratch)
    return sink.path.parent / names[-1]


def write(path, batch, shards=None, step=1000):
    """Returns the first shard."""
    sink, stage = sink_for(path, batch, shards)
    return publish(sink, stage, write_parts(sink, stage, batch, step))


def add_hash(path, algorithm):
    """The trailer that FileWriter 2.3 appends after set_hash_mode(algorithm)."""
    digest = hashlib.new(algorithm, path.read_bytes()).digest()
    with open(path, "ab") as file:
        file.write(digest + len(digest).to_bytes(4, "big") + b"HASH")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}
