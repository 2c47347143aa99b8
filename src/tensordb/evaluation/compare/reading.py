"""Working out the dtypes of two sets of result files, and reading them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tensordb.codecs import npy, raw
from tensordb.codecs.models import ModelTensor
from tensordb.core.arrays import Array
from tensordb.core.errors import RecordError, SchemaError, reading
from tensordb.core.schema import NUMERIC_DTYPES, VARIES, Column
from tensordb.core.wording import option
from tensordb.evaluation.results.contents import TEXT_SUFFIX, dtype_by_size, npy_array, text_array
from tensordb.evaluation.results.dtypes import likelier_dtype
from tensordb.formats.base.raw_files import read_files
from tensordb.io.probe import Probe

_PROBED_FILES = 9


@dataclass(frozen=True)
class Files:
    """The files of one output on one side."""

    folder: Path
    names: list[str]
    kind: str
    """``raw``, ``npy`` or ``text``."""
    dtype: str = "uint8"
    """Raw files are read as their bytes until their dtype is known."""

    @classmethod
    def of(cls, folder: Path, names: list[str]) -> Files:
        if names[0].lower().endswith(TEXT_SUFFIX):
            return cls(folder, names, "text", "float64")
        with reading(folder):
            is_npy = Probe(folder / names[0]).read(0, len(npy.MAGIC)) == npy.MAGIC
        files = cls(folder, names, "npy" if is_npy or names[0].endswith(".npy") else "raw")
        return files if files.kind == "raw" else replace(files, dtype=files.one(0).dtype.name)

    def one(self, file: int) -> Array:
        path = self.folder / self.names[file]
        if self.kind == "text":
            with reading(path):
                return text_array(path)
        [content] = self.contents(range(file, file + 1), None)
        if self.kind == "npy":
            return npy_array(path, content)
        if len(content) % np.dtype(self.dtype).itemsize:
            cause = f"its {len(content):,} bytes are not a whole number of {self.dtype} values"
            raise RecordError(cause, place=path, hint="Run the model on its input again")
        return raw.decode_elements(self.dtype, content)

    def stacked(self, files: range, count: int) -> Array:
        """Raw files of `count` values each, as one array. Raises if one has another size."""
        contents = self.contents(files, count * np.dtype(self.dtype).itemsize)
        return raw.decode_elements(self.dtype, b"".join(contents)).reshape(len(files), count)

    def contents(self, files: range, size: int | None) -> list[bytes]:
        names = self.names[files.start : files.stop]
        return read_files(self.folder, names, [size] * len(names), Column("result", self.dtype))


def with_dtypes(
    sides: Sequence[Files], declared: Sequence[Column | None], known: ModelTensor | None
) -> tuple[list[Files], int]:
    """Give the results and the golden files their dtypes, and return a file's usual length too.

    A raw file's dtype is what the user declared, or else the model's or its like on a device,
    whichever fits the file's size.
    """
    probed = range(min(len(sides[0].names), _PROBED_FILES))
    sizes = Counter(tuple(side.one(file).size for side in sides) for file in probed)
    usual = max(sizes, key=lambda pair: (all(pair), sizes[pair]))
    given = [column.dtype if column else None for column in declared]
    dtypes = [d if side.kind == "raw" else side.dtype for side, d in zip(sides, given, strict=True)]
    settled = [at for at in (1, 0) if dtypes[at]]
    told = known.dtype if known and known.dtype in NUMERIC_DTYPES else None
    told = told or next((dtypes[at] for at in settled if sides[at].kind != "text"), None)
    base = told or "float32"

    def length(at: int, dtype: str | None) -> int:
        return usual[at] // (np.dtype(dtype).itemsize if sides[at].kind == "raw" else 1)

    if settled:
        count = length(settled[0], dtypes[settled[0]])
    elif known and known.shape is not None and VARIES not in known.shape:
        count = math.prod(known.shape)
    else:
        count = length(int(usual[1] >= usual[0] or told is not None), base)
    typed = [
        replace(side, dtype=dtype or dtype_by_size(base, size, count))
        for side, dtype, size in zip(sides, dtypes, usual, strict=True)
    ]
    if told is None:
        _check_guess(next((s for s in typed[::-1] if (s.kind, s.dtype) == ("raw", base)), None))
    return typed, length(1, typed[1].dtype)


def _check_guess(files: Files | None) -> None:
    """Nothing said what the files hold, so their values have to look like float32."""
    if files is None:
        return
    arrays = [files.one(file) for file in range(min(len(files.names), _PROBED_FILES))]
    row_bytes = math.gcd(*(array.nbytes for array in arrays))
    with np.errstate(all="ignore"):
        dtype = likelier_dtype(np.concatenate(arrays), row_bytes, None, None)
    if dtype is not None:
        raise SchemaError(
            f"the files look like {dtype}, but would be read as {files.dtype}",
            place=files.folder,
            hint=f"Give the model with {option('--model')}, or the dtype with "
            + option("--schema", f"golden={dtype}"),
        )
