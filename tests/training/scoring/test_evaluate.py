import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from walnut_edge.cli import main
from walnut_edge.labels.prelabels import yolo_lines
from walnut_training.scoring import evaluate

A, B, C = ((x, 100, x + 32, 132) for x in (100, 204, 308))


@pytest.fixture
def score(tmp_path, squares, toy_model, capsys):
    """`walnut eval` on images given as (squares painted, squares labelled)."""

    def run(images, *options, class_id=0):
        for kind in ("images", "labels"):
            (tmp_path / kind / "val").mkdir(parents=True, exist_ok=True)
        for name, (painted, labelled) in images.items():
            cv2.imwrite(str(tmp_path / f"images/val/{name}.png"), squares(640, 480, painted))
            fractions = np.reshape(labelled, (-1, 4)) / (640, 480, 640, 480)
            (tmp_path / f"labels/val/{name}.txt").write_bytes(
                yolo_lines(fractions, [class_id] * len(fractions))
            )
        assert main(["eval", "--data", str(tmp_path), "--model", str(toy_model), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_misses_and_false_alarms(score):
    fainter = (310, 100, 342, 132)  # off the toy model's grid, so it ranks after the right boxes
    images = {"right": ([A, B], [A, B]), "unseen": ([], [A, C]), "wrong": ([fainter], [])}
    result = score(images)
    assert (result["precision"], result["recall"], result["f1"]) == (66.67, 50, 57.14)
    assert (result["count_error"], result["count_bias"]) == (75, -25)
    assert result["map50"] == 50.5  # 51 of COCO's 101 recall points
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


def groups(result):
    return {group["name"]: (group["fruit"], group["missed"], group["wrong"]) for group in result["groups"]}


def test_errors_are_broken_down_by_size_and_by_the_users_tags(score, tmp_path):
    (tmp_path / "tags.csv").write_text(
        "picture;Light;occluded\nright.png;Front;\nunseen;back;yes\nwrong;back;no\n"
    )
    result = score({"right": ([A, B], [A, B]), "unseen": ([], [A, (300, 300, 310, 310)]), "wrong": ([C], [])})
    assert (result["missed"], result["wrong"]) == (2, 1)
    assert groups(result) == {
        "0 to 12 px": (1, 1, 0),
        "24 to 48 px": (3, 1, 1),
        "light=back": (2, 2, 1),
        "light=front": (2, 0, 0),
        "occluded": (2, 2, 0),
    }


def test_accents_are_matched_and_printed_in_an_ascii_locale(score, tmp_path, toy_model):
    (tmp_path / "tags.csv").write_bytes("picture,lumière\nallée.png,été\n".encode())
    score({"allée": ([A], [A, B])})
    command = [sys.executable, "-m", "walnut_edge", "eval", "--data", tmp_path, "--model", toy_model]
    ascii_locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run([*command, "--out", tmp_path], capture_output=True, env=ascii_locale, check=True)
    assert "lumière=été" in done.stdout.decode()


def test_merged_classes_still_show_their_misses(score, tmp_path, toy_model, capsys):
    (tmp_path / "data.yaml").write_text("names: [A1, B2]")
    score({"front": ([A], [A])}, "--merge-classes")
    result = score({"back": ([A], [A, B])}, "--merge-classes", class_id=1)
    assert groups(result).items() >= {"label=A1": (1, 0, None), "label=B2": (2, 1, None)}.items()
    assert main(["eval", "--data", str(tmp_path), "--model", str(toy_model)]) == 1
    assert "--merge-classes" in capsys.readouterr().err


def test_a_part_of_a_split_is_named_as_a_part(score, tmp_path):
    result = score({"east": ([A], [A]), "west": ([], [A])}, "--match", "e*", "--out", str(tmp_path / "out"))
    assert result["data"].endswith("/val (e*, 1 of its 2 pictures)")
    assert f"<h1>toy on {result['data']}</h1>" in (tmp_path / "out/eval.html").read_text()


def test_matching_in_chunks_changes_nothing(score, monkeypatch):
    rng = np.random.default_rng(0)
    painted = np.array([(x, y, x + 32, y + 32) for x in range(12, 580, 48) for y in range(12, 420, 48)])
    labelled = rng.permutation(
        np.vstack([painted + np.tile(rng.integers(-9, 9, (len(painted), 2)), 2) for _ in "ab"])
    )
    results = []
    for chunk in (10**6, 4):
        monkeypatch.setattr(evaluate, "CHUNK", chunk)
        results.append(score({"crowd": (painted.tolist(), labelled)}))
    assert 20 < results[0]["recall"] < 50
    assert results[0] == results[1]
