"""Fits the live search to the camera's rate and the machine's speed. The search itself reads no clock."""

import math
from collections import deque
from dataclasses import dataclass
from statistics import median_low
from typing import Final

# A nut that comes into view just behind the sweep is still served within 0.3 s.
SWEEP_S: Final = 0.29
# The search may take this share of the time between frames. The rest is for capture, tracking and replies.
BUSY_SHARE: Final = 0.75
# Windows round a crowd of nuts may take this share of the age at which a result is stale, dropping frames.
# The search adds half as much again, and a result is served until the next one is ready.
LIMIT_SHARE: Final = 0.25
HISTORY_FRAMES: Final = 9


@dataclass(frozen=True)
class SearchPlan:
    """How much one frame may do. The same frames with the same plans give the same boxes.

    Work is counted in pixels of the network's input.
    """

    share: float  # of the view, whose turn it is to be searched
    budget_px: int  # what fits between two frames
    limit_px: int  # the most for the windows round known nuts, which may exceed the budget


WHOLE_FRAME: Final = SearchPlan(1.0, 0, 0)  # of a frame that fits one input, and so needs no plan


class SearchPlanner:
    """Makes each frame's plan from the timing of the last few, so a throttled board does less at once."""

    def __init__(self, max_age_s: float) -> None:
        self._limit_s = LIMIT_SHARE * max_age_s
        self._px_per_s: deque[float] = deque(maxlen=HISTORY_FRAMES)
        self._other_s: deque[float] = deque(maxlen=HISTORY_FRAMES)
        self._steps_s: deque[float] = deque(maxlen=HISTORY_FRAMES)
        self._captured_s: float | None = None

    @property
    def knows_speed(self) -> bool:
        return bool(self._px_per_s)

    def record(self, work_px: int, network_s: float, other_s: float) -> None:
        """Notes how long the network took for this work, and how long the rest of the search took."""
        self._px_per_s.append(work_px / network_s)
        self._other_s.append(other_s)

    def plan(self, captured_s: float, period_s: float | None = None) -> SearchPlan:
        """`period_s` is the camera's time between frames. Without it, no frame is taken as dropped."""
        if self._captured_s is not None and captured_s > self._captured_s:
            self._steps_s.append(captured_s - self._captured_s)
        self._captured_s = captured_s
        # With no step to go by, the first frame is due to be searched all over.
        steps_s = self._steps_s or [math.inf]
        period_s, px_per_s = period_s or median_low(steps_s), median_low(self._px_per_s)
        allowed_s = min(BUSY_SHARE * period_s, self._limit_s)
        network_s = max(allowed_s - median_low(self._other_s), allowed_s / 2)
        share = min(steps_s[-1] / SWEEP_S, 1.0)
        return SearchPlan(share, round(network_s * px_per_s), round(self._limit_s * px_per_s))
