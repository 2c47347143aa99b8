"""TFRecord files of tf.Example, plain or gzipped."""

from __future__ import annotations

from pathlib import Path

from tensordb.core.source import ReadOptions, Source
from tensordb.formats.probe import Probe
from tensordb.formats.tfrecord.framing import begins_frame
from tensordb.formats.tfrecord.source import TFRecordSource


def detect(probe: Probe) -> bool:
    if probe.is_dir:
        return False
    named = probe.path.name.lower().removesuffix(".gz").endswith((".tfrecord", ".tfrecords"))
    return named or begins_frame(probe.head) or begins_frame(probe.unzipped_head)


def open_source(path: Path, options: ReadOptions) -> Source:
    return TFRecordSource(path, options)
