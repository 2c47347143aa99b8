"""Optional dependencies, imported when first needed."""

from __future__ import annotations

import importlib
from typing import Any

from tensordb.core.errors import MissingExtraError


def require(module: str, *, extra: str, purpose: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs the {extra} extra ({error})",
            hint=f"Install it from the tensordb checkout: pip install '.[{extra}]', "
            "or the same with pipx or uv tool if tensordb came that way",
        ) from error
