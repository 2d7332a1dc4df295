import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

from walnut_edge.cli import main
from walnut_training.data.labels import write_labels

A, B, C = ((x, 100, x + 32, 132) for x in (100, 204, 308))


@pytest.fixture
def score(tmp_path, squares, toy_model, capsys):
    """`walnut eval` on images given as (squares painted, squares labelled)."""

    def run(images, *options):
        for kind in ("images", "labels"):
            (tmp_path / kind / "val").mkdir(parents=True, exist_ok=True)
        for name, (painted, labelled) in images.items():
            cv2.imwrite(str(tmp_path / f"images/val/{name}.png"), squares(640, 480, painted))
            write_labels(
                tmp_path / f"labels/val/{name}.txt", np.reshape(labelled, (-1, 4)) / (640, 480, 640, 480)
            )
        assert main(["eval", "--data", str(tmp_path), "--model", str(toy_model), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_misses_and_false_alarms(score):
    images = {"right": ([A, B], [A, B]), "unseen": ([], [A, C]), "wrong": ([C], [])}
    result = score(images)
    assert (result["precision"], result["recall"], result["f1"]) == (66.67, 50, 57.14)
    assert (result["count_error"], result["count_bias"]) == (75, -25)
    assert result["map50"] == pytest.approx(50, abs=1)
    assert score(images, "--match", "ri*")["map50_95"] == 100


def test_finding_nothing_scores_zero(score):
    result = score({"unseen": ([], [A])})
    assert (result["f1"], result["map50"]) == (0, 0)


def test_more_than_cocos_hundred_boxes_count(score):
    many = [(x, y, x + 32, y + 32) for x in range(4, 600, 48) for y in range(4, 440, 48)]
    assert len(many) > 100
    assert score({"full": (many, many)})["recall"] == 100


def test_eval_needs_no_torch(discs, toy_model):
    program = "import sys; sys.modules['torch'] = None; from walnut_edge.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "eval", "--data", discs, "--model", toy_model]
    assert "mAP50" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
