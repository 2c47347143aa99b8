"""TFRecord files of tf.Example, plain or compressed."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.base.shared_options import Sharding
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


_USUAL_NAME = re.compile(r"\.tfrecords?(\.(gz|zst|zz|zlib))?$", re.IGNORECASE)


class TFRecord(Format):
    name, title = "tfrecord", "TFRecord"
    suffixes = (".tfrecord", ".tfrecords")
    write_options = Sharding
    guesses = gzips = True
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

    def sink(self, path: Path, spec: OutputSpec, options: Sharding) -> Sink:
        from tensordb.formats.tfrecord.sink import TFRecordSink

        return TFRecordSink(path, spec, self, options.shards)

    def needs_row_count(self, options: Sharding) -> bool:
        return options.shards is not None
