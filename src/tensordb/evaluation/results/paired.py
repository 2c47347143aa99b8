"""A source with a model's results beside its own columns."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.errors import SchemaError, UsageError, located
from tensordb.core.location import Location
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import pluralize
from tensordb.evaluation.results.contents import known_outputs
from tensordb.evaluation.results.files import InputFiles, ResultFiles, ResultOptions, find_results
from tensordb.evaluation.results.output_reader import OutputReader
from tensordb.evaluation.results.result_layout import (
    RESULT,
    TRUTH,
    Template,
    result_layout,
)
from tensordb.formats.source import Source, View, read_in_room


class Paired(View):
    """The columns of `source`, hidden ones too, with `result`, and `column` again as `truth`.

    Results of the same size as `column` take its shape. Each of the model's outputs is a column
    too, as ``result_K`` and under its own name, if that is among the `wanted` names.
    """

    checks_room = True

    def __init__(
        self,
        source: Source,
        column: str | None,
        folder: Path,
        options: ResultOptions,
        declared: Schema,
        wanted: Collection[str] = (),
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
        self.declared = declared.get(RESULT) or declared.get(f"{RESULT}_{options.output_index}")
        self.as_declared = options.as_declared
        self._known = known_outputs(options.model, folder)
        self._readers = {RESULT: self._open(column, folder, options, self.declared, template)}
        self._main = self._readers[RESULT]
        for name, index in self._other_outputs([*wanted, *declared.names]).items():
            own = replace(options, output_index=index)
            told = declared.get(f"{RESULT}_{index}")
            is_main = index == options.output_index
            self._readers[name] = (
                self._main if is_main else self._open(column, self.results.folder, own, told, None)
            )
        for name, reader in self._readers.items():
            self.schema = self.schema.with_column(reader.column.replace(name=name))
        # Only the truth can then say how a file's elements are arranged.
        self._shaped_by_truth = (
            self._main.column.shape.count(VARIES) > 1
            and not self._main.is_npy
            and template is not None
            and (template.column.shape, template.column.optional)
            == (self._main.column.shape, False)
        )

    @property
    def results(self) -> ResultFiles:
        return self._main.files

    @property
    def dtype_is_known(self) -> bool:
        """Whether the files themselves say what their numbers are."""
        return self._main.is_npy or self.results.is_text

    @property
    def shape_is_known(self) -> bool:
        return self._main.has_shape

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        others = [name for name in columns if name not in self._readers]
        if self._shaped_by_truth and len(others) < len(columns):
            others.append(TRUTH)
        stored = list(dict.fromkeys(self._origins[name] for name in others))
        batch = read_in_room(self.inner[0], rows, stored)
        values = {name: batch.columns[self._origins[name]] for name in others}
        for name in filter(self._readers.get, columns):
            by_truth = self._shaped_by_truth and self._readers[name] is self._main
            values[name] = self._readers[name].read(
                rows, values[TRUTH].shapes if by_truth else None
            )
        return batch.recast(self.schema.select(columns), {name: values[name] for name in columns})

    def files(self) -> Iterator[Path]:
        yield from super().files()
        for reader in dict.fromkeys(self._readers.values()):
            yield from reader.files.paths()

    def locate(self, row: int) -> Location:
        return Location.of(self.result_path(row), row=row)

    def result_path(self, row: int) -> Path:
        return self._main.path_of(row)

    def layout_after(self, stepped: Schema) -> Column | None:
        """A better guess at the result, where it took the truth's shape and steps changed that."""
        result, truth, before = self._main.column, stepped[TRUTH], self.schema.get(TRUTH)
        borrowed = len(result.shape) > 1 and before is not None and result.shape == before.shape
        changed = stepped[RESULT].shape == result.shape != truth.shape
        if self.shape_is_known or not (borrowed and changed):
            return None
        if result.varies:
            return result.replace(shape=(VARIES,))  # Metrics give a flat side the other's shape.
        better = result.replace(shape=truth.shape)
        return better if better.nbytes == result.nbytes else None

    def _open(
        self,
        column: str | None,
        folder: Path,
        options: ResultOptions,
        declared: Column | None,
        template: Template | None,
    ) -> OutputReader:
        index, known = options.output_index, self._known
        if known and index >= len(known):
            cause = f"there is no output {index}: the model has {pluralize(len(known), 'output')}"
            raise UsageError(cause, hint="Outputs count from 0")
        files = find_results(folder, InputFiles(self.inner[0], options, column or RESULT))
        layout = result_layout(files, declared, template, known[index] if known else None)
        return OutputReader(files, layout)

    def _other_outputs(self, wanted: Collection[str]) -> dict[str, int]:
        """The number of each output that is wanted, by a name that the source does not have."""
        outputs = {tensor.name: index for index, tensor in enumerate(self._known)}
        for name in wanted:
            if (number := name.removeprefix(f"{RESULT}_")) != name and number.isdecimal():
                outputs[name] = int(number)
        taken = (*self.schema.names, RESULT, TRUTH)
        return {name: k for name, k in outputs.items() if name in wanted and name not in taken}
