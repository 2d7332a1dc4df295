"""Searches large frames at every scale of `walnut detect`, for a fraction of its work. It reads no clock.

Each frame has a coarse pass over all of it, and a search of the sectors whose turn it is. Each known nut is
found again by its template or, if it is near or has changed, by the network in a window round it.
"""

from dataclasses import dataclass, replace
from typing import Final

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.coverage import Coverage
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.flow import measure_flow
from walnut_edge.detect.known import (
    MAX_FAILURES,
    NUT,
    NutTable,
    are_near,
    confirm,
    find_again,
    need_windows,
    windows_round,
)
from walnut_edge.detect.merge import VOTE_SCORE, merge_votes
from walnut_edge.detect.overlap import centres, lengths
from walnut_edge.detect.patches import PatchDetections, Patches, detect_patches
from walnut_edge.detect.plan import SearchPlan
from walnut_edge.detect.pyramid import SIZING_SCORE, Pyramid, enlarged_scale, pyramid_scales
from walnut_edge.detect.sweep import Sweep

# The coarse pass takes the levels up to this share of the model's input size. When the sweep falls behind
# it takes those up to the whole size, so that a slow board still finds the nearer nuts at once.
COARSE_SHARE: Final = 0.6


@dataclass(frozen=True)
class SearchResult:
    found: Detections
    coverage: Coverage
    work_px: int  # that the network was given


@dataclass(frozen=True)
class _Work:
    patches: Patches  # of the coarse pass and the sectors
    windows: Patches
    sectors: NDArray[np.bool_]  # which are searched
    coarse_level: int  # This level and those after it are searched all over.
    overloaded: bool  # Some nuts that need a window have none.


