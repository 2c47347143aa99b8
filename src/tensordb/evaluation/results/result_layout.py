"""Working out the dtype and shape of one row's result, which a `.bin` file does not store."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tensordb.codecs import npy
from tensordb.codecs.raw import likely_cause
from tensordb.core.errors import RecordError, UsageError, located, reading
from tensordb.core.schema import VARIES, Column, Schema
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.evaluation.results.files import ResultFiles
from tensordb.io import storage

RESULT = "result"

Shape = tuple[int, ...]


class Template(NamedTuple):
    """A column that results are likely to resemble, and the shape of its first row."""

    column: Column
    shape: Shape


class Layout(NamedTuple):
    column: Column
    """One row's result."""
    file_size: int
    """The bytes of elements that a complete file usually has."""
    is_npy: bool
    """Whether the files have `.npy` headers, whatever their names."""


class _Sample(NamedTuple):
    """A typical result file."""

    file: int
    size: int
    header: npy.Header | None


def split_declared(texts: Sequence[str]) -> tuple[Column | None, Schema]:
    """What ``--schema`` says of the result, and the rest of it."""
    declared = Schema(texts)
    result = declared.get(RESULT)
    if result is not None and (not result.numeric or result.optional):
        raise UsageError(
            f"a result cannot be {result.layout}",
            place=option("--schema"),
            hint="Give a numeric dtype",
        )
    return result, declared.without([RESULT])


def result_layout(
    results: ResultFiles, declared: Column | None, template: Template | None
) -> Layout:
    """Work out one row's result. A `declared` column without a shape gives only the dtype."""
    batch_size = results.inputs.batch_size
    column = declared or Column(RESULT, "float32")
    count = math.prod(template.shape) if template and template.column.numeric else None
    likely = column.nbytes if column.shape else (count or 0) * column.numpy.itemsize
    sample = _sample(results, (likely or 0) * batch_size)
    is_npy = sample.header is not None
    if sample.header is not None and declared is None:
        with located(results.path(sample.file)):
            column = column.replace(dtype=_dtype_of(sample.header))
    if column.shape and column.nbytes is not None:
        if batch_size > 1 and column.shape[0] == batch_size and column.nbytes == sample.size:
            column = column.replace(shape=column.shape[1:])  # A complete batch was declared.
        return Layout(column, batch_size * (column.nbytes or 0), is_npy)
    follows_rows = (
        batch_size == 1 and template is not None and _may_vary(template) and not column.shape
    )
    if batch_size == 1 and column.varies:
        return Layout(column, sample.size, is_npy)
    found = _values_a_row(results, sample, column, count)
    shape: Shape = (VARIES if follows_rows else found,)
    stored = () if sample.header is None else _without_batch(sample.header.shape, found)
    if column.varies:
        known = -math.prod(column.shape)
        shape = tuple(found // max(known, 1) if size == VARIES else size for size in column.shape)
    elif sum(size > 1 for size in stored) > 1:
        shape = (VARIES,) * len(stored) if follows_rows else stored
    elif template is not None and found == count:
        shape = template.column.shape if follows_rows else template.shape
    return Layout(column.replace(shape=shape), batch_size * found * column.numpy.itemsize, is_npy)


def declare_hint() -> str:
    example = option("--schema", "result=DTYPE[SHAPE]")
    return f"Check {option('-b')}, or declare one row's result with {example}"


def wrong_size(size: int, rows: int, column: Column) -> RecordError:
    wanted = rows * (column.nbytes or 0)
    return RecordError(
        f"it has {size:,} bytes where {pluralize(rows, 'row')} of {column.layout} would have "
        f"{wanted:,}{likely_cause(size, wanted, column)}",
        hint=declare_hint(),
    )


def _may_vary(template: Template) -> bool:
    """Class scores have one size, even for a label that is declared as ``[-1]``."""
    return template.column.dtype == "bytes" or (
        template.column.varies and math.prod(template.shape) != 1
    )


def _without_batch(shape: Shape, count: int) -> Shape:
    return next((s for s in (shape[1:], shape) if math.prod(s) == count), ())


def _dtype_of(header: npy.Header) -> str:
    if header.dtype.kind not in "biuf":
        raise RecordError(
            f"it holds {header.dtype}, not numbers", hint="Save a plain array", kind="unsupported"
        )
    return npy.columns_of(RESULT, header.dtype, ())[0].dtype


def _sample(results: ResultFiles, likely_size: int) -> _Sample:
    """A file of the commonest size, so that a damaged one cannot set the layout."""
    inputs, samples = results.inputs, []
    files = inputs.probes()
    for file, name in zip(files.tolist(), results.names(files), strict=True):
        path = results.folder / name
        if not storage.is_file(path):
            continue
        with reading(path), storage.open_stream(path) as stream, located(path):
            is_npy = name.endswith(".npy") or stream.peek(len(npy.MAGIC)).startswith(npy.MAGIC)
            header = npy.read_header(stream) if is_npy else None
            size = header.file_size - header.size if header else storage.size(path)
        samples.append(_Sample(file, size, header))
    samples = [s for s in samples if inputs.rows_in(s.file) == inputs.batch_size] or samples
    uses = Counter(sample.size for sample in samples)
    return max(samples, key=lambda s: (s.size == likely_size, s.size > 0, uses[s.size]))


def _values_a_row(results: ResultFiles, sample: _Sample, column: Column, count: int | None) -> int:
    inputs, itemsize = results.inputs, column.numpy.itemsize
    short, full = inputs.rows_in(sample.file), inputs.batch_size
    choices = {short, full} if inputs.padded is None else {full if inputs.padded else short}
    fits = [sample.size // (n * itemsize) for n in choices if sample.size % (n * itemsize) == 0]
    # Two scores a label would also fill a batch that is half padding.
    if count and count > 1 and count in fits:
        return count
    if len(fits) == 1 and sample.size:
        return fits[0]
    if sample.size and fits:
        error = RecordError(
            f"it may hold {short} rows or, with padding, {full}", hint=declare_hint(), kind="usage"
        )
    elif count and count > 1:
        error = wrong_size(sample.size, max(choices), column.replace(shape=[count]))
    else:
        rows = pluralize(max(choices), "row")
        narrow = {max(choices): "uint8", 2 * max(choices): "float16"}.get(sample.size)
        hint = declare_hint()
        if narrow:
            hint = f"If they are {narrow}, add {option('--schema', f'result={narrow}')}. {hint}"
        error = RecordError(f"{sample.size:,} bytes are not {rows} of {column.dtype}", hint=hint)
    raise error.at(results.path(sample.file))
