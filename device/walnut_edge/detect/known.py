"""The nuts that the live search knows, and the windows in which each frame measures them again."""

from dataclasses import replace
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.merge import HIDDEN_NUT_LENGTH, MergedFruit, unnested_rows
from walnut_edge.detect.overlap import centres, centres_inside, ious, lengths
from walnut_edge.detect.patches import GRID_PX, Patches
from walnut_edge.detect.pyramid import Pyramid
from walnut_edge.detect.templates import LENGTH, make_templates, match_templates

NutTable = NDArray[np.void]  # rows of NUT

NUT: Final = np.dtype(
    [
        ("box", "f4", 4),  # For a nut that was not seen, this only says where to look.
        ("class_id", np.intp),
        ("score", "f4"),  # from the last search that it passed
        ("failures", "i4"),  # searches since then
        # A score changes much with the scale, and with the nut's place among the network's cells. So a
        # window shows the nut to the network as that search did.
        ("scale", "f4"),
        ("phase_px", "f4", 2),
        ("template", "f4", LENGTH),  # from the last frame in which the network saw it
        ("matched", "?"),  # whether this frame shows that template in the box
    ],
    align=True,
)

# A window's scale is one that gave this share of the nut's best score. Of those, it shows the nut nearest to
# the size that it has in a frame shrunk to the model's input, within these limits.
GOOD_SCALE_SHARE: Final = 0.6
WINDOW_NUT_PX: Final = (24, 80)
# A window's side is this many diameters and this many pixels, up to a multiple of the mosaic's grid.
WINDOW_DIAMETERS, WINDOW_EXTRA_PX = 1.15, 30
# A nut this share of the frame's length is about within an arm's reach. The network measures it every time.
NEAR_SHARE: Final = 0.04
SAME_NUT_IOU: Final = 0.3  # between where a nut was expected and a box
# A window has less context than a search, so it need only score this share of what the search did.
CONFIRMING_SHARE: Final = 0.4
# A sector has other edges than the tiles of `walnut detect`, which moves a score by a few percent. So a score
# of this share of the threshold is rounded up to it.
NEARLY_SHARE: Final = 0.94
# A nut near the threshold passes only some searches. It is forgotten when it fails this many in a row.
MAX_FAILURES: Final = 5


def find_again(nuts: NutTable, moves_px: NDArray[np.float32], pyramid: Pyramid) -> NutTable:
    """Looks for each nut's pixels in a new frame, starting from these (N, 2) moves. Drops those that left."""
    if not len(nuts):
        return nuts
    boxes = (nuts["box"].reshape(-1, 2, 2) + moves_px[:, None]).reshape(-1, 4)
    boxes, nuts["matched"] = match_templates(pyramid, boxes, nuts["template"])
    frame_px = np.array(pyramid.images[0].shape[1::-1] * 2, np.float32)
    nuts["box"] = inside = np.minimum(np.maximum(boxes, 0), frame_px)
    # The template of a nut that has met the frame's edge no longer fits its box.
    nuts["matched"] &= np.abs(inside - boxes).max(axis=1) < 1
    return nuts.compress(np.minimum(inside[:, 2] - inside[:, 0], inside[:, 3] - inside[:, 1]) >= 1)


def need_windows(nuts: NutTable, long_px: int) -> NDArray[np.bool_]:
    """Which nuts the network must measure in a frame this long: those that changed, and the near ones."""
    return np.asarray(~nuts["matched"] | are_near(nuts["box"], long_px))


def are_near(boxes: NDArray[np.float32], long_px: int) -> NDArray[np.bool_]:
    return lengths(boxes) >= NEAR_SHARE * long_px


def windows_round(nuts: NutTable, pyramid: Pyramid, info: ModelInfo) -> Patches:
    """A square patch round each nut."""
    boxes, cell_px = nuts["box"], info.levels[0].stride_px
    sizes_px = lengths(boxes)
    # A nut that has come much nearer since its search needs a coarser level.
    wanted = np.minimum(nuts["scale"], max(info.fruit_px[1] / 2, info.fruit_px[0]) / sizes_px)
    levels = np.abs(np.log(pyramid.scales / wanted[:, None])).argmin(axis=1)
    scales, level_px = pyramid.scales[levels, None], pyramid.sizes_px[levels].astype(np.intp)
    sides_px = WINDOW_DIAMETERS * scales * sizes_px[:, None] + WINDOW_EXTRA_PX
    sides_px = np.minimum(np.ceil(sides_px / GRID_PX) * GRID_PX, level_px)
    places_px = nuts["phase_px"] + cell_px * np.rint((sides_px / 2 - nuts["phase_px"]) / cell_px)
    low = np.minimum(np.maximum(np.rint(scales * centres(boxes) - places_px), 0), level_px - sides_px)
    return Patches(levels, np.concatenate((low, low + sides_px), axis=1).astype(np.intp), boxes)


