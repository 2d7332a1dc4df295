import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge import Detector
from walnut_edge.detect.live import LiveDetector
from walnut_edge.detect.overlap import centres, ious
from walnut_edge.detect.plan import SWEEP_S, SearchPlan
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError
from walnut_edge.synthetic import DemoCanopy, render_scene

FPS = 30
AMPLE = SearchPlan(1 / FPS / SWEEP_S, 10**9, 10**9)
ONE_SECTOR = SearchPlan(1 / FPS / SWEEP_S, 0, 10**6)
SETTLED = 4  # frames
WIDTH, HEIGHT = 960, 576
FOLIAGE = cv2.resize(np.random.default_rng(0).integers(40, 220, (40, 70), np.uint8), (WIDTH + 200, HEIGHT))


class Camera:
    """Shows a detector frames at 30 fps."""

    def __init__(self, detector):
        self.live, self.frames = LiveDetector(detector), 0

    def show(self, image, times=1, plan=AMPLE, threshold=None):
        for _ in range(times):
            self.frames += 1
            result = self.live.detect(image, self.frames / FPS, threshold, plan)
        return result


def toy_frame(*corners, left=0):
    image = np.zeros((HEIGHT, WIDTH + 200, 3), np.uint8)
    image[..., 1] = FOLIAGE
    for x, y in corners:
        image[y : y + 32, x : x + 32] = (0, 0, 255)
    return image[:, left : left + WIDTH]


def corners_of(result):
    return sorted(result.found.boxes[:, :2].round().tolist())


def share_matched(boxes, others):
    return (ious(boxes[:, None], others).max(axis=1, initial=0) > 0.5).mean()


@pytest.fixture(scope="module")
def toy(toy_model):
    return Detector(toy_model, 1)


@pytest.fixture(scope="module")
def shipped():
    return Detector("gdad-fast", 1)


@pytest.fixture(scope="module")
def canopy():
    return DemoCanopy(1400, 760, seed=41).view(0).image


def test_a_nut_on_any_edge_or_corner_of_a_sector_is_served_once_in_every_frame(toy):
    corners = [[4, 4], [300, 172], [308, 364], [620, 60], [628, 372], [924, 540]]
    camera = Camera(toy)
    for _ in range(SETTLED + 10):
        assert corners_of(camera.show(toy_frame(*corners))) == corners


def test_a_nut_that_has_gone_is_never_served_and_one_that_comes_back_is_at_once(toy):
    camera, corners = Camera(toy), [[100, 100], [500, 300], [804, 500]]
    camera.show(toy_frame(*corners), SETTLED)
    for _ in range(2):
        assert corners_of(camera.show(toy_frame(corners[0]))) == corners[:1]
    assert corners_of(camera.show(toy_frame(*corners))) == corners


def test_a_new_nut_is_served_from_the_first_frame_that_looked_for_it_and_within_the_stated_age(toy):
    camera = Camera(toy)
    camera.show(toy_frame(), SETTLED)
    corners = np.array([(x, y) for x in (100, 500, 804) for y in (60, 276, 500)])
    looked = np.zeros(len(corners), bool)
    for _ in range(9):
        result = camera.show(toy_frame(*corners))
        looked |= result.coverage.looked_for(corners + 16.0, np.full(len(corners), 32.0))
        assert corners_of(result) == sorted(corners[looked].tolist())
    assert looked.all()
    assert result.coverage.smallest_nut_px == 32
    assert result.coverage.oldest_ms == pytest.approx(8 * 1000 / FPS)


def test_boxes_follow_a_pan_to_the_pixel(toy):
    camera = Camera(toy)
    camera.show(toy_frame((404, 100), (804, 420)), SETTLED)
    for left in range(8, 100, 8):
        found = corners_of(camera.show(toy_frame((404, 100), (804, 420), left=left)))
        np.testing.assert_allclose(found, [[404 - left, 100], [804 - left, 420]], atol=1)


def test_after_a_cut_a_slow_board_claims_only_what_it_has_searched(toy):
    camera = Camera(toy)
    assert camera.show(toy_frame(), SETTLED).coverage.smallest_nut_px == 32
    other = toy_frame()[::-1, ::-1]
    sizes_px = [camera.show(other, plan=SearchPlan(0.1, 0, 0)).coverage.smallest_nut_px for _ in range(9)]
    assert sizes_px == [64] * 8 + [32]


def test_a_cut_is_searched_at_once_if_one_long_frame_can(toy):
    camera = Camera(toy)
    camera.show(toy_frame(), SETTLED)
    other = toy_frame((100, 100), (804, 500))[::-1, ::-1]
    assert len(camera.show(other, plan=SearchPlan(0.1, 0, 10**7)).found) == 2


