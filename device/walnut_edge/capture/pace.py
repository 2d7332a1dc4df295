"""A frame clock for sources that have none of their own."""

import time
from collections.abc import Iterator


def ticks(fps: float) -> Iterator[float]:
    """Sleeps until each frame is due, and yields the time. Missed ticks are skipped, not made up."""
    due_s = time.monotonic()
    while True:
        time.sleep(max(0.0, due_s - time.monotonic()))
        yield time.monotonic()
        due_s = max(due_s + 1 / fps, time.monotonic())
