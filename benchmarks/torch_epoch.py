"""Time a shuffled epoch through a DataLoader, from a fresh open: torch_epoch.py DATASET PATH"""

import json
import multiprocessing
import pkgutil
import sys
import time

import torch
from map_style import checksums
from torch.utils.data import DataLoader

CHECKED_BATCHES = 8

multiprocessing.set_start_method("fork")  # The classic dataset cannot be pickled.
dataset, path = sys.argv[1:]
open_rows = pkgutil.resolve_name(dataset)
open_rows(path)[0]  # No late import is timed.

start = time.perf_counter()
seeded = torch.Generator().manual_seed(0)
loader = DataLoader(open_rows(path), batch_size=32, shuffle=True, num_workers=2, generator=seeded)
rows, sample = 0, []
for batch in loader:
    rows += len(batch[0])
    if len(sample) < CHECKED_BATCHES:
        sample.append(batch)
seconds = (time.perf_counter() - start) / rows

shapes = [values.shape for values in sample[0]]
sums = checksums([values.numpy() for values in batch] for batch in sample)
print(json.dumps({"seconds": seconds, "rows": rows, "shapes": shapes, "checksums": sums}))
