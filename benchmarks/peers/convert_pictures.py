"""Archives from class folders and to Parquet: convert_pictures.py FUNCTION SOURCE OUT"""

import sys
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, cast

ROWS_IN_A_GROUP = 2000

sys.modules["torch"] = cast(Any, None)  # webdataset would spend seconds on importing it.


def pictures(folder: str) -> Iterator[tuple[str, Path, int]]:
    for label, home in enumerate(sorted(Path(folder).iterdir())):
        for path in sorted(home.iterdir()):
            yield f"{home.name}/{path.name}", path, label


def save(rows: Iterable[tuple[str, bytes, int]], output: str) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    schema = pa.schema({"key": pa.string(), "image": pa.binary(), "label": pa.int64()})
    rows = iter(rows)
    with pq.ParquetWriter(output, schema) as writer:
        while group := list(islice(rows, ROWS_IN_A_GROUP)):
            writer.write_table(pa.table(list(zip(*group, strict=True)), schema=schema))


def labelled(members: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes, int]]:
    """The members come in the order of their names."""
    labels: dict[str, int] = {}
    for name, data in members:
        yield name, data, labels.setdefault(name.partition("/")[0], len(labels))


def write_webdataset(folder: str, output: str) -> None:
    from webdataset import TarWriter

    with TarWriter(output) as writer:
        for name, path, label in pictures(folder):
            key = name.removesuffix(".jpg")
            writer.write({"__key__": key, "jpg": path.read_bytes(), "cls": label})


def read_webdataset(source: str, output: str) -> None:
    from webdataset import WebDataset

    samples = WebDataset(source, shardshuffle=False)
    save(((row["__key__"], row["jpg"], int(row["cls"])) for row in samples), output)


def write_zip(folder: str, output: str) -> None:
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path, _ in pictures(folder):
            archive.write(path, name)


def read_zip(source: str, output: str) -> None:
    with zipfile.ZipFile(source) as archive:
        save(labelled((name, archive.read(name)) for name in sorted(archive.namelist())), output)


def write_tar(folder: str, output: str) -> None:
    with tarfile.open(output, "w:gz", compresslevel=1, format=tarfile.GNU_FORMAT) as archive:
        for home in sorted(Path(folder).iterdir()):
            archive.add(home, home.name)


def read_tar(source: str, output: str) -> None:
    with tarfile.open(source) as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        save(labelled((name, file.read()) for name, file in files if file), output)


globals()[sys.argv[1]](*sys.argv[2:])
