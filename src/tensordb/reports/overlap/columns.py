"""Which columns of two sides are compared, and whether their values could ever be equal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import numpy as np

from tensordb.codecs.pictures.kinds import sniff
from tensordb.core.errors import SchemaError, UsageError, located
from tensordb.core.interop.logical_types import path_column
from tensordb.core.schema import KEY, Column
from tensordb.core.text import listed
from tensordb.core.wording import option
from tensordb.engine.flow import Flow
from tensordb.reports.diff.values import comparable, shapes_agree
from tensordb.reports.preview.by_class import class_column
from tensordb.sources.class_list import LABEL
from tensordb.steps.row_hashes import (
    NAMES,
    Compared,
    common_form,
    compared_columns,
    without_pandas_index,
)

Pair = tuple[Compared, Compared]
_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "day": 86400 * 10**9}


def label_column(flow: Flow) -> Column | None:
    """Return the column that has class names, or else the one that is named label."""
    with suppress(UsageError):
        return class_column(flow)
    return flow.available.get(LABEL)


def columns_of(
    flow: Flow, wanted: Sequence[str] | None, label: Column | None
) -> dict[str, Compared]:
    """Return the `wanted` columns or else, if there are any, those that are not key or label."""
    if wanted is None:
        data = without_pandas_index(flow.schema)
        data = data.without([KEY.name]) or data
        data = data.without([label.name] if label else []) or data
    else:
        data = flow.selecting(wanted).schema
    return {
        name: replace(each, path=path_column(flow.available, each.column.name), files="bytes")
        for name, each in compared_columns(data).items()
    }


def pair_columns(
    flows: Sequence[Flow],
    wanted: Sequence[str] | None,
    labels: Sequence[Column | None],
    by_position: bool,
) -> dict[str, Pair]:
    """Return the columns of A and B that are compared, by their names in A."""
    lacking = [[name for name in wanted or () if not _has(flow, name)] for flow in flows]
    if all(lacking):
        with located("A"):
            flows[0].available.require(lacking[0])
    # A side that lacks the wanted names gives its own columns, to pair by position or to list.
    a, b = (
        columns_of(flow, None if absent else wanted, label)
        for flow, absent, label in zip(flows, lacking, labels, strict=True)
    )
    if len(a) != len(b) or not (by_position or set(a) == set(b)):
        raise SchemaError(
            f"the columns differ: A has {listed(a)}, and B has {listed(b)}",
            hint=f"Give {option('-c')} names that both have, or pair the columns in order with "
            f"{option('--by-position', True)}",
        )
    partners = b.values() if by_position else map(b.__getitem__, a)
    return {name: in_common_form(a[name], y) for name, y in zip(a, partners, strict=True)}


def _has(flow: Flow, name: str) -> bool:
    return name in flow.available or bool(flow.available.group(name))


def in_common_form(a: Compared, b: Compared) -> Pair:
    form = common_form(a.column, b.column)
    return replace(a, form=form), replace(b, form=form)


def layouts_agree(a: Compared, b: Compared) -> bool:
    """Whether the two schemas allow a value of one column to equal a value of the other."""
    x, y = a.column, b.column
    if x.fields is not None and y.fields is not None:
        return comparable(x, y) and all(shapes_agree(c, y.fields[c.name]) for c in x.fields)
    return (comparable(x, y) or a.form == NAMES) and shapes_agree(x, y)


def check_layouts(pair: Pair) -> None:
    """Raise if the schemas show that the columns can have no value in common."""
    a, b = (side.column for side in pair)
    if not layouts_agree(*pair):
        raise _never_equal(a, f"A holds {a.layout}, and B holds {b.layout}", _layout_hint(a, b))
    _check_time_units(a, b)


def _check_time_units(a: Column, b: Column, in_records: bool = False) -> None:
    if a.fields is not None and b.fields is not None:
        for field in a.fields:
            _check_time_units(field, b.fields[field.name], in_records=True)
    units = [column.logical.time_unit if column.logical else None for column in (a, b)]
    x, y = (_NANOSECONDS.get(unit or "") for unit in units)
    if x and y and x != y:
        side, coarse = ("A", a) if x > y else ("B", b)
        step = _step(side, coarse, f'cast("int64") | mul({max(x, y) // min(x, y)})')
        hint = "Store both in one unit" if in_records else f"Give both one unit, with {step}"
        raise _never_equal(a, "A counts time in {}, and B in {}".format(*units), hint)


def check_nulls(flows: Sequence[Flow], pairs: Sequence[Pair]) -> None:
    """Raise if a column is always null on one side. One that is on both may stand beside others."""
    unfilled = []
    for pair in pairs:
        nulls = [
            c.column.optional and next(_present(f, c), None) is None
            for f, c in zip(flows, pair, strict=False)
        ]
        unfilled += [all(nulls)]
        if any(nulls) and (not all(nulls) or sum(unfilled) == len(pairs)):
            side = "" if all(nulls) else f" of {'AB'[nulls.index(True)]}"
            raise SchemaError(
                f"it is null in every row{side}, so it cannot show which rows are the same",
                place=pair[0].column.place,
                hint=f"Choose other columns with {option('-c')}",
            )


def _present(flow: Flow, compared: Compared) -> Iterator[Any]:
    for batch in flow.selecting([compared.column.name]).batches():
        yield from (value for value in compared.values(batch) if value is not None)


def _layout_hint(a: Column, b: Column) -> str:
    if a.fields is not None or b.fields is not None:
        return f"Choose other columns with {option('-c')}"
    for side, own, other in (("A", a, b), ("B", b, a)):
        is_encoded = (own.dtype, len(own.shape)) in (("bytes", 0), ("uint8", 1))
        if is_encoded and other.numeric and len(other.shape) > 1 and not _same_size(a, b):
            step = 'decode("gray")' if len(other.shape) == 2 else "decode"
            step += " | chw" if _is_chw(other) else ""
            return f"If {side} holds encoded pictures, add {_step(side, own, step)}"
        if own.dtype == "bytes" and other.dtype == "uint8" and len(other.shape) == 1:
            return f"If both hold encoded pictures, add {_decoding(a, b)}"
        if not own.numeric and other.numeric:
            cast = _step(side, own, f'cast("{other.dtype}")')
            return f"If {side} holds numbers as text, add {cast}"
        if _is_chw(other) and len(own.shape) == 3 and own.shape[2] == other.shape[0]:
            return f"Put the channels first in {side} too, with {_step(side, own, 'chw')}"
    side, own, other = ("A", a, b) if a.varies else ("B", b, a)
    step = f"reshape({list(other.shape)})" if _same_size(a, b) else "resize(…)"
    return f"Give both one shape, with a step such as {_step(side, own, step)}"


def _is_chw(column: Column) -> bool:
    return len(column.shape) == 3 and column.shape[0] in (1, 3) and column.shape[2] not in (1, 3)


def _same_size(a: Column, b: Column) -> bool:
    return a.numeric and b.numeric and bool(np.prod(a.shape) == np.prod(b.shape) > 0)


def check_values(flows: Sequence[Flow], pair: Pair) -> None:
    """Raise if the columns hold different kinds of values. The first rows usually settle that."""
    a, b = (side.column for side in pair)
    if not (a.numeric or b.numeric or a.shape or a.fields):
        hint = f"Compare the pixels, with {_decoding(a, b)}"
        if a.dtype != b.dtype:
            hint = f"If the text names files, load them with {option('--files', a.name)}"
        _require_shared(flows, pair, _kind_of_file, hint)
    if a.varies != b.varies:
        side, varying = ("A", a) if a.varies else ("B", b)
        step = _step(side, varying, "resize(…)" if len(a.shape) > 1 else "pad(…)")
        hint = f"Prepare both alike, with a step such as {step}"
        _require_shared(flows, pair, lambda value: f"shape {list(value.shape)}", hint)
    for side, wide, narrow in (("A", a, b), ("B", b, a)):
        if wide.is_float and narrow.dtype == "uint8" and narrow.shape:
            step = _step("B" if side == "A" else "A", narrow, "rescale(…)")
            hint = f"Prepare both alike, with a step such as {step}"
            _require_shared(flows, pair, _precision, hint)


def _kind_of_file(value: str | bytes) -> str:
    kind = sniff(value) if isinstance(value, bytes) else None
    return f"{kind} pictures" if kind else "no pictures"


def _precision(value: Any) -> str | None:
    if value.dtype.kind == "f" and np.isin(value, (-1, 0, 1)).all():
        return None  # Black and white are whole numbers after rescaling too.
    with np.errstate(all="ignore"):
        fits = np.array_equal(value, value.astype(np.uint8))
    return "uint8 values" if fits else "values that uint8 cannot hold"


def _require_shared(
    flows: Sequence[Flow], pair: Pair, describe: Callable[[Any], str | None], hint: str
) -> None:
    """Raise unless a value of A and a value of B have the same description."""
    in_a, in_b = dict[str, None](), dict[str, None]()
    for x, y in zip_longest(*(map(describe, values) for values in map(_present, flows, pair))):
        for seen, description in ((in_a, x), (in_b, y)):
            if description is not None:
                seen[description] = None
        if x in in_b or y in in_a:
            return
    if in_a and in_b:
        cause = f"A has {listed(in_a, 3)}, and B has {listed(in_b, 3)}"
        raise _never_equal(pair[0].column, cause, hint)


def _step(side: str, column: Column, chain: str) -> str:
    """Format the option that changes a column of one side or, without a `side`, of both."""
    text, side = f"{column.in_steps} |= {chain}", side.lower()
    return option(f"--step-{side}", text, keyword=f"steps_{side}") if side else option("-s", text)


def _decoding(a: Column, b: Column) -> str:
    if a.name == b.name:
        return _step("", a, "decode")
    return f"{_step('A', a, 'decode')} {_step('B', b, 'decode')}"


def _never_equal(column: Column, cause: str, hint: str) -> SchemaError:
    return SchemaError(f"no two values could be equal: {cause}", place=column.place, hint=hint)
