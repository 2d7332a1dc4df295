"""Work on many files at once."""

import math
import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Final, TypeVar

from walnut_edge.detect.runtime import usable_cores
from walnut_edge.errors import WalnutError
from walnut_edge.images import MARKED_SUFFIX

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MAX_PICTURES: Final = 8  # In work at once. Each is held decoded.


def share_cores(pictures: int) -> tuple[int, int]:
    """How many pictures to work on at once, and how many tiles of each.

    A picture per core scales better than several cores per picture, because decoding is serial.
    """
    cores = usable_cores()
    at_once = min(cores, pictures, _MAX_PICTURES)
    return at_once, math.ceil(cores / at_once)


def in_order(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Generator[Future[Outcome], None, None]:
    """One future per item, in order. Few are ever pending, so memory stays flat behind a slow reader."""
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


def relative_paths(images: Sequence[Path], tops: Iterable[Path] = ()) -> dict[Path, Path]:
    """Each image's path below the folder that they and `tops` all share."""
    folders = {parent: parent.resolve() for parent in {image.parent for image in images}}
    root = os.path.commonpath([*folders.values(), *(top.resolve() for top in tops)])
    return {image: folders[image.parent].relative_to(root) / image.name for image in images}


def marked_paths(images: Sequence[Path], out: Path) -> dict[Path, Path]:
    """Where each image's marked picture goes. Keeping folders and whole names means that no two collide."""
    targets = {image: out / f"{name}{MARKED_SUFFIX}" for image, name in relative_paths(images).items()}
    inputs = {os.path.realpath(image) for image in images}
    for target in targets.values():
        if os.path.realpath(target) in inputs:
            raise WalnutError(f"{target} is an input and would be overwritten; choose another --out")
    return targets
