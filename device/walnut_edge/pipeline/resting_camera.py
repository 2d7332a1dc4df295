"""Tells a noiseless camera on a resting arm, as in a simulator, from a camera that has frozen."""

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.mapper import Mapper
from walnut_edge.geometry.poses import MAX_STILL_GAP_S, STILL_M, STILL_RAD
from walnut_edge.geometry.transform import Transform
from walnut_edge.imaging.quality import FreezeDetector, QualityFault

# A picture that stops changing because the arm has stopped does so within this time of the stop.
STOP_S = 0.6
REST_S = 0.1  # An arm that stays in place for this long has stopped.
# Pictures that keep changing while the arm rests for this long have noise in them.
NOISY_AFTER_S = 1.0


class ArmFreezeDetector(FreezeDetector):
    """Takes a repeat as a new frame if the poses explain it. With no poses, every repeat is a freeze.

    They explain it if the arm is where it was when the picture first came, and the camera's pictures have
    stopped changing when the arm stopped, and have never gone on changing while it rested.
    """

    def __init__(self, after_s: float, mapper: Mapper) -> None:
        super().__init__(after_s)
        self._mapper = mapper
        self._shown_s = self._changing_since_s = 0.0
        self._shown_from: Transform | None = None  # the flange when the latest picture first came
        self._noisy = self._stopped_with_arm = False

    def check(self, image: NDArray[np.uint8], time_s: float) -> QualityFault | None:
        fault = super().check(image, time_s)
        if self._noisy:
            return fault
        if self.since_s == time_s:
            self._shown_s, self._shown_from = time_s, None
            if time_s - self._changing_since_s > NOISY_AFTER_S:
                # Pictures are late, so the rest must have begun before them.
                rest = self._rest_from(self._changing_since_s - STOP_S / 2, NOISY_AFTER_S)
                self._noisy, self._changing_since_s = bool(rest), time_s
            return fault
        self._changing_since_s = time_s
        if fault or not self._arm_explains_repeat(time_s):
            return fault
        self.since_s = time_s
        return None

    def _rest_from(self, since_s: float, duration_s: float) -> Transform | None:
        """Returns the flange's pose if it is known to have rested for this span."""
        times_s = np.linspace(since_s, since_s + duration_s, 4).tolist()
        first, *later = map(self._mapper.flange_known_at, times_s)
        return first if all(first and flange and _same_place(first, flange) for flange in later) else None

    def _arm_explains_repeat(self, time_s: float) -> bool:
        mapper = self._mapper
        if time_s - mapper.posed_until_s > MAX_STILL_GAP_S:
            return False
        shown_from = self._shown_from = self._shown_from or self._rest_from(self._shown_s, REST_S)
        if not shown_from:
            return False
        if not self._stopped_with_arm:
            before = mapper.flange_known_at(self._shown_s - STOP_S)
            self._stopped_with_arm = bool(before and not _same_place(before, shown_from))
        latency = mapper.pose_status().latency
        exposure_s = max(time_s - latency.mean_s - 2 * latency.sd_s, self._shown_s)
        now = mapper.flange_known_at(min(exposure_s, mapper.posed_until_s))
        return self._stopped_with_arm and now is not None and _same_place(now, shown_from)


def _same_place(first: Transform, second: Transform) -> bool:
    step = first.inverse() @ second
    return bool(
        np.linalg.norm(step.translation_m) < STILL_M and np.linalg.norm(step.rotation_vector_rad) < STILL_RAD
    )
