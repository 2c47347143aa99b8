"""A source as PyTorch's ``DataLoader`` wants it. Importing this imports torch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensordb.core import frameworks
from tensordb.core.arrays import let_the_allocator_keep_memory
from tensordb.core.batch import pick_rows
from tensordb.core.extras import require
from tensordb.core.rows import nest
from tensordb.formats.source import Source

_Dataset: Any = require("torch.utils.data", extra="torch", purpose="to_torch()").Dataset


class TorchDataset(_Dataset):  # type: ignore[misc]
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
        names = self._source.schema.names
        batch = self._source.read(np.asarray(pick_rows(indices, self._length)), names)
        rows = zip(*frameworks.converted(batch, frameworks.as_torch), strict=True)
        if self._as_tuple:
            return list(rows)
        return [nest(dict(zip(names, row, strict=True))) for row in rows]
