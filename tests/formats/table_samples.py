"""Seeded batches with every kind of column, for the table formats."""

import numpy as np

from tensordb.core.arrays import objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError
from tensordb.core.schema import DTYPES, Column, Schema
from tensordb.formats.sink import OutputSpec, Stage

AWKWARD_TEXT = [
    *("", " ", "007", "7", "-7", "1.5", "1,5", "1e5", "NaN", "-Infinity", "true", "NA", "\\N"),
    *("=1+1", "'=1", "''@a", "'", "+a", " =a", "\tx", "\r", "a\r\nb", "a\n\n", '"', '""a', 'a"b'),
    *(
        "[1,2]",
        "'[]",
        "[a",
        "a,b;c|d",
        "#a",
        "sep=;",
        "\ufeffa",
        "é猫\u2028",
        "a\0",
        "\x1a",
        "word",
    ),
]


def random_column(rng, name, depth=0):
    optional = bool(rng.random() < 0.3)
    if depth < 2 and rng.random() < 0.15:
        fields = Schema(random_column(rng, inner, depth + 1) for inner in ("a", "b.c"))
        return Column(name, "records", (), optional, fields)
    dtype = str(rng.choice([*DTYPES, "string", "string"]))
    shape = rng.choice([-1, -1, 1, 2, 3], rng.choice([0, 0, 0, 1, 2, 3]))
    return Column(name, dtype, tuple(shape), optional)


def random_value(rng, column, as_text):
    if column.optional and rng.random() < 0.4:
        return None
    if column.fields is not None:
        return random_rows(rng, column.fields, rng.integers(3), as_text)
    # Text formats spell every NaN alike, and cannot show the axes behind an empty one.
    least = int(as_text and len(column.shape) > 1)
    shape = [rng.integers(least, 3) if size < 0 else size for size in column.shape]
    count = int(np.prod(shape))
    if column.dtype == "string":
        flat = objects(AWKWARD_TEXT[at] for at in rng.integers(len(AWKWARD_TEXT), size=count))
    elif column.dtype == "bytes":
        flat = objects(rng.bytes(rng.integers(4)) for _ in range(count))
    elif column.dtype == "bool":
        flat = rng.random(count) < 0.5
    else:
        flat = np.frombuffer(rng.bytes(count * column.numpy.itemsize), column.numpy).copy()
        if flat.dtype.kind == "f" and count:
            flat[0] = rng.choice([np.nan, np.inf, -np.inf, -0.0]) if rng.random() < 0.3 else flat[0]
            flat[np.isnan(flat) & as_text] = np.nan
    return flat.reshape(shape)[()]


def random_rows(rng, schema, count, as_text):
    rows = [{c.name: random_value(rng, c, as_text) for c in schema} for _ in range(count)]
    return Batch.from_rows(rows, schema)


def random_batch(seed, as_text=False):
    rng = np.random.default_rng(seed)
    names = ["x", "img.data", "=a b", "7"][: rng.integers(1, 5)]
    schema = Schema(random_column(rng, name) for name in names)
    return random_rows(rng, schema, rng.choice([0, 1, 2, 9]), as_text)


def written_in_pieces(sink_class, path, batch, size):
    """The bytes of a file whose writer was given `size` rows at a time."""
    sink = sink_class(path, OutputSpec(batch.schema, len(batch)))
    writer = sink.open_part(Stage(path.parent, path.parent), sink.plan()[0], None)
    for start in range(0, len(batch), size):
        writer.write(sink.encode(batch[start : start + size]))
    writer.finish()
    writer.close()
    return path.read_bytes()


def rows_or_errors(dataset):
    """Each row as a list of its values, or the message that stands for it."""
    results = []
    for row in range(len(dataset.source)):
        try:
            results.append(list(dataset.source.read_row(row, dataset.schema.names).values()))
        except RecordError as error:
            results.append(str(error))
    return results
