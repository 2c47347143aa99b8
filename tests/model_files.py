"""Small ONNX and MindIR files, written field by field so that no framework is needed."""

from pathlib import Path

import numpy as np

TYPES = {
    "float32": 1, "uint8": 2, "int32": 6, "int64": 7, "string": 8, "bool": 9, "float16": 10,
    "float64": 11, "bfloat16": 16,
}  # fmt: skip


def varint(number):
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *values):
    """A repeated field of integers, text or encoded messages."""
    encoded = b""
    for value in values:
        if isinstance(value, int):
            encoded += varint(number << 3) + varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += varint(number << 3 | 2) + varint(len(data)) + data
    return encoded


def value_info(name, dtype, shape):
    """An axis that is text is dynamic, and a shape of None is unknown."""
    axes = [field(2 if isinstance(size, str) else 1, size) for size in shape or ()]
    tensor = field(1, TYPES[dtype]) + (b"" if shape is None else field(2, field(1, *axes)))
    return field(1, name) + field(2, field(1, tensor))


def node(operator, inputs, output, **attributes):
    """Attributes are integers, or lists of them."""
    encoded = [
        field(1, name)
        + (field(8, *v) + field(20, 7) if isinstance(v, list) else field(3, v) + field(20, 2))
        for name, v in attributes.items()
    ]
    return field(1, *inputs) + field(2, output) + field(4, operator) + field(5, *encoded)


def write_onnx(path, inputs, outputs, nodes=(), weights=None):
    """`inputs` and `outputs` are lists of (name, dtype, shape)."""
    tensors = [
        field(1, *a.shape) + field(2, TYPES[a.dtype.name]) + field(8, name) + field(9, a.tobytes())
        for name, a in (weights or {}).items()
    ]
    graph = field(1, *nodes) + field(2, "graph") + field(5, *tensors)
    graph += field(11, *(value_info(*each) for each in inputs))
    graph += field(12, *(value_info(*each) for each in outputs))
    Path(path).write_bytes(field(1, 8) + field(7, graph) + field(8, field(2, 13)))
    return Path(path)


def identity(path, *inputs):
    """A model whose outputs are its inputs."""
    outputs = [(f"{name}_out", dtype, shape) for name, dtype, shape in inputs]
    nodes = [node("Identity", [name], f"{name}_out") for name, _, _ in inputs]
    return write_onnx(path, inputs, outputs, nodes)


def linear(path, batch=2, features=4, classes=3):
    """Has the outputs ``logits`` and ``total``. Returns its weights."""
    weights = np.random.default_rng(0).normal(size=(features, classes)).astype(np.float32)
    write_onnx(
        path,
        [("x", "float32", [batch, features])],
        [("logits", "float32", [batch, classes]), ("total", "float32", [batch])],
        [
            node("MatMul", ["x", "w"], "logits"),
            node("ReduceMean", ["x"], "total", axes=[1], keepdims=0),
        ],
        {"w": weights},
    )
    return weights


def classifier(path, side=32):
    """Its two scores are the darkest red and green of a picture, which any CPU computes alike."""
    write_onnx(
        path,
        [("pixel_values", "float32", [4, 3, side, side])],
        [("logits", "float32", [4, 2])],
        [
            node("ReduceMin", ["pixel_values"], "darkest", axes=[2, 3], keepdims=0),
            node("MatMul", ["darkest", "w"], "logits"),
        ],
        {"w": np.eye(3, 2, dtype=np.float32)},
    )


def write_mindir(path, inputs, outputs):
    """Only the signature, laid out as MindSpore 2.10 does it."""

    def tensor(dtype, shape):
        return field(1, *shape) + field(2, TYPES[dtype])

    infos = [field(1, f"net_construct_1:{n}") + field(2, tensor(d, s)) for n, d, s in inputs]
    values = field(17, *(field(12, tensor(*each)) for each in outputs))
    output = field(1, "net_construct_1:CNode_7:3") + field(4, "Tuple") + field(5, values)
    graph = field(3, b"\0" * 300) + field(5, *infos) + field(6, output)
    Path(path).write_bytes(field(1, "1.1") + field(2, "MindSpore") + field(7, graph))
    return Path(path)
