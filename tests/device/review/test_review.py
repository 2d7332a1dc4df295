import errno
import json
import os

import cv2
import pytest

from walnut_edge import Detector
from walnut_edge.cli import main
from walnut_edge.labels.draft import WHOLE_PICTURE
from walnut_edge.labels.draft_file import read_draft
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.read import read_folder, read_labels
from walnut_edge.review.proposals import Proposer
from walnut_edge.review.schemas import Edit
from walnut_edge.review.session import ReviewSession, TileId

TOKEN = "a-token-for-the-tests"
DRAWN = {"corners_px": [400, 200, 430, 230], "status": "accepted", "name": "walnut"}


def checked_boxes(root):
    labels = read_labels(DatasetFolder(root, "all", yolo=True))
    return {
        picture.name: sorted((box.name, round(box.corners[0] * 640)) for box in boxes)
        for picture, boxes in labels.boxes.items()
    }


def test_doubtful_tiles_come_first_and_only_checked_ones_become_labels(review, drafted, tmp_path):
    drafted("sure.png", (100, 100, 0.99))
    drafted("doubtful.png", (100, 100, 0.55), (200, 100, 0.45), (300, 100, 0.4))
    drafted("empty.png")
    api = review(tmp_path)
    tiles = [api.next_tile() for _ in range(4)]
    assert [tile["picture"] for tile in tiles] == ["doubtful.png", "sure.png", "empty.png", "doubtful.png"]
    api.judge(tiles[0], tiles[0]["boxes"][1], "accepted")
    assert api.edit(tiles[0], checked=True)["progress"]["waiting_tiles"] == 2
    assert checked_boxes(tmp_path) == {"doubtful.png": [("walnut", 100), ("walnut", 200)]}
    assert review(tmp_path).next_tile()["picture"] == "sure.png"


def test_plain_pictures_get_proposals_and_a_broken_one_is_named(review, scene, tmp_path, until):
    name = os.fsdecode(b"<b>\xe9 & \x01.png")
    (tmp_path / name).write_bytes(cv2.imencode(".png", scene((100, 100)))[1].tobytes())
    (tmp_path / "broken.jpg").write_bytes(b"no picture")
    api = review(tmp_path)
    tile = api.next_tile()
    (cause,) = until(lambda: api.get(f"/tiles/{tile['id']}").json()["progress"]["unreadable"])
    assert "broken.jpg" in cause
    api.edit(tile, checked=True)
    assert checked_boxes(tmp_path) == {name: [("walnut", 100)]}


@pytest.mark.parametrize("is_labelled", [False, True])
def test_an_edit_holds_if_it_reaches_a_later_run_that_has_scanned_nothing(
    review, scene, tmp_path, is_labelled
):
    cv2.imwrite(str(tmp_path / "a.png"), scene((100, 100), (300, 100)))
    if is_labelled:
        (tmp_path / "a.txt").write_text(f"0 {116 / 640} {116 / 360} 0.05 {32 / 360}")
    tile = review(tmp_path).next_tile()
    box, tile_id = tile["boxes"][1], TileId(tile["id"][:16], tuple(tile["window_px"]))
    edit = Edit(changes=[{"before": box, "after": box | {"status": "accepted"}}], checked=True)
    ReviewSession(tmp_path).edit(tile_id, edit)
    assert [x for _, x in checked_boxes(tmp_path)["a.png"]] == [100, 300]


def test_a_large_photographs_middle_is_offered_first_and_edits_outlast_the_rest(
    toy_model, squares, tmp_path, until
):
    nuts = [(x, 1004, x + 32, 1036) for x in (100, 1004, 1300)]
    cv2.imwrite(str(tmp_path / "a.png"), squares(2100, 2000, nuts))
    session, drafts = ReviewSession(tmp_path), []
    change = session.change

    def check_the_first_tile(picture, function, *, must_save):
        change(picture, function, must_save=must_save)
        drafts.append(picture.draft)
        if len(drafts) == 1:
            session.edit(session.upcoming(), Edit(checked=True))

    session.change = check_the_first_tile
    proposer = Proposer(session, Detector(toy_model, 1))
    proposer.start()
    until(lambda: not proposer.unscanned_pictures)
    proposer.stop()
    saved = read_draft(tmp_path / "a.png")
    assert (len(drafts[0].boxes), saved.scanned) == (2, (WHOLE_PICTURE,))
    assert [box.status for box in saved.boxes] == ["accepted", "accepted", "proposed"]


