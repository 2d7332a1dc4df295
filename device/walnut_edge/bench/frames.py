"""The frames that are timed. They are decoded beforehand, as a camera's would be."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.images import find_images, read_image
from walnut_edge.synthetic.demo import PERIOD_S, DemoCanopy

MAX_FRAMES: Final = 32
MAX_BYTES: Final = 256 * 2**20


@dataclass(frozen=True)
class Frames:
    origin: str
    images: list[NDArray[np.uint8]]


def load_frames(paths: Sequence[Path], size_px: tuple[int, int] | None) -> Frames:
    """Loads an even sample of the pictures, or demo views if there are none. `size_px` is width, height."""
    images: list[NDArray[np.uint8]] = []
    if not paths:
        canopy = DemoCanopy(*(size_px or ()))
        origin = "the rendered demo canopy, not photographs"
        source = (canopy.view(PERIOD_S * step / MAX_FRAMES).image for step in range(MAX_FRAMES))
    else:
        files = find_images(paths)
        count = min(len(files), MAX_FRAMES)
        origin = ", ".join(map(str, paths[:3])) + (", ..." if paths[3:] else "")
        source = (read_image(files[step * len(files) // count]) for step in range(count))
    for image in source:
        images.append(np.asarray(cv2.resize(image, size_px), np.uint8) if size_px else image)
        if sum(each.nbytes for each in images) > MAX_BYTES:
            break
    return Frames(origin, images)
