import runpy
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from walnut_edge.capture.frame import SourceError
from walnut_edge.client import Client, NoResult
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.map_inputs import FrameBoxes, PoseBatch
from walnut_edge.geometry.poses import Pose
from walnut_edge.geometry.ranging import fit_cones

PICK_LOOP = Path(__file__).parents[3] / "scripts" / "examples" / "pick_loop.py"
POSE = {"translation_m": [0, 0, 0], "rotation_xyzw": [0, 0, 0, 1]}
SIZE_PX, FOCAL_PX = (640, 360), 600.0
CALIBRATION = Calibration.pinhole(*SIZE_PX, FOCAL_PX)
NUTS_M = np.array([(0.05, 0, 0.6), (0, 0.05, 0.4), (0.12, -0.04, 0.5)])  # They get the ids 1, 2 and 3.


@pytest.fixture
def api(serve, tmp_path):
    (tmp_path / "camera.yaml").write_text(CALIBRATION.to_yaml())
    return serve(locate={"calibration": tmp_path / "camera.yaml", "reach": {"radius_m": 0.55}})


@pytest.fixture
def mapped(api, scene):
    """A daemon whose map has seen NUTS_M from along 10 cm. Its clock stands still at `now_s`."""
    api.show(scene())
    mapper, lens = api.pipeline.analyser.mapper, Lens(CALIBRATION)
    mapper.clock = lambda: api.now_s
    for step, x_m in enumerate(np.linspace(-0.03, 0.13, 30).clip(0, 0.1)):
        api.now_s = api.pipeline.snapshot.info.frame.captured_s + 10 + step / 10
        offsets_m = NUTS_M - (x_m, 0, 0)
        middles = np.arctan2(offsets_m[:, :2], offsets_m[:, 2:])
        halves = np.arcsin(0.02 / np.hypot(offsets_m[:, :2], offsets_m[:, 2:]))
        boxes = FOCAL_PX * np.tan(np.hstack([middles - halves, middles + halves])) + np.tile(SIZE_PX, 2) / 2
        mapper.apply(PoseBatch((Pose(api.now_s, (x_m, 0, 0), (0, 0, 0, 1)),), api.now_s))
        cones = fit_cones(boxes, SIZE_PX, lens)
        mapper.apply(FrameBoxes(api.now_s, True, SIZE_PX, cones, np.full(3, 0.9, np.float32), np.arange(3)))
    return api


def ids(api, query=""):
    return [target["id"] for target in api.get(f"/v1/targets?{query}").raise_for_status().json()["targets"]]


def test_posted_poses_and_pictures_make_a_map(api, scene):
    assert "no frame yet" in api.get("/v1/targets").json()["detail"]
    api.show(scene((304, 164)))
    assert api.get("/v1/targets").json()["code"] == "no-poses"
    client, began_s = Client(str(api.base_url), clock=lambda: time.monotonic() - 5000), time.monotonic()
    assert client.daemon_time_s(0) == pytest.approx(5000, abs=0.5)
    # Frames are dated in the past, so that the test does not depend on how fast it runs.
    poses = [POSE | {"time_s": began_s - 5000 + step / 20} for step in range(-20, 15)]
    client.send_poses(pose | {"translation_m": np.array([1, 2, 3], np.float32)} for pose in poses)
    for step in range(1, 6):
        api.show(scene((304, 164), seed=step), age_s=time.monotonic() - began_s - step / 20)
    listed = client.targets()
    [target] = listed["targets"]
    assert (target["state"], target["attempts"], listed["live"]) == ("open", 0, True)
    assert target["position_m"] == pytest.approx({"x": 1, "y": 2, "z": 3 + 0.045 * FOCAL_PX / 32}, abs=0.02)
    assert target["sd_m"] > 0.05
    assert api.get("/v1/poses").json()["frames"]["mapped"] >= 5


