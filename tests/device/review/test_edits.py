import numpy as np
import pytest

from walnut_edge.labels.draft import WHOLE_PICTURE, Draft, DraftBox, centres_in, covers
from walnut_edge.review.edits import apply_edit
from walnut_edge.review.schemas import BoxChange, Edit, PageBox
from walnut_edge.review.tiles import fruit_size_px, tile_windows, to_region, unchecked_tiles


def scattered(rng, size_px, fruit_px, count):
    corners = rng.uniform(0, 1, (count, 2)) * (np.array(size_px) - fruit_px)
    boxes = (
        DraftBox(to_region((x, y, x + fruit_px, y + fruit_px), size_px), rng.uniform(0.2, 1), "proposed")
        for x, y in corners.tolist()
    )
    return Draft(size_px, tuple(boxes), "teacher", 0.5)


def as_shown(draft):
    return sorted(
        PageBox.from_draft(box, draft.size_px).model_dump_json() for box in draft.boxes
    ), draft.checked


@pytest.mark.parametrize(("fruit_px", "count", "least", "most"), [(7, 900, 13, 18), (300, 8, 50, 60)])
def test_tiles_cover_a_photograph_once_at_a_zoom_that_suits_its_fruit(fruit_px, count, least, most):
    draft = scattered(np.random.default_rng(0), (5472, 3648), fruit_px, count)
    windows = tile_windows(draft, fruit_size_px(draft))
    assert covers([to_region(window, draft.size_px) for window in windows], WHOLE_PICTURE)
    assert sum((x2 - x1) * (y2 - y1) for x1, y1, x2, y2 in windows) == 5472 * 3648
    on_a_laptop_px = [fruit_px * min(1030 / (x2 - x1), 750 / (y2 - y1)) for x1, y1, x2, y2 in windows]
    assert least < min(on_a_laptop_px) <= max(on_a_laptop_px) < most
    doubts = [tile.doubt for tile in unchecked_tiles(draft, windows)]
    assert doubts == sorted(doubts, reverse=True)


@pytest.mark.parametrize("seed", range(10))
def test_any_edits_can_be_repeated_harmlessly_and_undone(seed):
    rng = np.random.default_rng(seed)
    draft, history = scattered(rng, (1001, 703), 10, 30), []
    windows = tile_windows(draft, 10)
    for step in range(15):
        box = PageBox.from_draft(draft.boxes[rng.integers(len(draft.boxes))], draft.size_px)
        new = PageBox(corners_px=(50 * step, 1, 50 * step + 3, 4), status="accepted", name="walnut")
        afters = (box.model_copy(update={"status": "rejected"}), new, None)
        changes = [*(BoxChange(before=box, after=after) for after in afters), BoxChange(after=new)]
        edit = [*(Edit(changes=(change,)) for change in changes), Edit(checked=True)][rng.integers(5)]
        window, before = windows[rng.integers(len(windows))], as_shown(draft)
        draft, undo = apply_edit(draft, window, edit)
        history.append((window, undo, before))
        assert as_shown(apply_edit(draft, window, edit)[0]) == as_shown(draft)
        settled = centres_in(draft.corners(), draft.checked).nonzero()[0]
        assert all(draft.boxes[row].status != "proposed" for row in settled)
    for window, undo, before in reversed(history):
        draft, _ = apply_edit(draft, window, undo)
        assert as_shown(draft) == before
