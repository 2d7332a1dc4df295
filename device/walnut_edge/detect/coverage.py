"""Where a live frame was searched, and for how small a nut."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Coverage:
    """What a result's silence means. A nut that is not listed is absent only where it was looked for.

    Every part of the view has been searched for nuts of `smallest_nut_px` and more, at most `oldest_ms`
    before this frame. The areas are those that were searched in this very frame.
    """

    smallest_nut_px: float
    oldest_ms: float
    areas: NDArray[np.float32]  # (N, 4): x1, y1, x2, y2. The first is the whole frame.
    areas_smallest_px: NDArray[np.float32]  # (N,): the smallest nut that was looked for in each

    @classmethod
    def whole_frame(cls, size_px: tuple[int, int], smallest_nut_px: float) -> Self:
        """The coverage of a frame of this width and height that was searched all over."""
        areas = np.array([(0, 0, *size_px)], np.float32)
        return cls(smallest_nut_px, 0.0, areas, np.array([smallest_nut_px], np.float32))

    def looked_for(
        self, centres_px: NDArray[np.floating], sizes_px: NDArray[np.floating]
    ) -> NDArray[np.bool_]:
        """Returns which nuts this frame was searched for, given their (N, 2) centres and (N,) diameters."""
        centres_px = centres_px[:, None]
        inside = ((centres_px >= self.areas[:, :2]) & (centres_px <= self.areas[:, 2:])).all(axis=2)
        return np.asarray((inside & (sizes_px[:, None] >= self.areas_smallest_px)).any(axis=1))
