"""What is particular to web servers, which are only read."""

from __future__ import annotations

from collections.abc import Iterator
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from tensordb.core.errors import UnsupportedError
from tensordb.core.extras import require
from tensordb.core.location import Location
from tensordb.core.urls import Url, unescaped
from tensordb.io.remote.server import FOLDER, Server
from tensordb.io.storage import Status

_PIECE_BYTES = 8 << 20
_SILENT_SECONDS = 60
_PASSING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class WebServer(Server):
    access_hint = "Check the URL, which may have expired, and any login for the host in ~/.netrc"

    def __init__(self, root: Url) -> None:
        aiohttp = require("aiohttp", extra=self.extra, purpose=f"{root.scheme}://")
        patience = aiohttp.ClientTimeout(sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS)
        session = {
            # Offsets count the stored bytes, which must not be compressed or expanded on the way.
            "headers": {"Accept-Encoding": "identity"},
            "auto_decompress": False,
            "timeout": patience,
            "trust_env": True,  # For proxies and ~/.netrc.
        }
        self.options = {"encoded": True, "simple_links": False, "client_kwargs": session}
        super().__init__(root)

    def listing(self, folder: Url) -> dict[str, Status | None]:
        """The links of an index page that lead directly into its folder."""
        page = folder.child("")
        links = self._request(
            page, lambda address: self._files.ls(address, detail=False), is_question=True
        )
        start = urlsplit(page.with_secrets()).path
        paths = (urlsplit(link).path for link in links)
        names = (path[len(start) :].removeprefix("./") for path in paths if path.startswith(start))
        return {
            unescaped(name.rstrip("/")): FOLDER if name.endswith("/") else None
            for name in names
            if name.strip("./") and "/" not in name.rstrip("/")
        }

    def _pieces(
        self, url: Url, status: Status, start: int, stop: int
    ) -> Iterator[tuple[int, bytes]]:
        """A server that cannot send a range sends the complete file."""

        def read_range(address: str) -> bytes | None:
            with self._files.open(address, size=status.size, cache_type="none") as file:
                file.seek(start)
                try:
                    data: bytes = file.read(stop - start)
                except ValueError:
                    return None
            return data

        if (data := self._request(url, read_range)) is not None:
            yield start, data
            return
        stream = self._request(url, lambda at: self._files.open(at, size=status.size, block_size=0))
        with stream:
            for offset in range(0, status.size, _PIECE_BYTES):
                size = min(_PIECE_BYTES, status.size - offset)
                yield offset, self._request(url, partial(_exactly, stream, size))

    def _status_of(self, info: dict[str, Any]) -> Status:
        if urlsplit(info["url"]).path.endswith("/"):
            return FOLDER
        if info["size"] is None:
            raise UnsupportedError(
                "the server does not tell the size of this file, so it cannot be read in parts",
                place=Location.of(info["name"]),
                hint="Download it, or pipe it in and give - as the source",
            )
        moment = parsedate_tz(info.get("Last-Modified"))
        return super()._status_of({**info, "mtime": moment and mktime_tz(moment)})

    def _translated(self, error: Exception) -> Exception:
        # fsspec reports every failure to get a file's size as a missing file.
        cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
        error = cause if isinstance(cause, Exception) else error
        code = getattr(error, "status", 0)
        if code in (HTTPStatus.NOT_FOUND, HTTPStatus.GONE):
            return FileNotFoundError()
        if 400 <= code < 500 and code not in _PASSING:
            return PermissionError(f"HTTP {code}")
        return ConnectionError(f"HTTP {code}") if code else error


def _exactly(stream: Any, size: int, address: str) -> bytes:
    """A stream gives what has arrived, and a file that has become shorter ends early."""
    data = bytearray()
    while len(data) < size:
        if not (more := stream.read(size - len(data))):
            raise FileNotFoundError(address)
        data += more
    return bytes(data)
