"""Message classes for the `.proto` files beside this one.

`make protos` compiles each to a descriptor set rather than to Python. Generated code would demand
a protobuf runtime as new as the compiler, and would claim names in the global pool, where a user's
own `tensor_pb2` may already live.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from operator import methodcaller
from pathlib import Path
from typing import Any

from tensordb.core.errors import LimitError
from tensordb.core.wording import option

LONGEST_MESSAGE = 2**31 - 1


def message_class(full_name: str) -> Any:
    return _classes()[full_name]


def check_length(size: int) -> None:
    if size > LONGEST_MESSAGE:
        raise LimitError(
            f"the value has {size:,} bytes, and protobuf parses at most 2 GiB",
            hint=f"Take its bytes as they are with {option('--from', 'lmdb:raw')}",
        )


def unknown_fields(message: Any) -> set[int]:
    """The numbers of the fields that a message had on the wire and its class does not declare."""
    fields = _unknown_field_reader()(message)
    return {fields[at].field_number for at in range(len(fields))}


@cache
def _unknown_field_reader() -> Callable[[Any], Any]:
    try:
        from google.protobuf.unknown_fields import UnknownFieldSet
    except ImportError:  # protobuf 3.20, which CANN requires.
        return methodcaller("UnknownFields")
    return UnknownFieldSet


@cache
def _classes() -> dict[str, Any]:
    """Build and keep all classes. Older runtimes crash if a nested message's is collected."""
    from google.protobuf import descriptor_pb2, message_factory

    files = []
    for path in sorted(Path(__file__).parent.glob("*.desc")):
        for file in descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file:
            # In protobuf 3.20, all callers of GetMessages share a pool and its file names.
            file.name = f"tensordb/{file.name}"
            files.append(file)
    classes: dict[str, Any] = message_factory.GetMessages(files)
    return classes
