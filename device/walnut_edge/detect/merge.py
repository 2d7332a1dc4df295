"""Merges what passes at different scales found in one picture."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.overlap import areas, centres_inside, ious, shared_areas

# Passes always keep boxes down to this score, and weaker ones never change another box. So a higher
# threshold only ever removes boxes from the result.
VOTE_SCORE: Final = 0.05
SAME_FRUIT_IOU: Final = 0.5
NESTED_SHARE: Final = 0.8  # A box with this much of its area in another is nested in it.
# A nut half hidden behind another is nested in its box, but nearly as long. A mark on a husk is shorter.
HIDDEN_NUT_LENGTH: Final = 0.6
BEST_SHARE: Final = 0.25  # of a merged score. The rest is the mean over the scales.


def merge_scales(passes: Mapping[float, Detections], fruit_px: tuple[float, float]) -> Detections:
    """One box for each fruit, best first. `passes` holds what each scale found, in the picture's pixels.

    A fruit's score is mostly its mean over the scales that should have seen it. Real fruit shows at all of
    those, and a leaf that looks like one seldom does. Its box is a weighted mean too.
    """
    found = Detections.concatenate(list(passes.values()))
    own_pass = np.repeat(np.arange(len(passes)), [len(each) for each in passes.values()])
    trust = _scale_trust(found.sizes_px[:, None] * np.array(list(passes)), fruit_px)  # (N, passes)
    own_trust = trust[np.arange(len(found)), own_pass]
    order = (-found.scores).argsort(kind="stable")
    order = order[own_trust[order] > 0]
    found, own_pass, trust, own_trust = found.select(order), own_pass[order], trust[order], own_trust[order]

    # Each fruit's best box leads, and its other boxes vote.
    a, b = centres_inside(found.boxes)
    same = ious(found.boxes[a], found.boxes[b]) > SAME_FRUIT_IOU
    leader = _greedy_suppress(len(found), a[same], b[same])
    leads = leader == np.arange(len(found))
    voters = (leads | (found.scores >= VOTE_SCORE)).nonzero()[0]

    votes = np.zeros(trust.shape, np.float32)
    np.maximum.at(votes, (leader[voters], own_pass[voters]), found.scores[voters])
    mean = (votes * trust).sum(axis=1) / trust.sum(axis=1)
    scores = (BEST_SHARE * found.scores + (1 - BEST_SHARE) * mean).astype(np.float32)

    weights = found.scores[voters] ** 2 * own_trust[voters] + 1e-30  # A score can be exactly 0.
    corner_sums = np.zeros((len(found), 4))
    np.add.at(corner_sums, leader[voters], weights[:, None] * found.boxes[voters])
    weight_sums = np.bincount(leader[voters], weights, len(found))
    boxes = (corner_sums[leads] / weight_sums[leads, None]).astype(np.float32)
    return _without_nested(replace(found.select(leads), boxes=boxes, scores=scores[leads]), HIDDEN_NUT_LENGTH)


def add_near_fruit(fine: Detections, near: Detections) -> Detections:
    """Adds the coarse pass's large boxes to a frame's, keeping the better wherever two show one fruit."""
    return _without_nested(Detections.concatenate([fine, near]), longest_share=1) if len(near) else fine


def _scale_trust(sizes_px: NDArray[np.float64], fruit_px: tuple[float, float]) -> NDArray[np.float64]:
    """From 0 to 1, how well the model sees fruit of these sizes in its input."""
    least, most = fruit_px
    middle = (least * most) ** 0.5
    knots_px = (0.5 * least, middle, max(0.7 * most, middle), 1.4 * most)
    return np.asarray(np.interp(np.log(sizes_px), np.log(knots_px), (0, 1, 1, 0)) ** 2)


def _without_nested(found: Detections, longest_share: float) -> Detections:
    """Best first, less any box that overlaps a better one, holds it, or is nested in it.

    Nesting counts only if the inner box's length is at most `longest_share` of the outer one's.
    """
    found = found.select((-found.scores).argsort(kind="stable"))
    a, b = centres_inside(found.boxes)
    outer, inner = found.boxes[a], found.boxes[b]
    nested = shared_areas(outer, inner) > NESTED_SHARE * areas(inner)
    nested &= found.sizes_px[b] <= longest_share * found.sizes_px[a]
    clash = nested | (ious(outer, inner) > SAME_FRUIT_IOU)
    return found.select(_greedy_suppress(len(found), a[clash], b[clash]) == np.arange(len(found)))


def _greedy_suppress(count: int, a: NDArray[np.intp], b: NDArray[np.intp]) -> NDArray[np.intp]:
    """Greedy suppression of boxes numbered best first, where each a[i] clashes with b[i].

    Returns for each box the best survivor that it clashes with, or itself if it survives.
    """
    leader = list(range(count))
    # NumPy sorts the pairs, because Python would stop every other thread while it sorted a million.
    for pair in np.sort(np.minimum(a, b) * count + np.maximum(a, b)).tolist():
        better, worse = divmod(pair, count)
        if leader[better] == better and leader[worse] == worse:
            leader[worse] = better
    return np.array(leader, np.intp)
