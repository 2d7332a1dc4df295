"""Judges image quality against limits, and detects frozen streams.

An image that fails these checks is called "blind": the walnuts found in it may be far from all.
"""

from dataclasses import dataclass
from typing import Final, Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from walnut_edge.common.settings import Table
from walnut_edge.imaging.measure import ImageQuality

Flaw = Literal[
    "too-dark", "overexposed", "featureless", "blurred", "covered", "colour-cast", "noisy", "frozen"
]
# A near fruit can give a good picture these flaws: see `allow_for_near_fruit`.
NEAR_FLAWS: Final = ("blurred", "covered")
# Branches against a white sky are darker than this, and washed-out leaves are lighter.
WASHED_OUT_LEVEL: Final = 190
# Every real scene has shapes that are wider than a pixel or two. Only noise is sharper than this.
NOISE_SHARPNESS: Final = 0.8


class QualityLimits(Table):
    """The `[fitness]` table of the config file.

    The defaults are about where a model starts to lose fruit: see `measure_image_quality.py` in scripts/.
    """

    min_brightness: float = Field(default=30, ge=0, le=255)
    max_blown_share: float = Field(default=0.15, ge=0, le=1)
    min_contrast: float = Field(default=3, ge=0)
    min_sharpness: float = Field(default=0.1, ge=0, le=1)
    max_covered_share: float = Field(default=0.25, ge=0, le=1)
    max_colour_cast: float = Field(default=0.18, ge=0)
    max_noise: float = Field(default=8, ge=0)
    # None uses the source's own default.
    frozen_after_s: float | None = Field(default=None, gt=0)
    # A simulator's camera may repeat a still scene exactly. With this, no repeat is taken for a freeze.
    noiseless_camera: bool = False


@dataclass(frozen=True)
class QualityFault:
    """Why an image is blind: a code for programs, and a sentence for people."""

    flaw: Flaw
    detail: str


def check_quality(quality: ImageQuality, limits: QualityLimits) -> QualityFault | None:
    """Returns the first limit that the image fails, or None."""
    if (level := quality["brightness"]) < limits.min_brightness:
        return QualityFault(
            "too-dark", f"the picture is too dark, or the lens is covered (brightness {level})"
        )
    # A white sky is blown out too, but leaves the branches in front of it well exposed.
    if (level := quality["blown_share"]) > limits.max_blown_share and quality[
        "subject_level"
    ] > WASHED_OUT_LEVEL:
        return QualityFault("overexposed", f"{level:.0%} of the picture is blown out, and the rest is pale")
    if (level := quality["noise"]) > limits.max_noise:
        return QualityFault("noisy", f"the picture is too noisy (noise {level})")
    if (level := quality["contrast"]) < limits.min_contrast:
        return QualityFault(
            "featureless", f"the picture is blank; the lens may be covered (contrast {level})"
        )
    if (level := quality["sharpness"]) > NOISE_SHARPNESS:
        return QualityFault("noisy", f"the picture shows nothing but noise (sharpness {level})")
    if level < limits.min_sharpness:
        return QualityFault("blurred", f"the picture is out of focus or smeared (sharpness {level})")
    if (level := quality["covered_share"]) > limits.max_covered_share:
        return QualityFault("covered", f"{level:.0%} of the picture is blank; something may cover the lens")
    if (level := quality["colour_cast"]) > limits.max_colour_cast:
        return QualityFault(
            "colour-cast", f"nothing in the picture is green or grey; check the white balance (cast {level})"
        )
    return None


class FreezeDetector:
    """Detects a frozen stream by its identical frames. Sensor noise changes even a still scene."""

    def __init__(self, after_s: float) -> None:
        self._after_s = after_s
        self._image: NDArray[np.uint8] | None = None
        self.since_s = 0.0  # when the latest image was first seen

    def check(self, image: NDArray[np.uint8], time_s: float) -> QualityFault | None:
        """Returns a fault once the same image has been repeated for too long."""
        if self._image is None or not _is_repeat(image, self._image):
            self.since_s = time_s
        self._image = image
        if time_s - self.since_s <= self._after_s:
            return None
        return QualityFault(
            "frozen",
            f"the source has repeated one picture for over {self._after_s:g} s; "
            "if it is a simulator with no sensor noise, set fitness.noiseless_camera",
        )


def _is_repeat(image: NDArray[np.uint8], before: NDArray[np.uint8]) -> bool:
    """Compares a few rows first, which is nearly always enough, and then every fourth one."""
    return image.shape == before.shape and not any(
        cv2.norm(image[step // 2 :: step], before[step // 2 :: step], cv2.NORM_INF)
        for step in (len(image) // 4 + 1, min(4, len(image)))
    )