def test_a_target_has_its_place_size_and_view(mapped):
    target = Client(str(mapped.base_url)).target(2)
    assert list(target["position_m"].values()) == pytest.approx(NUTS_M[1], abs=0.003)
    assert target["diameter_mm"] == pytest.approx(40, abs=0.5)
    assert np.sqrt(np.linalg.eigvalsh(target["covariance_m2"])[-1]) == pytest.approx(target["sd_m"], abs=1e-4)
    assert target["clearest_direction"]["z"] < -0.9 and target["visible_share"] == 1
    assert (target["reachable"], target["track_id"], target["still_there"]) == (True, 1, False)


def test_filters_and_orders(mapped):
    for query, expected in {
        "": [2, 3, 1],
        "sort=id": [1, 2, 3],
        "sort=sd&limit=1": [2],
        "reachable=false": [1],
        "near_m=0.05,0,0.6&within_m=0.15": [1, 3],
        "near_m=0.05&near_m=0&near_m=0.6&limit=1": [1],
        "max_sd_m=0.0001": [],
        "max_sway_m=0.01&min_visible_share=0.9&max_attempts=0": [2, 3, 1],
    }.items():
        assert ids(mapped, query) == expected, query
    assert mapped.get("/v1/targets?limit=1").json()["total"] == 3
    for query, name in {
        "near_m=1,2": "near_m",
        "near_m=nan,0,0": "near_m",
        "state=ripe": "state",
        "sorted=id": "sorted",
    }.items():
        reply = mapped.get(f"/v1/targets?{query}")
        assert reply.status_code == 422 and name in reply.json()["detail"], reply.text


def test_reports_and_clearing(mapped):
    client = Client(str(mapped.base_url))
    session_id = client.targets()["session_id"]
    assert client.report(2, "picked", session_id) == {"id": 2, "state": "picked", "attempts": 1}
    assert client.report(3, "failed") == {"id": 3, "state": "failed", "attempts": 1}
    assert ids(mapped) == [1, 3, 2]
    assert ids(mapped, "state=open,failed") == ids(mapped, "state=open&state=failed") == [1, 3]
    assert ids(mapped, "max_attempts=0") == [1]
    for arguments, words in (
        ((9, "picked"), "not-found: target 9"),
        ((1, "picked", "another"), "not-found: the daemon has restarted"),
        ((1, "missing"), "bad-parameter: 'state'"),
    ):
        with pytest.raises(NoResult, match=words):
            client.report(*arguments)
    assert client.clear_targets() == 3
    assert ids(mapped) == []


def test_a_map_that_is_not_kept_up_is_never_live(mapped, scene):
    client = Client(str(mapped.base_url))

    def assert_refused(code):
        assert {mapped.get(path).json()["code"] for path in ("/v1/targets", "/v1/targets/1")} == {code}
        stale = client.targets(allow_stale=True)
        assert (stale["live"], stale["problem"]["code"], stale["total"]) == (False, code, 3)

    mapped.now_s += 100
    assert_refused("no-poses")
    mapped.show(scene() * 0)
    assert_refused("too-dark")
    mapped.show(SourceError("unplugged"))
    assert_refused("source-unavailable")
    assert client.report(1, "picked")["state"] == "picked"


def test_without_a_calibration_poses_are_kept_and_there_is_no_map(serve, scene):
    api = serve()
    api.show(scene())
    assert api.post("/v1/poses", json={"poses": [POSE]}).json()["accepted"] == 1
    assert api.get("/v1/poses").json()["newest"]["time_s"] <= api.get("/v1/clock").json()["monotonic_s"]
    assert api.get("/v1/targets").json()["code"] == "no-calibration"


