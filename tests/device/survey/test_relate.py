from dataclasses import replace
from datetime import date

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from walnut_edge.detect.detections import Detections
from walnut_edge.survey.camera_tags import CameraTags
from walnut_edge.survey.census import Census, GroundCircle, Group, Total, VideoCount
from walnut_edge.survey.gps import GpsPosition, from_metres, to_metres
from walnut_edge.survey.overlap import find_overlap
from walnut_edge.survey.relate import take_census
from walnut_edge.survey.views import describe, encode_views, load_views
from walnut_edge.synthetic.canopy import Canopy, look_at
from walnut_edge.synthetic.patches import PinholeCamera

ORIGIN = GpsPosition(39.1, -121.6)
CORNERS = [(x, y) for y in (0, 200, 400) for x in (0, 300, 600)]


def view_of(bgr, boxes, path, time_s=None, **tags):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    found = Detections(boxes, np.full(len(boxes), 0.8, np.float32), np.zeros(len(boxes), np.intp))
    view = describe(np.ascontiguousarray(bgr), found, False, time_s)
    return replace(view, path=path, tags=CameraTags(**tags))


def at(east_m, north_m):
    return from_metres(np.array([[east_m, north_m]], float), ORIGIN)[0]


def texture(seed, width=1200, height=800):
    noise = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)


NUTS = np.array([(x, y) for x in range(50, 1200, 100) for y in range(50, 800, 100)], float)
NUTS += np.random.default_rng(0).uniform(-25, 25, NUTS.shape)


def cut(corner, nuts=NUTS, turns=0, zoom=1.0, seed=0, **tags):
    """A 600x400 cut of one picture, with a box on each of its nuts."""
    bgr = texture(seed)[corner[1] :, corner[0] :][:400, :600]
    centres = nuts - corner
    centres = zoom * centres[((centres > 0) & (centres < (600, 400))).all(axis=1)]
    bgr = cv2.resize(bgr, None, fx=zoom, fy=zoom)
    for _ in range(turns):
        bgr, centres = np.rot90(bgr), np.column_stack([centres[:, 1], bgr.shape[1] - centres[:, 0]])
    return view_of(bgr, np.hstack([centres - 10 * zoom, centres + 10 * zoom]), f"{seed}:{corner}", **tags)


def rendered(canopy, pose, camera, path, time_s=None, **tags):
    """Returns a view whose boxes are the nuts that show well, and their ids."""
    truth = canopy.view(pose, 0, camera)
    clear = truth.visible > 0.6
    return view_of(truth.image, truth.boxes[clear], path, time_s, **tags), truth.ids[clear]


@pytest.mark.parametrize("seed", range(2))
def test_cuts_in_any_order_turn_and_scale_count_each_nut_once(seed):
    rng = np.random.default_rng(seed)
    views = [cut(CORNERS[i], turns=rng.integers(4), zoom=rng.uniform(0.8, 1.25)) for i in rng.permutation(9)]
    census = take_census(views, workers=2)
    assert (census.total(), census.unrelated) == (Total(96, 96), ())
    assert census.total_in([views[0].path]) == Total(24, 24)
    assert all(nut.position is None for nut in census.nuts)


@pytest.mark.parametrize("time_s", [None, 0.0])
def test_boxes_that_each_come_up_once_do_not_pile_up(time_s):
    corners = [(300 + x, 200 + y) for x in (0, 1, 2) for y in (0, 1, 2)]
    inside = NUTS[((NUTS > (330, 230)) & (NUTS < (870, 570))).all(axis=1)]
    steady, doubtful = inside[9:], inside[:9]
    views = [cut(corner, np.vstack([steady, doubtful[i]])) for i, corner in enumerate(corners)]
    assert take_census([replace(view, time_s=time_s) for view in views]).total().at_least == len(steady) + 1


def test_a_nut_that_nine_views_in_ten_find_counts_whole():
    inside = NUTS[((NUTS > (330, 230)) & (NUTS < (870, 570))).all(axis=1)]
    views = [cut((300 + i, 200), np.delete(inside, np.s_[i::10], axis=0)) for i in range(10)]
    assert take_census(views).total().at_least == len(inside)


@pytest.mark.parametrize("time_s", [None, 0.0])
def test_a_total_is_never_below_one_sound_pictures_own_count(time_s):
    full, empty = (replace(cut((x, 0), nuts), time_s=time_s) for x, nuts in ((0, NUTS), (9, NUTS[:0])))
    assert take_census([full, empty]).total() == Total(24, 24)
    assert take_census([replace(full, blind=True), empty]).total().at_most < 24


