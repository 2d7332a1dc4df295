"""`walnut eval` scores the very boxes that `detect`, `count` and `POST /v1/detect` give."""

import csv
import json

import cv2
import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.bench.daemon import start_daemon
from walnut_edge.cli import main
from walnut_edge.labels.prelabels import yolo_lines
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.scoring.evaluate import evaluate

SIZES = [(641, 480), (900, 1000), (1280, 720), (1281, 700), (2100, 1400)]


@pytest.fixture(scope="module")
def orchard(tmp_path_factory, squares):
    """Squares of three sizes, some across the seams between tiles, and some too dim to pass the threshold."""
    root, rng = tmp_path_factory.mktemp("orchard"), np.random.default_rng(0)
    for number, (width, height) in enumerate(SIZES):
        corners = np.array(
            [(x, y) for x in range(20, width - 150, 200) for y in range(20, height - 150, 200)]
        )
        boxes = np.hstack([corners, corners + rng.choice([32, 32, 64, 128], (len(corners), 1))])
        image = squares(width, height, lit=True)
        for x1, y1, x2, y2 in boxes:
            image[y1:y2, x1:x2, 2] = rng.choice([255, 255, 200, 175])
        cv2.imwrite(str(root / f"{number}.png"), image)
        (root / f"{number}.txt").write_bytes(yolo_lines(boxes / ((width, height) * 2), [0] * len(boxes)))
    return root


@pytest.fixture(scope="module")
def scored(orchard, toy_model):
    """For each picture, the corners and score of every box that `eval` keeps at the model's threshold."""
    found = evaluate(Detector(toy_model), read_split(DataSource(orchard), "all")).found
    rows, kept = np.column_stack([found.corners, found.scores]), found.scores >= 0.5
    boxes = [rows[kept & (found.images == number)] for number in range(len(SIZES))]
    assert all(map(len, boxes)) and not kept.all()
    return boxes


def assert_same_boxes(replies, scored):
    for reply, expected in zip(replies, scored, strict=True):
        rows = [[*found["box"].values(), found["score"]] for found in json.loads(reply)["detections"]]
        np.testing.assert_allclose(rows, expected, atol=0.006)


def test_detect(orchard, toy_model, scored, capsys):
    assert main(["detect", str(orchard), "--model", str(toy_model), "--json"]) == 0
    assert_same_boxes(capsys.readouterr().out.splitlines(), scored)


def test_an_upload(orchard, toy_model, scored):
    with start_daemon("demo", str(toy_model), threads=1, fps=1) as daemon:
        replies = [daemon.ask("/v1/detect", path.read_bytes()) for path in sorted(orchard.glob("*.png"))]
    assert_same_boxes(replies, scored)


def test_count_and_what_eval_prints(orchard, toy_model, scored, tmp_path, capsys):
    assert main(["eval", "--data", str(orchard), "--split", "all", "--model", str(toy_model), "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert main(["count", str(orchard), "--model", str(toy_model), "--out", str(tmp_path)]) == 0
    rows = csv.DictReader((tmp_path / "counts.csv").read_text(encoding="utf-8-sig").splitlines())
    counts = [int(row["count"]) for row in rows]
    assert counts == list(map(len, scored))
    fruit = sum(len(path.read_text().splitlines()) for path in orchard.glob("*.txt"))
    assert sum(counts) == fruit - printed["missed"] + printed["wrong"]
