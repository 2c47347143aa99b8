"""MNIST's IDX files."""

from __future__ import annotations

from tensordb.formats.probe import Probe


def detect(probe: Probe) -> bool:
    return probe.unzipped_head[:4] in (b"\0\0\x08\x01", b"\0\0\x08\x03")
