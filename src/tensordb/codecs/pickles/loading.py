"""Pickles of plain data and NumPy arrays, loaded without running anything.

The `pickle` module is not used, even with a restricted `find_class`: a few bytes can make it
reserve gigabytes or hash for ever, and NumPy's own reconstructors trust the state they are given.
`syntax` turns the opcodes into an inert tree, and `values` builds what the allow-list knows.
"""

from __future__ import annotations

from typing import Any

from tensordb.codecs.pickles.syntax import Declined, Parser
from tensordb.codecs.pickles.values import ALLOWED, Builder
from tensordb.core.errors import RecordError, TensorDBError
from tensordb.core.text import listed, printable


def has_header(data: bytes) -> bool:
    """Whether it starts as a pickle of protocol 2 to 5 does."""
    return len(data) > 3 and data[0] == 0x80 and 2 <= data[1] <= 5


def looks_pickled(data: bytes) -> bool:
    """Whether it starts and ends as a pickle of protocol 2 to 5 does."""
    return has_header(data) and data.endswith(b".")


def load(data: bytes) -> Any:
    """The pickle as `tensordb.codecs.plain_data`."""
    parser = Parser()
    try:
        tree = parser.parse(data)
        if parser.names.keys() <= ALLOWED:
            return Builder(len(data)).build(tree)
    except Declined as error:
        if parser.names.keys() <= ALLOWED:
            raise _declined(str(error)) from None
    except TensorDBError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, DeprecationWarning) as error:
        # An unknown class may be built in ways that the parser does not follow.
        if parser.names.keys() <= ALLOWED or not data.endswith(b"."):
            raise RecordError(
                f"the value is not a valid pickle ({printable(str(error)[:80])})",
                hint="Write it again",
                or_skip=True,
            ) from None
    refused = (printable(name[:100]) for name in parser.names if name not in ALLOWED)
    raise _declined(f"needs {listed(refused, 8)}")


def _declined(what: str) -> RecordError:
    return RecordError(
        f"the pickle {what}, which is refused: "
        "only plain data and NumPy arrays are loaded, and no code is run",
        hint="Store NumPy arrays instead, or take the bytes as they are with --from lmdb:raw",
        kind="unsupported",
    )
