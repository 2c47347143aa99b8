"""BasicSR and MMagic: a picture under each file's name, and a listing beside the database.

Current releases store PNG files. Older ones store bare HWC pixels, with their shapes in
``meta_info.pkl`` or under ``KEY.meta``.
"""

from __future__ import annotations

import codecs
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.codecs import pickles
from tensordb.codecs.plain_data import text_of
from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, LimitError, RecordError, reading
from tensordb.core.schema import VARIES, Column, Schema, merged_shape
from tensordb.core.values import stack
from tensordb.core.wording import option
from tensordb.formats.lmdb.database import Database, Item
from tensordb.formats.lmdb.dialects import common, undecoded
from tensordb.formats.lmdb.dialects.common import LmdbSource, Problem
from tensordb.formats.lmdb.format import DATA_FILE
from tensordb.formats.lmdb.row_order import Listed, RowOrder, find_row_order
from tensordb.formats.source import ReadOptions
from tensordb.io import storage

_LISTING, _PICKLED_LISTING, _META = "meta_info.txt", "meta_info.pkl", b".meta"
# The shape and the compression level after the name are often wrong, and are not used.
_LINE = re.compile(rb"^(.+)\.\w+ \([\d, ]+\)", re.MULTILINE)
_THREE_SIZES = re.compile(r"\s*([1-9]\d{0,8})[_,] ?([1-9]\d{0,8})[_,] ?([1-9]\d{0,8})\s*")

Shape = tuple[int, ...]


class PixelSource(LmdbSource):
    def __init__(
        self, order: RowOrder, shapes: Mapping[bytes, Shape | None], problems: Sequence[Problem]
    ) -> None:
        shape = merged_shape(*set(filter(None, shapes.values())))
        self._column = Column("image", "uint8", shape or (VARIES,) * 3)
        self._shapes = shapes
        super().__init__("basicsr", order, Schema([self._column]), problems, keyed=True)

    def decode(self, items: Sequence[Item], columns: Sequence[str]) -> Batch:
        held = {name: stack(self._column, [self._pixels(*i) for i in items]) for name in columns}
        return Batch.of(self.schema.select(columns), held, len(items))

    def _pixels(self, key: bytes, value: bytes) -> Array:
        shape = self._shapes.get(key)
        if shape is None or math.prod(shape) != len(value):
            recorded = f"the recorded shape is {list(shape)}" if shape else "no shape is recorded"
            raise RecordError(
                f"it has {len(value):,} bytes of pixels, but {recorded}",
                hint=f"Take the bytes as they are with {option('--from', 'lmdb:raw')}",
            )
        return np.frombuffer(value, np.uint8).reshape(shape)


def matches(database: Database) -> bool:
    if _beside(database, _PICKLED_LISTING) or _has_meta_keys(database):
        return True
    return _beside(database, _LISTING) is not None and undecoded.holds_pictures(database)


def open_source(database: Database, options: ReadOptions) -> LmdbSource:
    if _has_meta_keys(database):
        keys = [key for key in database.keys() if not key.endswith(_META)]  # noqa: SIM118
        shapes = {key: _sizes(database.get(key + _META) or b"") for key in keys}
        return PixelSource(Listed(database, keys), shapes, ())
    order = find_row_order(database)
    encoded = undecoded.holds_pictures(database)
    problems: list[Problem] = []
    if path := _beside(database, _PICKLED_LISTING):
        shapes = _load_shapes(path)
        order, problems = common.in_listed_order(order, list(shapes), path.name)
        if not encoded:
            return PixelSource(order, shapes, problems)
    elif order.length and not encoded:
        cause = f"its values are not picture files, and there is no {_PICKLED_LISTING}"
        raise common.wrong_dialect(database, "basicsr", cause)
    elif path := _beside(database, _LISTING):
        order, problems = common.in_listed_order(order, list(_listed_keys(path)), path.name)
    return undecoded.BytesSource("basicsr", order, undecoded.IMAGE, problems, keyed=True)


def _beside(database: Database, name: str) -> Path | None:
    data_file = database.file.path
    path = data_file.with_name(name)
    return path if data_file.name == DATA_FILE and storage.is_file(path) else None


def _has_meta_keys(database: Database) -> bool:
    keys = (key.removesuffix(_META) for key in database.sample_keys(4))
    return any(key in database and _sizes(database.get(key + _META) or b"") for key in keys)


def _read(path: Path) -> bytes:
    with reading(path):
        return storage.read_header_file(path)


def _listed_keys(path: Path) -> Iterator[bytes]:
    text = _read(path).removeprefix(codecs.BOM_UTF8)
    lines = (_LINE.match(line[:1024]) for line in text.splitlines())
    return (line[1] for line in lines if line)


def _load_shapes(path: Path) -> dict[bytes, Shape | None]:
    try:
        info = pickles.load(_read(path))
        keys = [text_of(key).encode() for key in info["keys"]]
        given = info["resolution"]
        sizes = [_sizes(text) for text in ([given] if isinstance(given, str | bytes) else given)]
        shapes = [chw and (*chw[1:], chw[0]) for chw in sizes]
        if len(shapes) == 1:
            shapes *= len(keys)
        return dict(zip(keys, shapes, strict=True))
    except RecordError as error:
        cause, kind = error.cause, error.kind
    except LimitError as error:
        raise error.at(path) from None
    except (LookupError, TypeError, ValueError):
        cause, kind = "it does not hold 'keys' and their 'resolution'", "unsupported"
    hint = f"Restore it, or take the bytes as they are with {option('--from', 'lmdb:raw')}"
    raise FormatError(cause, place=path, hint=hint, kind=kind)


def _sizes(text: Any) -> Shape | None:
    match = _THREE_SIZES.fullmatch(text_of(text[:64]))
    return tuple(map(int, match.groups())) if match else None
