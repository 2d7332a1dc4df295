"""A draft: one picture's labels as a model proposed them, with whatever a person has checked so far."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np
from numpy.typing import NDArray

from walnut_edge.detect.detections import Detections
from walnut_edge.labels.boxes import Corners, LabelBox

WHOLE_PICTURE: Final[Corners] = (0.0, 0.0, 1.0, 1.0)

# A model proposes a box. A person accepts it, which drawing or moving it also does, or rejects it.
BoxStatus = Literal["proposed", "accepted", "rejected"]


@dataclass(frozen=True, slots=True)
class DraftBox:
    corners: Corners  # as fractions of the upright picture
    score: float | None = None  # the model's, or None if a person drew the box
    status: BoxStatus = "accepted"
    name: str = "walnut"  # its class
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Draft:
    """Regions are corners as fractions, like boxes. A box is in the region that holds its centre.

    In a checked region the accepted boxes are all the fruit, and no box is still proposed. Elsewhere in a
    scanned region, a proposed box is the model's opinion. The rest of the picture is unknown.
    """

    size_px: tuple[int, int]  # the upright picture's width and height
    boxes: tuple[DraftBox, ...] = ()
    model: str = ""
    threshold: float = 0.0  # The model takes a box for fruit from this score. Lower ones are only candidates.
    scanned: tuple[Corners, ...] = (WHOLE_PICTURE,)  # where the model looked
    checked: tuple[Corners, ...] = ()  # where a person has checked every fruit
    replaces: str = ""  # `boxes_digest` of the labels in another file that this began from
    began_checked: bool = False  # Those were a person's, so a proposed box only suggests a miss.

    @property
    def is_checked(self) -> bool:
        """Whether a person has checked the whole picture."""
        return self.began_checked or covers(self.checked, WHOLE_PICTURE)

    @property
    def is_touched(self) -> bool:
        """Whether it holds any of a person's work."""
        return self.began_checked or bool(self.checked) or any(box.status != "proposed" for box in self.boxes)

    def is_fruit(self, box: DraftBox) -> bool:
        """Returns the person's verdict on a box, or else the model's."""
        if box.status == "proposed":
            return not self.began_checked and (box.score or 0) >= self.threshold
        return box.status == "accepted"

    def corners(self) -> NDArray[np.float64]:
        """Returns every box's corners, as (N, 4)."""
        return np.reshape([box.corners for box in self.boxes], (-1, 4))

    def doubts(self) -> NDArray[np.float64]:
        """Returns, for each box, a rough chance that a person would correct it."""
        scores = np.array([box.score or 0 for box in self.boxes], np.float64)
        chances = fruit_chances(scores, self.threshold)
        doubts = chances if self.began_checked else np.minimum(chances, 1 - chances)
        return np.where([box.status == "proposed" for box in self.boxes], doubts, 0.0)

    def accepted_boxes(self) -> list[LabelBox]:
        return [LabelBox(box.name, box.corners, box.tags) for box in self.boxes if box.status == "accepted"]


def fruit_chances(scores: NDArray[np.floating], threshold: float) -> NDArray[np.float64]:
    """Maps scores to rough chances of being fruit, with an even chance at the threshold.

    The odds are squared, because a model gives very many faint boxes, and few of those are fruit.
    """
    odds_for, odds_against = (scores * (1 - threshold)) ** 2, ((1 - scores) * threshold) ** 2
    return np.asarray(odds_for / (odds_for + odds_against + 1e-12), np.float64)


def proposed_boxes(found: Detections, size_px: Sequence[int], classes: Sequence[str]) -> tuple[DraftBox, ...]:
    """Converts detections on a picture of this width and height."""
    fractions = (found.boxes / np.tile(size_px, 2)).clip(0, 1).tolist()
    return tuple(
        DraftBox((x1, y1, x2, y2), round(score, 4), "proposed", classes[class_id])
        for (x1, y1, x2, y2), score, class_id in zip(
            fractions, found.scores.tolist(), found.class_ids.tolist(), strict=True
        )
        if x1 < x2 and y1 < y2
    )


def centres_in(boxes: NDArray[np.floating], regions: Sequence[Corners]) -> NDArray[np.bool_]:
    """Returns which of the (N, 4) boxes have their centre in any of the regions."""
    return np.asarray(centres_in_each(boxes, regions).any(axis=1))


def centres_in_each(boxes: NDArray[np.floating], regions: Sequence[Corners]) -> NDArray[np.bool_]:
    """Returns whether each of the (N, 4) boxes has its centre in each region, as (N, regions)."""
    x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T[..., None]
    x1, y1, x2, y2 = np.reshape(regions, (-1, 4)).T
    return np.asarray((x1 <= x) & (x < x2) & (y1 <= y) & (y < y2))


def covers(regions: Sequence[Corners], area: Corners) -> bool:
    """Returns whether the regions together leave none of the area out."""
    if not regions:
        return False
    # Files keep hundredths of a pixel, so each region is grown by more than that rounding.
    edges = np.reshape(regions, (-1, 4)) + np.array((-1, -1, 1, 1)) * 1e-4
    xs, ys = (
        np.unique(np.append(edges[:, axis::2], area[axis::2]).clip(area[axis], area[axis + 2]))
        for axis in (0, 1)
    )
    covered = np.zeros((len(ys) - 1, len(xs) - 1), bool)  # the cells between all the regions' edges
    for x1, y1, x2, y2 in edges:
        covered[slice(*ys.searchsorted((y1, y2))), slice(*xs.searchsorted((x1, x2)))] = True
    return bool(covered.all())


def boxes_digest(boxes: Iterable[LabelBox]) -> str:
    """Returns a hash of the boxes' classes and places, whatever their order."""
    rows = sorted((box.name, *(f"{value:.5f}" for value in box.corners)) for box in boxes)
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:16]
