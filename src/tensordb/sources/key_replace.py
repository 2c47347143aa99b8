"""``--key-replace OLD=NEW``."""

from __future__ import annotations

from collections.abc import Sequence

from tensordb.core.errors import UsageError


def replace_in_keys(keys: list[str], replacements: Sequence[str]) -> list[str]:
    for replacement in replacements:
        old, equals, new = replacement.partition("=")
        if not (old and equals):
            raise UsageError(
                f"cannot read {replacement!r}", place="--key-replace", hint="Write OLD=NEW"
            )
        keys = [key.replace(old, new) for key in keys]
    return keys
