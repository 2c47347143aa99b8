"""Read every value through MindDataset: mind_scan.py BATCH_SIZE SOURCE WORKERS"""

import json
import sys

import mindspore.dataset as ds
import numpy as np

batch_size, source, workers = sys.argv[1:]
dataset = ds.MindDataset(source, shuffle=False, num_parallel_workers=int(workers))
if batched := int(batch_size) > 1:
    dataset = dataset.batch(int(batch_size))
rows, checksums = 0, {}
for item in dataset.create_dict_iterator(num_epochs=1, output_numpy=True):
    for name, values in item.items():
        words = values.ravel().view(np.uint32)
        checksums[name] = checksums.get(name, 0) ^ int(np.bitwise_xor.reduce(words))
    rows += len(values) if batched else 1
print(json.dumps({"rows": rows, "checksums": checksums}))
