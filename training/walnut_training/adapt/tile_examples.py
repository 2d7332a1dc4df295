"""Turns a tile's draft into examples: to train on, to measure agreement on, and to measure accuracy on."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from walnut_edge.labels.draft import Draft, DraftBox, centres_in
from walnut_training.data.example import Example
from walnut_training.data.tiles import Window, cut_out, seen_through

# As shares of the teacher's threshold: a box from the first up to the threshold is masked, since it may well
# be fruit. One from the second up to the first is a look-alike, on which crops are centred as background.
MASKED_FROM, LOOK_ALIKE_FROM = 0.7, 0.3
LOOK_ALIKE_CONFIDENCE = 1e-3  # At 0 it would be masked.
# A box at the teacher's threshold is trained towards this multiple of the starting model's threshold. That
# threshold then suits the new model too, here and on the scenes that it knew before.
THRESHOLD_MARGIN = 1.15
# The checked fruit counts as much as the teacher's own threshold once there are this many.
CALIBRATION_FRUIT = 30
MIN_REGION_PX = 96  # A smaller checked region is too small to cut crops from.


def calibration(drafts: Iterable[Draft]) -> float:
    """Returns the factor on the teacher's threshold with which it counts the checked regions rightly."""
    fruit, ratios = 0, []
    for draft in drafts:
        for box, is_checked in zip(
            draft.boxes, centres_in(_corners(draft.boxes), draft.checked), strict=True
        ):
            fruit += bool(is_checked and box.status == "accepted")
            ratios += [box.score / draft.threshold] if is_checked and box.score else []
    if not fruit or not ratios:
        return 1.0
    ranked = [*sorted(ratios, reverse=True), 0.0]
    last, after = ranked[min(fruit, len(ratios)) - 1 :][:2]
    factor = float(np.clip(np.clip(1, after, last), 0.5, 2))
    return float(factor ** (fruit / (fruit + CALIBRATION_FRUIT)))


def fruit_example(path: Path, draft: Draft) -> Example:
    """Returns the boxes that count as fruit, by a person's verdict or else the teacher's."""
    return _example(path, [box for box in draft.boxes if draft.is_fruit(box)])


def checked_example(path: Path, draft: Draft) -> Example:
    """Returns the checked regions and their fruit."""
    accepted = _example(path, [box for box in draft.boxes if box.status == "accepted"])
    inside = centres_in(accepted.boxes, draft.checked)
    return Example(path, accepted.boxes[inside], accepted.class_ids[inside], regions=draft.checked)


def training_example(path: Path, draft: Draft, start_threshold: float) -> Example:
    """Returns soft labels: the surer the teacher is of a box, the higher the score that is asked for."""

    def confidence(box: DraftBox) -> float | None:
        ratio = (box.score or 0) / draft.threshold
        if box.status == "accepted":
            return 1.0
        if box.status == "proposed" and ratio >= MASKED_FROM:
            return min(THRESHOLD_MARGIN * start_threshold * ratio, 1) if ratio >= 1 else 0.0
        return LOOK_ALIKE_CONFIDENCE if ratio >= LOOK_ALIKE_FROM else None

    kept = [(box, value) for box in draft.boxes if (value := confidence(box)) is not None]
    example = _example(path, [box for box, _ in kept])
    return replace(example, confidences=np.array([value for _, value in kept], np.float32))


def checked_cut_outs(example: Example, draft: Draft, folder: Path) -> list[Example]:
    """Cuts the checked regions out of a tile's training example, so that they can be drawn more often."""
    if draft.is_checked:
        return [example]
    windows: list[Window] = []
    for region in draft.checked:
        x1, y1, x2, y2 = np.multiply(region, draft.size_px * 2).round().astype(int).tolist()
        windows += [(x1, y1, x2, y2)] if min(x2 - x1, y2 - y1) >= MIN_REGION_PX else []
    parts = [(window, seen_through(example, window, draft.size_px)) for window in windows]
    return cut_out(example.path, parts, folder) if parts else []


def _example(path: Path, boxes: Sequence[DraftBox]) -> Example:
    return Example(path, _corners(boxes), np.zeros(len(boxes), np.int64))


def _corners(boxes: Sequence[DraftBox]) -> NDArray[np.float32]:
    return np.array([box.corners for box in boxes], np.float32).reshape(-1, 4)
