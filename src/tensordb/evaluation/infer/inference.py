"""`infer`: an export's results as a source, which an ordinary job then writes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.converters.job import Job
from tensordb.converters.report import Report
from tensordb.core.arrays import Array, Indices, objects
from tensordb.core.batch import Batch
from tensordb.core.errors import RecordError, SchemaError, UnsupportedError, UsageError, located
from tensordb.core.location import Location
from tensordb.core.schema import NUMERIC_DTYPES, VARIES, Column, Schema
from tensordb.core.values import stack
from tensordb.core.wording import option, worded
from tensordb.evaluation.infer import runtimes
from tensordb.evaluation.results.files import InputFiles, ResultOptions
from tensordb.formats.base.model_inputs import Feed, match_inputs
from tensordb.formats.base.models import Model, read_model
from tensordb.formats.base.result_records import INPUT_ROWS, RESULTS_FORMAT, read_record
from tensordb.formats.base.sink_checks import required_values
from tensordb.formats.source import Source, View
from tensordb.sources.opening import Opened, Sources


def inference_job(
    inputs: Path, model: Path, output: Path, threads: int | None, checksums: bool
) -> Job:
    """The job that runs `model` on each file of the export `inputs`, and writes the results."""
    described = read_model(model)
    export = Sources((str(inputs),), checksums=checksums).open().source
    results = Opened(_Inference(export, described, threads))
    # One process, since the libraries use threads of their own, which do not survive a fork.
    return Job(results, workers=1).with_output(output, RESULTS_FORMAT)


def with_outputs(report: Report) -> Report:
    """The job's rows are files. Its user counts the export's rows, and wants the real layouts."""
    record = read_record(report.path)
    details = {"input_files": len(record.stems)}
    return replace(report, rows=record.rows, schema=record.outputs, details=details)


def _export_again() -> str:
    return f"{worded('Run export-bin', 'Write the .bin files')} with {option('--model')}"


class _Inference(View):
    """Has a row for each input file, and a column for each of the model's outputs."""

    def __init__(self, export: Source, model: Model, threads: int | None) -> None:
        super().__init__(export)
        self._model, self._files = model, InputFiles(export, ResultOptions(), "")
        stored = export.batch_files()
        if stored is None or not stored.patterns or not len(export):
            cause = "this is not a whole export with .bin input files"
            raise UsageError(cause, place=export.path, hint=_export_again())
        with located(export.path):
            self._feeds = match_inputs(model.inputs, export.schema, stored.feeds)
        first_column = self._feeds[0].column if self._feeds else ""
        named_like = (names for names in stored.patterns if names.column == first_column)
        self._names = next(named_like, stored.patterns[0])
        self._inputs_of(len(self) - 1)  # A short last batch should not fail hours from now.
        self._run = runtimes.load(model, threads)
        self._first = self._outputs_of(0)
        self.schema, self.hidden = self._schema_of(self._first), Schema([INPUT_ROWS])
        self.has_keys = self.sequential = True

    def __len__(self) -> int:
        return self._files.files

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        files = rows.tolist()
        values: dict[str, Any] = {INPUT_ROWS.name: np.array(list(map(self._rows_in, files)))}
        if any(name in self.schema for name in columns):
            outputs = [self._outputs_of(file) if file else self._first for file in files]
            for column, arrays in zip(self.schema, zip(*outputs, strict=True), strict=True):
                if any(array.ndim != len(column.shape) for array in arrays):
                    cause = f"the number of axes of the output {column.name!r} varies"
                    raise UnsupportedError(
                        cause, place=self._model.path, hint="Fix it in the model"
                    )
                values[column.name] = stack(column, arrays)
        keys = objects(self._files.names(self._names, rows))
        schema = Schema([*self.schema, *self.hidden]).select(columns)
        return Batch.of(schema, {name: values[name] for name in columns}, len(rows), keys)

    def locate(self, row: int) -> Location:
        [name] = self._files.names(self._names, np.array([row]))
        return Location(name).within(self.path)

    def files(self) -> Iterator[Path]:
        yield self._model.path
        yield from super().files()

    def fingerprint_files(self) -> Iterator[Path]:
        yield self._model.path
        yield from super().fingerprint_files()

    def _rows_in(self, file: int) -> tuple[int, int]:
        """How many rows a file holds, without and with its padding."""
        rows = self._files.rows_in(file)
        return rows, self._files.batch_size if self._files.padded else rows

    def _inputs_of(self, file: int) -> list[Array]:
        rows, padded = self._rows_in(file)
        numbers = np.arange(rows) + file * self._files.batch_size
        batch = self.inner[0].read(numbers, [feed.column for feed in self._feeds])
        try:
            return [_input(feed, batch, padded) for feed in self._feeds]
        except (RecordError, SchemaError) as error:
            error.hint = f"{_export_again()}, which says what the model needs"
            raise error.at(self.locate(file)) from None

    def _outputs_of(self, file: int) -> list[Array]:
        inputs = self._inputs_of(file)
        try:
            outputs = self._run(inputs)
        except Exception as error:
            raise RecordError(
                f"the model failed on this input: {runtimes.summary_of(error)}",
                place=self.locate(file),
                hint="Check that the export's values are what the model takes",
                kind="usage",
            ) from error
        arrays = [np.array(None) if isinstance(o, list) else np.asarray(o) for o in outputs]
        for number, array in enumerate(arrays):
            if array.dtype.name not in NUMERIC_DTYPES:
                raise UnsupportedError(
                    f"output {number} is not a tensor of numbers that NumPy has",
                    place=self._model.path,
                    hint="Export the model with plain numeric outputs",
                )
        return arrays

    def _schema_of(self, outputs: Sequence[Array]) -> Schema:
        """Models do not always keep to the shapes that they declare, so every axis may vary."""
        names = [tensor.name for tensor in self._model.outputs]
        if len(set(names) - {"", INPUT_ROWS.name}) != len(outputs) or len(names) != len(outputs):
            names = [f"result_{number}" for number in range(len(outputs))]
        pairs = zip(names, outputs, strict=True)
        return Schema(Column(name, a.dtype.name, (VARIES,) * a.ndim) for name, a in pairs)


def _input(feed: Feed, batch: Batch, rows: int) -> Array:
    """One input as the runner would load it: `rows` rows, of which any missing ones are zeros."""
    column = batch.schema[feed.column]
    values = np.asarray(feed.converted(column, required_values(batch, column, "a model's input")))
    padding = np.zeros((rows - len(values), *values.shape[1:]), values.dtype)
    return np.concatenate([values, padding]).reshape(feed.shape_for(column, values.shape[1:], rows))
