"""Passing `set_epoch` on from a dataset to all that was made from it."""

from __future__ import annotations

from typing import Any
from weakref import WeakSet

from tensordb.core.options import check_int


class HasEpoch:
    """Something whose random draws depend on an epoch, which it may take from a leader."""

    _epoch: int | None = None
    """None until one is set, which draws as 0 does."""
    _leader: HasEpoch | None = None
    """Held so that a view that nobody else refers to still passes the epoch on."""
    _followers: WeakSet[HasEpoch] | None = None

    def set_epoch(self, number: int) -> None:
        """Make random steps draw as they do in that epoch of a `Pipeline`.

        It also applies to the views, and the results of `to_torch`, that were made from this
        dataset. Call it before each epoch's loop.
        """
        self._move_to(check_int(number, "epoch") or 0)
        for follower in list(self._followers or ()):
            follower.set_epoch(number)

    def _move_to(self, epoch: int | None) -> None:
        self._epoch = epoch

    def _follow(self, leader: HasEpoch) -> None:
        self._leader, self._epoch = leader, leader._epoch
        if leader._followers is None:
            leader._followers = WeakSet()
        leader._followers.add(self)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_leader": None, "_followers": None}
