"""Steps that change a value's dtype or meaning. None of them corrupts a value silently."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from tensordb.core.arrays import Array, objects
from tensordb.core.bad_rows import refuse_rows
from tensordb.core.errors import RecordError, StepError, did_you_mean
from tensordb.core.inference import infer_column
from tensordb.core.schema import DTYPES, Column
from tensordb.core.values import to_elements
from tensordb.steps.base import StepValueError
from tensordb.steps.chain import Chain
from tensordb.steps.registry import value_step

_Scalar = int | float | str | bytes | bool


@cache
def integer_range(dtype: np.dtype[Any]) -> tuple[int, int]:
    """Return the smallest and largest value of an integer or bool dtype."""
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def as_element(column: Column, value: Any) -> Any:
    """Convert a step's argument to the column's dtype, or raise `StepError` if it does not fit."""
    try:
        return to_elements(column, value)[()]
    except RecordError:
        hint = "Use a value that it can hold, or cast(…) first"
        raise StepError(f"{column.dtype} cannot hold {value!r}", hint=hint) from None


def _check_dtype(name: str) -> str:
    if name not in DTYPES:
        hint = did_you_mean(name, DTYPES) or f"Use one of {', '.join(DTYPES)}"
        raise StepError(f"there is no dtype {name!r}", hint=hint)
    return name


@value_step
def cast(chain: Chain, dtype: str) -> Chain:
    """Convert values to another dtype.

    A value that would overflow, or lose its fraction, is an error. Converting to a smaller float
    rounds. Text is parsed as a decimal number, numbers are formatted as text, and text is converted
    to and from bytes as UTF-8.

    Example: ``label |= cast("int32")``
    """
    old, new = chain.column, chain.column.replace(dtype=_check_dtype(dtype))
    if old == new:  # All that is left to do is to drop a logical type.
        return chain.elementwise(np.copy, classes=old.classes) if old.logical else chain
    if old.numeric and new.numeric:
        return _cast_numbers(chain, new)
    if "string" not in (old.dtype, dtype):
        raise chain.refuse("text" if dtype == "bytes" else "numbers or text")
    if new.numeric:
        read = partial(_convert_one, *_reader_of(new))
        return chain.elementwise(lambda texts: _parse(texts, new), dtype, check=read)
    converters: dict[str, Callable[[Any], Any]] = {"string": str.encode, "bytes": bytes.decode}
    convert = converters.get(old.dtype, str)
    return chain.elementwise(lambda values: _convert_each(convert, values, dtype), dtype)


def _cast_numbers(chain: Chain, new: Column) -> Chain:
    old, exact = chain.column, new.largest_label
    may_round = old.is_integer and new.is_float and old.largest_label > exact

    def convert(values: Array) -> Array:
        converted = _convert(values, new.numpy)
        if may_round and _were_rounded(values, converted, exact):
            chain.notify_once(
                f"{chain.source.place}: cast rounded some integers, as {new.dtype} holds them "
                f"exactly only up to {exact:,}"
            )
        return converted

    # A float that is too narrow could round one label to another.
    keeps_labels = not new.is_float or len(old.classes or ()) - 1 <= exact
    check = partial(_check_float if new.is_float else _check_integer, old.numpy, new.numpy)
    return chain.elementwise(convert, new.dtype, old.classes if keeps_labels else None, check)


def _were_rounded(integers: Array, floats: Array, exact: int) -> bool:
    if not integers.size or -exact <= int(integers.min()) <= int(integers.max()) <= exact:
        return False
    # The largest integers round up to a float that no longer converts back.
    too_large = float(floats.max()) > integer_range(integers.dtype)[1]
    return too_large or bool((floats.astype(integers.dtype) != integers).any())


def _convert(values: Array, dtype: np.dtype[Any]) -> Array:
    converted = values.astype(dtype)
    if not values.size or np.can_cast(values.dtype, dtype):
        return converted
    if dtype.kind == "f":
        infinite = np.isinf(converted)
        if infinite.any() and (overflowed := values[infinite & np.isfinite(values)]).size:
            raise _overflow(overflowed[0], dtype, -_largest_float(dtype), _largest_float(dtype))
        return converted
    for extreme in (values.min().item(), values.max().item()):
        _check_range(values.dtype, dtype, extreme)
    if values.dtype.kind == "f" and (fractional := values[converted != values]).size:
        raise _lost_fraction(fractional[0], dtype)
    return converted


def _check_float(old: np.dtype[Any], new: np.dtype[Any], value: float) -> None:
    largest = _largest_float(new)
    # A value just beyond the largest is rounded down to it.
    if largest < abs(value) < math.inf and math.isinf(old.type(value).astype(new)):
        raise _overflow(old.type(value), new, -largest, largest)


@cache
def _largest_float(dtype: np.dtype[Any]) -> float:
    return float(np.finfo(dtype).max)


def _check_integer(old: np.dtype[Any], new: np.dtype[Any], value: float) -> None:
    _check_range(old, new, value)
    if value != int(value):
        raise _lost_fraction(old.type(value), new)


def _check_range(old: np.dtype[Any], new: np.dtype[Any], value: float) -> None:
    if value != value:
        raise StepValueError(
            f"{_name(new)} cannot hold nan", hint="Replace it first: remap({nan: 0})"
        )
    low, high = integer_range(new)
    if not low <= value <= high:
        raise _overflow(value, new, _clip_bound(low, old), _clip_bound(high, old))


def _lost_fraction(value: Any, dtype: np.dtype[Any]) -> StepValueError:
    return StepValueError(
        f"casting to {_name(dtype)} would drop the fraction of {value!s}",
        hint="Put round or trunc before the cast",
    )


@cache
def _name(dtype: np.dtype[Any]) -> str:
    """NumPy takes longer over this than over all the rest of a bad row's error."""
    return str(dtype)


