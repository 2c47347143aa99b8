"""Recognising folders whose subfolders are the parts of a dataset rather than its classes."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tensordb.core.errors import UnsupportedError, notify
from tensordb.core.text import listed
from tensordb.core.wording import option, worded
from tensordb.io import storage

_PICTURES = r"(jpe?g|png)?_?(images?|imgs?)|pictures|photos|frames|leftimg8bit"
_ANNOTATIONS = (
    r"(.*[-_ ])?(annotations?|annots?|anns?|labels|masks|gt|ground[-_ ]?truths?)"
    r"|label|imagesets|segmentation(s|class|object)?|gtfine|gtcoarse|trimaps"
)
_SPLIT = (
    r"(.*[-_ ])?(train(ing|val)?|test(ing)?|val(id(ation)?)?|eval)"
    r"([ab]|[-_ ]?(\d*|set|data|images))"
)
# These are also fair names for classes, so they count only where the files pair up by name.
_HALF_OF_A_PAIR = (
    r"(.*[-_ ])?(inputs?|sources?|targets?|origin(al)?|rgb|depth|seg|low|high|[lh][rq]"
    r"|noisy|clean|dark(ened)?|blur(red)?|sharp)|mask"
)


def refuse_false_classes(
    path: Path, folders: Sequence[str], pictures_in: Callable[[str], Iterator[str]]
) -> None:
    """Raise if the `folders` of `path` follow a well-known layout in which they are not classes.

    `pictures_in` gives the paths of the pictures below one of them, each starting with its name.
    """
    inputs = _named(folders, f"{_PICTURES}|{_SPLIT}")
    annotations, halves = _named(folders, _ANNOTATIONS), _named(folders, _HALF_OF_A_PAIR)
    if not (inputs or annotations or halves):
        return
    filled = [name for name in folders if any(pictures_in(name))]
    inputs = [name for name in inputs if name in filled]
    others = set(filled).difference(inputs, annotations, halves)
    if len(filled) > 1 and filled == _named(filled, _SPLIT):
        cause = f"its subfolders are splits, not classes ({listed(filled)})"
        raise _unless_classes(path, cause, f"Name one, as in {path / filled[0]}")
    if inputs and annotations and len(others) < 2:
        raise _not_classes(path, folders, inputs[0], [n for n in annotations if n in filled])
    if len(filled) > 1 and not others and _pair_up(filled, pictures_in):
        first = (inputs or filled)[0]
        raise _not_classes(path, folders, first, [name for name in filled if name != first])
    for name in annotations:
        if name not in filled and storage.names(path / name):
            raise UnsupportedError(
                f"its subfolder {name!r} holds annotations, and would be numbered as a class",
                place=path,
                hint="Move it out, or list the classes in a file and add "
                + option("--classes", "FILE"),
            )
    if inputs and len(folders) == 1:
        notify(
            f"{path}: its only subfolder is taken as a class, so every label is 0. To read the "
            f"pictures without labels, name {path / inputs[0]}"
        )


def _named(folders: Sequence[str], pattern: str) -> list[str]:
    return [name for name in folders if re.fullmatch(pattern, name, re.IGNORECASE)]


def _pair_up(folders: Sequence[str], pictures_in: Callable[[str], Iterator[str]]) -> bool:
    """Whether all the folders hold pictures of the same names, whatever their extensions."""
    stems = (
        frozenset(os.path.splitext(path[len(name) :])[0] for path in pictures_in(name))
        for name in folders
    )
    return len(set(stems)) == 1


def _not_classes(
    path: Path, folders: Sequence[str], pictures: str, partners: Sequence[str]
) -> UnsupportedError:
    hint = f"Name the folder of pictures, as in {path / pictures}"
    if partners:
        pair = {"image": str(path / pictures), "target": str(path / partners[0])}
        arguments = worded(f"image={pair['image']} target={pair['target']}", f"{pair},")
        hint += f", or pair two: {arguments} {option('--join', 'key')}"
    cause = f"it is laid out as {_layout_name(folders)}, so its subfolders are not classes"
    return _unless_classes(path, f"{cause} ({listed(folders)})", hint)


def _unless_classes(path: Path, cause: str, hint: str) -> UnsupportedError:
    hint += ". If the subfolders really are classes, list them in a file and add "
    return UnsupportedError(cause, place=path, hint=hint + option("--classes", "FILE"))


def _layout_name(folders: Sequence[str]) -> str:
    if "JPEGImages" in folders:
        return "a Pascal VOC dataset"
    if "annotations" in folders and _named(folders, r"(train|val|test)20\d\d"):
        return "a COCO dataset"
    if {"images", "labels"} <= set(folders):
        return "a YOLO dataset or the like"
    return "pictures with their annotations or targets"
