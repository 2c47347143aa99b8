"""Tar and zip archives, and WebDataset shards."""

import gzip
import io
import tarfile
import zipfile
from functools import partial

import tensordb
from fuzz.harness import SEPARATOR, Target, nested_rows, picture, read_dataset, table

_FILES = {"a/0.png": picture(), "a/0.json": b'{"n": [1]}', f"b/{'é' * 60}.png": picture()}


def read_archive(name, format, pieces, folder):
    (folder / name).write_bytes(SEPARATOR.join(pieces))
    read_dataset(folder / name, format=format)


def tar_examples(folder):
    for format in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        stream = io.BytesIO()
        with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
            for name, content in _FILES.items():
                info = tarfile.TarInfo(name)
                info.size, info.mtime = len(content), 0.5
                archive.addfile(info, io.BytesIO(content))
            size = archive.offset + 2 * tarfile.BLOCKSIZE
        yield [stream.getvalue()[:size]]
    yield [gzip.compress(stream.getvalue(), mtime=0)]


def zip_examples(folder):
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        stream = io.BytesIO()
        with zipfile.ZipFile(stream, "w") as archive:
            for name, content in _FILES.items():
                archive.writestr(zipfile.ZipInfo(name), content, method)
        yield [stream.getvalue()]


def shard_examples(folder):
    yield from tar_examples(folder)
    for rows in (table(2), nested_rows()):
        tensordb.write(rows, folder / "a.tar", overwrite=True)
        data = (folder / "a.tar").read_bytes()
        yield [data]
        yield [data.replace(b"__tensordb__", b"__etnsordb__")]  # The checksum stays right.


TARGETS = [
    Target("tar", partial(read_archive, "a.tar", None), tar_examples),
    Target("zip", partial(read_archive, "a.zip", None), zip_examples),
    Target("webdataset", partial(read_archive, "a.tar", "webdataset"), shard_examples),
]
