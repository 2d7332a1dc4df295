"""Draws detections on images, and saves them as JPEG."""

from pathlib import Path
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.common.files import write_whole
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.letterbox import letterbox
from walnut_edge.images import ImageError

_MAGENTA: Final = (255, 0, 255)  # The colour furthest from foliage.
_MAX_JPEG_SIDE_PX: Final = 65_500


def mark(bgr: NDArray[np.uint8], found: Detections) -> NDArray[np.uint8]:
    """Returns a copy of the image with a box and a score on each detection."""
    marked = bgr.copy()
    line_px = max(1, round(max(bgr.shape[:2]) / 800))
    for (x1, y1, x2, y2), score in zip(found.boxes.round().astype(int).tolist(), found.scores, strict=True):
        cv2.rectangle(marked, (x1, y1), (x2 - 1, y2 - 1), _MAGENTA, line_px)
        origin = (x1, y1 - 3 * line_px if y1 > 14 * line_px else y2 + 12 * line_px)
        cv2.putText(
            marked,
            f"{score:.2f}",
            origin,
            cv2.FONT_HERSHEY_SIMPLEX,
            0.4 * line_px,
            _MAGENTA,
            line_px,
            cv2.LINE_AA,
        )
    return marked


def shrink(bgr: NDArray[np.uint8], longest_px: int) -> NDArray[np.uint8]:
    """Scales the image down so that its longer side is at most `longest_px`."""
    return bgr if max(bgr.shape[:2]) <= longest_px else letterbox(bgr, longest_px, 1)[0]


def outline(bgr: NDArray[np.uint8], boxes: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Returns a copy of the image with thin boxes. Scores are left out because they hide small fruit."""
    marked, line_px = bgr.copy(), 1 + max(bgr.shape[:2]) // 1600
    for x1, y1, x2, y2 in boxes.round().astype(int).tolist():
        cv2.rectangle(marked, (x1 - 1, y1 - 1), (x2, y2), _MAGENTA, line_px)
    return marked


def encode_jpeg(bgr: NDArray[np.uint8], quality: int = 90) -> bytes:
    if max(bgr.shape[:2]) > _MAX_JPEG_SIDE_PX:
        raise ImageError(f"a JPEG cannot have a side over {_MAX_JPEG_SIDE_PX} pixels")
    return cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])[1].tobytes()


def save_jpeg(path: Path, bgr: NDArray[np.uint8], quality: int = 90) -> None:
    """Writes a JPEG file, making its folder if needed."""
    try:
        data = encode_jpeg(bgr, quality)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, data)
    except (ImageError, OSError) as error:
        raise ImageError(f"{path}: cannot write: {getattr(error, 'strerror', error)}") from error
