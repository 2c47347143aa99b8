"""Writing parts on this machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial

from tensordb.converters.parts import encode_span, in_this_thread, write_part
from tensordb.converters.plan import Plan
from tensordb.converters.progress import ProgressTracker
from tensordb.converters.staging import Staging
from tensordb.engine.flow import Runner
from tensordb.engine.pool import Pool, may_start_workers
from tensordb.formats.sink import Part


def write_locally(
    plan: Plan, staging: Staging, parts: Sequence[Part], workers: int, tracker: ProgressTracker
) -> None:
    """With enough parts, each worker writes its own. With few, workers feed this one writer."""
    if 1 < workers <= len(parts) and may_start_workers():
        with closing(Pool(partial(write_part, plan, staging), workers)) as pool:
            for _ in pool.map(parts, tracker.poll):
                pass
        return
    with feeding_one_writer(plan, workers) as runner:
        for part in parts:
            write_part(plan, staging, part, runner, partial(tracker.reach, part))


@contextmanager
def feeding_one_writer(plan: Plan, workers: int) -> Iterator[Runner]:
    """A runner that gives encoded chunks in order."""
    encode = partial(encode_span, plan)
    if workers == 1:
        yield in_this_thread(plan)
    elif plan.recipe.steps and may_start_workers():
        with closing(Pool(encode, workers)) as pool:
            yield pool.map
    else:
        # Reading and encoding alone cost less than sending their result through a pipe would.
        yield plan.flow.in_threads(0 if plan.sink.encodes_quickly else min(workers, 4), encode)
