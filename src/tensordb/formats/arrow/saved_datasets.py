"""The folders that Hugging Face's ``save_to_disk`` writes."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError, UnsupportedError, located
from tensordb.core.text import listed
from tensordb.io import storage

_COPY_AGAIN = "Copy or save the dataset again"


def is_saved_dataset(folder: Path) -> bool:
    return all(storage.exists(folder / name) for name in ("state.json", "dataset_info.json"))


def shards_of(folder: Path) -> list[Path]:
    """The Arrow files of a saved dataset in order, or none if the folder is not one."""
    if storage.exists(index := folder / "dataset_dict.json"):
        splits = _names_in(index, lambda content: content["splits"])
        if len(splits) != 1:
            raise UnsupportedError(
                f"this Hugging Face DatasetDict has the splits {listed(splits) or 'none'}",
                place=folder,
                hint=f"Name the folder of one, such as {folder / [*splits, 'train'][0]}",
            )
        folder /= splits[0]
    elif not is_saved_dataset(folder):
        return []
    names = _names_in(folder / "state.json", _data_files)
    if not names:
        cause = "the dataset was saved without rows, so it has no Arrow file"
        raise UnsupportedError(cause, place=folder, hint="Name another dataset or split")
    for name in names:
        if not storage.is_file(folder / name):
            raise FormatError(f"its shard {name} is missing", place=folder, hint=_COPY_AGAIN)
    return [folder / name for name in names]


def _data_files(state: dict[str, Any]) -> list[Any]:
    if state.get("_indices_data_files") or state.get("_indices_files"):
        raise UnsupportedError(
            "an early version of datasets saved its order of rows apart from the rows",
            hint="Save it again after flatten_indices()",
        )
    return [entry["filename"] for entry in state["_data_files"]]


def _names_in(index: Path, find: Callable[[Any], Any]) -> list[str]:
    """The names that an index lists, none of which may lead out of its folder."""
    try:
        with located(index):
            names = list(find(json.loads(storage.read_header_file(index))))
        if all(name not in ("", "..") and name == Path(name).name for name in names):
            return names
    except (FileNotFoundError, LookupError, TypeError, ValueError, AttributeError, RecursionError):
        pass
    raise FormatError(
        "it is missing or damaged, or names files outside its folder", place=index, hint=_COPY_AGAIN
    )
