"""Jobs on data of awkward shapes, whose cost could outgrow the work: wide, huge, uneven or bad."""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from benchmarks.processes import Command, run, tensordb

_LARGE_SIDE = 816  # Noise of this size makes a PNG of 2 MB.
_TINY_FOR_TWO_LARGE = 25
_ARRAY_ROWS = 200
_SPARSE_LINES = 3000
_PATCH, _STRIDE = 16, 8


@dataclass(frozen=True)
class Prepared:
    command: Command
    rows: int
    """What its JSON report must say, to show that it did the work."""


@dataclass(frozen=True)
class Case:
    title: str
    size: int
    """At 1x, counted in `unit`."""
    unit: str
    prepare: Callable[[Path, int], Prepared]
    """Writes the input of a size into a folder."""


def _writing(source: Path, name: str, rows: int, *flags: object) -> Prepared:
    command = tensordb("convert", source, "-o", source.with_name(name), "--json", *flags)
    return Prepared(command, rows)


def _noise(*shape: int) -> NDArray[np.uint8]:
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def _tiny_then_large(folder: Path, large: int) -> Prepared:
    pictures, tiny = folder / "pictures", large * _TINY_FOR_TWO_LARGE // 2
    pictures.mkdir()
    for numbers, side in ((range(tiny), 4), (range(tiny, tiny + large), _LARGE_SIDE)):
        first, *others = (pictures / f"{number:06d}.png" for number in numbers)
        Image.fromarray(_noise(side, side, 3)).save(first)
        for path in others:
            path.hardlink_to(first)
    return _writing(pictures, "out.lmdb", tiny + large)


def _one_row(name: str, dtype: str, folder: Path, megabytes: int) -> Prepared:
    count = megabytes * 10**6 // np.dtype(dtype).itemsize
    np.save(folder / "row.npy", _noise(1, count).astype(dtype))
    return _writing(folder / "row.npy", name, 1)


def _ssim(folder: Path, kilopixels: int) -> Prepared:
    side = math.isqrt(1000 * kilopixels)
    truth = _noise(1, side, side, 3) / np.float32(255)
    np.save(folder / "truth.npy", truth)
    (folder / "results").mkdir()
    (truth * np.float32(0.99)).tofile(folder / "results" / "0000000.bin")
    flags = "--truth", folder / "truth.npy", "--metric", "ssim", "--json"
    return Prepared(tensordb("score", folder / "results", *flags), 1)


def _many_arrays(folder: Path, columns: int) -> Prepared:
    values = np.random.default_rng(0).random((columns, _ARRAY_ROWS))
    np.savez(folder / "wide.npz", **{f"c{number}": each for number, each in enumerate(values)})
    return _writing(folder / "wide.npz", "out.csv", _ARRAY_ROWS)


def _sparse_keys(folder: Path, keys: int) -> Prepared:
    """The lines stay as many, since ten times both would be a hundred times the cells."""
    lines = (json.dumps({f"k{line % keys}": line}) for line in range(_SPARSE_LINES))
    return _writing(_text(folder / "sparse.jsonl", *lines), "out.lmdb", _SPARSE_LINES)


def _skipping(good: str, bad: str | None, steps: list[str], folder: Path, rows: int) -> Prepared:
    """Lines of the pattern `good`, of which every other one is `bad` if that is given."""
    lines = ((bad if bad and row % 2 else good).replace("N", str(row)) for row in range(rows))
    flags = "--on-error", "skip", *(word for step in steps for word in ("--step", step))
    kept = (rows + 1) // 2 if bad else rows
    return _writing(_text(folder / "rows.jsonl", *lines), "out.npz", kept, *flags)


def _reversed_table(folder: Path, rows: int) -> Prepared:
    table = _text(folder / "rows.csv", "id,x,name", *(f"{n},{n / 8},row {n}" for n in range(rows)))
    return _writing(table, "out.csv", rows, "--rows", "::-1")


def _stitch(name: str, folder: Path, patches: int) -> Prepared:
    across = math.isqrt(patches)
    down = patches // across
    height, width = (_PATCH + _STRIDE * (count - 1) for count in (down, across))
    np.savez(folder / "picture.npz", image=_noise(1, height, width))
    step = f"patches(image, size={_PATCH}, stride={_STRIDE})"
    run(_writing(folder / "picture.npz", name, patches, "--step", step).command)
    return Prepared(tensordb("stitch", folder / name, "-o", folder / "out", "--json"), 1)


def _text(path: Path, *lines: str) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


_json_lines = partial(_skipping, '{"x": N}')
_digits = partial(_skipping, '{"x": "N"}')
_CAST = ['x |= cast("int64")']

CASES = (
    Case("Tiny PNGs, then PNGs of 2 MB, to LMDB", 40, "large PNGs", _tiny_then_large),
    Case("One float32 row to LMDB", 50, "MB", partial(_one_row, "out.lmdb", "float32")),
    Case("One uint8 row to MindRecord", 5, "MB", partial(_one_row, "out.mindrecord", "uint8")),
    Case("`ssim` of one RGB picture", 900, "kilopixels", _ssim),
    Case(f"An .npz of {_ARRAY_ROWS} rows to CSV", 300, "arrays", _many_arrays),
    Case(f"{_SPARSE_LINES:,} JSON lines of one key each to LMDB", 300, "keys", _sparse_keys),
    Case("JSON lines, all valid", 20_000, "rows", partial(_json_lines, None, [])),
    Case("JSON lines, half skipped", 20_000, "rows", partial(_json_lines, '{"x": N', [])),
    Case("Casts, all valid", 40_000, "rows", partial(_digits, None, _CAST)),
    Case("Casts, half skipped", 40_000, "rows", partial(_digits, '{"x": "N?"}', _CAST)),
    Case("A CSV with `--rows ::-1`", 10_000, "rows", _reversed_table),
    Case("`stitch` from LMDB", 900, "patches", partial(_stitch, "patches.lmdb")),
    Case("`stitch` from MindRecord", 900, "patches", partial(_stitch, "patches.mindrecord")),
)
