"""Convert, pack and inspect tensor datasets."""

from tensordb.core.errors import TensorDBError, TensorDBWarning

__version__ = "0.1.0"
__all__ = ["TensorDBError", "TensorDBWarning"]
