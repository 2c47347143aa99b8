"""Working out the dtype and shape of one row's result, which a `.bin` file does not store."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from tensordb.codecs import npy
from tensordb.codecs.models import ModelTensor
from tensordb.codecs.raw import likely_cause
from tensordb.core.errors import RecordError, UsageError, located, reading
from tensordb.core.schema import NUMERIC_DTYPES, VARIES, Column, Schema
from tensordb.core.text import pluralize
from tensordb.core.wording import option
from tensordb.evaluation.results.contents import check_numeric, dtype_by_size, text_array
from tensordb.evaluation.results.files import ResultFiles
from tensordb.io import storage

RESULT, TRUTH = "result", "truth"

Shape = tuple[int, ...]

_RESULT_NAME = re.compile(rf"{RESULT}(_[0-9]+)?")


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
    has_shape: bool
    """Whether the shape is known, and was not just taken from the truth."""


class _Sample(NamedTuple):
    """A typical result file."""

    file: int
    size: int
    header: npy.Header | None


class _Sizes(NamedTuple):
    """What the files show of themselves: the bytes and the rows of a typical one."""

    size: int
    rows: int
    batch_size: int
    are_alike: bool


def split_declared(texts: Sequence[str]) -> tuple[Schema, Schema]:
    """What ``--schema`` says of ``result`` and of each ``result_K``, and the rest of it."""
    declared = Schema(texts)
    results = Schema(column for column in declared if _RESULT_NAME.fullmatch(column.name))
    for result in results:
        if not result.numeric or result.optional:
            cause = f"a result cannot be {result.layout}"
            raise UsageError(cause, place=option("--schema"), hint="Give a numeric dtype")
    return results, declared.without(results.names)


def result_layout(
    results: ResultFiles,
    declared: Column | None,
    template: Template | None,
    known: ModelTensor | None,
) -> Layout:
    """Work out one row's result. A `declared` column without a shape gives only the dtype.

    What is `known` from the model fills in what is not declared.
    """
    batch_size = results.inputs.batch_size
    column = declared or Column(RESULT, "float64" if results.is_text else "float32")
    count = math.prod(template.shape) if template and template.column.numeric else None
    likely = column.nbytes if column.shape else (count or 0) * column.numpy.itemsize
    samples = _samples(results, column.numpy.itemsize)
    uses = Counter(sample.size for sample in samples)
    # The commonest size, so that a damaged file cannot set the layout.
    sample = max(
        samples, key=lambda s: (s.size == (likely or 0) * batch_size, s.size > 0, uses[s.size])
    )
    is_npy = sample.header is not None
    if sample.header is not None and declared is None:
        check_numeric(sample.header, results.path(sample.file))
        column = column.replace(dtype=npy.columns_of(RESULT, sample.header.dtype, ())[0].dtype)
    if known is not None and not column.shape:
        keeps_dtype = declared is not None or is_npy or results.is_text
        rows = batch_size if results.inputs.padded else results.inputs.rows_in(sample.file)
        files = _Sizes(sample.size, rows, batch_size, len(uses) == 1)
        column = _from_model(known, column.dtype if keeps_dtype else None, files)
    shape, size = _shape_and_size(results, column, sample, template, count)
    return Layout(column.replace(shape=shape), size, is_npy, is_npy or bool(column.shape))


def _from_model(known: ModelTensor, dtype: str | None, files: _Sizes) -> Column:
    """One row of a model's output, in `dtype` if that is given."""
    size, rows, batch_size, alike = files
    if known.dtype not in NUMERIC_DTYPES and dtype is None:
        cause = f"the model's output {known.name!r} is {known.dtype}, which is not supported"
        raise UsageError(cause, hint=declare_hint())
    if known.shape is None:
        return Column(RESULT, dtype or known.dtype)
    first, *rest = known.shape or (1,)
    if first not in (VARIES, batch_size):
        if first % batch_size:
            cause = f"the model's output {known.name!r} is {known.layout}"
            raise UsageError(
                f"{cause}, and a file holds {pluralize(batch_size, 'row')}", hint=declare_hint()
            )
        rest.insert(0, first // batch_size)
    if VARIES in rest:
        # Only the truth can tell how a file's values are shared among several dynamic axes.
        return Column(RESULT, dtype or known.dtype, tuple(rest) if rest.count(VARIES) == 1 else ())
    count = math.prod(rest) * (rows if first == VARIES else batch_size)
    column = Column(RESULT, dtype or dtype_by_size(known.dtype, size, count), tuple(rest) or (1,))
    if first == VARIES and batch_size == 1 and not (alike and column.nbytes == size):
        return Column(RESULT, dtype or known.dtype, known.shape)  # It counts boxes, and not rows.
    return column


def _shape_and_size(
    results: ResultFiles,
    column: Column,
    sample: _Sample,
    template: Template | None,
    count: int | None,
) -> tuple[Shape, int]:
    """The shape of a row's result, and the usual size of a file."""
    batch_size = results.inputs.batch_size
    if column.shape and column.nbytes is not None:
        if batch_size > 1 and column.shape[0] == batch_size and column.nbytes == sample.size:
            column = column.replace(shape=column.shape[1:])  # A complete batch was declared.
        return column.shape, batch_size * (column.nbytes or 0)
    follows_rows = (
        batch_size == 1 and template is not None and _may_vary(template) and not column.shape
    )
    if batch_size == 1 and column.varies:
        return column.shape, sample.size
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
    return shape, batch_size * found * column.numpy.itemsize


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


def _samples(results: ResultFiles, itemsize: int) -> list[_Sample]:
    """A few files, with complete batches if any has. Text counts `itemsize` bytes a number."""
    inputs, samples = results.inputs, []
    files = inputs.probes()
    for file, name in zip(files.tolist(), results.names(files), strict=True):
        path = results.folder / name
        if not storage.is_file(path):
            continue
        if results.is_text:
            with suppress(RecordError), reading(path):  # Reading its rows will report it.
                samples.append(_Sample(file, text_array(path).size * itemsize, None))
            continue
        with reading(path), storage.open_stream(path) as stream, located(path):
            is_npy = name.endswith(".npy") or stream.peek(len(npy.MAGIC)).startswith(npy.MAGIC)
            header = npy.read_header(stream) if is_npy else None
            size = header.file_size - header.size if header else storage.size(path)
        samples.append(_Sample(file, size, header))
    if not samples:
        text_array(next(filter(storage.is_file, results.paths())))  # This raises.
    return [s for s in samples if inputs.rows_in(s.file) == inputs.batch_size] or samples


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
