"""MindRecord: the header, the rows in its pages, and the check of its index."""

import json
from contextlib import suppress

import tensordb
from fuzz.harness import Target, gather, lay_out, read_dataset, table
from tensordb.codecs.mindrecord import index_pages
from tensordb.formats.mindrecord.header import read_header
from tensordb.formats.mindrecord.pages import Geometry

_NAME = "a.mindrecord"
_PREFIX = 8
_SMALL = Geometry(header_size=16 << 10, page_size=32 << 10)
_PAGE_STARTS = (_SMALL.start_of(0), _SMALL.start_of(1))


def read_mindrecord(pieces, folder):
    """The header's JSON, two pages less their trailing zeros, and the index."""
    header, *pages = pieces[:3]
    with (folder / _NAME).open("wb") as file:
        file.write(len(header).to_bytes(_PREFIX, "little") + header)
        for start, page in zip(_PAGE_STARTS, pages, strict=False):
            file.seek(start)
            file.write(page + bytes(64))
    lay_out(folder, [f"{_NAME}.db"], pieces[3:])
    read_dataset(folder / _NAME)


def examples(folder):
    for job, names in enumerate([list(table()), ["x"], ["label", "text"], ["tokens", "label"]]):
        tensordb.write(table(3), folder / str(job) / _NAME, columns=names)
        data, index = gather(folder / str(job), [_NAME, f"{_NAME}.db"])
        geometry = read_header(folder / str(job) / _NAME).common.geometry
        first, second = geometry.start_of(0), geometry.start_of(1)
        header = json.loads(data[_PREFIX:first].rstrip(b"\0")) | _SMALL._asdict()
        pieces = [json.dumps(header).encode(), data[first:second], data[second:]]
        pieces = [piece.rstrip(b"\0") for piece in pieces]
        yield pieces
    yield [pieces[0].replace(b'"3.0"', b'"2.0"'), *pieces[1:]]
    yield [*pieces, index]


def find_in_index(pieces, folder):
    data = pieces[0]
    for row in (0, 150, 299):
        with suppress(*index_pages.DAMAGE):
            index_pages.find_row(lambda at, size: data[at : at + size], b"INDEXES", row, 8, 1)


def indexes(folder):
    tensordb.write({"label": list(range(300))}, folder / _NAME)
    yield gather(folder, [f"{_NAME}.db"])


TARGETS = [
    Target("mindrecord", read_mindrecord, examples),
    Target("mindrecord-index", find_in_index, indexes),
]
