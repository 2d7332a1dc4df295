"""Detection in a stream of frames, at the camera's own resolution."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.coverage import Coverage
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.plan import SearchPlan, SearchPlanner


@dataclass(frozen=True)
class LiveDetections:
    found: Detections  # Every box was measured in this frame.
    coverage: Coverage
    plan: SearchPlan  # what a replay needs to repeat this frame


class LiveDetector:
    """Finds the fruit in each frame of one camera. It keeps state, so give it the frames in order."""

    def __init__(self, detector: RuntimeDetector, max_age_ms: float = 500) -> None:
        self._detector = detector
        self._planner = SearchPlanner(1e-8, max_age_ms / 1000)

    def detect(
        self,
        bgr: NDArray[np.uint8],
        captured_s: float,
        threshold: float | None = None,
        plan: SearchPlan | None = None,
    ) -> LiveDetections:
        """Searches a frame. Without a `plan`, the work is fitted to the frame rate and the machine."""
        info, (height_px, width_px) = self._detector.info, bgr.shape[:2]
        smallest_px = info.fruit_px[0] * max(height_px, width_px) / info.input_px
        coverage = Coverage.whole_frame((width_px, height_px), smallest_px)
        return LiveDetections(
            self._detector.detect(bgr, threshold), coverage, plan or self._planner.plan(captured_s)
        )
