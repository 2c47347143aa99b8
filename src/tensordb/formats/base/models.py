"""Opening a model's file for its inputs and outputs."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tensordb.codecs.models import MINDIR_START, ModelTensor, mindir_signature, onnx_signature
from tensordb.core.errors import FormatError, UnsupportedError, located, reading
from tensordb.formats.base.unrecognised import identify, placeholder_error
from tensordb.io import storage
from tensordb.io.probe import Probe

ONNX, MINDIR = "onnx", "mindir"

_SUFFIXES = (".onnx", ".mindir", ".om", ".air")
_COMPILED_START = b"IMOD"


@dataclass(frozen=True)
class Model:
    """The result of `inspect` for an ONNX or MindIR file."""

    path: Path
    """The model's file."""
    format: str
    """``"onnx"`` or ``"mindir"``."""
    bytes: int
    """The size of the file."""
    inputs: list[ModelTensor]
    """Each input's ``name``, ``dtype`` and ``shape``, in the model's order."""
    outputs: list[ModelTensor]
    """Each output, likewise."""

    def to_json(self) -> dict[str, Any]:
        """Return the result as a dict of JSON values, as the command prints it."""
        return {
            "path": os.fspath(self.path),
            "format": self.format,
            "bytes": self.bytes,
            "inputs": [tensor.to_json() for tensor in self.inputs],
            "outputs": [tensor.to_json() for tensor in self.outputs],
        }


def is_model(path: Path) -> bool:
    with reading(path):
        if not storage.is_file(path):
            return False
        return path.suffix.lower() in _SUFFIXES or bool(MINDIR_START.match(Probe(path).read(0, 32)))


def read_model(path: Path) -> Model:
    """Read a model's inputs and outputs, and none of its weights."""
    with reading(path):
        _refuse_other_files(path)
        probe = Probe(path)
        is_mindir = MINDIR_START.match(probe.head) or path.suffix.lower() == ".mindir"
        with storage.open_stream(path) as file, located(path):
            inputs, outputs = (mindir_signature if is_mindir else onnx_signature)(file, probe.size)
    if not outputs:
        cause = "it has no outputs, so it is not an ONNX or MindIR model, or it is cut short"
        raise FormatError(cause, place=path, hint="Export or copy it again")
    return Model(path, MINDIR if is_mindir else ONNX, probe.size, inputs, outputs)


def _refuse_other_files(path: Path) -> None:
    wanted = "Give an ONNX or MindIR file"
    if not storage.status(path).is_file:
        raise UnsupportedError("a model is one file, and this is not", place=path, hint=wanted)
    probe = Probe(path)
    if path.suffix.lower() == ".om" or probe.head.startswith(_COMPILED_START):
        raise UnsupportedError(
            "this is a compiled Ascend model (.om), which only Ascend's own tools can read",
            place=path,
            hint="Give the ONNX or MindIR model that it was compiled from",
        )
    if error := placeholder_error(probe.head):
        raise error.at(path)
    if path.suffix.lower() not in _SUFFIXES[:2] and (other := identify(probe)):
        raise UnsupportedError(f"this is {other.what}", place=path, hint=wanted)
