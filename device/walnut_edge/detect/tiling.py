"""Detection in overlapping tiles, and the seam merge that counts each fruit once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Final

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.merge import VOTE_SCORE
from walnut_edge.detect.overlap import areas, ious

# As shares of a tile's side. At 640 px, both start every tile on a multiple of the network's stride.
OVERLAP: Final = 0.15
SCAN_OVERLAP: Final = 0.1  # A scan needs less, since its next level shows whole what a seam has cut.


@dataclass(frozen=True)
class Tile:
    row: int
    column: int
    side_px: int  # This much of the picture fills the model's input. The window is smaller at the edges.
    window: tuple[int, int, int, int]  # x1, y1, x2, y2
    core: tuple[float, float, float, float]  # The tile reports the fruit whose centre is in here.


def tile_grid(shape: Sequence[int], side_px: int, shift_px: int = 0, overlap: float = OVERLAP) -> list[Tile]:
    """Covers an image of this shape with tiles, row by row. `shift_px` moves the seams up and left."""
    overlap_px = round(overlap * side_px)
    rows, columns = (enumerate(_spans(length_px, side_px, overlap_px, shift_px)) for length_px in shape[:2])
    return [
        Tile(row, column, side_px, (x1, y1, x2, y2), (left, top, right, bottom))
        for (row, (y1, y2, top, bottom)), (column, (x1, x2, left, right)) in product(rows, columns)
    ]


def _spans(
    length_px: int, side_px: int, overlap_px: int, shift_px: int
) -> list[tuple[int, int, float, float]]:
    """Returns the start and end of each window along one axis, and those of its core."""
    if length_px <= side_px:
        return [(0, length_px, 0, length_px)]
    step_px = side_px - overlap_px
    # Cores overlap a little. Two tiles never quite agree on a centre, and each might leave it to the other.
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


def detect_tile(
    detector: RuntimeDetector, bgr: NDArray[np.uint8], tile: Tile, threshold: float
) -> Detections:
    """Detects the fruit in a tile's core, in the pixels of the whole picture."""
    x1, y1, x2, y2 = tile.window
    long_px = max(round(max(x2 - x1, y2 - y1) * detector.info.input_px / tile.side_px), 1)
    found = detector.detect_once(bgr[y1:y2, x1:x2], long_px, threshold)
    boxes = found.boxes + np.array((x1, y1, x1, y1), np.float32)
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    kept = ((centres >= tile.core[:2]) & (centres <= tile.core[2:]) & (boxes[:, 2:] > boxes[:, :2])).all(1)
    return replace(found, boxes=boxes).select(np.asarray(kept))


def merge_seams(tiles: Sequence[Tile], per_tile: Sequence[Detections], iou: float) -> Detections:
    """Merges the tiles' detections, best first. A fruit in two tiles gets the union of its boxes."""
    found = Detections.concatenate(per_tile)
    duplicates = _seam_duplicates(tiles, per_tile, iou)
    order = (-found.scores).argsort(kind="stable")
    boxes, kept = found.boxes.copy(), np.ones(len(found), bool)
    for best in order[np.isin(order, list(duplicates))].tolist():
        if kept[best]:
            for other in duplicates[best]:
                kept[other] = False
                if found.scores[other] >= VOTE_SCORE:
                    boxes[best, :2] = np.minimum(boxes[best, :2], found.boxes[other, :2])
                    boxes[best, 2:] = np.maximum(boxes[best, 2:], found.boxes[other, 2:])
    return replace(found, boxes=boxes).select(order[kept[order]])


def _seam_duplicates(
    tiles: Sequence[Tile], per_tile: Sequence[Detections], iou: float
) -> dict[int, list[int]]:
    """Maps each box to those of other tiles that show the same fruit. Indices run through all tiles.

    Whole boxes cannot tell a fragment from a neighbour. So they are compared only within the strip that both
    tiles saw: there, two boxes of one fruit agree however it was cut, and those of neighbours do not.
    """
    firsts = np.cumsum([0, *map(len, per_tile)]).tolist()
    places = {(tile.row, tile.column): index for index, tile in enumerate(tiles)}
    duplicates: dict[int, list[int]] = {}
    for a, (down, across) in product(range(len(tiles)), ((0, 1), (1, -1), (1, 0), (1, 1))):
        b = places.get((tiles[a].row + down, tiles[a].column + across))
        if b is None or not len(per_tile[a]) or not len(per_tile[b]):
            continue
        in_a, parts_a = _clip_to(tiles[b], per_tile[a].boxes)
        if not len(in_a):
            continue
        in_b, parts_b = _clip_to(tiles[a], per_tile[b].boxes)
        rows, columns = (ious(parts_a[:, None], parts_b) > iou).nonzero()
        for i, j in zip((in_a[rows] + firsts[a]).tolist(), (in_b[columns] + firsts[b]).tolist(), strict=True):
            duplicates.setdefault(i, []).append(j)
            duplicates.setdefault(j, []).append(i)
    return duplicates


def _clip_to(tile: Tile, boxes: NDArray[np.float32]) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
    """Returns which boxes reach into a tile's window, and the part of each that does."""
    low, high = np.array((tile.window[:2] * 2, tile.window[2:] * 2), np.float32)
    parts = np.minimum(np.maximum(boxes, low), high)
    inside = areas(parts).nonzero()[0]
    return inside, parts[inside]
