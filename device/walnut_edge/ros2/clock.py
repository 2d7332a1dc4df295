"""Converts between ROS time, which may be stepped or simulated, and this machine's monotonic clock."""

import time
from collections.abc import Callable

from walnut_edge.ros_messages.standard import NS_PER_S

READINGS = 3
PROMPT_S = 0.0002


class RosClock:
    """Compares the two clocks afresh at each call, so a step in ROS time spoils only what is in flight."""

    def __init__(self, now_ns: Callable[[], int]) -> None:
        self.now_ns = now_ns

    def to_monotonic_s(self, stamp_ns: int) -> float:
        ros_ns, monotonic_s = self._read_both()
        return monotonic_s + (stamp_ns - ros_ns) / NS_PER_S

    def to_stamp_ns(self, time_s: float) -> int:
        ros_ns, monotonic_s = self._read_both()
        # Simulated time starts at zero, and a stamp cannot be negative.
        return max(0, ros_ns + round((time_s - monotonic_s) * NS_PER_S))

    def _read_both(self) -> tuple[int, float]:
        """Reads both clocks at one moment, and tries again if another thread ran in between."""
        for _ in range(READINGS):
            before_s, ros_ns, after_s = time.monotonic(), self.now_ns(), time.monotonic()
            if after_s - before_s < PROMPT_S:
                break
        return ros_ns, (before_s + after_s) / 2
