"""Pictures: one file, a flat folder, class subfolders, or a list of ``path label`` lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from tensordb.formats.base.shared_options import FileNaming
from tensordb.formats.contract import Format

if TYPE_CHECKING:
    from tensordb.formats.sink import OutputSpec, Sink
    from tensordb.formats.source import ReadOptions, Source
    from tensordb.io.probe import Probe


class Images(Format):
    name, title = "images", "picture"
    main_column = "image"
    sorts_classes = audits_pictures = True
    beside_data = "figure"
    write_options = FileNaming

    def detect(self, probe: Probe) -> bool:
        from tensordb.formats.images.opening import holds_pictures

        return holds_pictures(probe)

    def open(self, path: Path, options: ReadOptions) -> Source:
        from tensordb.formats.images.opening import open_pictures

        return open_pictures(path, options)

    def open_files(
        self, paths: Sequence[Path], options: ReadOptions, guessed: bool
    ) -> Sequence[Source]:
        from tensordb.formats.images.opening import open_files

        return open_files(paths, options)

    def sink(self, path: Path, spec: OutputSpec, options: FileNaming) -> Sink:
        from tensordb.formats.images.sink import PictureSink

        return PictureSink(path, spec, options)

    def owned_files(self, path: Path) -> Iterable[Path]:
        """Only a new picture folder may replace pictures, which may be someone's photographs."""
        return ()
