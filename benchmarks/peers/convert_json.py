"""JSON rows from .npy files and to .npz: convert_json.py FUNCTION SOURCE OUT"""

import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


def texts(arrays: str) -> Iterator[str]:
    tokens, labels = (np.load(f"{arrays}/{name}.npy") for name in ("input_ids", "label"))
    for row, label in zip(tokens, labels.tolist(), strict=True):
        yield json.dumps({"input_ids": row.tolist(), "label": label})


def save(values: Iterable[Any], output: str) -> None:
    tokens, labels = [], []
    for row in map(json.loads, values):
        tokens.append(np.array(row["input_ids"]))
        labels.append(row["label"])
    np.savez(output, input_ids=np.stack(tokens), label=labels)


def write_lines(arrays: str, output: str) -> None:
    with zstd.open(output, "wt") as file:
        file.writelines(f"{text}\n" for text in texts(arrays))


def read_lines(source: str, output: str) -> None:
    with zstd.open(source, "rt") as file:
        save(file, output)


def write_lmdb(arrays: str, output: str) -> None:
    import lmdb

    with lmdb.open(output, map_size=1 << 40) as env, env.begin(write=True) as transaction:
        for index, text in enumerate(texts(arrays)):
            transaction.put(b"%09d" % index, text.encode())


def read_lmdb(source: str, output: str) -> None:
    import lmdb

    with lmdb.open(source, readonly=True, lock=False) as env, env.begin() as transaction:
        save(transaction.cursor().iternext(keys=False), output)


globals()[sys.argv[1]](*sys.argv[2:])
