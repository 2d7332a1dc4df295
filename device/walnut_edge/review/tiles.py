"""Cuts a picture into tiles that suit the size of its fruit, and rates how much each needs checking."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.labels.boxes import Corners
from walnut_edge.labels.draft import WHOLE_PICTURE, Draft, centres_in, centres_in_each, covers, fruit_chances

Window = tuple[int, int, int, int]  # x1, y1, x2, y2 in the picture's pixels

# A tile has at most the area of a square this many fruit wide, so on a laptop a fruit is at least 13 screen
# pixels. Smaller tiles are easier on the eye, but a round of them teaches a model less.
TILE_FRUITS: Final = 66
TILE_SHAPE: Final = (1.16, 0.86)  # Its sides as shares of that square's, which is 4:3 like the stage.
# Where fruit is dense, a tile is made smaller until it holds at most this many on average.
FRUIT_A_TILE: Final = 40
MIN_TILE_PX: Final = 128
MARGIN_FRUITS: Final = 1.5  # This much of the neighbours is shown, so that a fruit on the edge is seen whole.
# Even a sure box is sometimes wrong, and missed fruit is mostly beside found fruit.
DOUBT_OF_ANY_FRUIT: Final = 0.15


@dataclass(frozen=True)
class Tile:
    window: Window
    doubt: float  # roughly how many corrections it needs


def fruit_size_px(draft: Draft) -> float | None:
    """Returns the median side of the picture's fruit, or None if the boxes are too few or faint to tell.

    It goes by the model's scores where there are any, so that a person's edits do not move the tiles.
    """
    sides_px = ((draft.corners()[:, 2:] - draft.corners()[:, :2]) * draft.size_px).mean(axis=1)
    weights = _fruit_weights(draft)
    if weights.sum() < 0.5:
        return None
    order = sides_px.argsort()
    return float(sides_px[order[weights[order].cumsum().searchsorted(weights.sum() / 2)]])


def tile_windows(draft: Draft, fruit_px: float) -> list[Window]:
    """Divides what the model scanned into equal tiles that do not overlap."""
    regions = (WHOLE_PICTURE,) if covers(draft.scanned, WHOLE_PICTURE) else draft.scanned
    scanned = [to_window(region, draft.size_px) for region in regions]
    area_px = sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in scanned)
    crowded_px = math.sqrt(area_px * FRUIT_A_TILE / max(_fruit_weights(draft).sum(), 1))
    side_px = max(min(TILE_FRUITS * fruit_px, crowded_px), MIN_TILE_PX)

    def spans(start: int, end: int, axis: int) -> list[tuple[int, int]]:
        count = math.ceil((end - start) / (side_px * TILE_SHAPE[axis]))
        edges = np.linspace(start, end, count + 1).round().astype(int)
        return list(pairwise(edges.tolist()))

    return [
        (left, top, right, bottom)
        for x1, y1, x2, y2 in scanned
        for top, bottom in spans(y1, y2, 1)
        for left, right in spans(x1, x2, 0)
        if left < right and top < bottom
    ]


def unchecked_tiles(draft: Draft, windows: list[Window]) -> list[Tile]:
    """Returns the tiles that are left to check, most doubtful first."""
    corners = draft.corners()
    is_unchecked_fruit = np.array([draft.is_fruit(box) for box in draft.boxes], bool)
    is_unchecked_fruit &= ~centres_in(corners, draft.checked)
    doubts = draft.doubts() + DOUBT_OF_ANY_FRUIT * is_unchecked_fruit
    regions = {window: to_region(window, draft.size_px) for window in windows}
    sums = doubts @ centres_in_each(corners, list(regions.values()))
    tiles = [
        Tile(window, doubt)
        for (window, region), doubt in zip(regions.items(), sums.tolist(), strict=True)
        if not covers(draft.checked, region)
    ]
    return sorted(tiles, key=lambda tile: -tile.doubt)


def with_margin(window: Window, fruit_px: float, size_px: tuple[int, int]) -> Window:
    (x1, y1, x2, y2), (width, height), margin = window, size_px, math.ceil(MARGIN_FRUITS * fruit_px)
    return max(x1 - margin, 0), max(y1 - margin, 0), min(x2 + margin, width), min(y2 + margin, height)


def to_region(pixels: Corners, size_px: tuple[int, int]) -> Corners:
    (x1, y1, x2, y2), (width, height) = pixels, size_px
    return x1 / width, y1 / height, x2 / width, y2 / height


def to_window(region: Corners, size_px: tuple[int, int]) -> Window:
    (x1, y1, x2, y2), (width, height) = region, size_px
    return round(x1 * width), round(y1 * height), round(x2 * width), round(y2 * height)


def _fruit_weights(draft: Draft) -> NDArray[np.float64]:
    """Returns each box's chance of being fruit. A person's own box counts only where they labelled first."""
    scores = [float(draft.began_checked) if box.score is None else box.score for box in draft.boxes]
    return fruit_chances(np.array(scores, np.float64), draft.threshold)
