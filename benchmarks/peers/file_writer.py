"""A folder of .npy columns as a MindRecord, by FileWriter: file_writer.py ARRAYS OUT"""

import sys
from pathlib import Path

import numpy as np
from mindspore.mindrecord import FileWriter

ROWS_A_CALL = 1000

arrays, output = sys.argv[1:]
columns = {path.stem: np.load(path) for path in sorted(Path(arrays).glob("*.npy"))}
schema = {
    name: {"type": values.dtype.name} | ({"shape": [-1]} if values.ndim > 1 else {})
    for name, values in columns.items()
}
writer = FileWriter(output, shard_num=1)
writer.add_schema(schema, "benchmark")
for start in range(0, len(next(iter(columns.values()))), ROWS_A_CALL):
    pieces = [values[start : start + ROWS_A_CALL] for values in columns.values()]
    cells = [piece if piece.ndim > 1 else piece.tolist() for piece in pieces]
    writer.write_raw_data(
        [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]
    )
writer.commit()