@cache
def _clip_bound(bound: int, dtype: np.dtype[Any]) -> int:
    """Return the number nearest to `bound` that a clip in `dtype` would not round past it."""
    if dtype.kind != "f":
        return bound
    largest = int(np.finfo(dtype).max)
    held = dtype.type(max(-largest, min(bound, largest)))
    return int(np.nextafter(held, dtype.type(0)) if abs(int(held)) > abs(bound) else held)


def _overflow(value: Any, dtype: np.dtype[Any], low: float, high: float) -> StepValueError:
    hint = f"Put clip({low}, {high}) before the cast, or choose a wider dtype"
    return StepValueError(f"{value!s} would overflow {_name(dtype)}", hint=hint)


def _reader_of(column: Column) -> tuple[Callable[[str], Any], str]:
    return (float, "a number") if column.is_float else (int, "a whole number")


def _parse(texts: Array, column: Column) -> Array:
    read, wanted = _reader_of(column)
    numbers = _convert_each(read, texts, wanted)
    if column.is_float:
        floats = numbers.astype(np.float64)
        for text in texts[np.isinf(floats)]:
            if "inf" not in text.lower():
                raise StepValueError(
                    f"{text:.60} would overflow any float", hint="Correct the value"
                )
        return _convert(floats, column.numpy)
    low, high = integer_range(column.numpy)
    if (outside := numbers[(numbers < low) | (numbers > high)]).size:
        cause = f"{outside[0]} would overflow {column.dtype}"
        raise StepValueError(cause, hint="Choose a wider dtype")
    return numbers.astype(column.numpy)


def _convert_each(function: Callable[[Any], Any], values: Array, wanted: str) -> Array:
    results = (_convert_one(function, wanted, value) for value in values.flat)
    return objects(results).reshape(values.shape)


def _convert_one(function: Callable[[Any], Any], wanted: str, value: Any) -> Any:
    try:
        return function(value)
    except ValueError:
        hint = "Correct the value, or replace it first with remap(…)"
        raise StepValueError(f"cannot read {value!r:.60} as {wanted}", hint=hint) from None


