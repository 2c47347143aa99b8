"""A dataset as PyTorch's ``DataLoader`` wants it. Importing this imports torch."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from tensordb.api.dataset import Dataset
from tensordb.api.epochs import HasEpoch
from tensordb.api.layers import in_epoch, random_steps
from tensordb.core import frameworks
from tensordb.core.arrays import Array, let_the_allocator_keep_memory
from tensordb.core.batch import pick_rows
from tensordb.core.errors import UsageError, notify
from tensordb.core.extras import require
from tensordb.core.rows import nest

_torch: Any = require("torch", extra="torch", purpose="to_torch()")
# Half of what a pipe holds. A worker would have to wait in the middle of a longer message, and if
# it were killed there, the main process would wait for the rest for ever.
_MOST_PIPED_BYTES = 32 << 10


class TorchDataset(HasEpoch, _torch.utils.data.Dataset):  # type: ignore[misc]
    """Rows of tensors, which the default collate function stacks."""

    _reaches_workers = True

    def __init__(
        self, dataset: Dataset, as_tuple: bool, transform: Callable[[Any], Any] | None
    ) -> None:
        if not (transform is None or callable(transform)):
            hint = "Give a function that takes a row, or give steps to with_steps"
            raise UsageError(f"transform={transform!r:.60} is not a function", hint=hint)
        self._source, self._length = dataset.source, len(dataset)
        self._as_tuple, self._transform = as_tuple, transform
        self._follow(dataset)
        self._shared = _SharedEpoch(self._epoch) if random_steps(self._source) else None
        self._has_changed_length = False

    def _move_to(self, epoch: int | None) -> None:
        if self._shared is None:
            return
        if self._shared.owner != os.getpid():  # Another rank's, which has its own workers.
            self._shared = _SharedEpoch(None)
        before = self._length
        self._read_in(epoch)  # Here, so that new workers need not count the rows again.
        self._shared.publish(epoch)
        if self._length != before and not self._has_changed_length:
            self._has_changed_length = True
            notify(
                f"random steps change the number of rows, from {before} to {self._length} in epoch "
                f"{epoch}. A Subset or a DistributedSampler keeps the number that it first saw, so "
                "make those anew in each epoch, or use a Pipeline"
            )

    def _read_in(self, epoch: int | None) -> None:
        source = in_epoch(self._source, epoch or 0)
        self._length, self._source, self._epoch = len(source), source, epoch

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([int(index)])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """``DataLoader`` fetches a batch through this, in one read."""
        let_the_allocator_keep_memory()
        if _torch.utils.data.get_worker_info() is not None:
            ForkingPickler.register(_torch.Tensor, _reduce_in_a_worker)
            if self._shared is not None and (epoch := self._shared.epoch) != self._epoch:
                self._read_in(epoch)
        names, numbers = self._source.schema.names, np.asarray(pick_rows(indices, self._length))
        if self._shared is not None and self._epoch is None:
            self._shared.watch(numbers, self._length)
        columns = frameworks.converted(self._source.read(numbers, names), frameworks.as_torch)
        rows: list[Any] = list(zip(*columns, strict=True))
        if not self._as_tuple:
            rows = [nest(dict(zip(names, row, strict=True))) for row in rows]
        return rows if self._transform is None else list(map(self._transform, rows))


class _SharedEpoch:
    """The epoch, in memory that workers share, and which rows were read while none was set."""

    _UNSET, _WATCHED_ROWS = -1, 1024

    def __init__(self, epoch: int | None) -> None:
        self.owner = os.getpid()
        # The epoch, whether the note was given, and how often each watched row was read.
        self._cells = _torch.zeros(2 + self._WATCHED_ROWS, dtype=_torch.int64, device="cpu")
        self._cells.share_memory_()
        self.publish(epoch)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._cells.share_memory_()  # Only multiprocessing's pickler keeps it shared.

    @property
    def epoch(self) -> int | None:
        epoch = int(self._cells.numpy()[0])
        return None if epoch == self._UNSET else epoch

    def publish(self, epoch: int | None) -> None:
        self._cells.numpy()[0] = self._UNSET if epoch is None else epoch

    def watch(self, rows: Array, length: int) -> None:
        """Give a note once a good part of the rows has been read, and most of those twice.

        A look at a few rows falls short of that, and so does one epoch drawn with replacement.
        """
        cells = self._cells.numpy()
        if cells[1]:
            return
        stride, reads = length // self._WATCHED_ROWS + 1, cells[2:]
        reads[rows[rows % stride == 0] // stride] += 1
        once, twice = np.count_nonzero(reads), np.count_nonzero(reads > 1)
        if once > max(length / stride / 8, 1) and twice >= 0.75 * once:
            cells[1] = True
            notify(
                "this dataset has random steps, and is being read again with the same draws. "
                "Call set_epoch(n) on it before each epoch, or set_epoch(0) once to keep them"
            )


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