def test_thinning_with_parallax_keeps_the_fullest_pictures_count():
    canopy, camera = Canopy.orchard(3, 4, 4), PinholeCamera(800, 600, 800)
    poses = [look_at((x, 2, 10), (x, 2, 9), (1, 0, 0)) for x in (1.2, 1.7, 2.2, 2.7)]
    views = [rendered(canopy, pose, camera, str(i))[0] for i, pose in enumerate(poses)]
    faint = views[1].nuts[np.zeros(60, int)]
    faint["point"] = np.random.default_rng(0).uniform(-150, 150, (60, 2)) @ (1, 1j)
    faint["score"] = 0.4
    views[1] = replace(views[1], nuts=np.concatenate([views[1].nuts, faint]))
    assert take_census(views).total().at_least == len(views[1].nuts)


def test_coarse_features_of_small_cuts_do_not_pass_for_parallax():
    bgr = cv2.resize(texture(3, 600, 400), (1200, 800))
    turned = np.rot90(cv2.resize(bgr[100:600, 200:900], None, fx=0.87, fy=0.87))
    overlap = find_overlap(view_of(bgr[:500, :700], [], "a"), view_of(turned, [], "b"))
    assert overlap.homography is not None


def test_unrelated_photographs_are_named_and_not_added():
    blank = view_of(np.zeros((400, 600, 3), np.uint8), [(9, 9, 29, 29)], "blank")
    census = take_census([cut((0, 0)), cut((0, 0), seed=1), blank, cut((300, 0))])
    assert census.total() == Total(36, 36 + 24 + 1)
    reasons = {each.path: each.reason for each in census.unrelated}
    assert reasons.keys() == {"1:(0, 0)", "blank"} and "too little" in reasons["blank"]


def test_a_shared_caption_does_not_relate_photographs():
    pictures = [texture(seed, 720, 480) for seed in (1, 2)]
    for bgr in pictures:
        bgr[-40:, :200] = 0
        cv2.putText(bgr, "2027-06-30 12:41", (10, 462), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2)
    assert len(take_census([view_of(bgr, [], str(i)) for i, bgr in enumerate(pictures)]).groups) == 2


def test_another_week_is_another_count():
    census = take_census([cut((0, 0), day=date(2026, 7, 1)), cut((300, 0), day=date(2026, 7, 9))])
    assert census.total() == Total(24, 48) and "2026-07-09" in census.unrelated[-1].reason


@pytest.mark.parametrize(("apart_m", "total"), [(3, Total(24, 48)), (60, Total(48, 48))])
def test_gps_proves_photographs_distinct_only_from_afar(apart_m, total):
    census = take_census([cut((0, 0), position=at(0, 0)), cut((0, 0), seed=1, position=at(apart_m, 0))])
    assert census.total() == total
    assert len(census.unrelated) == 2 * (total.at_least < total.at_most)


def test_gps_alone_places_a_flight_and_one_wild_fix_does_not_move_it():
    views = [cut((x, y), position=at((x + 300) / 50, -(y + 200) / 50)) for x, y in CORNERS]
    views[4] = replace(views[4], tags=CameraTags(at(900, 900)))
    placed = to_metres([nut.position for nut in take_census(views).nuts], ORIGIN)
    gaps_m = np.linalg.norm(placed[:, None] - NUTS * (1, -1) / 50, axis=2)
    assert len(placed) == 96 and gaps_m.min(axis=1).max() < 0.1


@pytest.mark.parametrize("pitch_deg", [-90, -70])
def test_one_photograph_is_placed_by_its_gimbal(pitch_deg):
    tags = {"position": ORIGIN, "height_m": 20, "yaw_deg": 90, "pitch_deg": pitch_deg, "focal_diagonals": 1}
    [nut] = take_census([view_of(texture(0, 600, 400), [(290, 190, 310, 210)], "a", **tags)]).nuts
    ahead_m = 20 * np.tan(np.radians(90 + pitch_deg))
    assert to_metres([nut.position], ORIGIN)[0] == pytest.approx((ahead_m, 0), abs=0.01)
    assert 3 < nut.uncertainty_m < 10


