"""Runs work on many files in parallel."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Final, TypeVar

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MAX_PICTURES: Final = 8  # This bounds memory, since each picture in progress is held decoded.


def usable_cores() -> int:
    """Counts the cores that this process may run on, which `taskset` or a container can restrict."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def share_cores(pictures: int) -> tuple[int, int]:
    """Returns how many pictures to work on at once, and how many tiles of each.

    A picture per core scales better than several cores per picture, because decoding is serial.
    """
    cores = usable_cores()
    at_once = min(cores, pictures, _MAX_PICTURES)
    return at_once, math.ceil(cores / at_once)


def in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Generator[Future[Outcome], None, None]:
    """Runs `work` on a thread pool, and yields one future per item, in order.

    It submits only a few items ahead, so memory stays flat behind a slow reader.
    """
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 4 * workers:
                yield pending.popleft()
        yield from pending
        pool.shutdown()
    finally:
        pool.shutdown(cancel_futures=True)
