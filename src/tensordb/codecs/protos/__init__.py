"""Message classes for the `.proto` files beside this one.

`make protos` compiles each to a descriptor set rather than to Python. Generated code would demand
a protobuf runtime as new as the compiler, and would claim names in the global pool, where a user's
own `tensor_pb2` may already live.
"""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any


def message_class(full_name: str) -> Any:
    return _classes()[full_name]


@cache
def _classes() -> dict[str, Any]:
    """All are kept: older runtimes crash on a nested message whose class has been collected."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    pool, names = descriptor_pool.DescriptorPool(), []
    for path in Path(__file__).parent.glob("*.desc"):
        for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
            pool.AddSerializedFile(file.SerializeToString())
            names.append(file.name)
    classes: dict[str, Any] = message_factory.GetMessageClassesForFiles(names, pool)
    return classes
