"""The process in which MindSpore runs: a pickled task comes in, and pickled answers go out.

The last answer is None, or else an error.
"""

from __future__ import annotations

import os
import pickle
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, TensorDBError, UsageError
from tensordb.core.extras import require
from tensordb.core.schema import Column, Schema
from tensordb.core.text import printable
from tensordb.core.values import stack
from tensordb.core.wording import command, for_command_line, option
from tensordb.formats.base.streams import Block
from tensordb.formats.mindrecord.format import encryption_of, index_of
from tensordb.formats.mindrecord.header import KEY_VARIABLE, Header, SetHeader, read_header
from tensordb.formats.mindrecord.shards import Shard, open_set
from tensordb.io.probe import Probe

_BLOCK_BYTES = 2 << 20
_CELL_BYTES = 128


def main() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # MindSpore prints.
    task, names_flags, scratch, *arguments = pickle.load(sys.stdin.buffer)
    run: Any = {"open_encrypted": open_encrypted, "scan": scan}[task]
    try:
        with for_command_line(names_flags):
            for answer in _with_ending(run(scratch, *arguments)):
                pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
                answers.flush()
    finally:
        # A worker that exits in the middle of a scan cannot do this, and decrypted data is here.
        shutil.rmtree(scratch, ignore_errors=True)


def open_encrypted(
    scratch: Path, path: Path, only_shard: bool
) -> Iterator[tuple[SetHeader, list[Shard]]]:
    def header_of(member: Path) -> Header:
        with _decrypted(member, scratch) as plain:
            return read_header(plain)

    yield open_set(path, only_shard, header_of)


def scan(
    scratch: Path, header: SetHeader, shards: list[Shard], start: int, schema: Schema
) -> Iterator[Block]:
    # Asked for indexed fields alone, MindSpore takes them from the index, which rounds them.
    names = None if set(schema.names) <= set(header.index_fields) else list(schema.names)
    first = 0
    for shard in shards:
        skipped = max(start - first, 0)
        if skipped < shard.rows:
            with _decrypted(shard.path, scratch) as plain, _mindspore_errors(shard.path):
                dataset = _mindspore("dataset").MindDataset([str(plain)], names, shuffle=False)
                dataset = dataset.skip(skipped) if skipped else dataset
                rows = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
                row = first + skipped
                for batch in _batches(rows, schema):
                    yield row, batch
                    row += len(batch)
                if row != first + shard.rows:
                    raise RuntimeError(f"it gave {row - first:,} of {shard.rows:,} rows")
        first += shard.rows


def _with_ending(answers: Iterator[Any]) -> Iterator[Any]:
    try:
        yield from answers
        yield None
    except TensorDBError as error:
        yield error


def _mindspore(module: str) -> Any:
    purpose = option("--engine", "mindspore")
    return require(f"mindspore.{module}", extra="mindspore", purpose=purpose)


@contextmanager
def _decrypted(path: Path, scratch: Path) -> Iterator[Path]:
    """Give the path of the shard, or of a decrypted copy if it is encrypted.

    MindSpore decrypts to a fixed place beside the file, where workers would meet and which may
    not be writable. So it is given a private copy.
    """
    if not encryption_of(Probe(path)):
        yield path
        return
    config, key = _mindspore("mindrecord.config"), os.environ.get(KEY_VARIABLE, "")
    if len(key) not in (16, 24, 32):
        raise UsageError(
            f"a key has 16, 24 or 32 characters, not {len(key)}",
            place=KEY_VARIABLE,
            hint="Set it to the key that the file was written with",
        )
    config.set_enc_key(key)
    try:
        for file in filter(Path.is_file, (path, index_of(path))):
            copy = shutil.copyfile(file, scratch / file.name)
            os.replace(config.decrypt(str(copy), key, "AES-GCM"), copy)
    except (RuntimeError, ValueError):
        raise FormatError(
            "MindSpore cannot decrypt it: the key is wrong, the cipher is not AES-GCM, "
            "or the file is damaged",
            place=path,
            hint=f"Check {KEY_VARIABLE}",
        ) from None
    config.set_enc_key(None)
    yield scratch / path.name
    for file in (path, index_of(path)):
        (scratch / file.name).unlink(missing_ok=True)


@contextmanager
def _mindspore_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError) as error:
        said = re.sub(r"-{4,}|- Dataset Pipeline Error Message:|\[ERROR\]", "", str(error))
        said = " ".join(said.partition("- C++ Call Stack")[0].split())
        raise FormatError(
            f"MindSpore cannot read it: {printable(said[:300]).rstrip('.')}",
            place=path,
            hint=f"Look for damage with {command('verify')}",
        ) from None


def _batches(rows: Iterator[dict[str, Array]], schema: Schema) -> Iterator[Batch]:
    def stacked() -> Batch:
        columns = {c.name: stack(c, [_cell(c, row[c.name]) for row in held]) for c in schema}
        return Batch.of(schema, columns, len(held))

    held: list[dict[str, Array]] = []
    size = 0
    for row in rows:
        held.append(row)
        size += sum(value.nbytes + _CELL_BYTES for value in row.values())
        if size >= _BLOCK_BYTES:
            yield stacked()
            held, size = [], 0
    if held:
        yield stacked()


def _cell(column: Column, value: Array) -> Any:
    if not column.numeric:
        return value.tobytes() if column.dtype == "bytes" else value.item()
    if column.varies and not value.ndim:  # MindDataset's way of giving an empty array.
        return np.empty([max(size, 0) for size in column.shape], column.numpy)
    return value
