"""A source as PyTorch's ``DataLoader`` wants it. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from tensordb.core import frameworks
from tensordb.core.arrays import Array, let_the_allocator_keep_memory
from tensordb.core.batch import pick_rows
from tensordb.core.extras import require
from tensordb.core.rows import nest
from tensordb.formats.source import Source

_torch: Any = require("torch", extra="torch", purpose="to_torch()")
# Half of what a pipe holds. A worker would have to wait in the middle of a longer message, and if
# it were killed there, the main process would wait for the rest for ever.
_MOST_PIPED_BYTES = 32 << 10


class TorchDataset(_torch.utils.data.Dataset):  # type: ignore[misc]
    """Rows of tensors, which the default collate function stacks."""

    def __init__(self, source: Source, as_tuple: bool) -> None:
        self._source, self._as_tuple = source, as_tuple
        self._length = len(source)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([int(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """``DataLoader`` fetches a batch through this, in one read."""
        let_the_allocator_keep_memory()
        if _torch.utils.data.get_worker_info() is not None:
            ForkingPickler.register(_torch.Tensor, _reduce_in_a_worker)
        names = self._source.schema.names
        batch = self._source.read(np.asarray(pick_rows(indices, self._length)), names)
        rows = zip(*frameworks.converted(batch, frameworks.as_torch), strict=True)
        if self._as_tuple:
            return list(rows)
        return [nest(dict(zip(names, row, strict=True))) for row in rows]


def _reduce_in_a_worker(tensor: Any) -> Any:
    """Send a small tensor to the main process by value, and any other as PyTorch does.

    PyTorch passes a descriptor of shared memory over a new connection for each tensor, which takes
    longer than reading a batch of small rows.
    """
    with suppress(TypeError, RuntimeError):  # NumPy lacks some kinds, and has no gradients.
        if tensor.nbytes <= _MOST_PIPED_BYTES and tensor.is_contiguous():
            return _from_numpy, (tensor.numpy(),)
    return _torch.multiprocessing.reductions.reduce_tensor(tensor)


def _from_numpy(array: Array) -> Any:
    return _torch.from_numpy(array)
