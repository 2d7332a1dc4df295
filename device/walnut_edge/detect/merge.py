"""Merges what passes at different scales found in one picture."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.overlap import areas, centres_inside, ious, lengths, shared_areas

# Passes always keep boxes down to this score, and weaker ones never change another box. So a higher
# threshold only ever removes boxes from the result.
VOTE_SCORE: Final = 0.05
SAME_FRUIT_IOU: Final = 0.5
NESTED_SHARE: Final = 0.8  # A box with this much of its area in another is nested in it.
# A nut half hidden behind another is nested in its box, but nearly as long. A mark on a husk is shorter.
HIDDEN_NUT_LENGTH: Final = 0.6
BEST_SHARE: Final = 0.25  # of a merged score. The rest is the mean over the scales.


@dataclass(frozen=True, eq=False)
class MergedFruit:
    found: Detections  # not best first, and one may be nested in another
    votes: NDArray[np.float32]  # (N, passes): the score that each scale gave each fruit
    best_scores: NDArray[np.float32]  # the highest of those


def merge_scales(
    passes: Mapping[float, Detections], fruit_px: tuple[float, float], threshold: float = 0
) -> Detections:
    """One box for each fruit, best first. `passes` holds what each scale found, in the picture's pixels."""
    boxes = Detections.concatenate(list(passes.values()))
    own_pass = np.repeat(np.arange(len(passes)), [len(each) for each in passes.values()])
    found = merge_votes(boxes, own_pass, np.array(list(passes)), fruit_px).found
    found = found.select(found.scores >= threshold)
    return found.select(unnested_rows(found.boxes, found.scores, HIDDEN_NUT_LENGTH))


def merge_votes(
    found: Detections,
    own_pass: NDArray[np.intp],
    scales: NDArray[np.float64],
    fruit_px: tuple[float, float],
    cut: NDArray[np.bool_] | None = None,
) -> MergedFruit:
    """Merges the boxes of each fruit. `own_pass` says which of `scales` gave each box.

    A fruit's score is mostly its mean over the scales that should have seen it. Real fruit shows at all of
    those, and a leaf that looks like one seldom does. Its box is a weighted mean too. A box that is `cut`
    adds to the score of a whole one, but has no say in its shape.
    """
    whole = np.ones(len(found), bool) if cut is None else ~cut
    trust = _scale_trust(found.sizes_px[:, None] * scales, fruit_px)  # (N, passes)
    own_trust = trust[np.arange(len(found)), own_pass]
    order = np.lexsort((-found.scores, ~whole))
    order = order[own_trust[order] > 0]
    found, own_pass, own_trust, whole = found.select(order), own_pass[order], own_trust[order], whole[order]

    # Each fruit's best box leads, and its other boxes vote.
    a, b = centres_inside(found.boxes)
    same = ious(found.boxes[a], found.boxes[b]) > SAME_FRUIT_IOU
    leader = _greedy_suppress(len(found), a[same], b[same])
    is_leader = leader == np.arange(len(found))
    leads = (is_leader & whole).nonzero()[0]
    voters = (is_leader | (found.scores >= VOTE_SCORE)).nonzero()[0]

    votes = np.zeros((len(found), len(scales)), np.float32)
    np.maximum.at(votes, (leader[voters], own_pass[voters]), found.scores[voters])
    votes, trust = votes[leads], trust[order[leads]]
    best, mean = votes.max(axis=1), (votes * trust).sum(axis=1) / trust.sum(axis=1)
    scores = (BEST_SHARE * best + (1 - BEST_SHARE) * mean).astype(np.float32)

    voters = voters[whole[voters]]
    weights = found.scores[voters] ** 2 * own_trust[voters] + 1e-30  # A score can be exactly 0.
    columns = (weights, *(weights * found.boxes[voters].T))
    sums = np.array([np.bincount(leader[voters], column, len(found)) for column in columns])[:, leads]
    boxes = (sums[1:] / sums[0]).T.astype(np.float32, order="C")
    return MergedFruit(Detections(boxes, scores, found.class_ids[leads], found.truncated), votes, best)


def add_near_fruit(fine: Detections, near: Detections) -> Detections:
    """Adds the coarse pass's large boxes to a frame's, keeping the better wherever two show one fruit."""
    if not len(near):
        return fine
    found = Detections.concatenate([fine, near])
    return found.select(unnested_rows(found.boxes, found.scores, longest_share=1))


def _scale_trust(sizes_px: NDArray[np.float64], fruit_px: tuple[float, float]) -> NDArray[np.float64]:
    """From 0 to 1, how well the model sees fruit of these sizes in its input."""
    least, most = fruit_px
    middle = (least * most) ** 0.5
    knots_px = (0.5 * least, middle, max(0.7 * most, middle), 1.4 * most)
    return np.asarray(np.interp(np.log(sizes_px), np.log(knots_px), (0, 1, 1, 0)) ** 2)


def unnested_rows(
    boxes: NDArray[np.float32], scores: NDArray[np.float32], longest_share: float
) -> NDArray[np.intp]:
    """The rows, best first, less any whose box overlaps a better one, holds it, or is nested in it.

    Nesting counts only if the inner box's length is at most `longest_share` of the outer one's.
    """
    order = (-scores).argsort(kind="stable")
    boxes = boxes[order]
    a, b = centres_inside(boxes)
    if not len(a):
        return order
    outer, inner = boxes[a], boxes[b]
    nested = shared_areas(outer, inner) > NESTED_SHARE * areas(inner)
    nested &= lengths(inner) <= longest_share * lengths(outer)
    clash = nested | (ious(outer, inner) > SAME_FRUIT_IOU)
    return np.asarray(order[_greedy_suppress(len(order), a[clash], b[clash]) == np.arange(len(order))])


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
