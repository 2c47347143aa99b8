"""The outside view of a TensorProtos LMDB: generated protobuf classes and py-lmdb."""

import os
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from types import SimpleNamespace

import lmdb
import numpy as np

from tests.support import ROOT

FIELDS = {1: "float_data", 10: "int64_data", 13: "double_data"}
FORMAT_VERSIONS = [{}, {"lib_version": 1}] if lmdb.__version__ >= "3" else [{}]


@cache
def generated(name):
    protos = ROOT / "tests/fixtures/protos"
    with tempfile.TemporaryDirectory() as folder:
        protoc = [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{protos}",
            f"--python_out={folder}",
        ]
        subprocess.run([*protoc, f"{name}.proto"], check=True)
        return SimpleNamespace(**runpy.run_path(f"{folder}/{name}_pb2.py"))


def datum(shape=(), **fields):
    """A Datum as Caffe serialises it."""
    sizes = dict(zip(("channels", "height", "width"), shape, strict=False))
    return generated("caffe").Datum(**sizes, **fields).SerializeToString()


def record(*tensors, schema="classic"):
    message = generated(schema).TensorProtos()
    for fields in tensors:
        message.protos.add(**fields)
    return message.SerializeToString()


def put(path, items, **options):
    env = lmdb.open(os.fsencode(path), map_size=1 << 28, sync=False, **options)
    with env, env.begin(write=True) as txn:
        for key, value in items.items():
            txn.put(key if isinstance(key, bytes) else str(key).encode(), value)
    return path


def items(path):
    env = lmdb.open(str(path), readonly=True, lock=False, subdir=path.is_dir())
    with env, env.begin() as txn:
        return dict(txn.cursor())


def load(path):
    """What the classic loader gives: tensors 0 and 1 of every key, in cursor order."""
    rows = {}
    for key, value in items(path).items():
        tensors = generated("classic").TensorProtos.FromString(value).protos
        assert all(tensor.data_type in (1, 2, 6, 7, 8, 9, 13) for tensor in tensors[:2])
        rows[key] = [
            np.array(getattr(tensor, FIELDS.get(tensor.data_type, "int32_data"))).reshape(
                tensor.dims
            )
            for tensor in tensors[:2]
        ]
    return rows
