"""Parquet, through pyarrow."""

from __future__ import annotations

from tensordb.formats.probe import Probe


def detect(probe: Probe) -> bool:
    return probe.head.startswith((b"PAR1", b"PARE"))
