"""Result folders as the three runners leave them."""

from pathlib import Path

import numpy as np

NAMINGS = {
    "zoo": lambda name, k: f"{name.partition('.')[0]}_{k}.bin",
    "llnet": lambda name, k: name,
    "msame": lambda name, k: f"2026_1_2_3_4_5/{name.rpartition('.')[0]}_output_{k}.bin",
    "ais_bench": lambda name, k: f"2026_01_02-03_04_05/{name.partition('.')[0]}_{k}.bin",
    "ais_bench_npy": lambda name, k: f"2026_01_02-03_04_05/{name.partition('.')[0]}_{k}.npy",
}


def leave_results(folder, batches, names=None, runner="zoo", output=0):
    """One file for each array of `batches`."""
    names = names or [f"{index:07d}.bin" for index in range(len(batches))]
    for name, batch in zip(names, batches, strict=True):
        path = Path(folder, NAMINGS[runner](name, output))
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".npy":
            np.save(path, batch)
        else:
            np.asarray(batch).tofile(path)
    return Path(folder)


def in_batches(rows, size):
    return [rows[start : start + size] for start in range(0, len(rows), size)]