def test_bad_poses_are_refused_whole_and_by_name(api):
    for poses, words in (
        ([POSE, POSE | {"time_s": time.time()}], "ahead of the daemon's monotonic clock"),
        ([POSE | {"time_s": -1000}], "behind the daemon's monotonic clock"),
        (
            [POSE, POSE | {"rotation_xyzw": [0, 0, 0, 0]}],
            "'poses.1': rotation_xyzw must be a unit quaternion",
        ),
        ([POSE | {"translation_m": [0, 0]}], "translation_m': too few values"),
        ([POSE | {"translation_m": [0, 0, 1e9]}], "translation_m"),
        ([POSE | {"time": 3}], "unknown key 'poses.0.time'"),
        ([], "at least 1"),
        ([POSE] * 2001, "the most is 2000"),
    ):
        reply = api.post("/v1/poses", json={"poses": poses})
        assert reply.status_code == 422 and words in reply.json()["detail"], reply.text
    not_a_number = '{"poses": [{"translation_m": [NaN, 0, 0], "rotation_xyzw": [0, 0, 0, 1]}]}'
    assert "finite" in api.post("/v1/poses", content=not_a_number).json()["detail"]
    assert api.get("/v1/poses").json()["newest"] is None


def test_the_client_follows_a_clock_that_is_set(api):
    step_s = 0
    client = Client(str(api.base_url), clock=lambda: time.monotonic() + step_s)
    for step_s in (0, 3600, 3592):  # noqa: B007 - The clock reads it.
        client.send_pose(*POSE.values())
        assert client.daemon_time_s() == pytest.approx(time.monotonic(), abs=1)


def test_the_page_shows_the_map_and_marks_it_when_stale(mapped, browser):
    expect = pytest.importorskip("playwright.sync_api").expect
    mapped.patch("/v1/targets/2", json={"state": "picked"})
    with closing(browser.new_page(viewport={"width": 390, "height": 720})) as page:
        page.goto(str(mapped.base_url))
        expect(page.locator("#map-count")).to_have_text("2 open of 3", timeout=30_000)
        expect(page.locator("#map-problem")).to_be_hidden()
        # Nut 1 is furthest along z, so it is at the top of the front view, and near the middle.
        page.locator("#map").click(position={"x": page.locator("#map").bounding_box()["width"] / 2, "y": 24})
        expect(page.locator("#target")).to_contain_text("#1, open")
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        mapped.now_s += 100
        expect(page.locator("#map-problem")).to_contain_text("Not up to date. No poses", timeout=30_000)


def test_the_pick_loop_needs_leave_to_run_on_the_demo(serve, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["pick_loop.py", "--url", str(serve(source="demo").base_url)])
    with pytest.raises(SystemExit, match="not-live"):
        runpy.run_path(str(PICK_LOOP), run_name="__main__")


def test_the_pick_loop_tries_each_reachable_nut_at_most_twice(mapped, monkeypatch):
    example, gripped_m = runpy.run_path(str(PICK_LOOP)), []

    class Arm:
        def move(self, flange, speed_m_s):
            self.flange = flange

        def grip(self):
            gripped_m.append(self.flange.apply(np.array([0, 0, example["GRIPPER_M"]])))
            return len(gripped_m) == 1

    # The map's clock stands still, so the picker's wait for a new sighting must end at once.
    monkeypatch.setitem(example["Picker"].scan.__globals__, "SIGHTING_WAIT_S", -1)
    picker = example["Picker"](Client(str(mapped.base_url)), Arm())
    assert list(picker.pick_all()) == [(2, True), (3, False), (3, False)]
    np.testing.assert_allclose(gripped_m, NUTS_M[[1, 2, 2]], atol=0.005)


def test_the_pick_loop_backs_away_from_a_leaf_that_blinds_it(mapped, scene, monkeypatch):
    example, places_m = runpy.run_path(str(PICK_LOOP)), []

    class Arm:
        def move(self, flange, speed_m_s):
            places_m.append(flange.translation_m)
            mapped.show(scene() * (len(places_m) > 1))

        def grip(self):
            return True

    monkeypatch.setitem(example["Picker"].scan.__globals__, "SIGHTING_WAIT_S", -1)
    assert next(example["Picker"](Client(str(mapped.base_url)), Arm()).pick_all()) == (2, True)
    ranges_m = np.linalg.norm(places_m[:2] - NUTS_M[1], axis=1)
    assert ranges_m[1] - ranges_m[0] == pytest.approx(example["BACK_OFF_M"], abs=0.001)
