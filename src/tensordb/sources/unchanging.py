"""Keeping an open source from mixing two versions of a remote file.

Each request checks the version that is known of its file. But opening another source, or moving to
another process, looks at all files anew, and a reader would then go on in the new version.
"""

from __future__ import annotations

from collections.abc import Sequence

from tensordb.core.arrays import Indices
from tensordb.core.batch import Batch
from tensordb.core.urls import url_in
from tensordb.formats.source import ColumnView, Source, stored_sources
from tensordb.io import storage
from tensordb.io.stamp import Stamp


def unchanging(source: Source) -> Source:
    paths = dict.fromkeys(stored.path for stored in stored_sources(source))
    stamps = [Stamp(path) for path in paths if url_in(path) and storage.is_file(path)]
    return _Unchanging(source, stamps) if stamps else source


class _Unchanging(ColumnView):
    def __init__(self, source: Source, stamps: Sequence[Stamp]) -> None:
        super().__init__(source)
        self._stamps = stamps
        self._checked_with: storage.Storage | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_checked_with": None}

    def read(self, rows: Indices, columns: Sequence[str]) -> Batch:
        from tensordb.io.remote.storage import current

        if (known := current()) is not self._checked_with:
            for stamp in self._stamps:
                stamp.check()
            self._checked_with = known
        return self.inner[0].read(rows, columns)

    def cache_key(self) -> object:
        return self.inner[0].cache_key()
