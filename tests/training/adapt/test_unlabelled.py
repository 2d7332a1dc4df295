"""`walnut adapt` on pictures with no labels, with a stand-in teacher that finds red squares."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest

from walnut_edge import Detections, Detector
from walnut_edge.cli import main
from walnut_edge.detect.detector import RuntimeDetector
from walnut_edge.labels.draft import Draft, DraftBox
from walnut_edge.labels.draft_file import read_draft, write_draft
from walnut_edge.labels.prelabels import yolo_lines
from walnut_training.adapt import labelling, votes
from walnut_training.adapt import run as adapt_run
from walnut_training.nets.weights import save_weights

WIDTH_PX, HEIGHT_PX, FRUIT_PX, FRUIT, PICTURES = 192, 96, 20, 4, 8


class RedFinder(RuntimeDetector):
    """Finds each red patch of a size that the teacher could see. With `score` 0 it finds nothing."""

    def __init__(self, info, score):
        self.info, self.score, self.passes = info.model_copy(update={"input_px": 192}), score, 0

    def detect_once(self, bgr, long_px, threshold):
        self.passes += 1
        red = (bgr[..., 2] > 150) & (bgr[..., 1] < 100) & (self.score >= max(threshold, 0.01))
        x, y, width, height, _ = cv2.connectedComponentsWithStats(red.astype(np.uint8))[2][1:].T
        boxes = np.column_stack([x, y, x + width, y + height]).astype(np.float32)
        return Detections(boxes, np.full(len(boxes), self.score, np.float32), np.zeros(len(boxes), np.intp))


def picture(seed, fruit=FRUIT):
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(0, 100, (12, 24, 3), np.uint8), (WIDTH_PX, HEIGHT_PX))
    corners = [(48 * n + rng.integers(4, 24), rng.integers(4, 72)) for n in range(fruit)]
    for x, y in corners:
        image[y : y + FRUIT_PX, x : x + FRUIT_PX] = (0, 0, 255)
    boxes = np.reshape([(x, y, x + FRUIT_PX, y + FRUIT_PX) for x, y in corners], (-1, 4))
    return image, boxes / ((WIDTH_PX, HEIGHT_PX) * 2)


def orchard(folder, pictures=PICTURES, fruit=FRUIT):
    folder.mkdir(exist_ok=True)
    for seed in range(pictures):
        cv2.imwrite(str(folder / f"tree{seed}.png"), picture(seed, fruit)[0])
    return folder


@pytest.fixture
def teacher(monkeypatch, toy_model):
    """The small models are blind to these pictures, so the teacher has to size and label them alone."""
    info = Detector(toy_model).info.model_copy(update={"fruit_px": (10, 180)})
    finder = RedFinder(info, 0.9)
    monkeypatch.setattr(labelling, "open_teacher", lambda *_: finder)
    monkeypatch.setattr(labelling, "Detector", lambda *_, **__: RedFinder(info, 0))
    monkeypatch.setattr(votes, "VIEWS", votes.VIEWS[:1])
    return finder


@pytest.fixture
def adapt(teacher, untrained, tmp_path):
    start = untrained(width_8=16, width_16=16, width_32=16)
    save_weights(start, tmp_path / "start.safetensors")

    def run(data, *options, out=tmp_path / "run"):
        arguments = ["--data", data, "--out", out, "--model", tmp_path / "start.safetensors", "--steps", 3]
        return main(["adapt", *map(str, arguments), "--precision", "fp32", *options])

    return run


class Stopped(Exception):
    pass


@pytest.fixture
def data_of(adapt, monkeypatch):
    """Runs the command up to the training, and returns what it would train and judge on."""

    def stop(start, data, *_):
        raise Stopped(data)

    def run(*arguments, **options):
        with monkeypatch.context() as patch, pytest.raises(Stopped) as stopped:
            patch.setattr(adapt_run, "fine_tune", stop)
            adapt(*arguments, **options)
        return stopped.value.args[0]

    return run


def check_left_half(tile):
    draft = read_draft(tile)
    boxes = [replace(box, status="accepted") if box.corners[2] <= 0.5 else box for box in draft.boxes]
    write_draft(tile, replace(draft, boxes=tuple(boxes), checked=((0, 0, 0.5, 1),)))


def test_from_no_labels_to_a_model_and_again_after_a_review(adapt, teacher, tmp_path, capsys):
    data, run = orchard(tmp_path / "my orchard"), tmp_path / "my orchard" / "run"
    model = run / "adapted/adapted.onnx"
    assert adapt(data, out=run) == 0
    printed = capsys.readouterr().out
    assert f"The teacher found {FRUIT * PICTURES} fruit" in printed
    assert f"sudo walnut model '{model}'" in printed and f"walnut review '{run / 'labels'}'" in printed
    assert "Agreement with the teacher" in printed and "F1" not in printed and "mAP" not in printed
    assert Detector(model).info.accuracy is None
    assert "model-labelled" in Detector(model).info.training_data
    assert main(["eval", "--data", str(run / "labels"), "--split", "all"]) == 1
    assert "a model's own" in capsys.readouterr().err

    first, passes = model.read_bytes(), teacher.passes
    assert adapt(data, out=run) == 0
    assert model.read_bytes() == first and "parameters" not in capsys.readouterr().out

    for tile in (run / "labels").glob("*.jpg"):
        check_left_half(tile)
    assert adapt(data, out=run) == 0
    assert "| F1 " in capsys.readouterr().out and teacher.passes == passes
    assert (run / "adapted-1/adapted.onnx").read_bytes() == first != model.read_bytes()
    assert Detector(model).info.accuracy


def test_eval_scores_only_the_checked_regions(tmp_path, squares, toy_model, capsys):
    """The model finds all four squares. One of the two in the checked half was rejected."""
    boxes = np.array([(x, 100, x + 32, 132) for x in (36, 164, 420, 548)])
    cv2.imwrite(str(tmp_path / "a.png"), squares(640, 480, boxes))
    statuses = "accepted", "rejected", "proposed", "accepted"
    drafted = [
        DraftBox(tuple(box / (640, 480, 640, 480)), 0.9, s) for box, s in zip(boxes, statuses, strict=True)
    ]
    write_draft(
        tmp_path / "a.png", Draft((640, 480), tuple(drafted), "teacher", 0.3, checked=((0, 0, 0.5, 1),))
    )
    assert main(["eval", "--data", str(tmp_path), "--split", "all", "--model", str(toy_model), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["precision"], result["recall"], result["wrong"]) == (50, 100, 1)


def test_no_model_is_made_from_pictures_with_no_fruit(adapt, tmp_path, capsys):
    assert adapt(orchard(tmp_path / "field", fruit=0)) == 1
    assert "show no fruit" in capsys.readouterr().err
    assert not (tmp_path / "run/adapted").exists()


def test_copies_of_one_picture_are_too_few(adapt, tmp_path, capsys):
    data = orchard(tmp_path / "orchard", pictures=1)
    for number in range(6):
        shutil.copy(data / "tree0.png", data / f"copy{number}.png")
    assert adapt(data) == 1
    assert "too few different pictures" in capsys.readouterr().err


def test_a_missing_backbone_is_reported_before_any_work(tmp_path, capsys):
    data, out = orchard(tmp_path / "orchard"), tmp_path / "run"
    (empty := tmp_path / "backbone").mkdir()
    assert main(["adapt", "--data", str(data), "--out", str(out), "--backbone", str(empty)]) == 1
    assert "hf download" in capsys.readouterr().err and not (out / "labels").exists()


def test_labelling_resumes_at_the_tile_where_it_stopped(adapt, data_of, tmp_path, monkeypatch):
    data, vote, voted = orchard(tmp_path / "orchard"), votes.Voters.vote, []

    def counted(*arguments):
        voted.append(vote(*arguments))
        if len(voted) == 5:
            raise KeyboardInterrupt
        return voted[-1]

    monkeypatch.setattr(votes.Voters, "vote", counted)
    monkeypatch.setattr(labelling, "share_cores", lambda _: (1, 1))
    assert adapt(data) == 130
    resumed = data_of(data)
    assert len(voted) == PICTURES + 1
    assert len(resumed.teacher_train + resumed.teacher_val) == PICTURES


def test_other_pictures_need_another_run(adapt, data_of, tmp_path, capsys):
    data_of(data := orchard(tmp_path / "orchard"))
    assert adapt(orchard(data, PICTURES + 1)) == 1
    assert "other pictures" in capsys.readouterr().err


def test_a_mix_keeps_each_kind_of_label_apart(data_of, tmp_path, caplog):
    data = orchard(tmp_path / "orchard", PICTURES + 5)
    for seed in range(5):
        (data / f"tree{seed}.txt").write_bytes(yolo_lines(picture(seed)[1], [0] * FRUIT))
    (data / "broken.jpg").write_bytes(b"not a picture")
    mixed = data_of(data)
    assert (len(mixed.checked_train), len(mixed.checked_val)) == (4, 1)
    assert len(mixed.teacher_train + mixed.teacher_val) == PICTURES
    assert mixed.checked_share > 0.5 and "broken.jpg" in caplog.text
    assert not data_of(data, "--labelled-only", out=tmp_path / "other").teacher_train


def test_a_persons_work_on_the_pictures_outlives_the_teachers_labels(data_of, tmp_path):
    data, boxes = orchard(tmp_path / "orchard"), picture(0)[1]
    drafted = DraftBox(tuple(boxes[0])), DraftBox((0.9, 0.0, 1.0, 0.1), 0.8, "proposed")
    write_draft(
        data / "tree0.png", Draft((WIDTH_PX, HEIGHT_PX), drafted, "gdad", 0.3, checked=((0, 0, 0.5, 1),))
    )
    data_of(data)
    draft = read_draft(tmp_path / "run/labels/tree0_x0_y0.jpg")
    by_place = sorted((box for box in draft.boxes if box.score > 0.5), key=lambda box: box.corners)
    assert [box.status for box in by_place] == ["accepted", "rejected", "proposed", "proposed"]
    assert draft.checked == ((0, 0, 0.5, 1),)


def test_the_teachers_labels_are_data_for_another_run(data_of, teacher, tmp_path):
    first, passes = data_of(orchard(tmp_path / "orchard")), teacher.passes
    second = data_of(tmp_path / "run/labels", out=tmp_path / "second")
    assert [each.path for each in second.teacher_val] == [each.path for each in first.teacher_val]
    assert teacher.passes == passes


@pytest.mark.parametrize("key_frame_every", [4, 250])
def test_a_video_is_sampled_from_end_to_end(data_of, tmp_path, key_frame_every):
    av = pytest.importorskip("av")
    (data := tmp_path / "videos").mkdir()
    with av.open(str(data / "walk.mp4"), "w") as container:
        options = {"g": str(key_frame_every), "sc_threshold": "0", "crf": "12"}
        stream = container.add_stream("libx264", 30, options, width=WIDTH_PX, height=HEIGHT_PX)
        for number in range(80):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture(number)[0], "bgr24")))
        container.mux(stream.encode())
    (data / "cut.mp4").write_bytes(b"not a video")
    result = data_of(data)
    tiles = sorted(each.path for each in result.teacher_train + result.teacher_val)
    numbers = [int(tile.stem.split("_")[1]) for tile in tiles]
    assert len(numbers) == 10 and min(numbers) < 8 and max(numbers) > 72
    for tile, number in zip(tiles, numbers, strict=True):
        draft = read_draft(tile)
        found = sorted(box.corners for box in draft.boxes if box.score > 0.5)
        assert np.abs(found - picture(number)[1]).max() < 0.03
    train, val = (
        {e.path.stem.split("_")[0] for e in side} for side in (result.teacher_train, result.teacher_val)
    )
    assert not train & val


def test_a_collected_frame_is_labelled_anew(data_of, tmp_path):
    """The daemon's drafts hold the boxes of the very model that is to be improved."""
    data = orchard(tmp_path / "collected")
    for frame in data.glob("*.png"):
        wrong = DraftBox((0.0, 0.0, 0.02, 0.04), 0.9, "proposed")
        write_draft(frame, Draft((WIDTH_PX, HEIGHT_PX), (wrong,), "gdad", 0.3))
    result = data_of(data)
    assert not result.checked_train
    assert {len(example.boxes) for example in result.teacher_train + result.teacher_val} == {FRUIT}
