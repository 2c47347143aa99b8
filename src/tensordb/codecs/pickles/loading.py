"""Pickles, loaded as plain data and arrays without running anything.

The `pickle` module is not used, even with a restricted `find_class`: a few bytes can make it
reserve gigabytes or hash for ever, and NumPy's own reconstructors trust the state they are given.
`syntax` turns the opcodes into an inert tree, and `building` builds it, with a stand-in for each
class or function that it knows.
"""

from __future__ import annotations

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensordb.codecs.pickles import torch_files
from tensordb.codecs.pickles.building import Builder, Uncalled
from tensordb.codecs.pickles.makers import PLAIN_NAMES
from tensordb.codecs.pickles.opcodes import Input
from tensordb.codecs.pickles.syntax import Declined, Parser
from tensordb.codecs.plain_data import Loaded
from tensordb.core.errors import RecordError, TensorDBError
from tensordb.core.text import listed, printable
from tensordb.core.wording import option

_DAMAGE = (ValueError, TypeError, LookupError, OverflowError, DeprecationWarning)
_PADDING = b"\0\r\n"


def has_header(data: bytes) -> bool:
    """Whether it starts as a pickle of protocol 2 to 5 does."""
    return len(data) > 3 and data[0] == 0x80 and 2 <= data[1] <= 5


def looks_pickled(data: bytes) -> bool:
    """Whether it starts and ends as a pickle of protocol 2 to 5 does."""
    return has_header(data) and data.endswith(b".")


def load(data: bytes) -> Any:
    """Load a pickle as the types that `tensordb.codecs.plain_data` lists."""
    return load_noting(data).value


def load_noting(data: bytes) -> Loaded:
    """As `load`, for a pickle or for what `torch.save` wrote."""
    with _errors():
        if not torch_files.is_saved_by_torch(data):
            return load_from(Input(io.BytesIO(data)))
        tree, find_storage = torch_files.parse_saved(data)
        return _built(tree, Builder(len(data), find_storage), is_plain=False)


def load_from(source: Input) -> Loaded:
    """Load the one pickle that `source` holds."""
    parser = Parser(source)
    with _errors():
        try:
            tree = parser.parse()
        except _DAMAGE:
            if any("joblib" in name for name in parser.names):
                raise Declined("has joblib's arrays between its opcodes") from None
            raise
        size = source.stream.tell()
        # The pickle module would ignore the rest, and so lose it.
        while rest := source.stream.read(io.DEFAULT_BUFFER_SIZE):
            if has_header(rest := rest.lstrip(_PADDING)):
                raise Declined("is followed by another pickle")
            if rest:
                raise ValueError("there are more bytes after its end")
        return _built(tree, Builder(size), parser.names.keys() <= PLAIN_NAMES)


def _built(tree: Any, builder: Builder, is_plain: bool) -> Loaded:
    value = builder.build(tree)
    if isinstance(value, Uncalled):
        raise Declined(f"calls {value.name}")
    notes = list(builder.notes)
    if builder.classes:
        notes.append(f"objects are read as their plain state: {listed(builder.classes, 5)}")
    return Loaded(value, notes, is_plain)


@contextmanager
def _errors() -> Iterator[None]:
    try:
        yield
    except Declined as error:
        raise RecordError(
            f"the pickle {error}, which is refused: only data is loaded, and no code is run",
            hint="Store NumPy arrays instead, "
            f"or take the bytes as they are with {option('--from', 'lmdb:raw')}",
            kind="unsupported",
        ) from None
    except TensorDBError:
        raise
    except _DAMAGE as error:
        raise RecordError(
            f"it is not a valid pickle ({printable(str(error)[:80])})",
            hint="Write it again",
            or_skip=True,
        ) from None
