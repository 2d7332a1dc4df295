"""Detection in overlapping tiles, joined so that each fruit counts once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detector import Detections, Detector, to_source
from walnut_edge.detect.letterbox import Letterbox

# Of a tile's side. At 640 px it is 96, so every tile meets the picture in step with the network's strides.
OVERLAP: Final = 0.15


@dataclass(frozen=True)
class Tile:
    row: int
    column: int
    side_px: int  # This much of the picture fills the model's input. The window is smaller at the edges.
    window: tuple[int, int, int, int]  # x1, y1, x2, y2
    home: tuple[float, float, float, float]  # The tile answers for the fruit whose centre is in here.


def grid(shape: Sequence[int], side_px: int, shift_px: int = 0) -> list[Tile]:
    """Tiles that cover an image of this shape, row by row. `shift_px` moves the seams up and left."""
    rows, columns = (enumerate(_spans(length_px, side_px, shift_px)) for length_px in shape[:2])
    return [
        Tile(row, column, side_px, (x1, y1, x2, y2), (left, top, right, bottom))
        for (row, (y1, y2, top, bottom)), (column, (x1, x2, left, right)) in product(rows, columns)
    ]


def _spans(length_px: int, side_px: int, shift_px: int) -> list[tuple[int, int, float, float]]:
    """Along one axis, where each window starts and ends, and where its home does."""
    if length_px <= side_px:
        return [(0, length_px, 0, length_px)]
    overlap_px = round(OVERLAP * side_px)
    step_px = side_px - overlap_px
    # Homes overlap a little. Two tiles never quite agree on a centre, and each might leave it to the other.
    margin_px = 0.4 * overlap_px
    starts = range(-(shift_px % step_px), length_px - overlap_px, step_px)
    return [
        (
            max(start, 0),
            min(start + side_px, length_px),
            0 if start == starts[0] else start + margin_px,
            length_px if start == starts[-1] else start + side_px - margin_px,
        )
        for start in starts
    ]


def look(detector: Detector, bgr: NDArray[np.uint8], tile: Tile, threshold: float) -> Detections:
    """One pass: the fruit at home in a tile, in the pixels of the whole picture."""
    x1, y1, x2, y2 = tile.window
    crop, input_px = bgr[y1:y2, x1:x2], detector.info.input_px
    if (long_px := max(crop.shape[:2])) == tile.side_px:
        found = detector.detect(crop, threshold)
        boxes = found.boxes
    else:  # Padded, or the detector would enlarge it more than its neighbours.
        canvas, fitted_px = Letterbox(max(round(long_px * input_px / tile.side_px), 1), input_px)(crop)
        found = detector.detect(canvas, threshold)
        boxes = to_source(found.boxes, fitted_px, (x2 - x1, y2 - y1))
    boxes = boxes + np.array((x1, y1, x1, y1), np.float32)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    kept = ((centres >= tile.home[:2]) & (centres <= tile.home[2:]) & (boxes[:, 2:] > boxes[:, :2])).all(1)
    return Detections(boxes[kept], found.scores[kept], found.class_ids[kept], found.truncated)


def join(tiles: Sequence[Tile], views: Sequence[Detections], iou: float) -> Detections:
    """The tiles' detections as one list, best first.

    Overlap alone cannot tell a fragment from a neighbour. So boxes of two tiles are compared only within the
    strip that both tiles saw, where two views of one fruit agree however it was cut, and neighbours do not.
    """
    seen = np.concatenate([view.boxes for view in views])
    scores = np.concatenate([view.scores for view in views])
    class_ids = np.concatenate([view.class_ids for view in views])
    twins = _twins(tiles, views, iou)
    order = (-scores).argsort(kind="stable")
    boxes, kept = seen.copy(), np.ones(len(seen), bool)
    for best in order.tolist():
        if kept[best]:
            for twin in twins.get(best, ()):
                kept[twin] = False
                boxes[best, :2] = np.minimum(boxes[best, :2], seen[twin, :2])
                boxes[best, 2:] = np.maximum(boxes[best, 2:], seen[twin, 2:])
    order = order[kept[order]]
    return Detections(boxes[order], scores[order], class_ids[order], any(view.truncated for view in views))


def _twins(tiles: Sequence[Tile], views: Sequence[Detections], iou: float) -> dict[int, list[int]]:
    """For each box, numbered through all views, the boxes of other tiles that show the same fruit."""
    firsts = np.cumsum([0, *map(len, views)]).tolist()
    places = {(tile.row, tile.column): index for index, tile in enumerate(tiles)}
    twins: dict[int, list[int]] = {}
    for a, (down, across) in product(range(len(tiles)), ((0, 1), (1, -1), (1, 0), (1, 1))):
        b = places.get((tiles[a].row + down, tiles[a].column + across))
        if b is None or not len(views[a]) or not len(views[b]):
            continue
        in_a, parts_a, areas_a = _within(views[a].boxes, tiles[b])
        in_b, parts_b, areas_b = _within(views[b].boxes, tiles[a])
        sides = np.minimum(parts_a[:, None, 2:], parts_b[:, 2:])
        sides -= np.maximum(parts_a[:, None, :2], parts_b[:, :2])
        shared = sides.clip(0).prod(axis=2)
        rows, columns = (shared > iou * (areas_a[:, None] + areas_b - shared)).nonzero()
        for i, j in zip((in_a[rows] + firsts[a]).tolist(), (in_b[columns] + firsts[b]).tolist(), strict=True):
            twins.setdefault(i, []).append(j)
            twins.setdefault(j, []).append(i)
    return twins


def _within(
    boxes: NDArray[np.float32], tile: Tile
) -> tuple[NDArray[np.intp], NDArray[np.float32], NDArray[np.float32]]:
    """Which boxes reach into a tile's window, the part of each that does, and its area."""
    parts = boxes.clip(tile.window[:2] * 2, tile.window[2:] * 2).astype(np.float32)
    areas = (parts[:, 2:] - parts[:, :2]).prod(axis=1)
    inside = areas.nonzero()[0]
    return inside, parts[inside], areas[inside]
