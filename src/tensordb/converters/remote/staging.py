"""The staging of an output at a URL: it is built on the local disk, and then uploaded."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from tensordb.converters.guards import already_exists
from tensordb.converters.remote.upload import Upload
from tensordb.converters.staging import Staging
from tensordb.core.errors import notify
from tensordb.core.urls import url_in


class RemoteStaging(Staging):
    @staticmethod
    def folder_for(root: Path) -> Path:
        """Not a temporary folder, since a job may be resumed after the machine has restarted."""
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        top = os.environ.get("TENSORDB_STAGING_DIR") or Path(cache, "tensordb", "staging")
        name = hashlib.sha256(os.fsencode(str(url_in(root)))).hexdigest()[:16]
        return Path(top, name).absolute()

    @cached_property
    def _upload(self) -> Upload:
        return Upload(self.path, self.root)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_upload"}

    def exists(self) -> bool:
        return super().exists() or self._upload.journal() is not None

    def describe(self) -> str:
        return super().describe() if self.home.exists() else str(self._upload.folder)

    def has_claimed_output(self, fingerprint: str, overwrite: bool) -> bool:
        journal = self._upload.journal()
        if journal is None:
            return False
        if journal.fingerprint != fingerprint:
            raise self._upload.of_another_job()
        if journal.old and not overwrite:
            raise already_exists(self.path)
        return True

    def publish(self, old: Sequence[Path], new: Sequence[str], sync: bool) -> None:
        record = self.record()
        assert record is not None
        old_names = [path.name for path in old]
        self._upload.publish(self.stage.out, old_names, new, record.identity.fingerprint)

    def discard(self) -> None:
        if self._upload.discard():
            notify(f"{self.path}: it was complete, so it is now published")
        self.remove()
