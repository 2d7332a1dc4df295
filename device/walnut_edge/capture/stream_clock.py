"""Turns a stream's timestamps into times on the monotonic clock."""

import math
from collections import deque
from itertools import pairwise
from statistics import median_low

# A backlog that lasts would in time be mistaken for clock drift.
LASTING_BACKLOG_S, LASTING_FOR_S = 0.2, 10.0
CLOCK_DRIFT = 0.001


class StreamClock:
    """Estimates how long each frame waited in buffers, relative to the frame with the least delay."""

    def __init__(self) -> None:
        self.min_delay_s = math.inf  # Added to a timestamp, this gives the time of arrival with no backlog.
        self._last_s = self._caught_up_s = 0.0
        self._recent_s: deque[float] = deque(maxlen=9)

    @property
    def stays_behind(self) -> bool:
        return self._last_s - self._caught_up_s > LASTING_FOR_S

    @property
    def frame_period_s(self) -> float:
        return median_low([later - earlier for earlier, later in pairwise(sorted(self._recent_s))] or [0.0])

    def backlog_s(self, stream_s: float, now_s: float) -> float:
        """Returns the wait of a frame that has the stream's timestamp `stream_s` and arrived at `now_s`."""
        delay_s = now_s - stream_s
        self.min_delay_s = min(delay_s, self.min_delay_s + CLOCK_DRIFT * (now_s - self._last_s))
        self._last_s = now_s
        self._recent_s.append(stream_s)
        if (backlog_s := delay_s - self.min_delay_s) < LASTING_BACKLOG_S:
            self._caught_up_s = now_s
        return backlog_s
