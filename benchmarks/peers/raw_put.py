"""The limit of `create`: the rows' bytes with no encoding or checksum: raw_put.py ARRAYS DB ROWS"""

import json
import sys

import lmdb
import numpy as np

TRANSACTION_BYTES = 4 << 20

arrays, output, rows = sys.argv[1:]
images = np.asarray(np.load(f"{arrays}/image.npy", mmap_mode="r"))[: int(rows)]
step = TRANSACTION_BYTES // images[0].nbytes
with lmdb.open(output, map_size=1 << 40, sync=False, lock=False) as env:
    for start in range(0, len(images), step):
        with env.begin(write=True) as transaction:
            for index, image in enumerate(images[start : start + step], start):
                transaction.put(b"%d" % index, image.data)
    env.sync(True)
    print(json.dumps({"rows": env.stat()["entries"]}))
