"""Working ahead in threads, without changing the order of results."""

from __future__ import annotations

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from tensordb.core.room import NoRoom

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores() -> int:
    """The cores that this process may run on, within its container's or batch job's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *_cpu_quotas()])


def _cpu_quotas() -> Iterator[int]:
    """The quotas of our control group and those above it, in versions 2 and 1."""
    with suppress(OSError):
        for line in _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            top = _CGROUPS / "cpu" if controllers else _CGROUPS
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # No quota is "max" or -1.
                    words = " ".join((top / folder / name).read_text() for name in files).split()
                    quota, period = map(int, words)
                    if quota > 0:
                        yield math.ceil(quota / period)


def map_ahead(
    function: Callable[[_Item], _Result],
    items: Iterable[_Item],
    threads: int,
    affordable: Callable[[_Result], int] | None = None,
) -> Generator[_Result, None, None]:
    """Like `map`, with a bounded number of results prepared. No threads means no work ahead.

    `affordable` says how many results like the latest may be prepared. No item is begun once one
    has failed.
    """
    if threads < 1:
        yield from map(function, items)
        return
    from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

    first_failed = math.inf

    def call(number: int, item: _Item) -> _Result:
        nonlocal first_failed
        if number > first_failed:
            raise CancelledError
        try:
            return function(item)
        except BaseException:
            first_failed = min(first_failed, number)
            raise

    pool = ThreadPoolExecutor(threads, thread_name_prefix="tensordb")
    ahead: deque[Future[_Result]] = deque()
    most = threads if affordable is None else 0
    try:
        for number, item in enumerate(items):
            ahead.append(pool.submit(call, number, item))
            while len(ahead) > most:
                if affordable is not None:
                    most = min(threads, affordable(ahead[0].result()))
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()
        pool.shutdown()  # No thread may linger, as workers are often forked next.
    except NoRoom:
        pool.shutdown(cancel_futures=True)  # The job goes on, so here too.
        raise
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
