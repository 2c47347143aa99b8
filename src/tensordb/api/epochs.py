"""Passing `set_epoch` on from a dataset to all that was made from it."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any
from weakref import WeakSet

from tensordb.core.errors import notify
from tensordb.core.options import check_int


class HasEpoch:
    """Something whose random draws depend on an epoch, which it may take from a leader."""

    _epoch: int | None = None
    """None until one is set, which draws as 0 does."""
    _leader: HasEpoch | None = None
    """Held so that a view that nobody else refers to still passes the epoch on."""
    _followers: WeakSet[HasEpoch] | None = None
    _is_random = False
    """Whether it is a `Dataset` with random steps."""
    _reaches_workers = False

    def set_epoch(self, number: int) -> None:
        """Make random steps draw as they do in that epoch of a `Pipeline`.

        It also applies to the views, pipelines and results of `to_torch` that were made from this
        dataset. Call it before each epoch's loop.
        """
        number = check_int(number, "epoch") or 0
        self._join_leader()
        reached = list(self._with_followers())
        changes = any(each._is_random and (each._epoch or 0) != number for each in reached)
        if changes and not any(each._reaches_workers for each in reached) and _loader_is_running():
            notify(
                "set_epoch on a Dataset does not reach worker processes that are already running. "
                "With persistent_workers=True, give the DataLoader dataset.to_torch()"
            )
        for each in reached:
            each._move_to(number)

    def _with_followers(self) -> Iterator[HasEpoch]:
        yield self
        for follower in list(self._followers or ()):
            yield from follower._with_followers()

    def _move_to(self, epoch: int | None) -> None:
        self._epoch = epoch

    def _join_leader(self) -> None:
        """A view without random steps only names its leader, until its epoch matters."""
        if self._leader is not None and self not in (self._leader._followers or ()):
            self._follow(self._leader)

    def _follow(self, leader: HasEpoch) -> None:
        leader._join_leader()
        self._leader, self._epoch = leader, leader._epoch
        if leader._followers is None:
            leader._followers = WeakSet()
        leader._followers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        self._join_leader()
        return {**self.__dict__, "_leader": None, "_followers": None}


def _loader_is_running() -> bool:
    """Whether PyTorch may have workers. Which dataset they hold cannot be seen from here."""
    import multiprocessing

    return "torch" in sys.modules and any(p.daemon for p in multiprocessing.active_children())
