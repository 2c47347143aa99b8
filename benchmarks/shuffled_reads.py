"""Time a shuffled epoch from a fresh open: shuffled_reads.py DATASET PATH BATCH_SIZE SECONDS

A reader that needs more than SECONDS stops early, and the rest of its epoch is extrapolated.
"""

import json
import pkgutil
import sys
import time
from typing import Any

import numpy as np
from map_style import batch_reader, checksums

CHECKED_ROWS = 256
ROWS_PER_CLOCK_CHECK = 256


def main(dataset: str, path: str, batch_size: int, limit: float) -> None:
    def reader(rows: Any) -> Any:
        return rows.__getitem__ if batch_size == 1 else batch_reader(rows)

    def requests(indices: list[int]) -> list[Any]:
        if batch_size == 1:
            return indices
        return [indices[at : at + batch_size] for at in range(0, len(indices), batch_size)]

    # The check comes first and opens the dataset for itself, so that no late import is timed.
    open_rows = pkgutil.resolve_name(dataset)
    rows = open_rows(path)
    count = len(rows)
    order = np.random.default_rng(0).permutation(count).tolist()
    read, sample = reader(rows), requests(order[-CHECKED_ROWS:])
    facts = {
        "rows": count,
        "shapes": [np.shape(values) for values in read(sample[0])],
        "checksums": checksums(map(read, sample)),
    }
    del rows, read

    spans = [order[at : at + ROWS_PER_CLOCK_CHECK] for at in range(0, count, ROWS_PER_CLOCK_CHECK)]
    work = [(len(span), requests(span)) for span in spans]
    start = time.perf_counter()
    read = reader(open_rows(path))
    opened, done = time.perf_counter(), 0
    for size, span in work:
        for request in span:
            read(request)
        done += size
        if (reading := time.perf_counter() - opened) > limit:
            break
    print(json.dumps({"seconds": (opened - start) / count + reading / done, **facts}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