def test_nuts_that_cannot_be_measured_in_time_are_left_out_and_the_result_says_so(toy):
    corners = [(x, y) for x in range(20, 900, 96) for y in range(20, 540, 96)]
    camera = Camera(toy)
    assert len(camera.show(toy_frame(*corners), SETTLED).found) == len(corners)
    changed = toy_frame(*corners).copy()
    changed[..., 1] = 255 - changed[..., 1]  # No template fits now.
    result = camera.show(changed, plan=SearchPlan(0.1, 0, 50_000))
    assert result.found.truncated and 0 < len(result.found) < len(corners)
    result = camera.show(changed, plan=SearchPlan(0.1, 0, 10**7))
    assert not result.found.truncated and len(result.found) == len(corners)


def test_a_change_of_threshold_acts_on_the_next_frame(toy):
    image = toy_frame((100, 100), (804, 500)).copy()
    image[500:532, 804:836, 2] = 190  # This scores about 0.7.
    camera = Camera(toy)
    counts = [
        len(camera.show(image, times, threshold=t).found) for times, t in ((5, 0.9), (1, 0.5), (1, 0.9))
    ]
    assert counts == [1, 2, 1]


def test_a_small_frame_is_one_plain_detection(toy):
    image = toy_frame((100, 100))[:360, :640]
    result = LiveDetector(toy).detect(image, 0.0)
    np.testing.assert_array_equal(result.found.boxes, toy.detect(image).boxes)
    assert (result.coverage.smallest_nut_px, result.coverage.oldest_ms) == (32, 0)


def test_bad_input_is_refused(toy):
    with pytest.raises(WalnutError, match="float32"):
        LiveDetector(toy).detect(np.zeros((720, 1280, 3), np.float32), 0.0)
    with pytest.raises(WalnutError, match="threshold must be"):
        LiveDetector(toy).detect(toy_frame(), 0.0, 2)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(641, 1400), st.integers(1, 700), st.booleans(), st.sampled_from([0, 0.05, None, 1]))
def test_any_frame_gives_boxes_inside_it_that_pass_the_threshold(shipped, canopy, long, short, tall, least):
    camera = Camera(shipped)
    if least == 0:
        long, short = 641, min(short, 90)  # Every cell is then a nut.
    for step in range(3):
        image = canopy[4 * step :][:short, :long]
        image = image.transpose(1, 0, 2) if tall else image
        found = camera.show(image, plan=ONE_SECTOR, threshold=least).found
        assert (found.boxes >= 0).all() and (found.boxes[:, 2:] <= np.add(image.shape[1::-1], 0.01)).all()
        assert (found.boxes[:, 2:] > found.boxes[:, :2]).all()
        assert (found.scores >= (least or 0)).all() and (np.diff(found.scores) <= 0).all()


def test_a_source_may_change_its_size(toy):
    camera = Camera(toy)
    camera.show(toy_frame((804, 500)), 2)
    assert corners_of(camera.show(toy_frame((100, 100))[:400, :700])) == [[100, 100]]


@pytest.mark.parametrize(("step_px", "least_share"), [(0, 0.95), (3, 0.85)])
def test_what_detect_finds_at_full_size_is_served(shipped, canopy, step_px, least_share):
    camera = Camera(shipped)
    for left in step_px * np.arange(14):
        result = camera.show(image := canopy[:720, left : left + 1280])
    expected = Scanner(shipped).scan(image).found
    assert len(expected) > 20
    assert share_matched(expected.boxes, result.found.boxes) >= least_share
    assert len(result.coverage.areas) <= 3  # The whole frame was not searched for it.


def test_a_near_nut_is_served_in_every_frame(shipped):
    scenes = (render_scene(np.random.default_rng(seed), 640, 360, 150) for seed in range(6))
    checked = 0
    for image in (cv2.resize(scene.image, (1920, 1080), interpolation=cv2.INTER_CUBIC) for scene in scenes):
        expected = Scanner(shipped).scan(image).found
        near = expected.boxes[(expected.sizes_px > 350) & (expected.scores > 0.6)]
        if len(near) and checked < 2:
            checked, camera = checked + 1, Camera(shipped)
            for _ in range(10):
                result = camera.show(image, plan=ONE_SECTOR)
                assert share_matched(near, result.found.boxes) == 1
                assert result.coverage.looked_for(centres(near), np.full(len(near), 450.0)).all()
            if checked == 2:
                return
    assert checked


def test_the_same_frames_and_plans_give_the_same_boxes(shipped, canopy):
    first, second = LiveDetector(shipped), LiveDetector(shipped)
    for number in range(8):
        image = canopy[:720, 5 * number : 5 * number + 1280]
        result = first.detect(image, number / FPS)
        again = second.detect(image, 1000 + number / FPS, plan=result.plan)
        np.testing.assert_array_equal(again.found.boxes, result.found.boxes)
        np.testing.assert_array_equal(again.found.scores, result.found.scores)
