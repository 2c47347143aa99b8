"""Text recognition sets (CRNN, MMOCR, TextZoom): ``image-000000001`` and ``label-000000001``.

Early MMOCR has a line of text under each of the keys 0, 1, …, and its count in ``total_number``.
"""

from __future__ import annotations

import re

from tensordb.core.schema import Column
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.dialects.common import wrong_dialect
from tensordb.formats.lmdb.dialects.families import FamilySource, find_families
from tensordb.formats.lmdb.source import LmdbSource
from tensordb.formats.source import ReadOptions

_OCR_COUNT, _OCR_LINE_COUNT = b"num-samples", b"total_number"
_OCR_PREFIX, _NO_PREFIX = re.compile(rb"(?!key-)[A-Za-z]\w*-"), re.compile(b"")
_OCR_TEXTS = ("label", "lexicon", "path", "imagepath")


def is_ocr(database: Database) -> bool:
    if _has_lines(database):
        return True
    names = (b"label", b"image") if _OCR_COUNT in database else (b"label",)
    return any(b"%b-%09d" % (name, n) in database for name in names for n in (0, 1, 2))


def open_ocr(database: Database, options: ReadOptions) -> LmdbSource:
    lines = _has_lines(database)
    members = []
    for family in find_families(database, _NO_PREFIX if lines else _OCR_PREFIX):
        name = family.prefix[:-1].decode() or "label"
        declared = options.schema.get(name)
        is_text = name in _OCR_TEXTS and (declared is None or declared.dtype == "string")
        members.append((Column(name, "string" if is_text else "bytes"), family))
    if not any(column.name.startswith(("image", "label")) for column, _ in members):
        raise wrong_dialect(database, "ocr", "it has no keys like 'label-000000001'")
    return FamilySource("ocr", database, members, _OCR_LINE_COUNT if lines else _OCR_COUNT)


def _has_lines(database: Database) -> bool:
    return _OCR_LINE_COUNT in database and b"0" in database
