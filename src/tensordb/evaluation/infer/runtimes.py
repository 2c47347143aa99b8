"""The libraries that run models: onnxruntime and MindSpore."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tensordb.core import extras
from tensordb.core.arrays import Array
from tensordb.core.errors import TensorDBError, UnsupportedError
from tensordb.formats.base.models import ONNX, Model
from tensordb.io.files import local_copy

Run = Callable[[Sequence[Array]], Sequence[Any]]
"""Takes the inputs in the model's order, and returns the outputs in its order."""

_ONLY_FATAL = 4


def load(model: Model, threads: int | None) -> Run:
    """Load a model for the CPU. `threads` is None or 0 to leave their number to the library."""
    try:
        with local_copy(model.path) as file:
            return _onnx(model, file, threads) if model.format == ONNX else _mindir(file, threads)
    except TensorDBError:
        raise
    except Exception as error:  # Both libraries have many exception classes, with no common base.
        raise UnsupportedError(
            f"the model cannot be loaded: {summary_of(error)}",
            place=model.path,
            hint="Check that any files of weights are beside it. If it is newer than the library "
            "that runs it, upgrade that",
        ) from error


def summary_of(error: Exception) -> str:
    """The message on one line, without the call stack that MindSpore adds."""
    return " ".join(str(error).partition("\n-----")[0].split()).rstrip(".")[:500]


def _onnx(model: Model, file: Path, threads: int | None) -> Run:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when the library is loaded.
    onnxruntime = extras.require("onnxruntime", extra="onnx", purpose="running an ONNX model")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = _ONLY_FATAL, threads or 0
    session = onnxruntime.InferenceSession(os.fspath(file), options, ["CPUExecutionProvider"])
    names = [tensor.name for tensor in model.inputs]
    return lambda inputs: list(session.run(None, dict(zip(names, inputs, strict=True))))


def _mindir(file: Path, threads: int | None) -> Run:
    mindspore = extras.require("mindspore", extra="mindspore", purpose="running a MindIR model")
    if mindspore.get_context("device_target") != "CPU":
        mindspore.set_device("CPU")
    if threads:
        mindspore.device_context.cpu.op_tuning.threads_num(threads)
    network = mindspore.nn.GraphCell(mindspore.load(os.fspath(file)))

    def flat(value: Any) -> Iterator[Any]:
        if isinstance(value, tuple | list):
            yield from (array for item in value for array in flat(item))
        else:
            yield value.asnumpy() if hasattr(value, "asnumpy") else value

    return lambda inputs: list(flat(network(*map(mindspore.Tensor, inputs))))
