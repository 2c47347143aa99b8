"""Working out the dtypes of two sets of result files, and reading them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import repeat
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
from tensordb.evaluation.results.listing import Naming
from tensordb.formats.base.raw_files import read_files


@dataclass(frozen=True)
class Files:
    """The files of one output on one side."""

    naming: Naming
    output: int
    kind: str
    """``raw``, ``npy`` or ``text``."""
    dtype: str = "uint8"
    """Raw files are read as their bytes until their dtype is known."""

    @classmethod
    def of(cls, naming: Naming, output: int, stem: str) -> Files:
        """Judge the files by that of `stem`, since a runner may write arrays under any name."""
        if naming.suffix == TEXT_SUFFIX:
            return cls(naming, output, "text", "float64")
        files = cls(naming, output, "raw")
        if naming.suffix != ".npy" and files.one(stem)[: len(npy.MAGIC)].tobytes() != npy.MAGIC:
            return files
        return cls(naming, output, "npy", replace(files, kind="npy").one(stem).dtype.name)

    def path(self, stem: str) -> Path:
        return self.naming.path(stem, self.output)

    def one(self, stem: str) -> Array:
        path = self.path(stem)
        if self.kind == "text":
            with reading(path):
                return text_array(path)
        [content] = self._contents([stem], None)
        if self.kind == "npy":
            return npy_array(path, content)
        if len(content) % np.dtype(self.dtype).itemsize:
            cause = f"its {len(content):,} bytes are not a whole number of {self.dtype} values"
            raise RecordError(cause, place=path, hint="Run the model on its input again")
        return raw.decode_elements(self.dtype, content)

    def stacked(self, stems: Sequence[str], count: int) -> Array:
        """Raw files of `count` values each, as one array. Raises if one has another size."""
        contents = self._contents(stems, count * np.dtype(self.dtype).itemsize)
        return raw.decode_elements(self.dtype, b"".join(contents)).reshape(len(stems), count)

    def _contents(self, stems: Sequence[str], size: int | None) -> list[bytes]:
        folder, names = self.naming.listing.folder, self.naming.names(stems, self.output)
        return read_files(folder, names, repeat(size), Column("result", self.dtype))


def with_dtypes(
    sides: Sequence[Files],
    declared: Sequence[Column | None],
    known: ModelTensor | None,
    stems: Sequence[str],
) -> tuple[list[Files], int]:
    """Give the results and the golden files their dtypes, and return a file's usual length too.

    A raw file's dtype is what the user declared, or else the model's or its like on a device,
    whichever fits the size of the files of `stems`.
    """
    sizes = Counter(tuple(side.one(stem).size for side in sides) for stem in stems)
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
    guessed = [side for side in typed if (side.kind, side.dtype) == ("raw", base)]
    if told is None and guessed:
        _check_guess(guessed[-1], stems)
    return typed, length(1, typed[1].dtype)


def _check_guess(files: Files, stems: Sequence[str]) -> None:
    """Nothing said what the files hold, so their values have to look like float32."""
    arrays = list(map(files.one, stems))
    row_bytes = math.gcd(*(array.nbytes for array in arrays))
    with np.errstate(all="ignore"):
        dtype = likelier_dtype(np.concatenate(arrays), row_bytes, None, None)
    if dtype is not None:
        raise SchemaError(
            f"the files look like {dtype}, but would be read as {files.dtype}",
            place=files.naming.listing.folder,
            hint=f"Give the model with {option('--model')}, or the dtype with "
            + option("--schema", f"golden={dtype}"),
        )
