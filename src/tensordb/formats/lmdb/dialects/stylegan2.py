"""StyleGAN2 and SR3: each picture at several sizes, under keys like ``256-00000``."""

from __future__ import annotations

import re

from tensordb.codecs import pictures
from tensordb.core.schema import Column
from tensordb.core.text import natural_order
from tensordb.formats.lmdb.database import Database
from tensordb.formats.lmdb.dialects.common import mostly, wrong_dialect
from tensordb.formats.lmdb.dialects.families import FamilySource, find_families
from tensordb.formats.lmdb.source import LmdbSource
from tensordb.formats.source import ReadOptions

_STYLEGAN_COUNT = b"length"
_STYLEGAN_PREFIX = re.compile(rb"[1-9]\d{0,4}-|[hls]r(?:_\d+){1,2}_")
_STYLEGAN_KEY = re.compile(rb"(%b)\d{5,}" % _STYLEGAN_PREFIX.pattern)


def is_stylegan2(database: Database) -> bool:
    keys = [_STYLEGAN_KEY.fullmatch(key) for key in database.sample_keys(8)]
    # Names like 2019-00042 have the same form, but do not all count from zero.
    counted = _STYLEGAN_COUNT in database or all(
        key and key[1] + b"00000" in database for key in keys
    )
    return all(keys) and counted and mostly(database, pictures.sniff)


def open_stylegan2(database: Database, options: ReadOptions) -> LmdbSource:
    families = sorted(
        find_families(database, _STYLEGAN_PREFIX), key=lambda f: natural_order(f.prefix)
    )
    if not families:
        raise wrong_dialect(database, "stylegan2", "it has no keys like '256-00000'")
    members = []
    for family in families:
        name = family.prefix[:-1].decode()
        if name.isdigit():
            name = f"image_{name}" if len(families) > 1 else "image"
        members.append((Column(name, "bytes"), family))
    return FamilySource("stylegan2", database, members, _STYLEGAN_COUNT)
