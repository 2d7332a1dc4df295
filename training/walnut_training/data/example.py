"""A labelled picture."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MIN_VISIBLE = 0.25  # A box that a crop's edge cuts is kept if this much of it is left.


@dataclass(frozen=True)
class Example:
    path: Path
    boxes: NDArray[np.float32]  # (N, 4) x1, y1, x2, y2 as fractions of the upright picture's sides
    class_ids: NDArray[np.int64]  # (N,)
    tags: tuple[str, ...] = ()  # of the picture
    box_tags: tuple[tuple[str, ...], ...] = ()  # of each box, if any were read
    # (N,) the score that each box is trained towards. 0 masks the box, and the default is 1.
    confidences: NDArray[np.float32] | None = None
    # If there are any, only these parts were labelled, and only they are scored. Each is like a box.
    regions: tuple[tuple[float, float, float, float], ...] = ()
    min_scale: float = 0.0  # Training sees the picture at about this scale, if the usual one is smaller.
