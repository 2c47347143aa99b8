"""Reading through MindSpore's own MindDataset, which can also decrypt.

MindSpore runs in a process of its own. Its threads would not survive the fork that starts a
worker, and it meets some damaged files by aborting.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from tensordb.core.arrays import Array
from tensordb.core.batch import Batch
from tensordb.core.errors import FormatError, MissingError, TensorDBError, UsageError, located
from tensordb.core.extras import require
from tensordb.core.schema import Column, Schema
from tensordb.core.text import printable
from tensordb.core.values import stack
from tensordb.core.wording import command, for_command_line, is_for_command_line, option
from tensordb.formats.base.streams import Block, StreamSource
from tensordb.formats.history import JobEntry, checked_history
from tensordb.formats.mindrecord.format import encryption_of, index_of, repair_command
from tensordb.formats.mindrecord.hashes import hash_problems, is_hashed
from tensordb.formats.mindrecord.header import KEY_VARIABLE, Header, SetHeader, read_header
from tensordb.formats.mindrecord.shards import Shard, files_of, open_set, siblings_of
from tensordb.io import storage
from tensordb.io.probe import Probe

# An empty entry is the working folder, where a file that came with the data could be imported.
_HELPER = (
    "import sys; sys.path = [entry for entry in sys.path if entry];"
    "from tensordb.formats.mindrecord.engine import main; main()"
)
_BLOCK_BYTES = 2 << 20
_CELL_BYTES = 128


class MindSporeSource(StreamSource):
    format = "mindrecord"

    def __init__(self, path: Path, only_shard: bool = False) -> None:
        if importlib.util.find_spec("mindspore") is None:
            require("mindspore", extra="mindspore", purpose=_engine())
        self.path, self._only_shard = path, only_shard
        self._cipher = encryption_of(Probe(path))
        if self._cipher and os.environ.get(KEY_VARIABLE):
            [(self.header, self.shards)] = _ask(path, _open_encrypted, path, only_shard)
        else:
            self.header, self.shards = open_set(path, only_shard)
        with located(path):
            self.schema = self.header.schema
        self._length = sum(shard.rows for shard in self.shards)
        for shard in self.shards:
            if not storage.is_file(index_of(shard.path)):
                raise MissingError(
                    "the index is missing, and MindSpore needs it",
                    place=index_of(shard.path),
                    hint=f"Read without {_engine()}, or run {repair_command()}",
                )

    def __len__(self) -> int:
        return self._length

    def siblings(self) -> list[Path]:
        return [] if self._only_shard else siblings_of(self.path)

    def scan(self, start: int, columns: Sequence[str]) -> Iterator[Block]:
        schema = self.schema.select(columns)
        return _ask(self.path, _scan, self.header, self.shards, start, schema)

    def files(self) -> Iterator[Path]:
        return files_of(self.shards)

    def details(self) -> dict[str, Any]:
        encryption = {"encryption": self._cipher} if self._cipher else {}
        shards = len(self.shards)
        return {**self.header.details(), "shards": shards, "engine": "mindspore", **encryption}

    def history(self) -> list[JobEntry]:
        return checked_history(self.header.history, self.path)

    def audit(self) -> Iterator[TensorDBError]:
        yield from super().audit()
        for shard in self.shards:
            yield from hash_problems(shard)

    def unchecked(self) -> list[str]:
        values = [] if all(map(is_hashed, self.shards)) else super().unchecked()
        return [*values, f"with {_engine()}, the index is trusted as it is"]


def _engine() -> str:
    return option("--engine", "mindspore")


def _failure(cause: str, place: Path) -> FormatError:
    return FormatError(cause, place=place, hint=f"Look for damage with {command('verify')}")


def _ask(place: Path, task: Callable[..., Iterator[Any]], *arguments: Any) -> Iterator[Any]:
    """Run `task` in a new process, and pass on what it yields."""
    owner, scratch = os.getpid(), tempfile.mkdtemp(prefix="tensordb-")
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as log:
        pickle.dump((task, is_for_command_line(), Path(scratch), *arguments), request)
        request.seek(0)
        helper = subprocess.Popen(
            [sys.executable, "-c", _HELPER], stdin=request, stdout=subprocess.PIPE, stderr=log
        )
        assert helper.stdout is not None
        try:
            while (answer := pickle.load(helper.stdout)) is not None:
                if isinstance(answer, TensorDBError):
                    raise answer
                yield answer
        except (EOFError, pickle.UnpicklingError):
            status = helper.wait()
            log.seek(0)
            last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
            cause = f"MindSpore stopped with status {status}: {printable(last_line[:200])}"
            raise _failure(cause, place) from None
        finally:
            helper.stdout.close()
            if os.getpid() == owner:  # A forked worker drops its parent's scan, unfinished.
                helper.kill()
                helper.wait()
                shutil.rmtree(scratch, ignore_errors=True)


def main() -> None:
    """Run the pickled task on stdin, and pickle its answers. The last is None, or an error."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # MindSpore prints.
    task, names_flags, scratch, *arguments = pickle.load(sys.stdin.buffer)
    try:
        with for_command_line(names_flags):
            for answer in _with_ending(task(scratch, *arguments)):
                pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
                answers.flush()
    finally:
        # A worker that exits in the middle of a scan cannot do this, and decrypted data is here.
        shutil.rmtree(scratch, ignore_errors=True)


def _open_encrypted(
    scratch: Path, path: Path, only_shard: bool
) -> Iterator[tuple[SetHeader, list[Shard]]]:
    def header_of(member: Path) -> Header:
        with _decrypted(member, scratch) as plain:
            return read_header(plain)

    yield open_set(path, only_shard, header_of)


def _scan(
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
    return require(f"mindspore.{module}", extra="mindspore", purpose=_engine())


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
        cause = f"MindSpore cannot read it: {printable(said[:300]).rstrip('.')}"
        raise _failure(cause, path) from None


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
