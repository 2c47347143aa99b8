"""TFRecord files of tf.Example."""

from __future__ import annotations

from tensordb.formats.probe import Probe


def detect(probe: Probe) -> bool:
    return not probe.is_dir and probe.path.suffix.lower() in (".tfrecord", ".tfrecords")