def confirm(
    known: NutTable,
    searched: NDArray[np.bool_],
    fruit: MergedFruit,
    threshold: float,
    pyramid: Pyramid,
    info: ModelInfo,
) -> tuple[Detections, NutTable]:
    """Returns what to serve of a frame, and the nuts that are known from now on.

    `searched` says which known nuts lie where the frame was searched at every scale. Elsewhere the score of
    the network's `fruit` lacks some scales' votes, so a nut keeps its earlier one.
    """
    nearly = fruit.found.scores >= NEARLY_SHARE * threshold
    found = replace(fruit.found, scores=np.maximum(fruit.found.scores, np.float32(threshold) * nearly))
    fruit = replace(fruit, found=found)
    known["failures"] += searched
    alive = known["failures"] < MAX_FAILURES
    nuts, rows = _pair(known["box"], found.boxes)
    old_scores, best_scores = known["score"][nuts], fruit.best_scores[rows]

    # A fruit that passes by itself starts a new row, unless it only shows a known nut at fewer scales.
    renewed = found.scores[rows] >= np.where(searched[nuts], threshold, np.maximum(old_scores, threshold))
    is_new = found.scores >= threshold
    is_new[rows[~renewed & alive[nuts]]] = False
    alive[nuts[renewed]] = False
    new = _as_nuts(fruit, is_new.nonzero()[0], pyramid, info)

    # A known nut is served if its template matched, or if the network saw it.
    scores = known["score"] * known["matched"]
    seen = alive[nuts] & need_windows(known, max(pyramid.images[0].shape))[nuts]
    seen &= best_scores >= np.minimum(CONFIRMING_SHARE * old_scores, threshold)
    nuts, rows = nuts[seen], rows[seen]
    scores[nuts] = np.maximum(scores[nuts], np.minimum(old_scores, np.maximum(best_scores, threshold))[seen])
    known["box"][nuts], known["matched"][nuts] = found.boxes[rows], False

    # NumPy joins plain bytes far faster than it joins fields.
    known = np.concatenate((new.view(np.uint8), known.compress(alive).view(np.uint8))).view(NUT)
    scores = np.concatenate((new["score"], scores[alive]))
    kept = unnested_rows(known["box"], scores, HIDDEN_NUT_LENGTH)
    known, scores = known.take(kept), scores[kept]
    served = (scores >= threshold) & (scores > 0)
    if len(changed := (served & ~known["matched"]).nonzero()[0]):
        known["template"][changed] = make_templates(pyramid, known["box"][changed])
    return Detections(known["box"][served], scores[served], known["class_id"][served], found.truncated), known


def _as_nuts(fruit: MergedFruit, rows: NDArray[np.intp], pyramid: Pyramid, info: ModelInfo) -> NutTable:
    """Makes new nuts of these rows of a frame's fruit. They have no templates yet."""
    found, nuts = fruit.found.select(rows), np.zeros(len(rows), NUT)
    sizes_px = found.sizes_px
    shrink = info.input_px / max(pyramid.images[0].shape)
    wanted_px = np.minimum(np.maximum(sizes_px * shrink, WINDOW_NUT_PX[0]), WINDOW_NUT_PX[1])
    misfits = np.abs(np.log((sizes_px / wanted_px)[:, None] * pyramid.scales))
    misfits[fruit.votes[rows] < GOOD_SCALE_SHARE * fruit.best_scores[rows, None]] = np.inf
    scales = pyramid.scales[misfits.argmin(axis=1)]
    nuts["box"], nuts["score"], nuts["class_id"] = found.boxes, found.scores, found.class_ids
    nuts["scale"], nuts["phase_px"] = (
        scales,
        scales[:, None] * centres(found.boxes) % info.levels[0].stride_px,
    )
    return nuts


def _pair(
    expected: NDArray[np.float32], boxes: NDArray[np.float32]
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the rows of some expected boxes, and of the box that overlaps each most."""
    nuts, rows = centres_inside(expected, boxes)
    overlaps = ious(expected[nuts], boxes[rows])
    best = np.zeros(len(expected), np.float32)
    np.maximum.at(best, nuts, overlaps)
    paired = (overlaps == best[nuts]) & (overlaps > SAME_NUT_IOU)
    return nuts[paired], rows[paired]
