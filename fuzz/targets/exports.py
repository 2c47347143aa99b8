"""A `.bin` export: its manifest and side file, and the files that they describe."""

import tensordb
from fuzz.harness import Target, gather, lay_out, read_dataset, table
from tensordb.formats.bin.format import SIDE_FILE
from tensordb.formats.manifest import FILE_NAME

_DATA = ["label.npy", *(f"{column}/0000000.bin" for column in table())]
_BUCKET = "bucket_4"
_FILES = [FILE_NAME, SIDE_FILE, *_DATA]
_FILES += [f"{_BUCKET}/{name}" for name in _FILES]


def read_export(pieces, folder):
    lay_out(folder, _FILES, pieces)
    read_dataset(folder, format="bin")


def examples(folder):
    keyed = {"x": table(1)["x"], "key": ["0000000.png"]}
    padded = {"batch_size": 4, "last_batch": "pad", "npy": {"label": "label.npy"}}
    jobs = [
        (table(1), {"schema": "tokens=int32[-1]"}),
        (table(3), {"columns": ["x", "label"], **padded}),
        (keyed, {"columns": ["x"], "names": "{stem}.bin"}),
        (table(2), {"columns": ["tokens"], "steps": "bucket(tokens, [4], [2])"}),
    ]
    for job, (data, options) in enumerate(jobs):
        tensordb.write(data, folder / str(job), "bin", **options)
        yield gather(folder / str(job), _FILES)


TARGETS = [Target("export", read_export, examples)]
