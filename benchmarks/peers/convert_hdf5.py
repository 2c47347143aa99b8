"""HDF5 from .npy files and to .npz: convert_hdf5.py FUNCTION SOURCE OUT"""

import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np


def write_contiguous(arrays: str, output: str, **options: Any) -> None:
    with h5py.File(output, "w") as file:
        for path in sorted(Path(arrays).glob("*.npy")):
            file.create_dataset(path.stem, data=np.load(path, mmap_mode="r"), **options)


def write_gzip(arrays: str, output: str) -> None:
    write_contiguous(arrays, output, compression="gzip", compression_opts=1)


def read_contiguous(source: str, output: str) -> None:
    with h5py.File(source) as file:
        np.savez(output, **{name: dataset[:] for name, dataset in file.items()})


read_gzip = read_contiguous

globals()[sys.argv[1]](*sys.argv[2:])
