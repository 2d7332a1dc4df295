"""Finds out cheaply which pictures show fruit, where, and how large it is."""

import logging
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from walnut_edge.common.parallel import in_order, share_cores
from walnut_edge.common.progress import progress_bar, with_progress
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import ImageError, read_image
from walnut_training.adapt.sampling import evenly, spread_order
from walnut_training.adapt.votes import MAX_ENLARGEMENT

log = logging.getLogger(__name__)

LOWEST_SCORE = 0.1
SIZING_SCORE = 0.4  # A picture's fruit is sized on boxes that reach this score,
SIZING_SHARE = 0.6  # and this share of its best score.
MAX_PICTURES = 250  # The search for fruit ends after this many.
# The teacher probes a few pictures in which the small model sees nothing, at a few spots in each.
PROBED_PICTURES, PROBED_SPOTS = 8, 2
PROBE_SCORE = 0.5
MISSED_SHARE = 1 / 3  # If it finds fruit in this share of them, all such pictures are taken to have some.


@dataclass(frozen=True)
class Sighting:
    picture: Path
    size_px: tuple[int, int]  # the picture's width and height
    found: Detections  # by the small model, down to `LOWEST_SCORE`
    fruit_px: float | None  # the typical size, or None if the picture seems to have no fruit


def scout(
    model: RuntimeDetector, teacher: RuntimeDetector, pictures: Sequence[Path], first: set[Path], enough: int
) -> list[Sighting]:
    """Scans the `first` pictures, and then others from all over the list, until `enough` show fruit."""
    order = sorted(spread_order(pictures), key=lambda path: path not in first)[: len(first) + MAX_PICTURES]
    pictures_at_once, tiles_at_once = share_cores(len(order))
    scanner = Scanner(model, LOWEST_SCORE, workers=tiles_at_once)

    def look(picture: Path) -> Sighting:
        image = read_image(picture)
        found = scanner.scan(image).found
        return Sighting(picture, (image.shape[1], image.shape[0]), found, _typical_px(found, SIZING_SCORE))

    sightings, with_fruit = [], 0
    with (
        closing(in_order(look, order, pictures_at_once)) as futures,
        progress_bar(min(enough, len(order)), "looking for fruit", "picture") as bar,
    ):
        for number, future in enumerate(futures, 1):
            try:
                sightings.append(future.result())
            except ImageError as error:
                log.warning("%s; it is left out", error)
                continue
            with_fruit += (seen := sightings[-1].fruit_px is not None)
            bar.update(seen)
            if with_fruit >= enough and number >= len(first):
                break
    return _with_missed_fruit(sightings, teacher)


def _with_missed_fruit(sightings: list[Sighting], teacher: RuntimeDetector) -> list[Sighting]:
    """Lets the teacher size the fruit where the small model saw none, since it may be blind to this kind."""
    probed = evenly([each for each in sightings if each.fruit_px is None], PROBED_PICTURES)
    sizes_px = {each.picture: _probe(teacher, each) for each in with_progress(probed, "sizing", "picture")}
    hits = [size_px for size_px in sizes_px.values() if size_px]
    usual_px = float(np.median(hits)) if hits and len(hits) >= MISSED_SHARE * len(probed) else None
    return [
        replace(each, fruit_px=each.fruit_px or sizes_px.get(each.picture) or usual_px) for each in sightings
    ]


def _probe(teacher: RuntimeDetector, sighting: Sighting) -> float | None:
    """Returns the size of the fruit that the teacher sees in one patch at each scale, at likely spots."""
    image, size = read_image(sighting.picture), np.array(sighting.size_px)
    boxes = sighting.found.boxes
    spots = [*((boxes[:, :2] + boxes[:, 2:]) / 2)[:PROBED_SPOTS], size / 2][:PROBED_SPOTS]
    finest_px = teacher.info.input_px / MAX_ENLARGEMENT
    doublings = max(math.ceil(math.log2(size.max() / finest_px)), 0)
    patches = set()  # The coarsest is the whole picture, for every spot.
    for side_px in (round(finest_px * 2**n) for n in range(doublings + 1)):
        corners = ((spot - side_px / 2).clip(0, (size - side_px).clip(0)).astype(int) for spot in spots)
        patches |= {(int(x), int(y), side_px) for x, y in corners}
    found = []
    for x, y, side_px in sorted(patches):
        patch = image[y : y + side_px, x : x + side_px]
        long_px = max(round(max(patch.shape[:2]) * teacher.info.input_px / side_px), 1)
        found.append(teacher.detect_once(patch, long_px, PROBE_SCORE))
    return _typical_px(Detections.concatenate(found), PROBE_SCORE)


def _typical_px(found: Detections, least_score: float) -> float | None:
    sure = found.scores >= max(least_score, SIZING_SHARE * found.scores.max(initial=0))
    return float(np.median(found.sizes_px[sure])) if sure.any() else None
