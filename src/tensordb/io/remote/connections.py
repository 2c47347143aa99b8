"""This process's connection to each bucket or host."""

from __future__ import annotations

import os
from collections.abc import Iterator

from tensordb.core.urls import Url
from tensordb.io.remote.server import Server

# Those of a parent process stay here too, because closing them in a child would hang.
_servers: dict[tuple[int, Url], Server] = {}


def server_of(url: Url) -> Server:
    key = os.getpid(), url._replace(key="")
    return _servers.get(key) or _servers.setdefault(key, _connect(key[1]))


def open_servers() -> Iterator[Server]:
    return (server for (process, _), server in list(_servers.items()) if process == os.getpid())


def _connect(root: Url) -> Server:
    if root.is_web:
        from tensordb.io.remote.web import WebServer

        return WebServer(root)
    if root.scheme in ("s3", "s3a"):
        from tensordb.io.remote.s3 import Bucket

        return Bucket(root)
    return Server(root)