def test_a_flight_with_parallax_counts_and_places_each_nut():
    canopy, camera = Canopy.orchard(3, 8, 4), PinholeCamera(1000, 750, 1100)
    eyes = [np.array([x, y, 10]) for y in (1, 3) for x in np.linspace(1, 7, 6)]
    tags = {"height_m": 10, "yaw_deg": 90, "pitch_deg": -90, "focal_diagonals": 0.88}
    poses = [look_at(eye, eye - (0, 0, 1), (1, 0, 0)) for eye in eyes]
    views, ids = zip(
        *(
            rendered(canopy, pose, camera, str(i), position=at(*pose[:2, 3]), **tags)
            for i, pose in enumerate(poses)
        ),
        strict=True,
    )
    census, truth = take_census(views), canopy.nuts().positions_m[np.unique(np.concatenate(ids)), :2]
    assert census.total().at_most == census.total().at_least == pytest.approx(len(truth), rel=0.08)
    placed = to_metres([nut.position for nut in census.nuts], ORIGIN)
    assert np.quantile(np.linalg.norm(placed[:, None] - truth, axis=2).min(axis=1), 0.9) < 0.15


def test_photographs_round_a_tree_count_each_nut_once():
    canopy, camera = Canopy.orchard(2, 4, 4), PinholeCamera(960, 720, 900)
    eyes = [(2 + 3.6 * np.cos(angle), 2 + 3.6 * np.sin(angle), 6) for angle in np.radians(range(0, 150, 15))]
    views, ids = zip(
        *(rendered(canopy, look_at(eye, (2, 2, 3.2)), camera, str(eye)) for eye in eyes), strict=True
    )
    assert take_census(views).total().at_most == pytest.approx(len(np.unique(np.concatenate(ids))), rel=0.1)


def test_a_walk_that_turns_back_counts_the_near_row_once():
    canopy, camera = Canopy.row(4, 4, 1.5, rows=2, leaf_cover=1.3), PinholeCamera(960, 540, 800)
    ys_m = [*np.linspace(1.2, -1.2, 11), *np.linspace(-1, 0.2, 5)]
    poses = [look_at((-1, y_m, 0), (0, y_m, 0)) for y_m in ys_m]
    views, ids = zip(
        *(rendered(canopy, pose, camera, "v", i / 3) for i, pose in enumerate(poses)), strict=True
    )
    near = canopy.nuts().positions_m[np.unique(np.concatenate(ids)), 0] < 2.5
    [video] = take_census(views, [VideoCount("v", 0, 0, 5, len(views), None, None, False, None, None)]).videos
    assert video.count == pytest.approx(near.sum(), rel=0.08) and video.warning is None
    assert video.left_out > 0.5 * (~near).sum() > 10


def test_views_survive_saving_and_a_damaged_file_counts_as_missing(tmp_path):
    views = [cut((0, 0)), view_of(np.zeros((1, 1, 3), np.uint8), [], "", 1.5)]
    (path := tmp_path / "views.npz").write_bytes(data := encode_views(views))
    assert encode_views(load_views(path)) == data
    assert [view.time_s for view in load_views(path)] == [None, 1.5]
    for damaged in (b"", b"junk", data[:-99]):
        path.write_bytes(damaged)
        assert load_views(path) is None


@settings(deadline=None, max_examples=40, derandomize=True)
@given(st.lists(st.tuples(st.integers(0, 99), st.none() | st.integers(0, 9)), max_size=8))
def test_the_lower_bound_adds_the_fullest_group_of_each_place(groups):
    places = [() if place is None else (GroundCircle(at(100 * place, 0), 9),) for _, place in groups]
    counts = [count for count, _ in groups]
    fullest = {place: max(count for count, other in groups if other == place) for _, place in groups}
    anywhere = fullest.pop(None, 0)
    total = Census(tuple(Group((), (), place) for place in places)).total_of(counts)
    assert total == Total(max(anywhere, sum(fullest.values())), sum(counts))


@settings(deadline=None, max_examples=40, derandomize=True)
@given(
    st.floats(-80, 80), st.sampled_from([-180, 0, 179.9999]), st.floats(-2000, 2000), st.floats(-2000, 2000)
)
def test_metres_and_degrees_undo_each_other(latitude, longitude, east_m, north_m):
    origin, offset_m = GpsPosition(latitude, longitude), np.array([[east_m, north_m]])
    assert to_metres(from_metres(offset_m, origin), origin) == pytest.approx(offset_m, abs=0.002)
