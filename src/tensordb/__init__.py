"""Convert, pack and inspect tensor datasets.

>>> import tensordb
>>> _ = tensordb.write(tensordb.sample("llnet", 10), "val.mindrecord")
>>> dataset = tensordb.open("val.mindrecord", columns=["origin"])
>>> tensordb.write(dataset, "val_lmdb").rows
10
"""

from typing import TYPE_CHECKING

from tensordb.api.exports import __dir__ as __dir__
from tensordb.api.exports import __getattr__ as __getattr__

if TYPE_CHECKING:
    from tensordb.api.checks import diff, inspect, overlap, preview, stats, verify
    from tensordb.api.collation import collate
    from tensordb.api.column import LazyColumn
    from tensordb.api.dataset import Dataset
    from tensordb.api.models import compare, infer
    from tensordb.api.opening import open
    from tensordb.api.pipeline import Pipeline
    from tensordb.api.scoring import pairs, score, stitch
    from tensordb.api.writing import clean, edit, finalize, sample, write
    from tensordb.converters.job import Job
    from tensordb.core.batch import Batch
    from tensordb.core.errors import TensorDBError, TensorDBWarning
    from tensordb.core.ragged import Ragged
    from tensordb.core.schema import Column, Schema
    from tensordb.evaluation.metrics.plugins import metric
    from tensordb.steps.plugins import step

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "Column",
    "Dataset",
    "Job",
    "LazyColumn",
    "Pipeline",
    "Ragged",
    "Schema",
    "TensorDBError",
    "TensorDBWarning",
    "clean",
    "collate",
    "compare",
    "diff",
    "edit",
    "finalize",
    "infer",
    "inspect",
    "metric",
    "open",
    "overlap",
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
