"""TFRecord from .npy files and to .npz: convert_tfrecord.py FUNCTION SOURCE OUT"""

import sys
from typing import Any, cast

import numpy as np

sys.modules["torch"] = cast(Any, None)  # The package would spend seconds on importing it.


def write_examples(arrays: str, output: str) -> None:
    from tfrecord import TFRecordWriter

    tokens, labels = (np.load(f"{arrays}/{name}.npy") for name in ("input_ids", "label"))
    writer = TFRecordWriter(output)
    for row, label in zip(tokens, labels.tolist(), strict=True):
        writer.write({"input_ids": (row.tolist(), "int"), "label": (label, "int")})
    writer.close()


def read_examples(source: str, output: str) -> None:
    from tfrecord import tfrecord_loader

    rows = list(tfrecord_loader(source, None, {"input_ids": "int", "label": "int"}))
    tokens = np.stack([row["input_ids"] for row in rows])
    np.savez(output, input_ids=tokens, label=np.concatenate([row["label"] for row in rows]))


globals()[sys.argv[1]](*sys.argv[2:])
