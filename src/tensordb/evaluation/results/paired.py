"""A source with a model's results beside its own columns."""

from __future__ import annotations

import io
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tensordb.codecs import npy, raw
from tensordb.core.arrays import Array, Buffer, Indices, raw_bytes
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, RecordError, SchemaError, located
from tensordb.core.location import Location
from tensordb.core.ragged import Ragged
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.values import Values
from tensordb.core.wording import option
from tensordb.evaluation.results.files import InputFiles, ResultOptions, find_results
from tensordb.evaluation.results.result_layout import (
    RESULT,
    Template,
    declare_hint,
    result_layout,
    wrong_size,
)
from tensordb.formats.base.raw_files import unreadable
from tensordb.formats.source import Source, View
from tensordb.io import storage

TRUTH = "truth"


class Paired(View):
    """The columns of `source`, hidden ones too, with `result`, and `column` again as `truth`.

    Results of the same size as `column` take its shape.
    """

    def __init__(
        self,
        source: Source,
        column: str | None,
        folder: Path,
        options: ResultOptions,
        declared: Column | None = None,
    ) -> None:
        super().__init__(source)
        if not len(source):
            raise SchemaError("it has no rows", place=source.path, hint="Check the path")
        self._origins = {name: name for name in (*source.schema.names, *source.hidden.names)}
        self.schema, self.hidden = Schema([*source.schema, *source.hidden]), Schema()
        template = None
        if column is not None:
            with located(source.path):
                truth = source.schema[column]
            template = Template(truth, np.shape(source.read_row(0, [column])[column]))
            self._origins[TRUTH] = column
            self.schema = self.schema.with_column(truth.replace(name=TRUTH))
        self.declared, self.as_declared = declared, options.as_declared
        self._inputs = InputFiles(source, options, column or RESULT)
        self.results = find_results(folder, self._inputs)
        layout = result_layout(self.results, declared, template)
        self._result, self._usual_size, self.holds_npy = layout
        self.schema = self.schema.with_column(self._result)
        self.shape_is_known = self.holds_npy or bool(declared and declared.shape)
        # Only the truth can then say how a file's elements are arranged.
        self._shaped_by_truth = (
            self._result.shape.count(VARIES) > 1
            and not self.holds_npy
            and template is not None
            and (template.column.shape, template.column.optional) == (self._result.shape, False)
        )

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        others = [name for name in columns if name != RESULT]
        if self._shaped_by_truth and RESULT in columns:
            others.append(TRUTH)
        batch = self.inner[0].read(rows, list(dict.fromkeys(self._origins[n] for n in others)))
        values = {name: batch.columns[self._origins[name]] for name in others}
        if RESULT in columns:
            shapes = values[TRUTH].shapes if self._shaped_by_truth else None
            values[RESULT] = self._read_results(rows, shapes)
        return batch.recast(self.schema.select(columns), {name: values[name] for name in columns})

    def files(self) -> Iterator[Path]:
        yield from super().files()
        yield from self.results.paths()

    def locate(self, row: int) -> Location:
        return Location.of(self.result_path(row), row=row)

    def result_path(self, row: int) -> Path:
        return self.results.path(row // self._inputs.batch_size)

    def layout_after(self, stepped: Schema) -> Column | None:
        """A better guess at the result, where it took the truth's shape and steps changed that."""
        result, truth = self._result, stepped[TRUTH]
        borrowed = len(result.shape) > 1 and result.shape == self.schema[TRUTH].shape
        changed = stepped[RESULT].shape == result.shape != truth.shape
        if self.shape_is_known or not (borrowed and changed):
            return None
        if result.varies:
            return result.replace(shape=(VARIES,))  # Metrics give a flat side the other's shape.
        better = result.replace(shape=truth.shape)
        return better if better.nbytes == result.nbytes else None

    def _read_results(self, rows: Indices, shapes: Array | None) -> Values:
        column, size = self._result, self._inputs.batch_size
        files, places = np.unique(rows // size, return_inverse=True)
        names = self.results.names(files)
        with storage.file_reader(self.results.folder) as read:
            contents = [self._content(read, name) for name in names]
        if self.holds_npy:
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
                error = wrong_size(len(contents[at]), wanted, column)
                raise error.at(self.results.folder / names[at])
        elements = raw.decode_elements(column.numpy, bytearray().join(contents))
        stacked: Array = elements.reshape(-1, *column.shape)[places * size + rows % size]
        return stacked

    def _ragged(self, contents: list[Buffer], rows: Indices, shapes: Array | None) -> Ragged:
        column = self._result
        sizes = np.array(list(map(len, contents)))
        if shapes is None:
            fixed = max(int(np.prod([size for size in column.shape if size != VARIES])), 1)
            lengths = sizes[:, None] // (fixed * column.numpy.itemsize)
            shapes = np.where(np.array(column.shape) == VARIES, lengths, column.shape)
        misfits = np.flatnonzero(shapes.prod(axis=1) * column.numpy.itemsize != sizes)
        if len(misfits):
            at = int(misfits[0])
            if self._shaped_by_truth:
                error = wrong_size(int(sizes[at]), 1, column.replace(shape=shapes[at]))
            else:
                cause = f"its {sizes[at]:,} bytes do not make {column.layout}"
                error = RecordError(cause, hint=declare_hint())
            raise error.at(self.result_path(int(rows[at])))
        return Ragged(raw.decode_elements(column.numpy, bytearray().join(contents)), shapes)

    def _stored_shapes(self, arrays: Sequence[Array]) -> Array:
        """The arrays' own shapes, with leading axes joined or added to give the column's rank."""
        rank = len(self._result.shape)
        padded = ((1,) * rank + array.shape for array in arrays)
        cuts = ((shape, len(shape) - rank + 1) for shape in padded)
        return np.array([(np.prod(shape[:cut]), *shape[cut:]) for shape, cut in cuts])

    def _content(self, read: storage.ReadFile, name: str) -> Buffer:
        try:  # Knowing the size spares two system calls.
            content = None if self.holds_npy else read(name, self._usual_size)
            return content or read(name, None) or b""
        except FileNotFoundError:
            raise RecordError(
                "this result is missing",
                place=self.results.folder / name,
                hint=f"Run the model on its input again, check {option('-b')}, "
                f"or leave rows out with {option('--rows')}",
                kind="environment",
            ) from None
        except OSError as error:
            raise unreadable(self.results.folder / name, error) from error

    def _array(self, name: str, content: Buffer) -> Array:
        path = self.results.folder / name
        try:
            header = npy.read_header(io.BytesIO(content))
            if len(content) < header.file_size:
                raise storage.truncated(path, len(content), header.file_size)
        except FormatError as error:
            error.place = Location.of(path)
            raise RecordError.from_error(error) from None
        if header.dtype.name != self._result.dtype:
            raise RecordError(
                f"it holds {header.dtype}, and the results are {self._result.dtype}",
                place=path,
                hint=f"Correct {option('--schema')}, or run the model on its input again",
                kind="usage",
            )
        return header.view(memoryview(content)[header.size :], header.shape)
