"""The classic TensorProtos writer, through Python lists: list_writer.py ARRAYS DB ROWS"""

import sys

import lmdb
import numpy as np
from tensor_pb2 import TensorProto, TensorProtos

arrays, output, rows = sys.argv[1:]
images, labels = np.load(f"{arrays}/image.npy", mmap_mode="r"), np.load(f"{arrays}/label.npy")
with lmdb.open(output, map_size=1 << 40) as env, env.begin(write=True) as transaction:
    for index in range(int(rows)):
        record = TensorProtos()
        image = record.protos.add(dims=images.shape[1:])
        if images.dtype == np.float32:
            image.data_type = TensorProto.FLOAT
            image.float_data.extend(images[index].ravel().tolist())
        else:
            image.data_type = TensorProto.UINT8
            image.int32_data.extend(images[index].ravel().tolist())
        record.protos.add(data_type=TensorProto.INT32, int32_data=[int(labels[index])])
        transaction.put(str(index).encode(), record.SerializeToString())
