"""TensorProtos records, in the classic schema and in Caffe2's.

`wire` turns protobuf messages into tensors, and `encoding` and `decoding` map those to columns.
`checksum` adds and checks tensordb's manifest and checksum fields.
"""

from tensordb.codecs.tensorprotos.decoding import Decoder, guess_schema
from tensordb.codecs.tensorprotos.encoding import encode

__all__ = ["Decoder", "encode", "guess_schema"]
