"""Detection in chosen patches of a pyramid. Small patches are packed into one input, called a mosaic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Final, Self

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.contract import PAD_VALUE
from walnut_edge.detect.decode import decode_boxes, sigmoid
from walnut_edge.detect.detections import Detections, Timings
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.detect.nms import nms
from walnut_edge.detect.pyramid import Pyramid

GRID_PX: Final = 16  # In a mosaic, patches start on multiples of this.
MOSAIC_PX: Final = (384, 1024)  # Its width is a multiple of the usual windows' sides. Its height is a limit.
CUT_MARGIN_PX: Final = 2  # A box that comes this close to a patch's edge may be cut by it.


@dataclass(frozen=True, eq=False)
class Patches:
    """Rectangles of a pyramid's levels, with one row for each."""

    levels: NDArray[np.intp]  # (N,)
    rects: NDArray[np.intp]  # (N, 4): x1, y1, x2, y2 in the level's pixels, and inside it
    cores: NDArray[np.float32]  # (N, 4) in the frame's pixels. A patch reports the fruit centred in here.

    def __len__(self) -> int:
        return len(self.levels)

    @property
    def areas_px(self) -> NDArray[np.intp]:
        return np.asarray((self.rects[:, 2] - self.rects[:, 0]) * (self.rects[:, 3] - self.rects[:, 1]))

    def select(self, rows: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        return type(self)(self.levels[rows], self.rects[rows], self.cores[rows])

    def followed_by(self, other: Self) -> Self:
        return type(self)(
            np.concatenate((self.levels, other.levels)),
            np.concatenate((self.rects, other.rects)),
            np.concatenate((self.cores, other.cores)),
        )


@dataclass(frozen=True, eq=False)
class PatchDetections:
    found: Detections  # in the frame's pixels, and not best first
    levels: NDArray[np.intp]  # the level that gave each box
    cut: NDArray[np.bool_]  # whether it may be cut by its patch's edge, other than the frame's own


# A patch's row, and the left, top, width and height of its place in an input.
Place = tuple[int, int, int, int, int]


def detect_patches(
    detector: RuntimeDetector, pyramid: Pyramid, alone: Patches, packed: Patches, threshold: float
) -> PatchDetections:
    """Runs the network on each patch of `alone`, and on mosaics of those in `packed`."""
    patches = alone.followed_by(packed)
    sides_px = (patches.rects[:, 2:] - patches.rects[:, :2]).tolist()
    inputs = [[(row, 0, 0, width, height)] for row, (width, height) in enumerate(sides_px[: len(alone)])]
    inputs += pack(sides_px[len(alone) :], first_row=len(alone))

    # Only the network runs for each input. The rest is done for all at once, which saves most of its time.
    origins = list(zip(patches.levels.tolist(), *patches.rects[:, :2].T.tolist(), strict=True))
    places_px = np.zeros((len(patches), 2), np.float32)
    candidates, owners = [], []
    for places in inputs:
        canvas, owner_grid = _assemble(pyramid, places, origins, detector.info.stride_px)
        candidates.append(detector.candidates(canvas, threshold))
        column, row = (candidates[-1].priors[:, :2] // GRID_PX).astype(np.intp).T
        owners.append(owner_grid[row, column])
        places_px[[place[0] for place in places]] = [place[1:3] for place in places]
    owner = np.concatenate(owners)
    offsets = np.concatenate([each.offsets for each in candidates])
    boxes = decode_boxes(offsets, np.concatenate([each.priors for each in candidates]))
    boxes, cut, in_core = _to_frame(boxes.T, owner, patches, places_px, pyramid)

    # In a mosaic, a scrap of one nut in its neighbour's window must not suppress that nut's own box.
    rivals = ((owner >= 0) & (in_core | (owner < len(alone)))).nonzero()[0]
    input_numbers = np.repeat(np.arange(len(inputs)), [len(each) for each in owners])[rivals]
    groups = np.split(rivals, input_numbers.searchsorted(np.arange(1, len(inputs))))
    iou = detector.info.nms_iou
    kept = np.concatenate([rows[nms(boxes[rows], iou)] if len(rows) > 1 else rows for rows in groups])
    kept = kept[in_core[kept]]
    logits = np.concatenate([each.logits for each in candidates])[kept]
    truncated = any(each.truncated for each in candidates)
    timings = Timings(network_ms=sum(each.network_ms for each in candidates))
    found = Detections(boxes[kept], sigmoid(logits.max(axis=1)), logits.argmax(axis=1), truncated, timings)
    return PatchDetections(found, patches.levels[owner[kept]], cut[kept])


def pack(sides_px: Sequence[Sequence[int]], first_row: int = 0) -> list[list[Place]]:
    """Packs rectangles of these widths and heights on shelves, tallest first. Returns the mosaics."""
    mosaics: list[list[Place]] = []
    left = top = bottom = 0
    for row in sorted(range(len(sides_px)), key=lambda row: -sides_px[row][1]):
        width, height = sides_px[row]
        if left + width > MOSAIC_PX[0]:
            left, top = 0, bottom
        if not mosaics or top + height > MOSAIC_PX[1]:
            mosaics.append([])
            left = top = bottom = 0
        mosaics[-1].append((first_row + row, left, top, width, height))
        left += width + -width % GRID_PX
        bottom = max(bottom, top + height + -height % GRID_PX)
    return mosaics


def _assemble(
    pyramid: Pyramid, places: list[Place], origins: list[tuple[int, int, int]], stride_px: int
) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Returns an input, and the row of the patch in each of its grid squares, or -1 in the padding."""
    width_px = max(left + width for _, left, _, width, _ in places)
    height_px = max(top + height for _, _, top, _, height in places)
    shape = height_px + -height_px % stride_px, width_px + -width_px % stride_px
    canvas = np.empty((*shape, 3), np.uint8)
    if len(places) == 1:
        canvas[height_px:] = canvas[:, width_px:] = PAD_VALUE
    else:
        canvas.fill(PAD_VALUE)
    owners = np.full((-(-shape[0] // GRID_PX), -(-shape[1] // GRID_PX)), -1)
    for row, left, top, width, height in places:
        right, bottom = left + width, top + height
        pyramid.copy_patch(*origins[row], canvas[top:bottom, left:right])
        owners[top // GRID_PX : -(-bottom // GRID_PX), left // GRID_PX : -(-right // GRID_PX)] = row
    if len(places) == 1:
        owners[:] = places[0][0]  # A large box at the frame's edge may come from a prior in the padding.
    return canvas, owners


def _to_frame(
    corners: NDArray[np.float32],
    owner: NDArray[np.intp],
    patches: Patches,
    places_px: NDArray[np.float32],
    pyramid: Pyramid,
) -> tuple[NDArray[np.float32], NDArray[np.bool_], NDArray[np.bool_]]:
    """Takes boxes (4, N) from their inputs to the frame.

    Returns them as (N, 4), which of them may be cut, and which are centred in their patch's core.
    """
    low, high = patches.rects[:, :2], patches.rects[:, 2:]
    level_px = pyramid.sizes_px[patches.levels]
    uncut_low = np.where(low > 0, low + CUT_MARGIN_PX, -1)
    uncut_high = np.where(high < level_px - 1, high - CUT_MARGIN_PX, np.inf)
    ratios = pyramid.images[0].shape[1::-1] / level_px
    columns = (low - places_px, low, high, uncut_low, uncut_high, ratios, patches.cores)
    # One look-up gives each box all its patch's numbers, as (2, N) for x and y.
    table = np.concatenate(columns, axis=1, dtype=np.float32).T.take(owner, axis=1).reshape(8, 2, -1)
    shift, low_px, high_px, uncut_low, uncut_high, ratio, core_low, core_high = table

    points = np.minimum(np.maximum(corners.reshape(2, 2, -1) + shift, low_px), high_px)
    cut = (points[0] < uncut_low) | (points[1] > uncut_high)
    points *= ratio
    centres = (points[0] + points[1]) / 2
    inside = (centres >= core_low) & (centres <= core_high) & (points[1] > points[0])
    return points.reshape(4, -1).T, cut[0] | cut[1], inside[0] & inside[1]
