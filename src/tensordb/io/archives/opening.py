"""From an archive that a user names to what it holds."""

from __future__ import annotations

import os
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from tensordb.core.errors import notify
from tensordb.io import storage
from tensordb.io.archives.paths import ABOVE_MEMBER, ArchiveRoot, has_archive_name
from tensordb.io.probe import Probe, is_clutter


def archive_suffix(probe: Probe) -> str | None:
    """``.zip`` or ``.tar`` for a file that is named as an archive, and that is one."""
    if probe.is_dir or not has_archive_name(probe.path):
        return None
    from tensordb.io.archives.tars import holds_tar
    from tensordb.io.archives.zips import ZIP_MAGIC

    if probe.head.startswith(ZIP_MAGIC):
        return ".zip"
    return ".tar" if holds_tar(probe) else None


def content_of(archive: Path) -> Path:
    """The only folder or file at the top of an archive, or else the top itself."""
    root = ArchiveRoot(archive)
    visible = (entry for entry in storage.entries(root) if not is_clutter(entry.name))
    found = list(islice(visible, 2))
    return root / found[0].name if len(found) == 1 and not found[0].is_symlink() else root


def below_top_folder(path: Path) -> Path | None:
    """``pets.zip/train`` as ``pets.zip/pets/train``, if all of that archive is in one folder."""
    archive = storage.storage_of(path).container
    if archive is None or not storage.is_dir(top := content_of(archive)) or top == archive:
        return None
    return top / path.relative_to(archive)


def mention_oddities(paths: Iterable[Path]) -> None:
    """Give the notes of the archives that these paths lie in."""
    for holder in dict.fromkeys(map(storage.storage_of, filter(_may_be_member, paths))):
        for note in holder.notes():
            notify(f"{holder.container}: {note}")


def _may_be_member(path: Path) -> bool:
    return ABOVE_MEMBER.search(os.fspath(path)) is not None
