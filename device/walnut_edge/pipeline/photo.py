"""From a photograph to its result. `walnut detect`, `walnut count` and `POST /v1/detect` all call this."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.results import Result, result
from walnut_edge.detect.scale import Scan, Scanner
from walnut_edge.imaging.measure import allow_for_near_fruit, measure_quality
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
    return _checked(scanner, bgr, scanner.scan(bgr), limits)


def analyse_photo_file(
    scanner: Scanner, path: Path, limits: QualityLimits | None = None
) -> tuple[NDArray[np.uint8], PhotoResult]:
    """Returns a file's picture and its `analyse_photo`, sooner than reading it first would."""
    bgr, scan = scanner.scan_file(path)
    return bgr, _checked(scanner, bgr, scan, limits)


def _checked(
    scanner: Scanner, bgr: NDArray[np.uint8], scan: Scan, limits: QualityLimits | None
) -> PhotoResult:
    quality = allow_for_near_fruit(measure_quality(bgr, scan.scale), bgr, scan.found)
    fault = check_quality(quality, limits or QualityLimits())
    blind = fault.flaw if fault else None
    return PhotoResult(scan.found, scan.scale, blind, bgr.shape, scanner.detector.info.classes)
