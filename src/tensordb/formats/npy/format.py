"""NumPy's two formats, `.npy` and `.npz`."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.errors import UsageError
from tensordb.core.options import Options
from tensordb.core.wording import option
from tensordb.formats.contract import Format
from tensordb.io import storage
from tensordb.io.probe import Probe

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source

_COMMENT_BYTES = 65_000


class Npy(Format):
    """One array whose first axis is the rows, or a folder with one file for each row."""

    name = "npy"
    suffixes = (".npy",)
    has_dialects = holds_results = True
    beside_data = "metadata"

    def detect(self, probe: Probe) -> bool:
        if not probe.is_dir:
            return probe.head.startswith(b"\x93NUMPY")
        from tensordb.formats.npy.samples import holds_samples

        return holds_samples(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.npy.samples import SampleFolder, refuse_separate_datasets
        from tensordb.formats.npy.source import open_array

        _check_dialect(options.dialect, "--from")
        if not storage.is_dir(path):
            return open_array(path, options.wanted or options.chosen)
        if options.dialect is None:
            refuse_separate_datasets(path)
        return SampleFolder(path)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        from tensordb.formats.npy.folder_sink import SampleFolderSink
        from tensordb.formats.npy.sink import NpySink

        _check_dialect(spec.dialect, "--to")
        return SampleFolderSink(path, spec) if spec.dialect else NpySink(path, spec)


class Npz(Format):
    """A zip archive with one array for each column."""

    name = "npz"
    suffixes = (".npz",)
    beside_data = "metadata"

    def detect(self, probe: Probe) -> bool:
        if not probe.head.startswith(b"PK\x03\x04") or len(probe.head) < 30:
            return False
        # The header of a zip member has the length of its name at byte 26, and the name at 30.
        first_name = probe.head[30:][: int.from_bytes(probe.head[26:28], "little")]
        return first_name.endswith(b".npy") or probe.path.suffix == ".npz"

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.npy.npz import open_archive

        return open_archive(path, options)

    def sink(self, path: Path, spec: OutputSpec, options: Options) -> Sink:
        from tensordb.formats.npy.npz import NpzSink

        return NpzSink(path, spec)

    def completed_spec(self, spec: OutputSpec, options: Options) -> OutputSpec:
        from tensordb.formats.history import bounded_history

        return replace(spec, history=bounded_history(spec.history, _COMMENT_BYTES))

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.npy.npz import own_archive

        is_npz = storage.is_file(path) and self.detect(Probe(path))
        return own_archive(path, options) if is_npz else None


def _check_dialect(dialect: str | None, flag: str) -> None:
    """Refuse any dialect but ``folder``. `flag` is the option that named the format."""
    if dialect not in (None, "folder"):
        raise UsageError(f"npy has no dialect {dialect!r}", hint=f"Write {option(flag, 'npy')}")
