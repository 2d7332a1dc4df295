from dataclasses import replace

import cv2
import numpy as np
import pytest

from walnut_edge.errors import WalnutError
from walnut_edge.labels.draft import WHOLE_PICTURE, Draft, DraftBox, boxes_digest, covers
from walnut_edge.labels.draft_file import read_draft, write_draft
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.read import read_folder, read_labels

SURE = DraftBox((0.1, 0.1, 0.2, 0.3), 0.9, "proposed")
FAINT = DraftBox((0.5, 0.5, 0.6, 0.7), 0.2, "proposed")
DRAWN = DraftBox((0.7, 0.1, 0.8, 0.3), name="a <b> & c", tags=("light=back",))
DRAFT = Draft((200, 100), (SURE, FAINT, DRAWN), "teacher", 0.4, checked=((0.5, 0.0, 1.0, 0.5),))
CHECKED = Draft((200, 100), (DRAWN, replace(FAINT, status="rejected")), checked=(WHOLE_PICTURE,))


def picture(folder, name):
    cv2.imwrite(str(folder / name), np.zeros((100, 200, 3), np.uint8))
    return folder / name


def listed(root):
    return DatasetFolder(root, "all", yolo=True)


def test_a_draft_is_read_as_written_and_namesakes_keep_their_own(tmp_path):
    jpeg, png = picture(tmp_path, "a.jpg"), picture(tmp_path, "a.png")
    assert write_draft(jpeg, DRAFT).name == "a.xml"
    assert read_draft(png) is None
    write_draft(png, CHECKED)
    assert (read_draft(jpeg), read_draft(png)) == (DRAFT, CHECKED)


def test_a_voc_reader_sees_only_the_fruit(tmp_path):
    path = write_draft(picture(tmp_path, "a.jpg"), DRAFT)
    path.write_text(
        path.read_text().replace("walnut format", "other format").replace("</walnut>", "</other>")
    )
    (boxes,) = read_labels(listed(tmp_path)).boxes.values()
    assert [box.corners for box in boxes] == [SURE.corners, DRAWN.corners]


def test_a_folder_is_sorted_into_checked_drafts_and_unlabelled(tmp_path):
    a, b, c, d = (picture(tmp_path, f"{name}.jpg") for name in "abcd")
    write_draft(a, DRAFT)
    write_draft(b, CHECKED)
    (tmp_path / "c.txt").write_text("0 .5 .5 .1 .1")
    (tmp_path / "classes.txt").write_text("walnut")
    write_draft(c, replace(DRAFT, boxes=(SURE,), checked=()))  # A person's labels come first.
    found = read_folder(listed(tmp_path))
    assert (set(found.checked.boxes), found.drafts, found.unlabelled) == ({b, c}, {a: DRAFT}, [d])
    assert [box.corners for box in read_labels(listed(tmp_path)).boxes[b]] == [DRAWN.corners]


def test_a_draft_takes_the_name_of_the_folders_lone_class(tmp_path):
    a, _ = picture(tmp_path, "a.jpg"), picture(tmp_path, "b.jpg")
    write_draft(a, replace(DRAFT, boxes=(SURE,)))
    (tmp_path / "b.txt").write_text("0 .5 .5 .1 .1")
    assert read_folder(listed(tmp_path)).drafts[a].boxes[0].name == "0"


def test_a_draft_never_hides_labels_that_were_changed_after_it(tmp_path):
    a = picture(tmp_path, "a.jpg")
    (tmp_path / "a.txt").write_text("0 .5 .5 .1 .1")
    write_draft(a, replace(CHECKED, replaces=boxes_digest(read_labels(listed(tmp_path)).boxes[a])))
    assert read_labels(listed(tmp_path)).boxes[a][0].corners == DRAWN.corners
    (tmp_path / "a.txt").write_text("0 .4 .5 .1 .1")
    with pytest.raises(WalnutError, match="labelled twice"):
        read_labels(listed(tmp_path))


@pytest.mark.parametrize("seed", range(20))
def test_covers_agrees_with_painting_the_regions(seed):
    rng = np.random.default_rng(seed)
    cells = np.sort(rng.integers(0, 4, (12, 2, 2)), axis=1).reshape(-1, 4) + np.array((0, 0, 1, 1))
    painted = np.zeros((4, 4), bool)
    for x1, y1, x2, y2 in cells:
        painted[y1:y2, x1:x2] = True
    regions = (cells / 4).tolist()
    assert covers(regions, WHOLE_PICTURE) == painted.all()
    assert covers(regions, (0.25, 0.0, 0.75, 0.5)) == painted[:2, 1:3].all()
