"""A source as PyTorch's ``DataLoader`` wants it. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from tensordb.core import frameworks
from tensordb.core.arrays import let_the_allocator_keep_memory
from tensordb.core.batch import pick_rows
from tensordb.core.extras import require
from tensordb.core.rows import Record, nest
from tensordb.formats.source import Source

_torch: Any = require("torch", extra="torch", purpose="to_torch()")
_collating: Any = import_module("torch.utils.data._utils.collate")
get_worker_info = _torch.utils.data.get_worker_info
_MOST_PIPED_BYTES = 1 << 20


class TorchDataset(_torch.utils.data.Dataset):  # type: ignore[misc]
    """Rows of tensors, which the default collate function stacks."""

    def __init__(self, source: Source, as_tuple: bool) -> None:
        self._source, self._as_tuple = source, as_tuple
        self._length = len(source)
        let_the_allocator_keep_memory()  # For the batches that arrive through the pipe.

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([int(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """``DataLoader`` fetches a batch through this, in one read."""
        let_the_allocator_keep_memory()
        names = self._source.schema.names
        batch = self._source.read(np.asarray(pick_rows(indices, self._length)), names)
        rows = zip(*frameworks.converted(batch, frameworks.as_torch), strict=True)
        if get_worker_info() is None:
            return list(rows) if self._as_tuple else [self._record(row) for row in rows]
        if self._as_tuple:
            return list(map(_WorkerTuple, rows))
        return [_WorkerRecord(self._record(row)) for row in rows]

    def _record(self, row: Sequence[Any]) -> Record:
        return nest(dict(zip(self._source.schema.names, row, strict=True)))


class _WorkerTuple(tuple[Any, ...]):
    """A row in a worker process. Its type leads the default collate function to `_collate`."""


class _WorkerRecord(Record):
    """As `_WorkerTuple`."""


class _PipedTensor(_torch.Tensor):  # type: ignore[misc]
    """A batch that leaves its worker through the pipe, and arrives as a plain tensor.

    Any other tensor travels in shared memory. Setting that up and passing its descriptor takes
    longer than reading a batch of small rows.
    """

    __torch_function__ = _torch._C._disabled_torch_function_impl


def _collate(rows: Sequence[Any], *, collate_fn_map: dict[Any, Any]) -> Any:
    def stack(tensors: Sequence[Any], **options: Any) -> Any:
        first = tensors[0]
        is_plain = type(first) is _torch.Tensor and first.layout is _torch.strided
        if is_plain and first.nbytes * len(tensors) <= _MOST_PIPED_BYTES:
            return _torch.stack(tensors).as_subclass(_PipedTensor)
        return collate_fn_map[_torch.Tensor](tensors, **options)

    plain = list(map(tuple if isinstance(rows[0], tuple) else Record, rows))
    return _collating.collate(plain, collate_fn_map={**collate_fn_map, _torch.Tensor: stack})


def _reduce(tensor: Any) -> tuple[Any, ...]:
    try:
        return _from_numpy, (tensor.numpy(),)
    except (TypeError, RuntimeError):  # A user's collate function made it one that NumPy lacks.
        return _unchanged, (tensor.detach().requires_grad_(tensor.requires_grad),)


def _from_numpy(array: Any) -> Any:
    return _torch.from_numpy(array)


def _unchanged(tensor: Any) -> Any:
    return tensor


# The documentation of `default_collate` offers this table for extending it.
_collating.default_collate_fn_map.update({_WorkerTuple: _collate, _WorkerRecord: _collate})
ForkingPickler.register(_PipedTensor, _reduce)
