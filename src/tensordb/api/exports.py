"""The names of the `tensordb` package, each imported on first use.

That way the command line starts without NumPy.
"""

import importlib
from typing import Any

_HOMES = {
    "api.checks": ("diff", "inspect", "overlap", "preview", "stats", "verify"),
    "api.collation": ("collate",),
    "api.column": ("LazyColumn",),
    "api.dataset": ("Dataset",),
    "api.models": ("compare", "infer"),
    "api.opening": ("open",),
    "api.pipeline": ("Pipeline",),
    "api.scoring": ("pairs", "score", "stitch"),
    "api.writing": ("clean", "edit", "finalize", "sample", "write"),
    "converters.job": ("Job",),
    "core.batch": ("Batch",),
    "core.errors": ("TensorDBError", "TensorDBWarning"),
    "core.ragged": ("Ragged",),
    "core.schema": ("Column", "Schema"),
    "evaluation.metrics.plugins": ("metric",),
    "steps.plugins": ("step",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            value = getattr(importlib.import_module(f"tensordb.{home}"), name)
            setattr(importlib.import_module("tensordb"), name, value)
            return value
    raise AttributeError(f"module 'tensordb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(name for names in _HOMES.values() for name in names)
