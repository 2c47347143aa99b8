"""Reading a VOC dataset, a folder of its XML files, one such file, or one of its image sets."""

from __future__ import annotations

import math
import re
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tensordb.codecs import pictures
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, UnsupportedError, located
from tensordb.core.schema import KEY, Column
from tensordb.core.text import natural_order
from tensordb.formats.base.annotations import (
    BOXES,
    LABELS,
    SIDES,
    AnnotatedPictures,
    folder_above,
    stays_inside,
)
from tensordb.io import storage
from tensordb.io.probe import Probe, is_clutter
from tensordb.io.text_files import head_text, read_lines

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_ANNOTATIONS, _PICTURES, _SETS = "Annotations", ("JPEGImages", "images"), "ImageSets"
_ROOT_TAG = re.compile(r"<annotation[\s>]")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DIFFICULT = Column("difficult", "bool", (-1,))
_ENTRIES_LOOKED_AT = 8
_HINT = "Correct the file"


def detect(probe: Probe) -> bool:
    """A folder that has pictures beside its XML files is a folder of pictures, unless told so."""
    path = probe.path
    if not probe.is_dir:
        return _root_of_set(path) is not None or _is_annotation(path)
    # Beside any other data, the annotations are a side matter.
    is_root = storage.is_dir(path / _ANNOTATIONS) and (
        len(probe.entries) == 1 or any(storage.is_dir(path / n) for n in (*_PICTURES, _SETS))
    )
    folder = path / _ANNOTATIONS if is_root else path
    names = (entry.name for entry in storage.entries(folder) if not is_clutter(entry.name))
    first = list(islice(names, _ENTRIES_LOOKED_AT))
    return bool(first) and all(_is_annotation(folder / name) for name in first)


def _is_annotation(path: Path) -> bool:
    is_xml = path.suffix.lower() == ".xml" and storage.is_file(path)
    return is_xml and _ROOT_TAG.search((head_text(Probe(path)) or "")[:512]) is not None


def _root_of_set(path: Path) -> Path | None:
    """The dataset's folder, for a file such as ``ImageSets/Main/test.txt``."""
    parents = path.parents if len(path.parents) > 2 else path.absolute().parents
    is_set = path.suffix == ".txt" and len(parents) > 2 and parents[1].name == _SETS
    return parents[2] if is_set and storage.is_dir(parents[2] / _ANNOTATIONS) else None


def open_voc(path: Path) -> AnnotatedPictures:
    files = _annotation_files(path)
    if not files:
        raise UnsupportedError("it has no VOC annotations", place=path, hint="Check the path")
    folder, names = _pictures_near(files[0].parent)
    rows = [_read(file, names.get(file.stem)) for file in files]
    classes = {name: at for at, name in enumerate(sorted({n for r in rows for n in r["labels"]}))}
    for row in rows:
        row["labels"] = [classes[name] for name in row["labels"]]
    schema = [KEY, *SIDES, BOXES, LABELS.replace(classes=tuple(classes)), _DIFFICULT]
    with located(path):
        batch = Batch.from_rows(rows, schema)
    return AnnotatedPictures(path, batch, folder, [path, *files] if _root_of_set(path) else files)


def _annotation_files(path: Path) -> list[Path]:
    if root := _root_of_set(path):
        stems = [line.split()[0] for line in read_lines(path) if line.strip()]
        if outside := [stem for stem in stems if not stays_inside(stem)]:
            raise FormatError(f"{outside[0]!r} is not a picture's name", place=path, hint=_HINT)
        return [root / _ANNOTATIONS / f"{stem}.xml" for stem in stems]
    if not storage.is_dir(path):
        return [path]
    folder = path / _ANNOTATIONS if storage.is_dir(path / _ANNOTATIONS) else path
    names = (entry.name for entry in Probe(folder).entries if entry.name.lower().endswith(".xml"))
    return [folder / name for name in sorted(names, key=natural_order)]


def _pictures_near(annotations: Path) -> tuple[Path | None, dict[str, str]]:
    """The pictures' folder, and their names by stem. The names in XML files are often outdated."""
    above = folder_above(annotations)
    for folder in filter(storage.is_dir, (annotations, *map(above.joinpath, _PICTURES))):
        files = sorted(Path(entry.name) for entry in Probe(folder).entries)
        names = {f.stem: f.name for f in files if f.suffix[1:].lower() in pictures.EXTENSIONS}
        if names:
            return folder, names
    return None, {}


def _read(file: Path, picture: str | None) -> dict[str, Any]:
    with located(file):
        root = _parse(storage.read_header_file(file))
        objects = root.findall("object")
        corners = [[_number(each, f"bndbox/{name}") for name in _CORNERS] for each in objects]
        suffix = Path(root.findtext("filename") or "").suffix.strip() or ".jpg"
        return {
            KEY.name: picture or file.stem + suffix,
            **{side.name: _number(root, f"size/{side.name}") for side in SIDES},
            BOXES.name: np.reshape(corners, (-1, 4)),
            LABELS.name: [_text(each, "name") for each in objects],
            _DIFFICULT.name: [
                _text(each, "difficult", "0").lower() in ("1", "true") for each in objects
            ],
        }


def _parse(data: bytes) -> Element:
    from xml.etree import ElementTree

    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise UnsupportedError("XML entities are not read", hint="Write their values out")
    try:
        return ElementTree.fromstring(data.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise FormatError(f"this is not valid XML: {error}", hint=f"{_HINT}, as UTF-8") from None


def _text(element: Element, tag: str, default: str = "") -> str:
    if not (text := (element.findtext(tag) or "").strip() or default):
        raise FormatError(f"an <{element.tag}> has no {tag}", hint=_HINT)
    return text


def _number(element: Element, tag: str) -> float:
    text = _text(element, tag)
    try:
        if math.isfinite(number := float(text)):
            return number
    except ValueError:
        pass
    raise FormatError(f"its {tag} is {text!r:.40}, which is not a number", hint=_HINT)
