"""Encoded pictures to arrays and back."""

from tensordb.codecs.pictures.decoding import MODES, check, decode, decode_raw, dimensions
from tensordb.codecs.pictures.encoding import WRITABLE, encode
from tensordb.codecs.pictures.kinds import EXTENSIONS, sniff

__all__ = [
    "EXTENSIONS",
    "MODES",
    "WRITABLE",
    "check",
    "decode",
    "decode_raw",
    "dimensions",
    "encode",
    "sniff",
]
