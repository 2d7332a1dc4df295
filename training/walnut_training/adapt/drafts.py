"""Makes a tile's draft from the teacher's boxes, keeping whatever a person has done there."""

from dataclasses import replace

import numpy as np

from walnut_edge.detect.detections import Detections
from walnut_edge.detect.overlap import ious
from walnut_edge.labels.boxes import Corners
from walnut_edge.labels.draft import Draft, centres_in, proposed_boxes
from walnut_training.adapt.sources import TEACHER
from walnut_training.adapt.votes import SAME_FRUIT_IOU
from walnut_training.data.dataset import LONE_CLASS
from walnut_training.data.tiles import Window


def work_in(draft: Draft | None, window: Window) -> Draft:
    """Returns a person's verdicts and checked regions in one window of a picture, as that tile's draft."""
    left, top, right, bottom = window
    size_px = right - left, bottom - top
    if draft is None:
        return Draft(size_px)

    def in_tile(corners: Corners) -> Corners | None:
        pixels = np.multiply(corners, draft.size_px * 2) - (left, top, left, top)
        x1, y1, x2, y2 = (pixels / (size_px * 2)).clip(0, 1).tolist()
        return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None

    judged = [box for box in draft.boxes if box.status != "proposed"]
    boxes = tuple(replace(box, corners=corners) for box in judged if (corners := in_tile(box.corners)))
    return Draft(size_px, boxes, checked=tuple(filter(None, map(in_tile, draft.checked))))


def teacher_draft(found: Detections, threshold: float, work: Draft) -> Draft:
    """Adds the teacher's boxes to a person's `work` on the same tile, whose verdicts stand.

    Each box with a verdict takes the teacher's score, from which the teacher's threshold is calibrated.
    """
    proposed = proposed_boxes(found, work.size_px, LONE_CLASS)
    judged = [box for box in work.boxes if box.status != "proposed"]
    theirs, own = (
        np.array([b.corners for b in each], np.float32).reshape(-1, 4) for each in (proposed, judged)
    )
    same = ious(own[:, None], theirs) > SAME_FRUIT_IOU  # (judged, proposed)
    scores = (same * [box.score for box in proposed]).max(axis=1, initial=0).tolist()
    boxes = [replace(box, score=score or None) for box, score in zip(judged, scores, strict=True)]
    for box, is_judged, is_checked in zip(
        proposed, same.sum(axis=0), centres_in(theirs, work.checked), strict=True
    ):
        if not is_judged:
            boxes.append(replace(box, status="rejected") if is_checked else box)
    return Draft(work.size_px, tuple(boxes), TEACHER, threshold, checked=work.checked)
