"""What `walnut detect --labels` writes is what the readers, and so the tools, expect."""

import json

import cv2
import numpy as np
import pytest

from walnut_edge.cli import main
from walnut_edge.errors import WalnutError
from walnut_training.data.dataset import DataSource, read_split

A = (100, 100, 132, 132)


@pytest.fixture
def detect(tmp_path, squares, toy_model):
    for name, painted in {"row 1/a&b.png": [A], "row 2/a&b.png": []}.items():
        (tmp_path / name).parent.mkdir()
        cv2.imwrite(str(tmp_path / name), squares(640, 480, painted, lit=True))
    return lambda kind: main(
        ["detect", str(tmp_path), "--model", str(toy_model), "--labels", str(tmp_path), "--format", kind]
    )


def mark_all_checked(folder):
    for record in folder.rglob("prelabels-unchecked.jsonl"):
        record.unlink()


def box_counts(folder):
    examples = read_split(DataSource(folder), "all").examples
    return {each.path.relative_to(folder).as_posix(): len(each.boxes) for each in examples}


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco"])
def test_labels_read_back_and_are_never_replaced(detect, tmp_path, capsys, kind):
    assert detect(kind) == 0
    mark_all_checked(tmp_path)
    full, empty = read_split(DataSource(tmp_path), "all").examples
    np.testing.assert_allclose(full.boxes * (640, 480, 640, 480), [A], atol=1)
    assert not len(empty.boxes)
    corrected = {
        path: path.read_text() + "\n"
        for path in tmp_path.rglob("*.*")
        if path.suffix in (".txt", ".xml", ".json")
    }
    for path, text in corrected.items():
        path.write_text(text)
    (tmp_path / "row 1/new.png").write_bytes(full.path.read_bytes())
    assert detect(kind) == (kind == "coco")
    assert ("may hold corrections" if kind == "coco" else "2 pictures already had") in capsys.readouterr().err
    assert all(path.read_text() == text for path, text in corrected.items())
    mark_all_checked(tmp_path)
    assert len(read_split(DataSource(tmp_path), "all").examples) == 2 + (kind != "coco")


@pytest.mark.parametrize("kind", ["yolo", "voc", "coco"])
def test_labels_that_nobody_checked_are_not_scored_against(detect, tmp_path, toy_model, capsys, kind):
    assert detect(kind) == 0
    for path in (*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.xml"), *tmp_path.rglob("*.json")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))  # Saving them again corrects nothing.
    assert main(["eval", "--data", str(tmp_path), "--split", "all", "--model", str(toy_model)]) == 1
    assert "all the labels are a model's own" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("old", "new"), [("<xmin>100<", "<xmin>99<"), ("<annotation>", '<annotation verified="yes">')]
)
def test_a_corrected_or_verified_picture_is_used_and_its_namesake_is_not(detect, tmp_path, caplog, old, new):
    assert detect("voc") == 0
    label = tmp_path / "row 1/a&b.xml"
    label.write_text(label.read_text().replace(old, new))
    assert box_counts(tmp_path) == {"row 1/a&b.png": 1}
    assert "row 2/a&b.png: left out, as its labels are a model's own" in caplog.text


def test_deleting_a_pictures_line_marks_it_as_checked(detect, tmp_path):
    assert detect("coco") == 0
    record = tmp_path / "annotations/prelabels-unchecked.jsonl"
    record.write_text("".join(line for line in record.read_text().splitlines() if "row 1" not in line))
    assert box_counts(tmp_path) == {"row 1/a&b.png": 1}
    record.write_text("row 2")
    with pytest.raises(WalnutError, match=r"unchecked.jsonl:1: this line is damaged"):
        box_counts(tmp_path)


def test_a_blind_picture_in_the_standard_layout_is_left_out_until_someone_labels_it(
    tmp_path, squares, toy_model
):
    (images := tmp_path / "images/train").mkdir(parents=True)
    cv2.imwrite(str(images / "good.png"), squares(640, 480, [A], lit=True))
    cv2.imwrite(str(images / "dark.png"), squares(640, 480))
    labels = ["--labels", str(tmp_path / "labels"), "--format", "yolo"]
    assert main(["detect", str(images.parent), "--model", str(toy_model), *labels]) == 0
    mark_all_checked(tmp_path)
    cv2.imwrite(str(images / "leaves.png"), squares(640, 480, lit=True))
    assert box_counts(tmp_path) == {"images/train/good.png": 1, "images/train/leaves.png": 0}
    (tmp_path / "labels/train/dark.txt").write_text("0 0.5 0.5 0.1 0.1")
    assert box_counts(tmp_path)["images/train/dark.png"] == 1


def test_labels_stay_where_they_are_when_a_folder_is_added(detect, tmp_path):
    (tmp_path / "row 2").rename(tmp_path / ".later")
    assert detect("voc") == 0
    (tmp_path / ".later").rename(tmp_path / "row 2")
    assert detect("voc") == 0
    assert sorted(tmp_path.rglob("*.xml")) == [tmp_path / "row 1/a&b.xml", tmp_path / "row 2/a&b.xml"]


def test_a_blind_picture_is_not_labelled_as_empty(detect, tmp_path, squares):
    cv2.imwrite(str(tmp_path / "dark.png"), squares(640, 480))
    assert detect("voc") == 0
    assert not (tmp_path / "dark.xml").exists()


def test_label_studio_gets_predictions_in_percent(detect, tmp_path):
    assert detect("label-studio") == 0
    full, empty = json.loads((tmp_path / "tasks.json").read_text())
    assert full["data"]["image"] == "/data/local-files/?d=row%201/a%26b.png"
    [region] = full["predictions"][0]["result"]
    assert (region["value"]["x"], region["value"]["width"]) == pytest.approx((100 / 6.4, 5), abs=0.2)
    assert empty["predictions"][0]["result"] == []


def test_two_pictures_cannot_share_a_label_file(detect, tmp_path, capsys):
    (tmp_path / "row 1/a&b.jpg").write_bytes((tmp_path / "row 1/a&b.png").read_bytes())
    assert detect("yolo") == 1
    assert "rename one" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.txt"))


def test_someone_elses_class_list_is_kept(detect, tmp_path):
    (tmp_path / "row 1/classes.txt").write_text("dog\nwalnut\n")
    assert detect("yolo") == 1
    assert (tmp_path / "row 1/classes.txt").read_text() == "dog\nwalnut\n"
