"""Rows as raw bytes in an ArrayRecord set up for random reads: record_rows.py ARRAYS OUT writes."""

import sys
from typing import Any

import numpy as np
from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

SHAPE = (3, 64, 32)
LABEL_BYTES = 8


class Rows:
    def __init__(self, path: str) -> None:
        self.reader = ArrayRecordReader(path, "readahead_buffer_size:0,max_parallelism:0")

    def __len__(self) -> int:
        return self.reader.num_records()

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        (record,) = self.reader.read([index])
        image = np.frombuffer(record, np.float32, offset=LABEL_BYTES).reshape(SHAPE)
        return image, int.from_bytes(record[:LABEL_BYTES], "little")


def write(arrays: str, output: str) -> None:
    images, labels = np.load(f"{arrays}/image.npy", mmap_mode="r"), np.load(f"{arrays}/label.npy")
    writer = ArrayRecordWriter(output, "group_size:1,uncompressed")
    for image, label in zip(images, labels.tolist(), strict=True):
        writer.write(label.to_bytes(LABEL_BYTES, "little") + image.tobytes())
    writer.close()


if __name__ == "__main__":
    write(*sys.argv[1:])
