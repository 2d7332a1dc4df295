"""Fits the live search to the camera's rate and the machine's speed. The search itself reads no clock."""

from collections import deque
from dataclasses import dataclass
from statistics import median
from typing import Final

# A nut that comes into view just behind the sweep is still served within 0.3 s.
SWEEP_S: Final = 0.29
# The search may take this share of the time between frames. The rest is for capture, tracking and replies.
BUSY_SHARE: Final = 0.7
# A crowd of known nuts may take this share of the age at which a result is stale, though frames are dropped.
# The search adds half as much again, and a result is served until the next one is ready.
CROWD_SHARE: Final = 0.25
USUAL_PERIOD_S: Final = 1 / 30
HISTORY_FRAMES: Final = 9


@dataclass(frozen=True)
class SearchPlan:
    """How much one frame may do. The same frames with the same plans give the same boxes.

    Work is counted in pixels of the network's input.
    """

    share: float  # of the view, whose turn it is to be searched
    budget_px: int  # what fits between two frames
    limit_px: int  # the most for the windows round known nuts, which may exceed the budget


class SearchPlanner:
    """Makes each frame's plan from the timing of the last few, so a throttled board does less at once."""

    def __init__(self, s_per_px: float, max_age_s: float) -> None:
        """`s_per_px` is a first estimate of the machine's speed."""
        self._max_age_s = max_age_s
        self._s_per_px = deque([s_per_px], HISTORY_FRAMES)
        self._steps_s: deque[float] = deque(maxlen=HISTORY_FRAMES)
        self._captured_s: float | None = None

    def plan(self, captured_s: float) -> SearchPlan:
        if self._captured_s is not None and captured_s > self._captured_s:
            self._steps_s.append(captured_s - self._captured_s)
        self._captured_s = captured_s
        steps_s = self._steps_s or [USUAL_PERIOD_S]
        # Dropped frames lengthen the steps, but the budget is less than a step, so they shorten again.
        period_s = median(steps_s)
        limit_s = CROWD_SHARE * self._max_age_s
        px_per_s = 1 / median(self._s_per_px)
        return SearchPlan(
            share=min(max(steps_s[-1], period_s) / SWEEP_S, 1.0),
            budget_px=round(min(BUSY_SHARE * period_s, limit_s) * px_per_s),
            limit_px=round(limit_s * px_per_s),
        )

    def record(self, work_px: int, spent_s: float) -> None:
        self._s_per_px.append(spent_s / work_px)
