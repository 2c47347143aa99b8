"""Convert, pack and inspect tensor datasets.

>>> import tensordb
>>> ds = tensordb.open("val.mindrecords", columns=["origin"])  # doctest: +SKIP
>>> tensordb.write(ds, "val_lmdb", format="lmdb")  # doctest: +SKIP

Names are imported on first use, so that the command line starts without NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tensordb.api.checks import diff, preview, stats, verify
    from tensordb.api.dataset import Dataset, open
    from tensordb.api.pipeline import Pipeline
    from tensordb.api.scoring import pairs, score, stitch
    from tensordb.api.writing import clean, finalize, sample, write
    from tensordb.core.batch import Batch
    from tensordb.core.errors import TensorDBError, TensorDBWarning
    from tensordb.core.ragged import Ragged
    from tensordb.core.schema import Column, Schema
    from tensordb.steps.plugins import step

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Column",
    "Dataset",
    "Pipeline",
    "Ragged",
    "Schema",
    "TensorDBError",
    "TensorDBWarning",
    "clean",
    "diff",
    "finalize",
    "open",
    "pairs",
    "preview",
    "sample",
    "score",
    "stats",
    "step",
    "stitch",
    "verify",
    "write",
]

_HOMES = {
    "api.checks": ("diff", "preview", "stats", "verify"),
    "api.dataset": ("Dataset", "open"),
    "api.pipeline": ("Pipeline",),
    "api.scoring": ("pairs", "score", "stitch"),
    "api.writing": ("clean", "finalize", "sample", "write"),
    "core.batch": ("Batch",),
    "core.errors": ("TensorDBError", "TensorDBWarning"),
    "core.ragged": ("Ragged",),
    "core.schema": ("Column", "Schema"),
    "steps.plugins": ("step",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"{__name__}.{home}"), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
