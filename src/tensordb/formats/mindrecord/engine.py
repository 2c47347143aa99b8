"""Reading through MindSpore's own MindDataset, which can also decrypt.

MindSpore runs in a process of its own. Its threads would not survive the fork that starts a
worker, and it meets some damaged files by aborting.
"""

from __future__ import annotations

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tensordb.core.errors import FormatError, MissingError, TensorDBError, located
from tensordb.core.extras import require
from tensordb.core.text import printable
from tensordb.core.wording import command, is_for_command_line, option
from tensordb.formats.base.streams import Block, StreamSource
from tensordb.formats.mindrecord.format import encryption_of, index_of, repair_command
from tensordb.formats.mindrecord.hashes import hash_problems, is_hashed
from tensordb.formats.mindrecord.header import KEY_VARIABLE
from tensordb.formats.mindrecord.shards import files_of, open_set, siblings_of
from tensordb.io import storage
from tensordb.io.probe import Probe

# An empty entry is the working folder, where a file that came with the data could be imported.
_HELPER = (
    "import sys; sys.path = [entry for entry in sys.path if entry];"
    "from tensordb.formats.mindrecord.engine_process import main; main()"
)


class MindSporeSource(StreamSource):
    format = "mindrecord"

    def __init__(self, path: Path, only_shard: bool = False) -> None:
        if importlib.util.find_spec("mindspore") is None:
            require("mindspore", extra="mindspore", purpose=_engine())
        self.path, self._only_shard = path, only_shard
        self._cipher = encryption_of(Probe(path))
        if self._cipher and os.environ.get(KEY_VARIABLE):
            [(self.header, self.shards)] = _ask(path, "open_encrypted", path, only_shard)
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
        return _ask(self.path, "scan", self.header, self.shards, start, schema)

    def files(self) -> Iterator[Path]:
        return files_of(self.shards)

    def details(self) -> dict[str, Any]:
        encryption = {"encryption": self._cipher} if self._cipher else {}
        shards = len(self.shards)
        return {**self.header.details(), "shards": shards, "engine": "mindspore", **encryption}

    def audit(self) -> Iterator[TensorDBError]:
        yield from super().audit()
        for shard in self.shards:
            yield from hash_problems(shard)

    def unchecked(self) -> list[str]:
        values = [] if all(map(is_hashed, self.shards)) else super().unchecked()
        return [*values, f"with {_engine()}, the index is trusted as it is"]


def _engine() -> str:
    return option("--engine", "mindspore")


def _ask(place: Path, task: str, *arguments: Any) -> Iterator[Any]:
    """Run a task of `engine_process`, and pass on what it yields."""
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
            raise FormatError(
                f"MindSpore stopped with status {status}: {printable(last_line[:200])}",
                place=place,
                hint=f"Look for damage with {command('verify')}",
            ) from None
        finally:
            helper.stdout.close()
            if os.getpid() == owner:  # A forked worker drops its parent's scan, unfinished.
                helper.kill()
                helper.wait()
                shutil.rmtree(scratch, ignore_errors=True)
