"""The checksums of all that a peer wrote, through its own reader: read_back.py DATASET PATH"""

import json
import pkgutil
import sys

from map_style import batch_reader, checksums

BATCH_SIZE = 1024

dataset, path = sys.argv[1:]
rows = pkgutil.resolve_name(dataset)(path)
indices = list(range(len(rows)))
spans = (indices[start : start + BATCH_SIZE] for start in indices[::BATCH_SIZE])
print(json.dumps({"rows": len(rows), "checksums": checksums(map(batch_reader(rows), spans))}))
