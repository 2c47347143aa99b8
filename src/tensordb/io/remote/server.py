"""One bucket or host, through fsspec, with retries and with errors that say what to do."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from tensordb.core.errors import MissingExtraError, RemoteError, UnsupportedError
from tensordb.core.extras import require
from tensordb.core.location import Location
from tensordb.core.urls import Url
from tensordb.io.storage import Status

FOLDER = Status(is_file=False, is_dir=True)
RETRY_SECONDS = 10.0
"""A failed request is tried again for this long, on top of what its library does."""

_Result = TypeVar("_Result")
_FIRST_PAUSE = 0.1
_ANSWERS = (FileNotFoundError, FileExistsError, NotADirectoryError, IsADirectoryError)
# Each file system has its own names for these.
_VERSION_FIELDS = ("ETag", "etag", "generation")
_TIME_FIELDS = ("LastModified", "last_modified", "mtime", "created")


class Server:
    """Its methods raise the usual `OSError` for a missing file, and `RemoteError` for a failure."""

    extra = "urls"
    options: dict[str, Any] = {}  # noqa: RUF012
    access_hint = "Check the credentials, and that they allow this"
    reach_hint = "Check the address and the network, and run it again"

    def __init__(self, root: Url) -> None:
        self.root = root
        self.failure: RemoteError | None = None
        """The last request that failed for good, even if its caller chose to go on."""
        self._failed_at = 0.0
        self._known: Url | None = None
        """Something that the server has described, which shows that the credentials were valid."""
        purpose = f"a URL that starts with {root.scheme}://"
        fsspec = require("fsspec", extra=self.extra, purpose=purpose)
        try:
            fsspec.get_filesystem_class(root.scheme)
        except ImportError as error:
            raise MissingExtraError(
                f"{purpose} needs another package ({error})", hint="Install it beside tensordb"
            ) from None
        except ValueError:
            raise UnsupportedError(
                f"no installed package handles {root.scheme}://",
                place=_place(root),
                hint="For OBS, MinIO and the like, use s3:// and set AWS_ENDPOINT_URL",
            ) from None
        # Our own instance, because one that a forked process inherits would hang.
        options = {"skip_instance_cache": True, "use_listings_cache": False, **self.options}
        self._files = self._request(
            root, lambda address: fsspec.core.url_to_fs(address, **options)[0]
        )

    def status(self, url: Url) -> Status:
        status = self._status_of(self._request(url, self._files.info, is_question=True))
        self._known = self._known or url
        return status

    def listing(self, folder: Url) -> dict[str, Status | None]:
        """What is directly in a folder. A status is None where the listing does not tell it."""
        found = self._request(
            folder, lambda address: self._files.ls(address, detail=True), is_question=True
        )
        own = self._files._strip_protocol(folder.with_secrets()).strip("/")
        paths = {info["name"].strip("/"): info for info in found}
        return {
            path.rpartition("/")[2]: self._status_of(info)
            for path, info in paths.items()
            if path != own
        }

    def read(self, url: Url, status: Status, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """Yield the offsets and the bytes of pieces that cover a range of one version of a file.

        Raises `FileNotFoundError` rather than yield a piece that may be of another version.
        """
        for piece in self._pieces(url, status, start, stop):
            if self.status(url) != status:
                raise FileNotFoundError
            yield piece

    def _pieces(
        self, url: Url, status: Status, start: int, stop: int
    ) -> Iterator[tuple[int, bytes]]:
        yield start, self._request(url, lambda at: self._files.cat_file(at, start=start, end=stop))

    def read_all(self, url: Url) -> bytes:
        data: bytes = self._request(url, self._files.cat_file)
        return data

    def write(self, url: Url, data: bytes, only_if_new: bool = False) -> None:
        """With `only_if_new`, raise `FileExistsError` rather than replace a file."""
        self._make_parent(url)
        mode = "create" if only_if_new else "overwrite"
        self._request(url, lambda address: self._files.pipe_file(address, data, mode=mode))

    def upload(self, file: Path, url: Url, label: str) -> None:
        """Where files can be labelled, raise `FileExistsError` for one with another label."""
        self._make_parent(url)
        self._request(url, lambda address: self._files.put_file(os.fspath(file), address))

    def may_have_label(self, url: Url, label: str) -> bool:
        """False if the file is known not to come from an upload or a copy with this label."""
        return True

    def copy(self, source: Url, url: Url, label: str) -> None:
        self._make_parent(url)
        self._request(url, lambda address: self._files.cp_file(source.with_secrets(), address))

    def remove(self, url: Url) -> None:
        with suppress(FileNotFoundError):
            self._request(url, self._files.rm_file)

    def remove_empty_folder(self, url: Url) -> None:
        with suppress(OSError):
            self._files.rmdir(url.with_secrets())

    def _make_parent(self, url: Url) -> None:
        self._request(url.parent, lambda address: self._files.makedirs(address, exist_ok=True))

    def _status_of(self, info: dict[str, Any]) -> Status:
        if info["type"] == "directory":
            return FOLDER
        moment = next(filter(None, map(info.get, _TIME_FIELDS)), 0)
        seconds = moment.timestamp() if isinstance(moment, datetime) else float(moment)
        version = next(filter(None, map(info.get, _VERSION_FIELDS)), seconds)
        # In whole seconds, since a listing may give a finer time than the object's own header.
        return Status(True, False, info["size"], int(seconds) * 10**9, str(version).strip('"'))

    def _request(
        self, url: Url, send: Callable[[str], _Result], is_question: bool = False
    ) -> _Result:
        began, pause = time.monotonic(), _FIRST_PAUSE
        while True:
            try:
                return send(url.with_secrets())
            except Exception as caught:
                # The library's errors are not chained to ours, as they may hold the URL's secrets.
                error = self._translated(caught)
                if isinstance(error, PermissionError):
                    raise self._refused(url, error, is_question) from None
                if isinstance(error, _ANSWERS):
                    raise _about(url, error) from None
                if time.monotonic() > began + RETRY_SECONDS:
                    cause = f"the request failed, and so did its retries ({_reason(error)})"
                    raise self.failed(url, cause, self.reach_hint) from None
                time.sleep(pause)
                pause *= 2

    def _translated(self, error: Exception) -> Exception:
        """The `OSError` that an error of the library amounts to, or else the error itself."""
        return error

    def _refused(self, url: Url, error: PermissionError, is_question: bool) -> Exception:
        """Whoever may read files but not list them is refused an answer about a missing one."""
        if is_question and self._known is not None:
            self._request(self._known, self._files.info)  # This raises if access has been lost.
            return _about(url, error)
        return self.failed(url, f"access is denied ({_reason(error)})", self.access_hint)

    def raise_recent_failure(self) -> None:
        """Or each request of a long queue would go through its own retries."""
        if self.failure is not None and time.monotonic() < self._failed_at + RETRY_SECONDS:
            raise self.failure

    def failed(self, url: Url, cause: str, hint: str | None) -> RemoteError:
        self.failure = RemoteError(cause, place=_place(url), hint=hint)
        self._failed_at = time.monotonic()
        return self.failure


def _place(url: Url) -> Location:
    return Location.of(str(url))


def _reason(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.partition("\n")[0].rstrip(".")


def _about(url: Url, error: OSError) -> OSError:
    """The error as the operating system would give it."""
    codes = {
        FileNotFoundError: errno.ENOENT,
        FileExistsError: errno.EEXIST,
        NotADirectoryError: errno.ENOTDIR,
        IsADirectoryError: errno.EISDIR,
    }
    code = codes.get(type(error), errno.EACCES)
    return OSError(code, os.strerror(code), str(url))
