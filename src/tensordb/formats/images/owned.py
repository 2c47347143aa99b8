"""Which files in a folder are one picture dataset."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensordb.core.errors import TensorDBError, without_notes
from tensordb.formats.images import folders, lists
from tensordb.formats.images.labels import LIST_NAME
from tensordb.io.probe import Probe


def picture_files(folder: Path) -> Iterator[Path]:
    """The pictures of a flat folder or of class folders, with those folders and their label list.

    Pictures further down are left out, as a folder of several datasets looks just like that.
    """
    if not folder.is_dir():
        return
    yield folder
    yield from (Path(entry.path) for entry in Probe(folder).entries if entry.is_dir())
    if (folder / LIST_NAME).is_file() and lists.is_list(Probe(folder / LIST_NAME)):
        yield folder / LIST_NAME
    pictures: list[Path] = []
    with suppress(TensorDBError), without_notes():
        pictures += folders.open_folder(folder).files()
    yield from (picture for picture in pictures if folder in picture.parents[:2])
