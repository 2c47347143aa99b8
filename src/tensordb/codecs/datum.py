"""Caffe's Datum: one picture, raw or encoded, and perhaps a label."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from tensordb.codecs import pictures
from tensordb.codecs.protos.messages import (
    LONGEST_MESSAGE,
    check_length,
    message_class,
    unknown_fields,
)
from tensordb.core import limits
from tensordb.core.arrays import Array, raw_bytes
from tensordb.core.errors import LimitError, RecordError

FLOATS = "float_data"
"""The column for floats that are stored beside a picture, usually as regression targets."""

_MESSAGE = "tensordb.caffe.Datum"
_FLOAT_TAG = 0x35
_NO_FLOATS = np.empty(0, np.float32)


class Datum(NamedTuple):
    image: Array | bytes
    """CHW pixels; or the bytes of a picture file, or of numbers whose dtype nothing records."""
    encoded: bool
    labels: list[int]
    floats: Array
    """`float_data`, unless that is the image."""
    unread: set[int]
    """The numbers of fields that Caffe's Datum does not have."""


def is_datum(data: bytes) -> bool:
    """Whether it is a Datum, which begins with `channels`, or with `data` if it has no sizes."""
    if not data.startswith((b"\x08", b"\x22")) or len(data) > LONGEST_MESSAGE:
        return False
    try:
        decode(data)
    except (RecordError, LimitError) as error:
        return error.kind != "damaged"
    return True


def decode(data: bytes) -> Datum:
    from google.protobuf.message import DecodeError

    check_length(len(data))
    try:
        message = message_class(_MESSAGE).FromString(data)
    except DecodeError:
        raise _damaged("it does not parse") from None
    payload, encoded, unread = message.data, message.encoded, unknown_fields(message)
    labels, floats = list(message.label), _take_floats(message)
    if payload and (encoded or (not message.channels and pictures.sniff(payload))):
        return Datum(payload, True, labels, floats, unread)
    if not message.HasField("channels"):
        raise _damaged("it has neither sizes nor an encoded picture")
    if payload or not len(floats):
        return Datum(_pixels(message, payload), False, labels, floats, unread)
    return Datum(_pixels(message, floats), False, labels, _NO_FLOATS, unread)


def encode(image: Array | bytes, label: int | None, floats: Array | None = None) -> bytearray:
    """A picture file, or a CHW array of uint8 or float32, in the bytes that Caffe would write."""
    make = message_class(_MESSAGE)
    message, last = make(label=[] if label is None else [label]), make()
    if isinstance(image, bytes):
        message.data, last.encoded = image, True
    else:
        message.channels, message.height, message.width = image.shape
        if image.dtype == np.uint8:
            message.data = image.tobytes()
        else:
            floats = image
    tagged = b"" if floats is None else _tagged(floats)
    return bytearray().join((message.SerializeToString(), tagged, last.SerializeToString()))


def _tagged(floats: Array) -> bytes:
    tagged = np.full((floats.size, 5), _FLOAT_TAG, np.uint8)
    tagged[:, 1:] = raw_bytes(floats).reshape(-1, 4)
    return tagged.tobytes()


def _pixels(message: Any, data: Array | bytes) -> Array | bytes:
    elements = np.frombuffer(data, np.uint8) if isinstance(data, bytes) else data
    shape = (message.channels, message.height, message.width)
    if len(elements):  # Writers of feature vectors leave out the height and the width.
        shape = (shape[0], shape[1] or 1, shape[2] or 1)
    size = math.prod(shape)
    if min(shape) >= 0 and len(elements) == size:
        limits.ELEMENTS.check(math.prod(filter(None, shape)))
        return elements.reshape(shape)
    if isinstance(data, bytes) and min(shape) > 0 and len(data) in (2 * size, 4 * size, 8 * size):
        return data
    raise _damaged(f"it has {len(elements):,} values for the shape {list(shape)}")


def _take_floats(message: Any) -> Array:
    """`float_data` as an array. It clears the other fields, except the sizes and the label."""
    count = len(message.float_data)
    if not count:
        return _NO_FLOATS
    # That leaves the packed floats last, so they need not pass through a Python list.
    message.ClearField("data")
    message.ClearField("encoded")
    message.DiscardUnknownFields()
    return np.frombuffer(message.SerializeToString()[-4 * count :], "<f4")


def _damaged(cause: str) -> RecordError:
    cause = f"the value is not a valid Datum: {cause}"
    return RecordError(cause, hint="Write it again", or_skip=True)
