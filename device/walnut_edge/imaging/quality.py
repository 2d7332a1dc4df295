"""Whether a picture is good enough for "no walnuts" to mean anything."""

import math
import zlib
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypedDict

from walnut_edge.geometry.settings import FitnessLimits

Flaw = Literal["too-dark", "overexposed", "featureless", "blurred", "frozen"]
# Figures are taken at one size, so that they mean the same for every camera.
LONG_SIDE_PX = 320
MIN_SIDE_PX = 16
BLOWN_LEVEL = 250
LENIENCE = 0.6
DIRECTIONS = ((1, 0), (0, 1), (1, 1), (1, -1))
# With no detail, change grows as the step squared. A sharp picture has most of it in the first steps.
SMOOTH = (2**2 - 1) / (4**2 - 1)


class Fitness(TypedDict):
    """Exposure and sharpness figures."""

    brightness: float  # mean grey level, 0 to 255
    blown_share: float  # of pixels that are white
    contrast: float  # grey levels, without the noise
    sharpness: float  # 0 to 1, in the most blurred direction


@dataclass(frozen=True)
class Blindness:
    flaw: Flaw
    detail: str


def measure(image: NDArray[np.uint8]) -> Fitness:
    scale = LONG_SIDE_PX / max(image.shape[:2])
    height, width = (max(round(side * scale), MIN_SIDE_PX) for side in image.shape[:2])
    doubled = image if scale == 0.5 else cv2.resize(image, (2 * width, 2 * height))
    grey = cv2.resize(
        cv2.cvtColor(doubled, cv2.COLOR_BGR2GRAY), (width, height), interpolation=cv2.INTER_AREA
    )
    inner = grey[4:-4, 4:-4]

    def change(dx: int, dy: int) -> float:
        shifted = grey[4 + dy : height - 4 + dy, 4 + dx : width - 4 + dx]
        return cv2.norm(inner, shifted, cv2.NORM_L2SQR) / inner.size

    # The mean square change over 1, 2 and 4 px, in four directions. Noise adds the same to each step.
    changes = np.array([[change(n * dx, n * dy) for n in (1, 2, 4)] for dx, dy in DIRECTIONS])
    fine, coarse = np.maximum(changes[:, 1:] - changes[:, :1], 1e-9).T
    sharpness = ((fine / coarse).min() - SMOOTH) / (1 - SMOOTH)
    return Fitness(
        brightness=round(cv2.mean(grey)[0], 1),
        blown_share=round(int(np.count_nonzero(grey >= BLOWN_LEVEL)) / grey.size, 3),
        contrast=round(math.sqrt(coarse.mean()), 2),
        sharpness=round(min(max(float(sharpness), 0.0), 1.0), 3),
    )


def judge(fitness: Fitness, limits: FitnessLimits, *, found_fruit: bool = False) -> Blindness | None:
    """Fruit that was found in a poor picture is still there, so only an empty list gets the full limits."""
    share = LENIENCE if found_fruit else 1
    if (level := fitness["brightness"]) < share * limits.min_brightness:
        return Blindness("too-dark", f"the picture is too dark, or the lens is covered (brightness {level})")
    if 1 - (level := fitness["blown_share"]) < share * (1 - limits.max_blown_share):
        return Blindness("overexposed", f"{level:.0%} of the picture is blown out")
    if (level := fitness["contrast"]) < share * limits.min_contrast:
        return Blindness("featureless", f"the picture is blank; the lens may be covered (contrast {level})")
    if (level := fitness["sharpness"]) < share * limits.min_sharpness:
        return Blindness("blurred", f"the picture is out of focus or smeared (sharpness {level})")
    return None


class FreezeWatch:
    """A sensor's noise changes every frame, even of a still scene. Exact repeats are a stuck stream."""

    def __init__(self, after_s: float) -> None:
        self._after_s = after_s
        self._checksum = -1
        self._since_s = 0.0

    def judge(self, image: NDArray[np.uint8], time_s: float) -> Blindness | None:
        checksum = zlib.crc32(image[::4].tobytes())
        if checksum != self._checksum:
            self._checksum, self._since_s = checksum, time_s
        if time_s - self._since_s <= self._after_s:
            return None
        return Blindness("frozen", f"the source has repeated one picture for over {self._after_s:g} s")
