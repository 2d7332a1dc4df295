"""The rolling search: a frame is divided into sectors, which take turns to be searched at every scale."""

import math
from functools import lru_cache
from itertools import pairwise
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.patches import Patches
from walnut_edge.detect.plan import SearchPlan

# At 30 fps, nine sectors make one sweep. A larger frame has more, so that none is larger than this.
MIN_SECTORS_ACROSS: Final = 3
MAX_SECTOR_PX: Final = (768, 512)
# A patch reaches at least this far beyond its sector, and then to a multiple of the network's stride. So
# the network's cells fall where they do in `walnut detect`, and give nearly the same scores.
MARGIN_PX: Final = 16
# Cores overlap a little. Two patches never quite agree on a centre, and each might leave it to the other.
CORE_OVERLAP_PX: Final = 8
# Once the view has moved by this share of a sector's height, its last search no longer counts.
MAX_TRAVEL_SHARE: Final = 0.25
# A slow board drops frames, up to the plan's limit, rather than sweep at under this share of the due pace.
MIN_PACE: Final = 0.25
# A new view is searched this many times as fast as the budget allows, since a faint nut passes only some.
SETTLING_SEARCHES: Final = 3


class Sweep:
    """The sectors of frames of one size, and when each was last searched."""

    def __init__(self, size_px: tuple[int, int], stride_px: int) -> None:
        self._size_px, self._stride_px = size_px, stride_px
        self._xs, self._ys = (
            _edges_px(length_px, most_px, 2 * stride_px)
            for length_px, most_px in zip(size_px, MAX_SECTOR_PX, strict=True)
        )
        spans = [(x1, y1, x2, y2) for y1, y2 in pairwise(self._ys) for x1, x2 in pairwise(self._xs)]
        self.sectors = np.array(spans, np.float32)
        self._max_travel_px = MAX_TRAVEL_SHARE * size_px[1] / (len(self._ys) - 1)
        self._queue = list(range(len(spans)))  # The sector that has waited longest is first.
        self._searched_s = np.zeros(len(spans))
        self._travel_px = np.zeros(len(spans))  # of the view, since each was searched
        self._searches = np.zeros(len(spans), np.intp)  # of each, since its view was new
        self._is_cut = True  # from a view that was all searched, to another
        self._owed = 0.0  # sectors, since a frame's share is seldom a whole number of them
        self.patches = lru_cache(maxsize=4)(self._patches)

    def sector_of(self, points_px: NDArray[np.float32]) -> NDArray[np.intp]:
        """The sector that holds each of (N, 2) points, or is nearest to it."""
        column, row = (
            self._xs[1:-1].searchsorted(points_px[:, 0]),
            self._ys[1:-1].searchsorted(points_px[:, 1]),
        )
        return np.asarray(row * (len(self._xs) - 1) + column)

    def move(self, travel_px: float) -> None:
        """Notes that the view has moved. Infinity makes every sector due."""
        self._is_cut |= travel_px == math.inf and bool(self._searches.all())
        self._travel_px += travel_px
        self._searches[self._travel_px > self._max_travel_px] = 0

    def choose(
        self, plan: SearchPlan, search_px: NDArray[np.float64], windows_px: NDArray[np.number], spent_px: int
    ) -> tuple[NDArray[np.bool_], bool]:
        """Returns which sectors to search now, and whether those are all that are due.

        `search_px` is the work of searching each, and `windows_px` that of its windows, which a search saves.
        """
        extra_px = search_px - windows_px
        chosen = extra_px <= 0  # In a crowd, the whole sector is less work than its windows.
        self._owed = min(self._owed + plan.share * len(chosen), len(chosen))
        turns = max(math.ceil(self._owed - 1e-6), 1)
        self._owed = max(self._owed - turns, -0.99)
        unsettled = (self._searches < SETTLING_SEARCHES).tolist()
        due = [sector for place, sector in enumerate(self._queue) if place < turns or unsettled[sector]]
        known_px = float(np.minimum(search_px, windows_px).sum())
        least_px = min(MIN_PACE * plan.share * search_px.sum(), plan.limit_px - spent_px - known_px)
        if self._is_cut:  # One long frame is better than several that list few of the nuts.
            least_px, self._is_cut = plan.limit_px - spent_px - known_px, False
        # However many nuts are known, the search for new ones goes on.
        left_px = max(plan.budget_px - spent_px - known_px, least_px, known_px / 2)
        for place, sector in enumerate(due):
            left_px -= max(extra_px[sector], 0)
            if place and left_px < 0:
                return chosen, False
            chosen[sector] = True
        return chosen, True

    def mark_searched(self, chosen: NDArray[np.bool_], time_s: float) -> None:
        self._searched_s[chosen], self._travel_px[chosen] = time_s, 0
        self._searches += chosen
        self._queue.sort(key=chosen.tolist().__getitem__)

    def oldest_s(self) -> float | None:
        """When the longest waiting sector was searched, or None if the view has since moved too far."""
        return float(self._searched_s.min()) if self._searches.all() else None

    def _patches(
        self, scales: tuple[float, ...], level_sizes_px: tuple[tuple[float, float], ...], first_whole: int
    ) -> tuple[Patches, NDArray[np.intp]]:
        """Returns the patches of every level, and the sector of each.

        From `first_whole` on, a level is one patch, whose sector is -1.
        """
        rows = []
        for level, (scale, level_px) in enumerate(zip(scales, level_sizes_px, strict=True)):
            areas = (
                enumerate(self.sectors) if level < first_whole else [(-1, np.array((0, 0, *self._size_px)))]
            )
            for sector, area in areas:
                # An enlarged sector is taken in quarters, because a large input takes much memory.
                for part in _quarters(area) if scale > 1 else [area]:
                    low = np.floor((scale * part[:2] - MARGIN_PX) / self._stride_px) * self._stride_px
                    high = np.ceil((scale * part[2:] + MARGIN_PX) / self._stride_px) * self._stride_px
                    core = (*(part[:2] - CORE_OVERLAP_PX), *(part[2:] + CORE_OVERLAP_PX))
                    rows.append((sector, level, *np.maximum(low, 0), *np.minimum(high, level_px), *core))
        table = np.array(rows)
        whole = table[:, :6].astype(np.intp)
        return Patches(whole[:, 1], whole[:, 2:], table[:, 6:].astype(np.float32)), whole[:, 0]


def _edges_px(length_px: int, most_px: int, step_px: int) -> NDArray[np.float32]:
    """Divides a side into nearly equal parts, at multiples of `step_px`."""
    count = max(math.ceil(length_px / most_px), MIN_SECTORS_ACROSS)
    inner = np.round(np.arange(1, count) * length_px / count / step_px) * step_px
    return np.unique([0, *inner[inner < length_px], length_px]).astype(np.float32)


def _quarters(area: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    xs, ys = np.linspace(area[:2], area[2:], 3).T
    return [np.array((x1, y1, x2, y2)) for y1, y2 in pairwise(ys) for x1, x2 in pairwise(xs)]
