"""INT96 timestamps, as Spark, Hive and Impala write them.

pyarrow reads them as 64-bit nanoseconds, which silently wrap outside the years 1677 to 2262.
Reading them again in milliseconds, which hold every date, shows where that happened.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError
from tensordb.core.interop.arrow import leaves
from tensordb.core.schema import Schema
from tensordb.core.values import leave_out
from tensordb.formats.base.arrow.columns import members_of

COARSE_UNIT = "ms"
_NANOSECONDS = 10**6


def writes_negative_times(created_by: str) -> bool:
    """Before version 23, Arrow gave a timestamp before 1970 a negative time of day.

    That reads correctly in nanoseconds, and as if it had wrapped once in any other unit.
    """
    version = re.match(r"parquet-cpp\S* version (\d+)", created_by)
    return version is not None and int(version[1]) < 23


def check_range(schema: Schema, exact: Any, coarse: Any, negative_times: bool) -> None:
    """Raise if a column of `schema` has wrapped in the record batch `exact`."""
    members = members_of(exact)
    for name, member in members_of(coarse).items():
        if name not in schema:
            continue
        for fine, rough in zip(_int64s(members[name]), _int64s(member), strict=True):
            # Numbers that are equal in both readings are not INT96 timestamps.
            error = rough - fine // _NANOSECONDS
            wrapped = (fine != rough) & (np.abs(error) > 1)
            if negative_times:
                wrapped &= (fine >= 0) | (np.abs(error - 2**64 // _NANOSECONDS) > 1)
            if wrapped.any():
                date = np.datetime_as_string(rough[wrapped].astype("datetime64[ms]")[0], "D")
                raise RecordError(
                    f"the INT96 timestamp {date} does not fit 64-bit nanoseconds",
                    place=schema[name].place,
                    hint=f"{leave_out()}, rewrite the file after reading it "
                    "with pyarrow's coerce_int96_timestamp_unit='us'",
                    kind="unsupported",
                    or_skip=True,
                )


def _int64s(array: Any) -> Iterator[Array]:
    """The 64-bit integers at every depth of an array. `leaves` turns timestamps into those."""
    for _, member in leaves("", array):
        if member.type.num_fields:
            yield from _int64s(member.flatten())
        elif pa.types.is_int64(member.type):
            yield member.drop_null().to_numpy()
