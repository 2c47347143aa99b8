"""What is particular to S3, and to the servers that speak its protocol."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from tensordb.core.errors import RemoteError
from tensordb.core.extras import require
from tensordb.core.location import Location
from tensordb.core.urls import Url
from tensordb.io.remote.server import Server
from tensordb.io.storage import Status

# By default, s3fs holds ten parts of 50 MB in memory for each file.
_PART_BYTES = 8 << 20
_PARTS_AT_ONCE = 4
_MOST_PARTS = 10_000
_LABEL = "tensordb"


class Bucket(Server):
    extra = "s3"
    access_hint = (
        "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, and what they allow. "
        "For a public bucket, set FSSPEC_S3_ANON=true"
    )
    reach_hint = "Check the network and, if the server is not Amazon's, AWS_ENDPOINT_URL"

    def __init__(self, root: Url) -> None:
        if root.has_secrets:
            cause = "S3 takes no credentials in its URL"
            raise RemoteError(cause, place=Location.of(str(root)), hint=self.access_hint)
        require("s3fs", extra=self.extra, purpose="a URL that starts with s3://")
        super().__init__(root)

    def status(self, url: Url) -> Status:
        try:
            return super().status(url)
        except FileNotFoundError:
            if not url.key:
                raise RemoteError(
                    "there is no such bucket",
                    place=Location.of(str(url)),
                    hint="Check its name and AWS_ENDPOINT_URL, or create it",
                ) from None
            if self._known is None:
                self.status(self.root)
            raise

    def read(self, url: Url, status: Status, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """The answer names its version, which spares a second request."""
        from fsspec.asyn import sync

        async def get() -> bytes:
            wanted = {"Bucket": url.host, "Key": url.key, "Range": f"bytes={start}-{stop - 1}"}
            response = await self._files._call_s3("get_object", **wanted | self._files.req_kw)
            with closing(response["Body"]) as body:
                if response.get("ETag", status.version).strip('"') != status.version:
                    raise FileNotFoundError
                data: bytes = await body.read()
            return data

        yield start, self._request(url, lambda _: sync(self._files.loop, get))

    def upload(self, file: Path, url: Url, label: str) -> None:
        part = max(_PART_BYTES, file.stat().st_size // _MOST_PARTS + 1)
        how = {"chunksize": part, "max_concurrency": _PARTS_AT_ONCE, "Metadata": {_LABEL: label}}
        try:
            self._request(
                url, lambda at: self._files.put_file(os.fspath(file), at, mode="create", **how)
            )
        except FileExistsError:
            if not self.may_have_label(url, label):  # With it, only an answer was lost.
                raise

    def may_have_label(self, url: Url, label: str) -> bool:
        return bool(self._request(url, self._files.metadata).get(_LABEL) == label)

    def copy(self, source: Url, url: Url, label: str) -> None:
        # A large file is copied in parts, which would lose its label.
        origin = source.with_secrets()
        self._request(url, lambda at: self._files.cp_file(origin, at, Metadata={_LABEL: label}))

    def remove_empty_folder(self, url: Url) -> None:
        """Some tools store an empty object for a folder, with a slash at the end of its key."""
        self._request(url, lambda address: self._files.rm_file(f"{address}/"))

    def _make_parent(self, url: Url) -> None:
        """A key needs no folder."""

    def _translated(self, error: Exception) -> Exception:
        from botocore import exceptions

        unusable = (
            exceptions.NoCredentialsError,
            exceptions.PartialCredentialsError,
            exceptions.ProfileNotFound,
        )
        code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
        # No bucket can have such a name, or the file has become shorter.
        if isinstance(error, exceptions.ParamValidationError) or code == "InvalidRange":
            return FileNotFoundError()
        if code == "PreconditionFailed":
            return FileExistsError()
        return PermissionError(str(error)) if isinstance(error, unusable) else error
