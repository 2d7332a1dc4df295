import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from walnut_edge import Detector
from walnut_edge.detect import decode
from walnut_edge.detect.results import encode, result
from walnut_edge.errors import WalnutError

SQUARE = (100, 60, 132, 92)


@pytest.fixture(scope="module")
def detector(toy_model):
    return Detector(toy_model, threads=1)


@pytest.mark.parametrize(
    ("width", "height"), [(1280, 720), (720, 1280), (640, 640), (320, 100), (3840, 2160)]
)
def test_a_target_in_each_corner_maps_back_to_its_place(detector, squares, width, height):
    scale = max(width, height) / 640
    near, side = round(4 * scale), round(32 * scale)
    boxes = [
        (x, y, x + side, y + side) for x in (near, width - near - side) for y in (near, height - near - side)
    ]
    found = detector.detect(squares(width, height, boxes))
    np.testing.assert_allclose(sorted(found.boxes.round(2).tolist()), boxes, atol=0.01)
    assert found.scores.min() > 0.99
    assert not found.truncated


def test_boxes_are_clipped_and_none_lie_in_the_padding(detector, squares):
    found = detector.detect(squares(640, 100), threshold=0)
    assert (found.boxes >= 0).all()
    assert (found.boxes <= [640, 100, 640, 100]).all()
    assert (found.boxes[:, 2:] > found.boxes[:, :2]).all()


@pytest.mark.parametrize(("width", "height"), [(1, 1), (5000, 1), (1, 5000), (640, 360)])
def test_an_empty_scene_gives_empty_arrays(detector, squares, width, height):
    found = detector.detect(squares(width, height))
    assert (found.boxes.shape, found.scores.shape, found.class_ids.shape) == ((0, 4), (0,), (0,))


def test_red_is_the_last_channel(detector, squares):
    assert len(detector.detect(squares(640, 360, [SQUARE], bgr=(0, 0, 255)))) == 1
    assert len(detector.detect(squares(640, 360, [SQUARE], bgr=(255, 255, 0)))) == 0


@pytest.mark.parametrize("height", [360, 384])
@pytest.mark.parametrize(
    "convert",
    [
        lambda bgr: bgr[..., 0],
        lambda bgr: bgr[..., :1],
        lambda bgr: np.dstack([bgr, bgr[..., 0] // 2]),
        lambda bgr: bgr.astype(np.uint16) * 257,
        lambda bgr: (bgr.astype(np.uint16) << 8).astype(">u2"),
        lambda bgr: bgr[..., ::-1],
        np.asfortranarray,
        lambda bgr: np.frombuffer(bgr.tobytes(), np.uint8).reshape(bgr.shape),
    ],
    ids=["grey", "one channel", "alpha", "16-bit", "big-endian", "strided", "fortran", "read-only"],
)
def test_other_layouts_give_the_plain_result(detector, squares, convert, height):
    plain = squares(640, height, [SQUARE], bgr=(230, 230, 230))
    found = detector.detect(convert(plain))
    assert found.boxes.tolist() == [list(SQUARE)]
    assert found.scores == detector.detect(plain).scores


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (None, "NoneType"),
        ("nut.jpg", "str"),
        (np.zeros((8, 8, 3), np.float32), "float32"),
        (np.zeros((8, 8, 3), np.int16), "int16"),
        (np.zeros((3, 8, 8), np.uint8), r"\(3, 8, 8\)"),
        (np.zeros((1, 8, 8, 3), np.uint8), r"\(1, 8, 8, 3\)"),
        (np.zeros((0, 8, 3), np.uint8), r"\(0, 8, 3\)"),
        (np.zeros(8, np.uint8), r"\(8,\)"),
    ],
)
def test_a_bad_array_is_refused(detector, image, cause):
    with pytest.raises(WalnutError, match=cause):
        detector.detect(image)


@pytest.mark.parametrize("threshold", [-0.1, 25, float("nan"), "0.5", True])
def test_a_bad_threshold_is_refused(detector, squares, threshold):
    with pytest.raises(WalnutError, match="threshold must be"):
        detector.detect(squares(64, 64), threshold)


def test_the_threshold_is_on_the_score(detector, squares):
    image = squares(640, 360, [SQUARE], bgr=(0, 0, 190))
    (score,) = detector.detect(image).scores
    assert score == pytest.approx(1 / (1 + np.exp(14 - 20 * 190 / 255)), abs=1e-4)
    assert [len(detector.detect(image, t)) for t in (score - 0.001, score + 0.001, 1)] == [1, 0, 0]


def test_gravel_keeps_every_box_or_says_that_it_did_not(detector, monkeypatch):
    gravel = np.random.default_rng(0).integers(100, 256, (640, 640, 3), np.uint8)
    whole = detector.detect(gravel, threshold=0.001)
    assert len(whole) > 300
    assert not whole.truncated

    monkeypatch.setattr(decode, "MAX_CANDIDATES", 500)
    part = detector.detect(gravel, threshold=0.001)
    assert part.truncated
    assert 0 < len(part) < len(whole)
    np.testing.assert_array_equal(part.boxes, whole.boxes[: len(part)])


def test_threads_do_not_see_each_others_images(detector, squares):
    boxes = [(4 + 8 * i, 60, 36 + 8 * i, 92) for i in range(24)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda box: detector.detect(squares(640, 120, [box])), boxes))
    assert [tuple(*each.boxes.tolist()) for each in found] == boxes


def test_the_json_form(detector, squares):
    image = squares(640, 360, [SQUARE])
    assert json.loads(encode(result(detector.detect(image), image.shape, detector.info.classes))) == {
        "image": {"width": 640, "height": 360},
        "detections": [
            {"label": "walnut", "score": 0.9975, "box": {"x1": 100, "y1": 60, "x2": 132, "y2": 92}}
        ],
        "truncated": False,
    }
