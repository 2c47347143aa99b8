"""Read every value of each source as arrays: scan.py BATCH_SIZE SOURCE..."""

import json
import sys

import numpy as np

import tensordb

batch_size, *sources = sys.argv[1:]
for source in sources:
    dataset = tensordb.open(source)
    rows, checksums = 0, dict.fromkeys(dataset.schema.names, 0)
    for batch in dataset.batches(int(batch_size)):
        rows += len(batch)
        for name in checksums:
            words = np.asarray(batch[name]).ravel().view(np.uint32)
            checksums[name] ^= int(np.bitwise_xor.reduce(words))
print(json.dumps({"rows": rows, "checksums": checksums}))
