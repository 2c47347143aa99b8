"""The classic TensorProtos loader: a transaction a row, and the generated classes."""

from typing import Any

import lmdb
import numpy as np
from tensor_pb2 import TensorProto, TensorProtos


class Rows:
    def __init__(self, path: str) -> None:
        self.env = lmdb.open(path, readonly=True, lock=False, readahead=False, meminit=False)

    def __len__(self) -> int:
        return self.env.stat()["entries"]

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        with self.env.begin() as transaction:
            image, label = TensorProtos.FromString(transaction.get(str(index).encode())).protos
        if image.data_type == TensorProto.FLOAT:
            values = np.array(image.float_data, np.float32)
        elif image.data_type == TensorProto.INT32:
            values = np.array(image.int32_data, np.int32)
        else:
            values = np.array(image.int32_data, np.uint8)
        return values.reshape(image.dims), label.int32_data[0]


class PatchRows(Rows):
    """LLNet's rows: a label and two flat patches."""

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        with self.env.begin() as transaction:
            record = TensorProtos.FromString(transaction.get(str(index).encode()))
        label, dark, origin = record.protos
        return (
            label.int32_data[0],
            np.array(dark.float_data, np.float32),
            np.array(origin.float_data, np.float32),
        )
