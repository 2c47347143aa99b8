"""When to look at remote files anew. This costs nothing in a process that was given no URL."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tensordb.core import urls


def refresh_urls() -> None:
    if urls.hosts:
        from tensordb.io.remote.storage import refresh

        refresh()


def expect_full_read() -> None:
    """Until the next refresh, files whose parts are asked for all over are downloaded in full."""
    if urls.hosts:
        from tensordb.io.remote.cache import CACHE

        CACHE.expects_full_read = True


@contextmanager
def fresh_urls() -> Iterator[None]:
    """For opening sources, where a failed request must not pass for a wrong guess at a format."""
    refresh_urls()
    try:
        yield
    finally:
        if urls.hosts:
            from tensordb.io.remote.storage import raise_any_failure

            raise_any_failure()


class UrlHandover:
    """Pickled in front of a source, for a process that is new or has served an earlier job."""

    def __getstate__(self) -> tuple[Any, ...]:
        return urls.hosts, urls.aliases

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        hosts, aliases = state
        for scheme, named in hosts.items():
            urls.hosts.setdefault(scheme, {}).update(named)
        urls.aliases.update(aliases)
        refresh_urls()
