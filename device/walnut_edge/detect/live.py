"""Detection in a stream of frames, at the camera's own resolution."""

from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.coverage import Coverage
from walnut_edge.detect.detections import Detections, Timings
from walnut_edge.detect.detector import RuntimeDetector, check_threshold
from walnut_edge.detect.plan import WHOLE_FRAME, SearchPlan, SearchPlanner
from walnut_edge.detect.search import LiveSearch
from walnut_edge.images import as_bgr


@dataclass(frozen=True)
class LiveDetections:
    found: Detections  # Every box was measured in this frame.
    coverage: Coverage
    plan: SearchPlan  # what a replay needs to repeat this frame


class LiveDetector:
    """Finds the fruit in each frame of one camera. It keeps state, so give it the frames in order.

    `max_age_ms` is the age at which a result is too old to use. It bounds the time that a frame may take.
    """

    def __init__(self, detector: RuntimeDetector, max_age_ms: float = 500) -> None:
        self._detector = detector
        self._planner = SearchPlanner(max_age_ms / 1000)
        self._search: LiveSearch | None = None

    def detect(
        self,
        bgr: NDArray[Any],
        captured_s: float,
        threshold: float | None = None,
        plan: SearchPlan | None = None,
        period_s: float | None = None,
    ) -> LiveDetections:
        """Searches a frame. Without a `plan`, the work is fitted to the frame rate and the machine.

        If you drop frames while this is busy, give the camera's own time between frames as `period_s`.
        """
        info, bgr = self._detector.info, as_bgr(bgr)
        threshold = info.threshold if threshold is None else check_threshold(threshold)
        size_px = bgr.shape[1], bgr.shape[0]
        if max(size_px) <= info.input_px or min(size_px) < info.fruit_px[0]:  # One input shows all there is.
            self._search = None
            coverage = Coverage.whole_frame(size_px, info.fruit_px[0] * max(size_px) / info.input_px)
            return LiveDetections(self._detector.detect(bgr, threshold), coverage, plan or WHOLE_FRAME)

        if self._search is None or self._search.size_px != size_px:
            self._search = LiveSearch(self._detector, size_px)
        if plan is None and not self._planner.knows_speed:
            self._time_the_network()
        plan = plan or self._planner.plan(captured_s, period_s)
        start_s = perf_counter()
        result = self._search.search(bgr, captured_s, threshold, plan)
        network_ms = result.found.timings.network_ms
        other_ms = 1000 * (perf_counter() - start_s) - network_ms
        self._planner.record(result.work_px, network_ms / 1000, other_ms / 1000)
        found = replace(result.found, timings=Timings(network_ms=network_ms, decode_ms=other_ms))
        return LiveDetections(found, result.coverage, plan)

    def _time_the_network(self) -> None:
        side_px = self._detector.info.stride_px * 8
        for _ in range(3):
            blank = self._detector.candidates(np.zeros((side_px, side_px, 3), np.uint8), threshold=1)
            self._planner.record(side_px**2, blank.network_ms / 1000, other_s=0)
