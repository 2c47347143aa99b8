"""Arrow and Parquet from .npy files and to .npz: convert_arrow.py FUNCTION SOURCE OUT"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

PARTS = 8


def to_table(arrays: str) -> Any:
    columns = {}
    for path in sorted(Path(arrays).glob("*.npy")):
        values = np.load(path, mmap_mode="r")
        column = pa.array(values.reshape(-1))
        for size in values.shape[:0:-1]:
            column = pa.FixedSizeListArray.from_arrays(column, size)
        columns[path.stem] = column
    return pa.table(columns)


def save(table: Any, output: str) -> None:
    arrays = {}
    for name in table.column_names:
        column, shape = table[name].combine_chunks(), [len(table)]
        while pa.types.is_fixed_size_list(column.type):
            shape.append(column.type.list_size)
            column = column.flatten()
        arrays[name] = column.to_numpy(zero_copy_only=False).reshape(shape)
    np.savez(output, **arrays)


def write_file(arrays: str, output: str) -> None:
    table = to_table(arrays)
    with pa.ipc.new_file(output, table.schema) as writer:
        writer.write_table(table, max_chunksize=1000)


def read_file(source: str, output: str) -> None:
    save(pa.ipc.open_file(pa.memory_map(source)).read_all(), output)


def write_hugging_face(arrays: str, output: str) -> None:
    import datasets

    datasets.Dataset(to_table(arrays), fingerprint="0").save_to_disk(output, num_shards=PARTS)


def read_hugging_face(source: str, output: str) -> None:
    """Without `datasets`, which takes seconds to import."""
    files = json.loads(Path(source, "state.json").read_text())["_data_files"]
    streams = [pa.ipc.open_stream(pa.memory_map(f"{source}/{file['filename']}")) for file in files]
    save(pa.concat_tables(stream.read_all() for stream in streams), output)


def write_shards(arrays: str, output: str) -> None:
    import pyarrow.parquet as pq

    table, path = to_table(arrays), Path(output)
    step = -(-len(table) // PARTS)
    for number in range(PARTS):
        shard = path.with_stem(f"{path.stem}-{number:05d}-of-{PARTS:05d}")
        pq.write_table(table.slice(number * step, step), shard)


def read_shards(source: str, output: str) -> None:
    import pyarrow.parquet as pq

    save(pq.read_table(Path(source).parent), output)


def write_partitions(arrays: str, output: str) -> None:
    import pyarrow.parquet as pq

    pq.write_to_dataset(to_table(arrays), output, ["label"], basename_template="part-{i}.parquet")


def read_partitions(source: str, output: str) -> None:
    import pyarrow.parquet as pq

    save(pq.read_table(source), output)


globals()[sys.argv[1]](*sys.argv[2:])
