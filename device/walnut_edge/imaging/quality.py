"""Image quality: exposure, contrast, blur detection and frozen-stream detection.

An image that fails these checks is called "blind": finding no walnuts in it means nothing.
"""

import math
import zlib
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from typing_extensions import TypedDict

from walnut_edge.common.settings import Table

Flaw = Literal["too-dark", "overexposed", "featureless", "blurred", "frozen"]
# Every image is measured at this size, so that the figures mean the same for every camera.
LONG_SIDE_PX = 320
MIN_SIDE_PX = 16
BLOWN_LEVEL = 250
# An image in which fruit was found has to reach only this share of each limit.
LIMIT_SHARE_WITH_FRUIT = 0.6
DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))
# The ratio of fine to coarse change in a fully blurred image, where change grows as the step squared.
BLURRED_RATIO = (2**2 - 1) / (4**2 - 1)


class QualityLimits(Table):
    """The `[fitness]` table of the config file.

    The defaults are about where a model loses half its fruit: see `measure_image_quality.py` in scripts/.
    """

    min_brightness: float = Field(default=40, ge=0, le=255)
    max_blown_share: float = Field(default=0.5, ge=0, le=1)
    min_contrast: float = Field(default=10, ge=0)
    min_sharpness: float = Field(default=0.07, ge=0, le=1)
    # None uses the source's own default.
    frozen_after_s: float | None = Field(default=None, gt=0)


class ImageQuality(TypedDict):
    """The exposure and sharpness of an image."""

    brightness: float  # mean grey level, 0 to 255
    blown_share: float  # of pixels that are white
    contrast: float  # grey levels, without the noise
    sharpness: float  # 0 to 1, in the most blurred direction


@dataclass(frozen=True)
class QualityFault:
    """Why an image is blind: a code for programs, and a sentence for people."""

    flaw: Flaw
    detail: str


def measure_quality(image: NDArray[np.uint8]) -> ImageQuality:
    """Measures brightness, overexposure, contrast and sharpness.

    Blur detection compares how much pixels change over steps of 1, 2 and 4 px, in four directions. In a sharp
    image, the short steps already hold most of the change.
    """
    scale = LONG_SIDE_PX / max(image.shape[:2])
    height, width = (max(round(side * scale), MIN_SIDE_PX) for side in image.shape[:2])
    doubled = image if scale == 0.5 else cv2.resize(image, (2 * width, 2 * height))
    grey = cv2.resize(
        cv2.cvtColor(doubled, cv2.COLOR_BGR2GRAY), (width, height), interpolation=cv2.INTER_AREA
    )
    inner = grey[4:-4, 4:-4]

    def mean_square_change(dx: int, dy: int) -> float:
        shifted = grey[4 + dy : height - 4 + dy, 4 + dx : width - 4 + dx]
        return cv2.norm(inner, shifted, cv2.NORM_L2SQR) / inner.size

    changes = np.array([[mean_square_change(n * dx, n * dy) for n in (1, 2, 4)] for dx, dy in DIRECTIONS])
    # Sensor noise adds the same to every step, so subtracting the 1 px step removes it.
    fine, coarse = np.maximum(changes[:, 1:] - changes[:, :1], 1e-9).T
    sharpness = ((fine / coarse).min() - BLURRED_RATIO) / (1 - BLURRED_RATIO)
    return ImageQuality(
        brightness=round(cv2.mean(grey)[0], 1),
        blown_share=round(int(np.count_nonzero(grey >= BLOWN_LEVEL)) / grey.size, 3),
        contrast=round(math.sqrt(coarse.mean()), 2),
        sharpness=round(min(max(float(sharpness), 0.0), 1.0), 3),
    )


def check_quality(
    quality: ImageQuality, limits: QualityLimits, *, found_fruit: bool = False
) -> QualityFault | None:
    """Returns the first limit that the image fails, or None.

    `found_fruit` relaxes the limits, because fruit that was found in a poor image is still there.
    """
    share = LIMIT_SHARE_WITH_FRUIT if found_fruit else 1
    if (level := quality["brightness"]) < share * limits.min_brightness:
        return QualityFault(
            "too-dark", f"the picture is too dark, or the lens is covered (brightness {level})"
        )
    if 1 - (level := quality["blown_share"]) < share * (1 - limits.max_blown_share):
        return QualityFault("overexposed", f"{level:.0%} of the picture is blown out")
    if (level := quality["contrast"]) < share * limits.min_contrast:
        return QualityFault(
            "featureless", f"the picture is blank; the lens may be covered (contrast {level})"
        )
    if (level := quality["sharpness"]) < share * limits.min_sharpness:
        return QualityFault("blurred", f"the picture is out of focus or smeared (sharpness {level})")
    return None


class FreezeDetector:
    """Detects a frozen stream by its identical frames. Sensor noise changes even a still scene."""

    def __init__(self, after_s: float) -> None:
        self._after_s = after_s
        self._checksum = -1
        self.since_s = 0.0  # when the latest image was first seen

    def check(self, image: NDArray[np.uint8], time_s: float) -> QualityFault | None:
        """Returns a fault once the same image has been repeated for too long."""
        checksum = zlib.crc32(image[::4].tobytes())
        if checksum != self._checksum:
            self._checksum, self.since_s = checksum, time_s
        if time_s - self.since_s <= self._after_s:
            return None
        return QualityFault("frozen", f"the source has repeated one picture for over {self._after_s:g} s")