class LiveSearch:
    """Searches the frames of one camera, of one width and height, in order."""

    def __init__(self, detector: RuntimeDetector, size_px: tuple[int, int]) -> None:
        self.size_px = size_px
        self._detector, self._info = detector, detector.info
        self._scales = pyramid_scales(1.0, max(size_px), self._info.fruit_px)
        self._enlarged: float | None = None
        self._sweep = Sweep(size_px, self._info.stride_px)
        self._threshold = 0.0
        self._known = np.empty(0, NUT)
        self._thumbnail: NDArray[np.uint8] | None = None
        # The sizes of what each sector last showed at full size, which decide on an enlargement.
        self._sector_sizes_px = [np.empty(0, np.float32)] * len(self._sweep.sectors)

    def search(
        self, bgr: NDArray[np.uint8], time_s: float, threshold: float, plan: SearchPlan
    ) -> SearchResult:
        """Finds the fruit in a frame. `time_s` only dates the coverage."""
        info, sweep = self._info, self._sweep
        threshold = float(np.float32(threshold))  # as precise as the scores that are compared with it
        if threshold < self._threshold:  # Earlier searches passed over the nuts that are now wanted.
            sweep.move(np.inf)
        self._threshold = threshold
        pyramid = Pyramid(bgr, [self._enlarged, *self._scales] if self._enlarged else self._scales)
        known = self._follow(pyramid)
        work = self._choose_work(pyramid, known, plan)

        seen = detect_patches(self._detector, pyramid, work.patches, work.windows, min(threshold, VOTE_SCORE))
        fruit = merge_votes(seen.found, seen.levels, pyramid.scales, info.fruit_px, seen.cut)
        searched = work.sectors[sweep.sector_of(centres(known["box"]))]
        found, self._known = confirm(known, searched, fruit, threshold, pyramid, info)
        found = replace(found, truncated=found.truncated or work.overloaded, timings=seen.found.timings)

        sweep.mark_searched(work.sectors, time_s)
        coverage = self._coverage(pyramid, work, time_s)
        self._choose_enlargement(seen, pyramid, work.sectors)
        return SearchResult(found, coverage, int(work.patches.areas_px.sum() + work.windows.areas_px.sum()))

    def _choose_work(self, pyramid: Pyramid, known: NutTable, plan: SearchPlan) -> _Work:
        """Fits a frame's work to its plan. Known nuts come first, and the search has what is left."""
        sweep, input_px, long_px = self._sweep, self._info.input_px, max(self.size_px)
        coarse_level = self._first_level_within(pyramid, COARSE_SHARE * input_px)
        patches, sectors = self._patches(pyramid, coarse_level)
        work_px = np.bincount(sectors + 1, patches.areas_px).astype(np.float64)
        coarse_px, search_px = int(work_px[0]), work_px[1:]

        windows = windows_round(known.compress(need_windows(known, long_px)), pyramid, self._info)
        homes = sweep.sector_of(centres(windows.cores))
        windows_px = np.bincount(homes, windows.areas_px, len(search_px))
        if overloaded := bool(np.minimum(search_px, windows_px).sum() > plan.limit_px):
            rows = _largest_within(windows, plan.limit_px)
            windows, homes = windows.select(rows), homes[rows]
            windows_px = np.bincount(homes, windows.areas_px, len(search_px))

        chosen, on_time = sweep.choose(plan, search_px, windows_px, coarse_px)
        if chosen.all() or not on_time:
            coarse_level = self._first_level_within(pyramid, input_px)
            patches, sectors = self._patches(pyramid, coarse_level)
        # A sector's edge may cut a near nut, so that keeps its window, and with it a steady box.
        windows = windows.select(~chosen[homes] | are_near(windows.cores, long_px))
        return _Work(
            patches.select(chosen[sectors] | (sectors < 0)), windows, chosen, coarse_level, overloaded
        )

    def _first_level_within(self, pyramid: Pyramid, long_px: float) -> int:
        too_large = int(np.count_nonzero(pyramid.scales * max(self.size_px) > long_px))
        return min(too_large, len(pyramid.scales) - 1)

    def _follow(self, pyramid: Pyramid) -> NutTable:
        """Finds the known nuts in a new frame, guided by the optical flow."""
        small = pyramid.images[self._first_level_within(pyramid, COARSE_SHARE * self._info.input_px)]
        before, known = self._thumbnail, self._known
        self._thumbnail = after = np.asarray(cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), np.uint8)
        if before is None:
            return known
        flow = measure_flow(before, after, centres(known["box"]), self.size_px)
        self._sweep.move(flow.travel_px)
        if flow.travel_px == np.inf:  # These may be another tree's nuts, so they get no second chance.
            known["failures"] = MAX_FAILURES - 1
        return find_again(known, flow.moves_px, pyramid)

    def _patches(self, pyramid: Pyramid, coarse_level: int) -> tuple[Patches, NDArray[np.intp]]:
        sizes_px = tuple(map(tuple, pyramid.sizes_px.tolist()))
        return self._sweep.patches(tuple(pyramid.scales.tolist()), sizes_px, coarse_level)

    def _coverage(self, pyramid: Pyramid, work: _Work, time_s: float) -> Coverage:
        least_px, most_px = self._info.fruit_px
        finest_px = least_px / float(pyramid.scales[0])
        if work.sectors.all():
            return Coverage.whole_frame(self.size_px, finest_px)
        # With no votes from finer levels, a nut must be well above the coarse pass's own limit.
        coarse_px = max((least_px * most_px) ** 0.5 / 2, least_px) / float(pyramid.scales[work.coarse_level])
        areas = np.concatenate(([(0, 0, *self.size_px)], self._sweep.sectors[work.sectors]), dtype=np.float32)
        smallest_px = np.array([coarse_px] + [finest_px] * (len(areas) - 1), np.float32)
        oldest_s = self._sweep.oldest_s()
        if oldest_s is None or work.overloaded:
            return Coverage(coarse_px, 0.0, areas, smallest_px)
        return Coverage(finest_px, 1000 * (time_s - oldest_s), areas, smallest_px)

    def _choose_enlargement(self, seen: PatchDetections, pyramid: Pyramid, chosen: NDArray[np.bool_]) -> None:
        """Adds an enlarged level for the next frame if most nuts are tiny, as `walnut detect` would."""
        sizing = (pyramid.scales[seen.levels] == 1) & (seen.found.scores >= SIZING_SCORE)
        boxes = seen.found.boxes[sizing]
        sizes_px, homes = lengths(boxes), self._sweep.sector_of(centres(boxes))
        for sector in chosen.nonzero()[0].tolist():
            self._sector_sizes_px[sector] = sizes_px[homes == sector]
        enlarged = enlarged_scale(np.concatenate(self._sector_sizes_px), 1, self._info.fruit_px)
        if enlarged and not self._enlarged:
            self._sweep.move(np.inf)
        self._enlarged = enlarged


def _largest_within(windows: Patches, limit_px: int) -> NDArray[np.intp]:
    """The rows of as many windows as the limit allows. Large nuts come first, since they are nearest."""
    order = (-lengths(windows.cores)).argsort(kind="stable")
    return order[windows.areas_px[order].cumsum() <= limit_px]
