"""Finds the damage that a JPEG's decoder cannot notice.

Each block's colour is stored as a change from the block before, so one wrong value tints all the rest. That
leaves a seam which runs from the damaged block to the right edge, and on from the left edge one row of blocks
lower. A horizon or a caption's edge has no such step in it.
"""

from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

MIN_JUMP_LEVELS: Final = 10
COLUMN_PX: Final = 8
MIN_COLUMNS: Final = 48  # Across fewer, a seam could appear by chance.
MIN_SEAM_SHARE: Final = 0.75  # Not all of a seam shows, since a white sky cannot become brighter.
MIN_STEP_SHARE: Final = 0.08  # The shorter part of the seam, as a share of the width.


def find_seam(bgr: NDArray[np.uint8], block_px: int) -> int | None:
    """Returns the pixel row where a seam starts, or None. `block_px` is the height of a row of blocks."""
    below = bgr[block_px::block_px]
    rows, columns = len(below), bgr.shape[1] // COLUMN_PX
    if rows < 2 or columns < MIN_COLUMNS:
        return None
    above = bgr[block_px - 1 :: block_px][:rows]
    lower, upper = (
        cv2.resize(side[:, : COLUMN_PX * columns], (columns, rows), interpolation=cv2.INTER_AREA)
        for side in (below, above)
    )
    for jumps in (*cv2.split(cv2.subtract(lower, upper)), *cv2.split(cv2.subtract(upper, lower))):
        hits = jumps >= MIN_JUMP_LEVELS
        totals = np.count_nonzero(hits, axis=1)
        for row in np.flatnonzero(totals[:-1] + totals[1:] >= MIN_SEAM_SHARE * columns):
            if _is_stepped(hits[row], hits[row + 1]):
                return int(row + 1) * block_px
    return None


def _is_stepped(first: NDArray[np.bool_], second: NDArray[np.bool_]) -> bool:
    """Returns whether the right of one row and the left of the next make a seam, and the rest do not."""
    on_seam = first.sum() - first.cumsum() + second.cumsum()
    step = int(on_seam.argmax()) + 1
    off_seam = first.sum() + second.sum() - on_seam.max()
    shorter_part = min(first[step:].sum(), second[:step].sum())
    return bool(
        on_seam.max() >= MIN_SEAM_SHARE * len(first)
        and off_seam <= (1 - MIN_SEAM_SHARE) * len(first) / 2
        and shorter_part >= MIN_STEP_SHARE * len(first)
    )
