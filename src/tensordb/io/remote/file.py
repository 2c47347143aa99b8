"""Reading one version of a remote file, through the cache."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs.spans import Spans
from tensordb.core.arrays import Indices
from tensordb.core.urls import Url
from tensordb.io.remote.cache import BLOCK_BYTES, CACHE, Region
from tensordb.io.remote.connections import server_of
from tensordb.io.stamp import changed
from tensordb.io.storage import File, Status


class RemoteFile(File):
    def __init__(self, url: Url, status: Status) -> None:
        self.path, self._url, self._status = str(url), url, status
        self._key = f"{url.scheme} {url.host} {url.key} {status.size} {status.version}"

    def size(self) -> int:
        return self._status.size

    @property
    def was_read_completely(self) -> bool:
        region = CACHE.regions.get(self._key)
        return region is not None and region.is_complete

    def prefetch(self) -> None:
        if self._key not in CACHE.regions:
            CACHE.region(self._key, self.size()).prefetch(self._download)

    def read(self, offset: int, size: int) -> bytes:
        size = min(size, self._status.size - offset)
        if size <= 0:
            return b""
        region = self._region_with(offset, offset + size)
        data = os.pread(region.descriptor, size, region.base + offset)
        return data if len(data) == size else super().read(offset, size)

    def read_into(self, buffer: Any, offset: int) -> int:
        view = memoryview(buffer).cast("B")[: max(self._status.size - offset, 0)]
        if not view:
            return 0
        region = self._region_with(offset, offset + len(view))
        return os.preadv(region.descriptor, [view], region.base + offset)

    def read_each(self, offsets: list[int], sizes: list[int]) -> list[bytes]:
        self._fetch_together(np.array(offsets, np.int64), np.array(sizes, np.int64))
        return super().read_each(offsets, sizes)

    def read_spans(self, offsets: Indices, sizes: Indices) -> Spans:
        self._fetch_together(offsets, sizes)
        return super().read_spans(offsets, sizes)

    def _region_with(self, start: int, stop: int) -> Region:
        region = CACHE.regions.get(self._key)
        if region is None or not region.holds(start, stop):
            region = CACHE.region(self._key, self._status.size)
            region.require([range(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES))], self._download)
        return region

    def _fetch_together(self, offsets: Indices, sizes: Indices) -> None:
        """Send the requests for scattered spans at once, rather than wait for each in turn."""
        firsts = offsets // BLOCK_BYTES
        ends = -(-np.minimum(offsets + sizes, self.size()) // BLOCK_BYTES)
        ranges: list[range] = []
        for first, end in sorted(set(zip(firsts.tolist(), ends.tolist(), strict=True))):
            if ranges and first <= ranges[-1].stop:
                ranges[-1] = range(ranges[-1].start, max(end, ranges[-1].stop))
            elif first < end:
                ranges.append(range(first, end))
        if len(ranges) > 1:
            CACHE.region(self._key, self.size()).require(ranges, self._download)

    def _download(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        server, url, size = server_of(self._url), self._url, self.size()
        server.raise_recent_failure()
        received = 0
        with suppress(FileNotFoundError):
            for offset, data in server.read(url, self._status, start, stop):
                received += len(data)
                if offset + len(data) <= size:
                    yield offset, data
            if received in (stop - start, size):
                return
        error = changed(Path(self.path))
        raise server.failed(url, error.cause, error.hint)
