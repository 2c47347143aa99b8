"""The binary version of CIFAR-10 and CIFAR-100."""

from __future__ import annotations

from tensordb.formats.probe import Probe


def detect(probe: Probe) -> bool:
    return probe.path.name.startswith(("data_batch_", "test_batch")) and probe.size % 3073 == 0
