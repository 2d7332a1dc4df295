import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.track.tracker import Tracker

BLANK = np.zeros((1000, 1000, 3), np.uint8)


def boxes_at(centres, size_px=40):
    centres = np.asarray(centres, complex)
    points = np.stack([centres.real, centres.imag], axis=1)
    return np.hstack([points - size_px / 2, points + size_px / 2])


def orchard(rng, count):
    """Touching pairs of nuts, scattered over the middle of the image."""
    cells = rng.choice(25, count, replace=False)
    stalks = 300 + 300j + 100 * (cells % 5 + 1j * (cells // 5)) + rng.uniform(-15, 15, (count, 2)) @ [1, 1j]
    arms = 20 * np.exp(1j * rng.uniform(0, np.pi, count))
    return np.concatenate([stalks + arms, stalks - arms])


@pytest.mark.parametrize("pairs", [1, 4, 25])
@pytest.mark.parametrize("seed", range(5))
def test_ids_survive_jerks_of_one_and_a_half_diameters(pairs, seed):
    rng, tracker = np.random.default_rng(seed), Tracker()
    nuts = orchard(rng, pairs)
    ids = tracker.update(boxes_at(nuts), BLANK, 0).ids
    for frame, step in enumerate([60, 60, 0, -60, 60j, -60j, -42 - 42j, 42 + 42j], 1):
        nuts, order = nuts + step, rng.permutation(len(nuts))
        boxes = boxes_at(nuts[order]) + rng.normal(0, 1, (len(nuts), 4))
        assert tracker.update(boxes, BLANK, frame / 10).ids.tolist() == ids[order].tolist()


def test_ids_survive_zoom_roll_and_parallax():
    rng, tracker = np.random.default_rng(0), Tracker()
    nuts = orchard(rng, 12) - (500 + 500j)
    nearness = np.tile(rng.uniform(0.7, 1.3, 12), 2)
    for frame in range(8):
        turn = (1.02 * np.exp(0.02j)) ** frame
        boxes = boxes_at(460 + 500j + nuts * turn + 15 * frame * nearness, 40 * abs(turn))
        assert tracker.update(boxes, BLANK, frame / 30).ids.tolist() == list(range(1, 25))


def test_a_nut_that_comes_back_over_the_edge_does_not_change_its_id_once_it_is_whole():
    tree = cv2.resize(np.random.default_rng(0).integers(0, 256, (40, 100, 3), np.uint8), (1000, 400))
    nuts = np.array([100 + 200j, 300 + 80j, 380 + 320j, 480 + 150j, 560 + 260j])
    tracker, ids = Tracker(), []
    for frame, left in enumerate([0, 0, 35, 70, *[125] * 12, 105, 70, 35, 0]):
        boxes = boxes_at(nuts - left).clip(0, 640)
        shown = boxes[:, 2] > 4
        tracks = tracker.update(boxes[shown], tree[:, left : left + 640], frame / 30)
        ids.append(tracks.ids[0] if shown[0] else None)
    assert ids[-5] is None and len(set(ids[-4:])) == 1


def test_a_missed_nut_has_no_row_and_keeps_its_id_until_it_expires():
    tracker, nuts = Tracker(expire_s=1), np.array([200 + 200j, 300 + 400j, 500 + 250j])
    tracker.update(boxes_at(nuts), BLANK, 0)
    assert tracker.update(boxes_at(nuts[1:] + 50), BLANK, 0.1).ids.tolist() == [2, 3]
    back = tracker.update(boxes_at(nuts + 100), BLANK, 0.2)
    assert (back.ids.tolist(), back.sightings.tolist()) == ([1, 2, 3], [2, 3, 3])
    assert tracker.update(boxes_at(nuts + 100), BLANK, 1.3).ids.tolist() == [4, 5, 6]


def test_the_foliage_tells_a_lone_nut_from_its_neighbour():
    leaves = cv2.resize(np.random.default_rng(0).integers(0, 255, (30, 60, 3), np.uint8), (720, 360))
    first, second = leaves[:, :640], leaves[:, 60:700]
    tracker = Tracker()
    tracker.update(boxes_at([300 + 200j]), first, 0)
    # The neighbour is now exactly where the first nut was.
    assert tracker.update(boxes_at([300 + 200j, 240 + 200j]), second, 0.1).ids.tolist() == [2, 1]


def test_two_nuts_outvote_a_background_that_does_not_move():
    gripper = cv2.resize(np.random.default_rng(0).integers(0, 255, (30, 60, 3), np.uint8), (640, 360))
    tracker, nuts = Tracker(), np.array([100 + 100j, 300 + 250j])
    for frame, x in enumerate([0, 0, 55, 110]):
        assert tracker.update(boxes_at(nuts + x), gripper, frame / 10).ids.tolist() == [1, 2]


def tree(seed, count):
    """A 2000 px picture of foliage with identical nuts in it, and their centres."""
    rng = np.random.default_rng(seed)
    image = cv2.resize(rng.integers(0, 255, (90, 90, 3), np.uint8), (2000, 2000))
    cells = rng.choice(144, count, replace=False)
    nuts = 700 + 700j + 55 * (cells % 12 + 1j * (cells // 12)) + rng.uniform(-7, 7, (count, 2)) @ [1, 1j]
    for nut in nuts:
        cv2.circle(image, (round(nut.real), round(nut.imag)), 20, (90, 230, 150), -1)
    return image, nuts


def view(image, nuts, zoom=1.0, shift=0j):
    """Returns the boxes and picture of a 700 px window on the middle, and which nut each box is."""
    corner = 350 + 350j + shift - zoom * (1000 + 1000j)
    picture = cv2.warpAffine(image, np.array([[zoom, 0, corner.real], [0, zoom, corner.imag]]), (700, 700))
    boxes = boxes_at(nuts * zoom + corner, 40 * zoom)
    shown = np.flatnonzero(((boxes > 0) & (boxes < 700)).all(axis=1))
    return boxes[shown] + np.random.default_rng(len(shown)).normal(0, zoom, (len(shown), 4)), picture, shown


@pytest.mark.parametrize("count", [1, 3, 50])
@pytest.mark.parametrize("gap_s", [0.03, 0.7])
def test_another_tree_gets_new_ids(count, gap_s):
    for seed in range(4):
        tracker, (image, nuts) = Tracker(), tree(seed, count)
        tracker.update(*view(image, nuts)[:2], 0)
        old = tracker.update(*view(image, nuts)[:2], 0.03)
        image, others = tree(seed + 10, count)
        # The other tree's first nut is near where the first tree's was.
        boxes, picture, _ = view(image, others, shift=nuts[0] - others[0] + 15)
        new = tracker.update(boxes, picture, 0.03 + gap_s)
        assert new.ids.min() > old.ids.max() and (new.sightings == 1).all()


@pytest.mark.parametrize(("count", "shift"), [(1, 30), (3, 30j), (50, 30), (50, 200 + 100j)])
def test_the_same_tree_keeps_its_ids_over_a_gap(count, shift):
    tracker, (image, nuts) = Tracker(), tree(0, count)
    ids = tracker.update(*view(image, nuts)[:2], 0).ids
    boxes, picture, shown = view(image, nuts, shift=-shift)
    assert tracker.update(boxes, picture, 0.7).ids.tolist() == ids[shown].tolist()


@pytest.mark.parametrize("fps", [10, 30])
def test_an_id_stays_with_its_nut_while_the_camera_backs_away(fps):
    tracker, (image, nuts), nut_of = Tracker(), tree(0, 90), {}
    for frame, distance_m in enumerate(np.arange(0.15, 0.68, 0.5 / fps)):
        boxes, picture, shown = view(image, nuts, 0.4 / distance_m)
        tracked = tracker.update(boxes, picture, frame / fps)
        for track_id, nut in zip(tracked.ids.tolist(), shown, strict=True):
            assert nut_of.setdefault(track_id, nut) == nut
        assert not tracked.shrunk.any()
    assert len(nut_of) < 1.1 * len(nuts)


def test_a_box_that_shrinks_alone_is_marked_for_half_a_second():
    tracker, clear = Tracker(), boxes_at([200 + 200j, 300 + 400j, 500 + 250j], 60)
    hidden = clear - [[0, 0, 20, 20], [0] * 4, [0] * 4]
    frames = [clear, hidden, clear, *[hidden] * 5]
    shrunk = np.array([tracker.update(boxes, BLANK, n * 0.15).shrunk for n, boxes in enumerate(frames)])
    assert shrunk[:, 0].tolist() == [False, True, False, True, True, True, True, False]
    assert not shrunk[:, 1:].any()


def test_a_near_nut_that_shrinks_faster_than_far_ones_is_not_taken_for_hidden():
    tracker, nuts = Tracker(), np.array([500 + 500j, 300 + 400j, 600 + 250j])
    for frame in range(4):
        distances_m = np.array([[0.15], [1], [1.2]]) + 0.05 * frame
        tracked = tracker.update(boxes_at(nuts, 30 / distances_m), BLANK, frame / 10)
        assert tracked.ids.tolist() == [1, 2, 3] and not tracked.shrunk.any()


def test_a_dense_field_keeps_its_ids():
    rng, tracker = np.random.default_rng(0), Tracker()
    grid = 60 + 60j + 18 * (np.arange(48) + 1j * np.arange(48)[:, None]).ravel()
    nuts = rng.permutation(grid + rng.uniform(-4, 4, (len(grid), 2)) @ [1, 1j])
    for frame in range(4):
        ids = tracker.update(boxes_at(nuts + 9 * frame, 12), BLANK, frame / 30).ids
        assert ids.tolist() == list(range(1, len(nuts) + 1))


def test_gravel_gives_every_box_an_id_in_bounded_memory():
    rng, tracker = np.random.default_rng(0), Tracker()
    tracemalloc.start()
    for frame in range(20):
        boxes = boxes_at(rng.uniform(0, 1000, (3000, 2)) @ [1, 1j], rng.uniform(2, 8, (3000, 1)))
        assert len(set(tracker.update(boxes, BLANK, frame / 30).ids.tolist())) == len(boxes)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 4e6  # One table of every pair of boxes is 72e6.


BOX = st.tuples(*[st.floats(0, 900)] * 2, *[st.floats(0, 100)] * 2).map(
    lambda b: (*b[:2], b[0] + b[2], b[1] + b[3])
)


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.lists(BOX, max_size=20), st.floats(0, 2)), max_size=8))
def test_every_box_gets_its_own_id_and_an_expired_id_never_returns(frames):
    tracker, now_s, last_seen_s = Tracker(expire_s=1), 0.0, {}
    for boxes, elapsed_s in frames:
        now_s += elapsed_s
        tracked = tracker.update(np.array(boxes, np.float32).reshape(-1, 4), BLANK, now_s)
        assert len(set(tracked.ids.tolist())) == len(boxes)
        assert not tracked.shrunk[tracked.sightings == 1].any()
        for track_id in tracked.ids.tolist():
            assert now_s - last_seen_s.get(track_id, now_s) <= 1
            last_seen_s[track_id] = now_s
