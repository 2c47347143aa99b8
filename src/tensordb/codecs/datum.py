"""Caffe's Datum: one picture, raw or encoded, and perhaps a label."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import pictures
from tensordb.codecs.protos import message_class
from tensordb.core import limits
from tensordb.core.arrays import Array, raw_bytes
from tensordb.core.errors import RecordError

_MESSAGE = "tensordb.caffe.Datum"
_FLOAT_TAG = 0x35


class Datum(NamedTuple):
    image: Array | bytes
    """CHW pixels; or the bytes of a picture file, or of numbers whose dtype nothing records."""
    label: int | None
    encoded: bool


def decode(data: bytes) -> Datum:
    from google.protobuf.message import DecodeError

    try:
        message = message_class(_MESSAGE).FromString(data)
    except DecodeError:
        raise _damaged("it does not parse") from None
    label = message.label if message.HasField("label") else None
    payload = message.data
    if payload and (message.encoded or (not message.channels and pictures.sniff(payload))):
        return Datum(payload, label, True)
    if not message.HasField("channels"):
        raise _damaged("it has neither sizes nor an encoded picture")
    elements = np.frombuffer(payload, np.uint8) if payload else _floats(message)
    shape = (message.channels, message.height, message.width)
    if len(elements):  # Writers of feature vectors leave out the height and the width.
        shape = (shape[0], shape[1] or 1, shape[2] or 1)
    size = math.prod(shape)
    if min(shape) >= 0 and len(elements) == size:
        limits.ELEMENTS.check(math.prod(filter(None, shape)))
        return Datum(elements.reshape(shape), label, False)
    if payload and min(shape) > 0 and len(payload) in (2 * size, 4 * size, 8 * size):
        return Datum(payload, label, False)
    raise _damaged(f"it has {len(elements):,} values for the shape {list(shape)}")


def encode(image: Array | bytes, label: int | None) -> bytearray:
    """A picture file, or a CHW array of uint8 or float32, in the bytes that Caffe would write."""
    message = message_class(_MESSAGE)(label=label)
    if isinstance(image, bytes):
        message.data, message.encoded = image, True
        return bytearray(message.SerializeToString())
    message.channels, message.height, message.width = image.shape
    if image.dtype == np.uint8:
        message.data = image.tobytes()
        return bytearray(message.SerializeToString())
    tagged = np.full((image.size, 5), _FLOAT_TAG, np.uint8)
    tagged[:, 1:] = raw_bytes(image).reshape(-1, 4)
    return bytearray(message.SerializeToString() + tagged.tobytes())


def _floats(message: Any) -> Array:
    count = len(message.float_data)
    if not count:
        return np.empty(0, np.uint8)
    # That leaves the packed floats last, so they need not pass through a Python list.
    message.ClearField("encoded")
    message.DiscardUnknownFields()
    return np.frombuffer(message.SerializeToString()[-4 * count :], "<f4")


def _damaged(cause: str) -> RecordError:
    return RecordError(
        f"the value is not a sound Datum: {cause}",
        cure="Write it again",
        or_skip=True,
    )
