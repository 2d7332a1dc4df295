"""The known-answer test: runs a model on the rendered canopy, whose nuts' positions are known."""

from dataclasses import dataclass
from statistics import median

import cv2
import numpy as np

from walnut_edge.detect.detector import Detector
from walnut_edge.errors import WalnutError
from walnut_edge.synthetic import DemoCanopy
from walnut_edge.synthetic.demo import NUT_PX, PERIOD_S

VIEWS = 4
CLEAR = 0.9  # A nut that shows this much should be found.
TOLERANCE = 0.3  # for each side of a box, in nut diameters
# These are loose, because the test only tells a working model and runtime from a broken one.
MIN_RECALL, MIN_PRECISION = 0.6, 0.5


@dataclass(frozen=True)
class KnownAnswerResult:
    nuts: int
    nuts_found: int
    boxes: int
    boxes_right: int
    frame_ms: float

    @property
    def passed(self) -> bool:
        return self.nuts_found >= MIN_RECALL * self.nuts and self.boxes_right >= MIN_PRECISION * self.boxes

    def too_slow_for(self, max_age_ms: float) -> bool:
        """Returns whether results would go stale. Each must last for its own inference and the next."""
        return 2 * self.frame_ms > max_age_ms

    def __str__(self) -> str:
        return (
            f"found {self.nuts_found} of {self.nuts} rendered nuts, "
            f"with {self.boxes - self.boxes_right} false boxes, in {self.frame_ms:.0f} ms a frame"
        )


def run_known_answer_test(detector: Detector) -> KnownAnswerResult:
    """Detects in a few rendered views, and counts the nuts found and the false boxes."""
    canopy, info = DemoCanopy(), detector.info
    # Padding shrinks the nuts for a model that knows only smaller ones.
    side_px = round(NUT_PX * info.input_px / (0.8 * info.fruit_px[1]))
    padding_px = max(0, side_px - canopy.width_px)
    counts, times_ms = np.zeros(4, int), []
    for index in range(VIEWS):
        view = canopy.view(index * PERIOD_S / VIEWS)
        try:
            found = detector.detect(cv2.copyMakeBorder(view.image, 0, 0, 0, padding_px, cv2.BORDER_CONSTANT))
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise WalnutError(f"{detector.path}: fails on a whole frame ({error})") from error
        same = np.abs(found.boxes[:, None] - view.boxes).max(axis=2) <= TOLERANCE * NUT_PX  # (found, true)
        clear = view.visible >= CLEAR
        counts += clear.sum(), same.any(axis=0)[clear].sum(), len(found), same.any(axis=1).sum()
        times_ms.append(found.timings.total_ms)
    nuts, nuts_found, boxes, boxes_right = counts.tolist()
    return KnownAnswerResult(nuts, nuts_found, boxes, boxes_right, median(times_ms))
