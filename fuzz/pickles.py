"""Pickles as Python 2 and torch write them, made without either."""

import io
import pickle
import struct
import zipfile
from typing import NamedTuple

import numpy as np

_TORCH_MAGIC, _TORCH_VERSION = 0x1950A86A20F9469CFC6C, 1001


class Tensor(NamedTuple):
    """A view of a storage of float32."""

    storage: np.ndarray
    offset: int
    shape: tuple
    strides: tuple


class _Global(NamedTuple):
    module: str
    name: str


class _Storage(NamedTuple):
    elements: np.ndarray


class _Python2Pickler(pickle._Pickler):
    def save(self, value, save_persistent_id=True):
        if not isinstance(value, str | bytes):
            return super().save(value, save_persistent_id)
        data = value.encode() if isinstance(value, str) else value
        counted = pickle.BINSTRING + struct.pack("<i", len(data)) + data
        return self.write(counted if self.bin else b"S%b\n" % repr(data)[1:].encode())


class _TorchPickler(pickle._Pickler):
    """With a list for the `storages`, they are left out as `torch.save` leaves them out."""

    def __init__(self, file, storages=None):
        super().__init__(file, 2)
        self._storages = storages

    def save(self, value, save_persistent_id=True):
        if isinstance(value, _Global):
            self.write(f"c{value.module}\n{value.name}\n".encode())
        elif isinstance(value, Tensor):
            arguments = _Storage(value.storage), *value[1:], False, {}
            self._call(_Global("torch._utils", "_rebuild_tensor_v2"), *arguments)
        elif not isinstance(value, _Storage):
            super().save(value, save_persistent_id)
        elif self._storages is None:
            self._call(_Global("torch.storage", "_load_from_bytes"), saved_by_torch(value))
        else:
            kind, key = _Global("torch", "FloatStorage"), str(len(self._storages))
            self._storages.append(value.elements)
            self.save_pers(("storage", kind, key, "cpu", len(value.elements)))

    def _call(self, function, *arguments):
        self.save(function)
        self.save(arguments)
        self.write(pickle.REDUCE)


def _dumps(pickler, value, *arguments):
    file = io.BytesIO()
    pickler(file, *arguments).dump(value)
    return file.getvalue()


def python_2_dumps(value, protocol=2):
    return _dumps(_Python2Pickler, value, protocol)


def with_tensors(value):
    """What `pickle.dumps` would give if each `Tensor` were torch's."""
    return _dumps(_TorchPickler, value)


def saved_by_torch(value, zipped=False):
    storages = []
    data = _dumps(_TorchPickler, value, storages)
    keys = [str(key) for key in range(len(storages))]
    if not zipped:
        head = (pickle.dumps(item, 2) for item in (_TORCH_MAGIC, _TORCH_VERSION, {}))
        tail = (struct.pack("<q", len(storage)) + storage.tobytes() for storage in storages)
        return b"".join([*head, data, pickle.dumps(keys, 2), *tail])
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), data)
        for key, storage in zip(keys, storages, strict=True):
            archive.writestr(zipfile.ZipInfo(f"archive/data/{key}"), storage.tobytes())
    return file.getvalue()
