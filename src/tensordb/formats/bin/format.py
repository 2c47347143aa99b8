"""Raw `.bin` tensors, one folder an input, as Ascend 310 runners read them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.core.options import ByColumn, Choice, File, Number, Text, TextList
from tensordb.formats import manifest
from tensordb.formats.base.raw_files import bin_folders_in, is_bin_name
from tensordb.formats.base.shared_options import FileNaming
from tensordb.formats.contract import Format
from tensordb.io import storage

if TYPE_CHECKING:
    from tensordb.formats.history import OwnOutput
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


SIDE_FILE = "tensordb.side"


class BinOptions(FileNaming):
    batch_size = Number("Rows in each .bin file. [default: 1]", least=1, short="-b")
    last_batch = Choice("Needed when -b does not divide the rows.", ("keep", "drop", "pad"))
    npy = ByColumn("Write a column as one [batches, B, ...] array.", metavar="COLUMN=FILE")
    expect = TextList(
        "What the model takes, as in 'image=float32[1,3,224,224]'.", metavar="NAME=LAYOUT"
    )
    model = File("Take the batch size, dtypes and shapes from ONNX or MindIR.", metavar="FILE")
    info = Text("Also write a list of the input files, as DIR/FILE.", metavar="FILE.info")


class Bin(Format):
    name, title = "bin", ".bin"
    has_manifest = holds_results = file_per_column = writes_buckets = True
    hidden_columns = ("patch_source", "patch_top", "patch_left", "source_height", "source_width")
    write_options = BinOptions

    def detect(self, probe: Probe) -> bool:
        if not probe.is_dir:
            return is_bin_name(probe.path.name)
        return storage.exists(probe.path / manifest.FILE_NAME) or bool(bin_folders_in(probe))

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.bin.export import open_export
        from tensordb.formats.bin.plain import open_plain

        is_export = storage.exists(path / manifest.FILE_NAME)
        return open_export(path, options) if is_export else open_plain(path, options)

    def open_files(
        self, paths: Sequence[Path], options: ReadOptions, guessed: bool
    ) -> Sequence[Source]:
        from tensordb.formats.bin.plain import PlainFiles

        # Any file would pass for a raw tensor, such as the summary beside a model's results.
        if guessed and not all(is_bin_name(path.name) for path in paths):
            return ()
        return [PlainFiles.of_files(paths, options.schema)]

    def check_folder(self, folder: Probe) -> None:
        if any(entry.name == SIDE_FILE for entry in folder.entries):
            raise manifest.missing(folder.path, SIDE_FILE, "an export")

    def sink(self, path: Path, spec: OutputSpec, options: BinOptions) -> Sink:
        from tensordb.formats.bin.buckets import BucketSink
        from tensordb.formats.bin.sink import BinSink

        if spec.history and spec.history[-1]["action"] == "edit":
            from tensordb.formats.bin.own_output import for_columns

            options = for_columns(options, spec.schema)
        return (BucketSink if spec.buckets else BinSink)(path, spec, options)

    def completed_spec(self, spec: OutputSpec, options: BinOptions) -> OutputSpec:
        if options.model is None:
            return spec
        from tensordb.formats.bin.for_model import spec_for_model

        return spec_for_model(spec, options)

    def owned_files(self, path: Path) -> Iterable[str | Path]:
        """A single file is never an old output, since a model's weights are .bin files too."""
        from tensordb.formats.bin.owned import export_files

        return export_files(path) if storage.is_dir(path) else ()

    def keeps_history(self, dialect: str | None) -> bool:
        return True

    def own_output(self, path: Path, options: ReadOptions) -> OwnOutput | None:
        from tensordb.formats.bin.own_output import own_export

        return own_export(path, options) if storage.is_dir(path) else None
