"""A source as a MindSpore dataset."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.errors import SchemaError
from tensordb.core.extras import require
from tensordb.formats.source import Source


def to_mindspore(source: Source, options: Mapping[str, Any]) -> Any:
    datasets = require("mindspore.dataset", extra="mindspore", purpose="to_mindspore()")
    for column in source.schema:
        if column.optional or column.fields is not None:
            raise SchemaError(
                f"a MindSpore dataset cannot hold {column.layout}",
                place=column.place,
                hint="Leave it out with columns=[…]",
            )
    names = list(source.schema.names)
    return datasets.GeneratorDataset(_Rows(source), names, **{"shuffle": False, **options})


class _Rows:
    def __init__(self, source: Source) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[Array, ...]:
        schema = self._source.schema
        row = self._source.read_row(range(len(self))[index], schema.names)
        return tuple(_as_array(row[name]) for name in schema.names)


def _as_array(value: Any) -> Array:
    """Bytes become uint8, which ``vision.Decode`` takes and which keeps trailing zeros."""
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    array = np.asarray(value)
    return np.array(array.tolist()) if array.dtype == object else array
