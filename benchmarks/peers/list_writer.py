"""The classic TensorProtos writer, through Python lists: list_writer.py ARRAYS DB ROWS"""

import sys
from pathlib import Path

import lmdb
import numpy as np
from tensor_pb2 import TensorProto, TensorProtos

arrays, output, rows = sys.argv[1:]
columns = [np.asarray(np.load(path, mmap_mode="r")) for path in sorted(Path(arrays).glob("*.npy"))]
with lmdb.open(output, map_size=1 << 40) as env, env.begin(write=True) as transaction:
    for index in range(int(rows)):
        record = TensorProtos()
        for column in columns:
            tensor, values = record.protos.add(dims=column.shape[1:]), column[index].ravel()
            if column.dtype == np.float32:
                tensor.data_type = TensorProto.FLOAT
                tensor.float_data.extend(values.tolist())
            else:
                is_bytes = column.dtype == np.uint8
                tensor.data_type = TensorProto.UINT8 if is_bytes else TensorProto.INT32
                tensor.int32_data.extend(values.tolist())
        transaction.put(str(index).encode(), record.SerializeToString())
