"""Pickles of arrays, which are read as data and never run."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import Options, Text
from tensordb.formats.contract import Format
from tensordb.io.compression import plain_name

if TYPE_CHECKING:
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe

_SUFFIXES = (".pkl", ".pickle", ".pk", ".p")
# Protocols 0 and 1 have no header, and start with a container or the name of a function.
_START = re.compile(rb"\x80[\x02-\x05]|\(+[dl]p\d|\(+i[\w.]+\n|\(*[}\]]q|\(*c[\w.]+\n\w+\n")
_WITH_NUMPY = re.compile(rb"numpy\._?core\.(multiarray|numeric)")
_SAVED_BY_TORCH = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


class PickleReading(Options):
    item = Text("Read this part of a nested pickle, such as 0 or train.", metavar="PATH")


class Pickle(Format):
    name = "pickle"
    has_dialects = True
    named_only = True  # One that lies beside other data is more likely a model or a cache.
    read_options = PickleReading

    def detect(self, probe: Probe) -> bool:
        head, name = probe.unzipped_head, plain_name(probe.path).lower()
        if not _START.match(head) or _SAVED_BY_TORCH in head[:32]:
            return False
        return name.endswith(_SUFFIXES) or bool(_WITH_NUMPY.search(head))

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.pickle.source import PickleSource

        return PickleSource(path, options)
