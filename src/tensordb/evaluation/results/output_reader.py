"""Reading the result files of one of a model's outputs, row by row."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tensordb.codecs import raw
from tensordb.core.arrays import Array, Buffer, Indices, raw_bytes
from tensordb.core.bad_rows import map_rows, rename_rows
from tensordb.core.errors import RecordError
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column
from tensordb.core.text import pluralize
from tensordb.core.values import Values
from tensordb.core.wording import option
from tensordb.evaluation.results.contents import npy_array, text_array
from tensordb.evaluation.results.files import ResultFiles
from tensordb.evaluation.results.result_layout import (
    Layout,
    declare_hint,
    wrong_size,
)
from tensordb.formats.base.raw_files import unreadable
from tensordb.io import storage


class OutputReader:
    def __init__(self, files: ResultFiles, layout: Layout) -> None:
        self.files, self._inputs = files, files.inputs
        self.column, self._usual_size, self.is_npy, self.has_shape = layout

    def path_of(self, row: int) -> Path:
        return self.files.path(row // self._inputs.batch_size)

    def read(self, rows: Indices, shapes: Array | None = None) -> Values:
        """The results of `rows`. `shapes` has each row's shape, where only the truth tells it."""
        column, size = self.column, self._inputs.batch_size
        files, places = np.unique(rows // size, return_inverse=True)
        names = self.files.names(files)
        with storage.file_reader(self.files.folder) as read:
            try:
                contents = map_rows(partial(self._content, read), names, len)
            except RecordError as failure:
                rename_rows(failure, names, rows, places)
                raise
        if self.is_npy:
            arrays = list(map(self._array, names, contents))
            contents = [raw_bytes(array).data for array in arrays]
            if column.varies:
                shapes = self._stored_shapes(arrays)[places]
        if column.varies:
            return self._ragged([contents[at] for at in places.tolist()], rows, shapes)
        for at in np.flatnonzero(np.array(list(map(len, contents))) != self._usual_size):
            # Only the last batch may be short. It comes last here too, so no row is displaced.
            count = self._inputs.rows_in(int(files[at]))
            if len(contents[at]) != count * (column.nbytes or 0):
                wanted = count if self._inputs.padded is False else size
                error = self._wrong_size(len(contents[at]), wanted, column)
                raise error.at(self.files.folder / names[at])
        elements = raw.decode_elements(column.numpy, bytearray().join(contents))
        stacked: Array = elements.reshape(-1, *column.shape)[places * size + rows % size]
        return stacked

    def _ragged(self, contents: list[Buffer], rows: Indices, shapes: Array | None) -> Ragged:
        column = self.column
        sizes = np.array(list(map(len, contents)))
        are_told = shapes is not None and not self.is_npy
        if shapes is None:
            fixed = max(int(np.prod([size for size in column.shape if size != VARIES])), 1)
            lengths = sizes[:, None] // (fixed * column.numpy.itemsize)
            shapes = np.where(np.array(column.shape) == VARIES, lengths, column.shape)
        misfits = np.flatnonzero(shapes.prod(axis=1) * column.numpy.itemsize != sizes)
        if len(misfits):
            at = int(misfits[0])
            if are_told:
                error = self._wrong_size(int(sizes[at]), 1, column.replace(shape=shapes[at]))
            else:
                cause = f"its {sizes[at]:,} bytes do not make {column.layout}"
                error = RecordError(cause, hint=declare_hint())
            raise error.at(self.path_of(int(rows[at])))
        return Ragged(raw.decode_elements(column.numpy, bytearray().join(contents)), shapes)

    def _stored_shapes(self, arrays: Sequence[Array]) -> Array:
        """The arrays' own shapes, with leading axes joined or added to give the column's rank."""
        rank = len(self.column.shape)
        padded = ((1,) * rank + array.shape for array in arrays)
        cuts = ((shape, len(shape) - rank + 1) for shape in padded)
        return np.array([(np.prod(shape[:cut]), *shape[cut:]) for shape, cut in cuts])

    def _content(self, read: storage.ReadFile, name: str) -> Buffer:
        try:
            if self.files.is_text:
                return raw_bytes(text_array(self.files.folder / name, self.column.dtype)).data
            # Knowing the size spares two system calls.
            content = None if self.is_npy else read(name, self._usual_size)
            return content or read(name, None) or b""
        except FileNotFoundError:
            raise RecordError(
                "this result is missing",
                place=self.files.folder / name,
                hint=f"Run the model on its input again, check {option('-b')}, "
                f"or leave rows out with {option('--rows')}",
                kind="environment",
            ) from None
        except OSError as error:
            raise unreadable(self.files.folder / name, error) from error

    def _array(self, name: str, content: Buffer) -> Array:
        array = npy_array(self.files.folder / name, content)
        if array.dtype.name != self.column.dtype:
            raise RecordError(
                f"it holds {array.dtype}, and the results are {self.column.dtype}",
                place=self.files.folder / name,
                hint=f"Correct {option('--schema')}, or run the model on its input again",
                kind="usage",
            )
        return array

    def _wrong_size(self, size: int, rows: int, column: Column) -> RecordError:
        if not self.files.is_text:
            return wrong_size(size, rows, column)
        found, wanted = size // column.numpy.itemsize, rows * math.prod(column.shape)
        cause = f"it has {pluralize(found, 'number')} where the others have {wanted:,}"
        return RecordError(cause, hint="Run the model on its input again")
