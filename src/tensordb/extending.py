"""What a package needs to add a format through the entry point group ``tensordb.formats``.

These names stay as they are from release to release. The modules that they come from may move.
"""

from tensordb.core.errors import (
    FormatError,
    RecordError,
    SchemaError,
    UnsupportedError,
    UsageError,
    notify,
)
from tensordb.core.location import Location
from tensordb.core.options import ByColumn, Choice, File, Number, Options, Switch, Text, TextList
from tensordb.core.wording import option
from tensordb.formats.base.streams import StreamSource
from tensordb.formats.contract import Format
from tensordb.formats.history import JobEntry, OwnOutput, cannot_rewrite, checked_history
from tensordb.formats.sink import Checkpoint, OutputSpec, Part, Sink, Stage, Writer
from tensordb.formats.source import ReadOptions, Source
from tensordb.io import storage
from tensordb.io.probe import Probe

__all__ = [
    "ByColumn",
    "Checkpoint",
    "Choice",
    "File",
    "Format",
    "FormatError",
    "JobEntry",
    "Location",
    "Number",
    "Options",
    "OutputSpec",
    "OwnOutput",
    "Part",
    "Probe",
    "ReadOptions",
    "RecordError",
    "SchemaError",
    "Sink",
    "Source",
    "Stage",
    "StreamSource",
    "Switch",
    "Text",
    "TextList",
    "UnsupportedError",
    "UsageError",
    "Writer",
    "cannot_rewrite",
    "checked_history",
    "notify",
    "option",
    "storage",
]
