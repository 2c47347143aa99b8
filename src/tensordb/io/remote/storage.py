from __future__ import annotations

from tensordb.io.storage import Storage


def storage_for(path: str) -> Storage | None:
    return None
