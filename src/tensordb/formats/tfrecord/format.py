"""TFRecord files of tf.Example, plain or compressed with gzip or zlib."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


_USUAL_NAME = re.compile(r"\.tfrecords?(\.(gz|zst|zz|zlib))?$", re.IGNORECASE)


class TFRecord(Format):
    name, title = "tfrecord", "TFRecord"
    suffixes = (".tfrecord", ".tfrecords")
    guesses = True
    empty_file = "dataset"

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.base.unrecognised import identify
        from tensordb.formats.tfrecord.framing import begins_frame

        if probe.is_dir:
            return False
        if begins_frame(probe.head) or begins_frame(probe.inflated_head):
            return True
        is_named = _USUAL_NAME.search(probe.path.name) is not None
        return is_named and (probe.compression is not None or identify(probe) is None)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.tfrecord.source import TFRecordSource

        return TFRecordSource(path, options)
