"""Each test has a folder of its own in a bucket, which tensordb reaches through a proxy."""

import itertools
import os

import pytest

from tensordb.io.remote import connections, server
from tests.s3 import seaweed
from tests.s3.proxy import Proxy, serving

BUCKET = "datasets"
_numbers = itertools.count()


class Folder:
    """`folder / name` is a URL. The methods go straight to the server, through s3fs."""

    def __init__(self, files, key):
        self.files, self.key = files, key

    def __truediv__(self, name):
        return f"s3://{self.key}/{name}"

    def upload(self, local):
        self.files.put(os.fspath(local), self / os.path.basename(local), recursive=True)

    def content(self):
        names = [name for name in self.files.find(self.key) if name.rstrip("/") != self.key]
        found = self.files.cat_ranges(names, None, None, on_error="raise") if names else []
        return {name[len(self.key) + 1 :]: data for name, data in zip(names, found, strict=True)}


@pytest.fixture(scope="session")
def port():
    with seaweed.running() as port:
        yield port


@pytest.fixture(scope="session")
def files(port):
    files = seaweed.client(port)
    files.mkdir(BUCKET)
    return files


@pytest.fixture(autouse=True)
def proxy(port, own_urls, here, monkeypatch):
    with serving(Proxy(port)) as proxy:
        for name, value in seaweed.environment(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("TENSORDB_STAGING_DIR", f"{here}/staging")
        monkeypatch.setattr(connections, "_servers", {})
        yield proxy


@pytest.fixture
def impatient(monkeypatch):
    """A request that keeps failing is given up soon."""
    import s3fs

    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setattr(server, "RETRY_SECONDS", 0.05)


@pytest.fixture
def remote(files):
    return Folder(files, f"{BUCKET}/test-{next(_numbers)}")