@value_step
def remap(chain: Chain, table: dict[_Scalar, _Scalar], default: _Scalar | None = None) -> Chain:
    """Replace values by looking them up in a table.

    A value that is not in the table becomes `default`. Without a default it is kept, or is an error
    if the dtype changes. Numbers keep their dtype, and text that is mapped to whole numbers becomes
    int32.

    Example: ``name |= remap({"cat": 0, "dog": 1})``
    """
    old = chain.column.replace(shape=(), optional=False)
    if not table:
        raise StepError("the table is empty", hint="Write remap({7: 0, 8: 1})")
    results = [*table.values(), *([] if default is None else [default])]
    new = old.replace(dtype=_result_dtype(old, results))
    keys = np.array([as_element(old, key) for key in table], dtype=old.numpy)
    replacements = np.array([as_element(new, result) for result in results], dtype=new.numpy)
    order = np.argsort(keys)
    keys = keys[order]

    def look_up(values: Array) -> Array:
        flat = values.reshape(-1)
        nearest = np.searchsorted(keys, flat).clip(max=len(keys) - 1)
        found, result = keys[nearest], replacements[order[nearest]]
        unlisted = (found != flat) & ((found == found) | (flat == flat))  # NaN matches NaN.
        if default is not None:
            result[unlisted] = replacements[-1]
        elif old == new:
            result[unlisted] = flat[unlisted]
        elif unlisted.any():
            raise _unlisted(flat[unlisted][:1].tolist()[0])
        mapped: Array = result.reshape(values.shape)
        return mapped

    if old.dtype == "uint8" and old == new:
        return chain.elementwise(look_up(np.arange(256, dtype=np.uint8)).take)
    listed = set(keys.tolist())

    def check(value: Any) -> None:
        if value not in listed and value == value:
            raise _unlisted(value)

    return chain.elementwise(look_up, new.dtype, check=check)


def _unlisted(value: Any) -> StepValueError:
    return StepValueError(f"remap has no entry for {value!r:.60}", hint="Add one, or default=")


def _result_dtype(old: Column, results: list[_Scalar]) -> str:
    kinds = {type(result) if isinstance(result, str | bytes) else float for result in results}
    if len(kinds) > 1:
        raise StepError("the results mix numbers, text or bytes", hint="Give them one type")
    if old.numeric and kinds == {float}:
        return old.dtype
    dtype = infer_column(old.name, [results]).dtype
    fits_int32 = dtype == "int64" and all(-(2**31) <= int(result) < 2**31 for result in results)
    return "int32" if fits_int32 else dtype


@value_step
def one_hot(chain: Chain, n: int, dtype: str | None = None) -> Chain:
    """Turn each class number into a vector of length `n`, with a 1 at that position.

    The vectors form a new last axis. The dtype is unchanged unless `dtype` is given.

    Example: ``label |= one_hot(10, "float32")``
    """
    if not chain.column.is_integer:
        raise chain.refuse("class numbers", 'Put cast("int32") or remap(…) first')
    result = chain.column.replace(dtype=_check_dtype(dtype or chain.column.dtype))
    if n < 1 or not result.numeric:
        raise StepError("one_hot needs at least one class, and a numeric dtype")

    def apply(labels: Array, _: object) -> Array:
        wide = labels.astype(np.int64)
        outside = (wide < 0) | (wide >= n)

        def unknown(row: int) -> StepValueError:
            label = labels[row][outside[row]][0] if labels.ndim > 1 else labels[row]
            cause = f"{label} is not one of the classes 0 to {n - 1}"
            return StepValueError(cause, hint="Raise n, or put remap(…) or where(…) first")

        refuse_rows(labels, outside, unknown)
        hot = np.zeros((*labels.shape, n), result.numpy)
        np.put_along_axis(hot, wide[..., None], 1, axis=-1)
        return hot

    return chain.then(apply, dtype=result.dtype, shape=(*result.shape, n))
