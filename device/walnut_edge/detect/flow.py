"""Optical flow on a small copy of each frame, which says where to look for the nuts of the last one."""

from dataclasses import dataclass
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

# Besides the nuts, these points of the picture are followed, as shares of its width and height.
_PROBES: Final = (np.mgrid[:5, :3].reshape(2, -1).T + 0.5) / (5, 3)
WINDOW_PX: Final = (8, 8)
LEVELS: Final = 3
STOP: Final = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.03)
# A point was not followed if its grey levels then differ by over this share of the picture's deviation.
MAX_MISMATCH: Final = 0.25


@dataclass(frozen=True, eq=False)
class Flow:
    moves_px: NDArray[np.float32]  # (N, 2), of the points given
    travel_px: float  # how far the view typically moved. It is infinite if this is another view.


def measure_flow(
    before: NDArray[np.uint8],
    after: NDArray[np.uint8],
    points_px: NDArray[np.float32],
    size_px: tuple[int, int],
) -> Flow:
    """Follows (N, 2) points of a frame of this size between two small grey copies, by Lucas and Kanade."""
    small_px = np.array(after.shape[::-1], np.float32)
    shrink = small_px / np.array(size_px, np.float32)
    starts = np.concatenate((points_px * shrink, _PROBES * small_px), dtype=np.float32) - 0.5
    ends, status, mismatch = cv2.calcOpticalFlowPyrLK(
        before, after, starts, np.empty(0), winSize=WINDOW_PX, maxLevel=LEVELS, criteria=STOP
    )
    textured = status.ravel() > 0
    followed = textured.copy()  # Elsewhere OpenCV leaves the mismatch unset.
    followed[textured] = mismatch.ravel()[textured] <= MAX_MISMATCH * cv2.meanStdDev(after)[1][0, 0]
    if 2 * np.count_nonzero(followed) <= np.count_nonzero(textured):
        return Flow(np.zeros_like(points_px), np.inf)
    moves_px = np.asarray((ends - starts) / shrink, np.float32)
    good = moves_px[followed]
    middle = len(good) // 2
    moves_px[~followed] = np.sort(good, axis=0)[middle]
    return Flow(moves_px[: len(points_px)], float(np.sort(np.hypot(*good.T))[middle]))
