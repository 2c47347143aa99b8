"""Read distinct rows in a shuffled order, and time only that: shuffled_reads.py MODULE PATH READS

MODULE has a class `Rows`, a map-style dataset of (image, label) pairs.
"""

import importlib
import json
import sys
import time
import zlib

import numpy as np

module, path, reads = sys.argv[1:]
rows = importlib.import_module(module).Rows(path)
order = np.random.default_rng(0).permutation(len(rows))[: int(reads)].tolist()

start = time.perf_counter()
for index in order:
    rows[index]
seconds = (time.perf_counter() - start) / len(order)

checksum = 0
for index in order[:100]:
    image, label = rows[index]
    checksum = zlib.crc32(f"{image.dtype} {image.shape} {int(label)}".encode(), checksum)
    checksum = zlib.crc32(image.tobytes(), checksum)
print(json.dumps({"seconds": seconds, "rows": len(rows), "checksum": checksum}))
