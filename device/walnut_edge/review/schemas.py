"""What the review page and its server send each other. Places are in the picture's pixels."""

from typing import Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from walnut_edge.labels.boxes import Corners
from walnut_edge.labels.draft import BoxStatus, DraftBox
from walnut_edge.review.tiles import Window, to_region


class _Body(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class PageBox(_Body):
    corners_px: Corners
    status: BoxStatus
    name: str = Field(min_length=1)
    score: float | None = Field(default=None, ge=0, le=1)
    tags: tuple[str, ...] = ()

    @classmethod
    def from_draft(cls, box: DraftBox, size_px: tuple[int, int]) -> Self:
        x1, y1, x2, y2 = (
            round(value * side, 2) for value, side in zip(box.corners, size_px * 2, strict=True)
        )
        return cls(
            corners_px=(x1, y1, x2, y2), status=box.status, name=box.name, score=box.score, tags=box.tags
        )

    def to_draft(self, size_px: tuple[int, int]) -> DraftBox:
        return DraftBox(to_region(self.corners_px, size_px), self.score, self.status, self.name, self.tags)


class BoxChange(_Body):
    """It names a box by what it was, so a change to a box that another tab has changed is noticed."""

    before: PageBox | None = None  # None adds a box.
    after: PageBox | None = None  # None removes one.

    @model_validator(mode="after")
    def _names_a_box(self) -> Self:
        if not (self.before or self.after):
            raise ValueError("give before, after or both")
        return self


class Edit(_Body):
    """One action of the person's, which is saved whole or not at all."""

    changes: tuple[BoxChange, ...] = ()
    checked: bool | None = None  # Marks the tile as checked, or takes that back.
    is_undo: bool = False


class Progress(_Body):
    folder: str
    checked_tiles: int
    waiting_tiles: int
    unscanned_pictures: int
    unreadable: tuple[str, ...]  # the causes


class TileBody(_Body):
    id: str
    picture: str  # its path below the folder
    size_px: tuple[int, int]
    window_px: Window
    shown_px: Window  # with its margin
    fruit_px: float
    threshold: float | None  # From this score a proposed box counts as fruit. With None, none does.
    shown_from: float  # Fainter boxes would only be clutter.
    classes: tuple[str, ...]  # the commonest first
    is_checked: bool
    boxes: tuple[PageBox, ...]


class Reply(_Body):
    progress: Progress
    tile: TileBody | None = None
    undo: Edit | None = None
    conflict: str | None = None  # why an edit was not made
