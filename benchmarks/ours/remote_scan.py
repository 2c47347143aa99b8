"""Read every value of the dataset NAME in a remote FOLDER: remote_scan.py FOLDER NAME [COPY]

With COPY, s3fs first downloads the folder to there, and that copy is read.
"""

import json
import sys

import tensordb

folder, name, *copy = sys.argv[1:]
if copy:
    import s3fs

    s3fs.S3FileSystem().get(f"{folder}/", f"{copy[0]}/", recursive=True)
    [folder] = copy
rows = size = 0
for batch in tensordb.open(f"{folder}/{name}").batches(256):
    rows, size = rows + len(batch), size + batch.nbytes
print(json.dumps({"rows": rows, "bytes": size}))
