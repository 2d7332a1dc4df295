"""The whole-sensor figures: how fast the live search is on large frames, and how much of them it finds."""

import itertools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.bench.daemon import Served
from walnut_edge.bench.timing import Spread
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.live import LiveDetections, LiveDetector
from walnut_edge.detect.overlap import centres_inside, ious
from walnut_edge.detect.scale import Scanner
from walnut_edge.imaging.measure import measure_quality
from walnut_edge.track.tracker import Tracker

FPS: Final = 30
SOON_S, LATER_S = 0.3, 2.0  # after the nuts come into view
LEAD_IN_FRAMES: Final = 9
PAN_PX_S: Final = 70
TRAVEL_PX: Final = 160  # The pan turns back after this.
SAME_NUT_IOU: Final = 0.5


class Scene:
    """Pictures laid side by side at their own scale, across which a frame of `size_px` can pan."""

    def __init__(self, pictures: Sequence[NDArray[np.uint8]], size_px: tuple[int, int]) -> None:
        self.size_px = size_px
        self._image = np.empty((size_px[1] + TRAVEL_PX, size_px[0] + TRAVEL_PX, 3), np.uint8)
        supply, row_px = itertools.cycle(pictures), min(len(picture) for picture in pictures)
        for top in range(0, len(self._image), row_px):
            rest = self._image[top : top + row_px]
            while rest.shape[1]:
                part = next(supply)[: len(rest), : rest.shape[1]]
                rest[:, : part.shape[1]] = part
                rest = rest[:, part.shape[1] :]

    def view(self, time_s: float) -> NDArray[np.uint8]:
        """The frame after panning for this long."""
        along_px = TRAVEL_PX - abs(PAN_PX_S * time_s % (2 * TRAVEL_PX) - TRAVEL_PX)
        left, top = round(along_px), round(along_px / 3)
        return self._image[top : top + self.size_px[1], left : left + self.size_px[0]].copy()


@dataclass(frozen=True)
class Agreement:
    """The boxes served, against those that `walnut detect` finds in the same frame."""

    soon_percent: float  # of detect's boxes, which are served by `SOON_S`
    later_percent: float  # the same at `LATER_S`
    extra_percent: float  # of the boxes then served, which detect does not find


@dataclass(frozen=True)
class SensorRow:
    """One model on frames of one size. The times are of the panning view, once it is no longer new."""

    name: str
    threads: int
    size: str
    nuts: int  # that `walnut detect` finds in the still view
    search_ms: Spread
    analysis_ms: Spread  # with image quality and tracking
    fps: float  # of the camera's frames, those that were not dropped
    smallest_nut_px: float
    oldest_ms: float  # the most, in any frame
    still: Agreement
    panning: Agreement
    daemon: Served | None = None
    daemon_fault: str | None = None


@dataclass(frozen=True)
class _Step:
    captured_s: float
    done_s: float
    live: LiveDetections


def measure_sensor(name: str, detector: Detector, threads: int, scene: Scene) -> SensorRow:
    """Shows a detector the scene still, and then panning, each time after a cut from another view."""
    scanner = Scanner(detector)
    in_still = scanner.scan(scene.view(0)).found
    still, panning = _film(detector, scene, pace=0), _film(detector, scene, pace=1)
    still_steps, pan_steps = ([_last_done(steps, s) for s in (SOON_S, LATER_S)] for steps in (still, panning))
    in_pan = [scanner.scan(scene.view(step.captured_s)).found if step else in_still for step in pan_steps]
    steady = panning[len(panning) // 3 :]
    return SensorRow(
        name=name,
        threads=threads,
        size="x".join(map(str, scene.size_px)),
        nuts=len(in_still),
        search_ms=Spread.of([step.live.found.timings.total_ms for step in steady]),
        analysis_ms=Spread.of([1000 * (step.done_s - step.captured_s) for step in steady]),
        fps=round(len(steady) / (_next_frame_s(steady[-1]) - steady[0].captured_s), 1),
        smallest_nut_px=round(steady[-1].live.coverage.smallest_nut_px, 1),
        oldest_ms=round(max(step.live.coverage.oldest_ms for step in steady), 1),
        still=_agreement(still_steps, [in_still] * 2),
        panning=_agreement(pan_steps, in_pan),
    )


def _film(detector: Detector, scene: Scene, pace: float) -> list[_Step]:
    """Analyses frames until `LATER_S`, on the clock of a camera whose frames are dropped while it is busy."""
    live, tracker, steps = LiveDetector(detector), Tracker(), list[_Step]()
    other_view = scene.view(0)[::-1].copy()
    for before in range(-LEAD_IN_FRAMES, 0):
        live.detect(other_view, before / FPS, period_s=1 / FPS)
    captured_s = 0.0
    while captured_s < LATER_S:
        frame, start_s = scene.view(pace * captured_s), time.perf_counter()
        measure_quality(frame)
        result = live.detect(frame, captured_s, period_s=1 / FPS)
        tracker.update(result.found.boxes, frame, captured_s)
        steps.append(_Step(captured_s, captured_s + time.perf_counter() - start_s, result))
        captured_s = _next_frame_s(steps[-1])
    return steps


def _next_frame_s(step: _Step) -> float:
    return math.ceil(step.done_s * FPS) / FPS


def _last_done(steps: list[_Step], by_s: float) -> _Step | None:
    return next((step for step in reversed(steps) if step.done_s <= by_s), None)


def _agreement(steps: list[_Step | None], expected: list[Detections]) -> Agreement:
    soon, later = (
        _percent_matched(wanted, step.live.found) if step else 0.0
        for step, wanted in zip(steps, expected, strict=True)
    )
    extra = 100 - _percent_matched(steps[-1].live.found, expected[-1]) if steps[-1] else 0.0
    return Agreement(round(soon, 1), round(later, 1), round(extra, 1))


def _percent_matched(found: Detections, others: Detections) -> float:
    """The share of `found` that has a box among `others`. Of nothing, that is all."""
    rows, other_rows = centres_inside(found.boxes, others.boxes)
    matched = np.unique(rows[ious(found.boxes[rows], others.boxes[other_rows]) > SAME_NUT_IOU])
    return 100 * len(matched) / len(found) if len(found) else 100.0
