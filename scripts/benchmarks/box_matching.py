"""Pairs detections with labels, for the measuring scripts beside this file."""

import numpy as np
from numpy.typing import NDArray


def match(boxes: NDArray[np.floating], labels: NDArray[np.floating]) -> dict[int, int]:
    """Maps box indices to label indices, where each is the other's best match with an IoU of 0.5 or more."""
    if not len(boxes) or not len(labels):
        return {}
    sides = np.minimum(boxes[:, None, 2:], labels[:, 2:]) - np.maximum(boxes[:, None, :2], labels[:, :2])
    shared = sides.clip(0).prod(axis=2)
    box_areas, label_areas = ((each[:, 2:] - each[:, :2]).prod(axis=1) for each in (boxes, labels))
    iou = shared / (box_areas[:, None] + label_areas - shared)
    best = enumerate(iou.argmax(axis=1).tolist())
    return {box: label for box, label in best if iou[box, label] >= 0.5 and iou[:, label].argmax() == box}