@pytest.mark.parametrize("kind", ["voc", "yolo", "coco"])
def test_prelabels_keep_their_scores_and_can_be_checked(review, toy_model, scene, tmp_path, kind):
    for name in ("a.png", "b.png"):
        cv2.imwrite(str(tmp_path / name), scene((100, 100)))
    assert (
        main(
            ["detect", str(tmp_path), "--labels", str(tmp_path), "--format", kind, "--model", str(toy_model)]
        )
        == 0
    )
    api = review(tmp_path)
    tile = api.next_tile()
    assert [(box["status"], 0.5 < box["score"] < 1) for box in tile["boxes"]] == [("proposed", True)]
    api.edit(tile, checked=True)
    assert checked_boxes(tmp_path) == {tile["picture"]: [("walnut", 100)]}
    assert not list(tmp_path.glob("*.review.xml"))


@pytest.mark.parametrize("suffix", [".txt", ".xml"])
def test_peoples_labels_are_kept_and_only_changed_by_a_persons_edit(review, scene, tmp_path, suffix):
    cv2.imwrite(str(tmp_path / "a.png"), scene((100, 100), (300, 100)))
    edges = "<xmin>100</xmin><ymin>100</ymin><xmax>132</xmax><ymax>132</ymax>"
    text = {
        ".txt": f"0 {116 / 640} {116 / 360} 0.05 {32 / 360}",
        ".xml": f"<annotation><object><name>0</name><bndbox>{edges}</bndbox></object></annotation>",
    }[suffix]
    (tmp_path / f"a{suffix}").write_text(text)
    api = review(tmp_path)
    tile = api.next_tile()
    labelled, missed = tile["boxes"]
    assert (labelled["status"], missed["status"]) == ("accepted", "proposed")
    undo = api.edit(tile, checked=True)["undo"]
    assert checked_boxes(tmp_path) == {"a.png": [("0", 100)]}
    api.edit(tile, **undo)
    api.judge(tile, missed, "accepted")
    assert checked_boxes(tmp_path) == {"a.png": [("0", 100), ("0", 300)]}
    assert (tmp_path / f"a{suffix}").read_text() == text
    assert [box["status"] for box in review(tmp_path).next_tile()["boxes"]] == ["accepted"] * 2


def test_two_servers_on_one_tile_lose_none_of_each_others_work(review, drafted, tmp_path):
    picture = drafted("a.png", (100, 100, 0.9), (200, 100, 0.9))
    one, other = review(tmp_path), review(tmp_path)
    tile = one.next_tile()
    one.judge(tile, tile["boxes"][0], "rejected")
    assert other.judge(tile, tile["boxes"][0], "accepted")["conflict"]
    one.edit(tile, changes=[{"after": DRAWN}])
    assert other.edit(tile, changes=[{"after": DRAWN | {"corners_px": [401, 200, 431, 230]}}])["conflict"]
    other.edit(tile, checked=True)
    assert [box.status for box in read_draft(picture).boxes] == ["rejected", "accepted", "accepted"]
    assert one.post("/next").json()["tile"] is None


def test_an_edit_that_cannot_be_saved_says_why_and_changes_nothing(review, drafted, tmp_path, monkeypatch):
    picture = drafted("a.png", (100, 100, 0.9))
    api, before = review(tmp_path), read_draft(picture)
    tile = api.next_tile()
    url = f"/tiles/{tile['id']}/edits"
    for corners in ([5, 5, 5, 9], [600, 5, 700, 9], [1, 2, 3], [float("nan"), 1, 2, 3]):
        body = json.dumps({"changes": [{"after": DRAWN | {"corners_px": corners}}]})
        assert api.post(url, content=body).status_code == 422
    assert api.post(url, content=b" " * (4 * 2**20 + 1)).status_code == 413
    assert api.post(url.replace("-640-", "-641-"), json={"checked": True}).status_code == 404

    def full_disk(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full_disk)
    assert "No space left" in api.post(url, json={"checked": True}).json()["detail"]
    assert not api.get(f"/tiles/{tile['id']}").json()["tile"]["is_checked"]
    assert read_folder(DatasetFolder(tmp_path, "all", yolo=True)).drafts == {picture: before}
    picture.unlink()
    assert api.post("/next").json()["tile"] is None


def test_it_has_the_daemons_access_rules(review, drafted, tmp_path, capsys, monkeypatch):
    drafted("a.png")
    api, guarded = review(tmp_path), review(tmp_path, token=TOKEN)
    for headers in ({"Origin": "http://other.example"}, {"Host": "other.example"}):
        assert api.post("/next", headers=headers).status_code == 403
    assert guarded.post("/next").status_code == 401
    assert "walnut review" in guarded.get("/", headers={"Accept": "text/html"}).text
    assert guarded.post("/next", headers={"Authorization": f"Bearer {TOKEN}"}).status_code == 200
    monkeypatch.delenv("WALNUT_TOKEN", raising=False)
    assert main(["review", str(tmp_path), "--host", "0.0.0.0", "--port", "0"]) == 1
    assert "WALNUT_TOKEN" in capsys.readouterr().err
