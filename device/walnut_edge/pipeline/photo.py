"""From a photograph to its result. `walnut detect`, `walnut count` and `POST /v1/detect` all call this."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detector import Detections
from walnut_edge.detect.results import Result, result
from walnut_edge.detect.scale import Scanner
from walnut_edge.imaging.measure import measure_quality
from walnut_edge.imaging.quality import Flaw, QualityLimits, check_quality


@dataclass(frozen=True)
class PhotoResult:
    found: Detections
    scale: float
    blind: Flaw | None  # set if the photograph is too poor for its count to be trusted
    shape: tuple[int, ...]  # of the image array
    classes: tuple[str, ...]

    def json_fields(self) -> Result:
        """Returns the `image`, `detections` and `truncated` fields that every JSON output shares."""
        return result(self.found, self.shape, self.classes)


def analyse_photo(
    scanner: Scanner, bgr: NDArray[np.uint8], limits: QualityLimits | None = None
) -> PhotoResult:
    """Detects the fruit in a photograph of any size, and checks the photograph's quality."""
    scan = scanner.scan(bgr)
    fault = check_quality(measure_quality(bgr, scan.scale), limits or QualityLimits())
    blind = fault.flaw if fault else None
    return PhotoResult(scan.found, scan.scale, blind, bgr.shape, scanner.detector.info.classes)
