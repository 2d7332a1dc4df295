"""Applies a person's edit to a draft, and works out the edit that takes it back."""

from dataclasses import replace
from typing import Final

import numpy as np

from walnut_edge.detect.merge import SAME_FRUIT_IOU
from walnut_edge.detect.overlap import ious
from walnut_edge.errors import WalnutError
from walnut_edge.labels.draft import Draft, DraftBox, centres_in, covers
from walnut_edge.review.schemas import BoxChange, Edit, PageBox
from walnut_edge.review.tiles import Window, to_region, to_window

_ROUNDING_PX: Final = 0.02  # The file and the page each keep hundredths of a pixel.


class BadEditError(WalnutError):
    """No draft could take the edit."""


class EditConflictError(WalnutError):
    """The edit was made on boxes that have changed since."""


def apply_edit(draft: Draft, window: Window, edit: Edit) -> tuple[Draft, Edit]:
    """Returns the new draft, and the edit that undoes this one. Applying an edit twice does no harm."""
    made = []
    for change in edit.changes:
        try:
            draft = _change_box(draft, change, edit.is_undo)
            made.append(change)
        except EditConflictError:
            if edit.checked is None:  # Taking back a whole tile just passes over what others have changed.
                raise
    region, checked = to_region(window, draft.size_px), draft.checked
    if edit.checked and not covers(checked, region):
        checked = (*checked, region)
    elif edit.checked is False:
        checked = tuple(other for other in checked if to_window(other, draft.size_px) != window)
    was_checked = None if checked == draft.checked else not edit.checked
    draft, settled = _settle(replace(draft, checked=checked))
    inverse = (BoxChange(before=change.after, after=change.before) for change in reversed(made + settled))
    return draft, Edit(changes=tuple(inverse), checked=was_checked, is_undo=True)


def _change_box(draft: Draft, change: BoxChange, is_undo: bool) -> Draft:
    boxes, after = list(draft.boxes), change.after
    if after:
        x1, y1, x2, y2 = after.to_draft(draft.size_px).corners
        if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1):
            raise BadEditError("a box must have an area, and be inside the picture")
    row = _find(draft, change.before) if change.before else None
    if row is not None:
        boxes[row : row + 1] = [after.to_draft(draft.size_px)] if after else []
    elif after is None or _find(draft, after) is not None:
        return draft  # It has been done already, by another tab or by a request whose reply was lost.
    # Since a restart, the model may not have proposed again the box that the page was shown.
    elif change.before and (draft.scanned or change.before.status != "proposed"):
        raise EditConflictError("That box was changed in another tab. This is the tile as it is now.")
    elif not is_undo and _is_boxed(draft, after.to_draft(draft.size_px)):
        raise EditConflictError("That nut already has a box.")
    else:
        boxes.append(after.to_draft(draft.size_px))
    return replace(draft, boxes=tuple(boxes))


def _find(draft: Draft, wanted: PageBox) -> int | None:
    offsets_px = abs(draft.corners() * (draft.size_px * 2) - wanted.corners_px).max(axis=1)
    rows: list[int] = (offsets_px <= _ROUNDING_PX).nonzero()[0].tolist()
    return next((row for row in rows if draft.boxes[row].status == wanted.status), None)


def _is_boxed(draft: Draft, new: DraftBox) -> bool:
    fruit = np.array([box.corners for box in draft.boxes if draft.is_fruit(box)], np.float32).reshape(-1, 4)
    return bool((ious(fruit, np.array(new.corners, np.float32)) > SAME_FRUIT_IOU).any())


def _settle(draft: Draft) -> tuple[Draft, list[BoxChange]]:
    """Makes the model's verdict the person's, for each box that is still proposed in a checked region."""
    boxes, changes = list(draft.boxes), []
    for row in centres_in(draft.corners(), draft.checked).nonzero()[0].tolist():
        if (box := boxes[row]).status == "proposed":
            boxes[row] = replace(box, status="accepted" if draft.is_fruit(box) else "rejected")
            before, after = (PageBox.from_draft(each, draft.size_px) for each in (box, boxes[row]))
            changes.append(BoxChange(before=before, after=after))
    return replace(draft, boxes=tuple(boxes)), changes
