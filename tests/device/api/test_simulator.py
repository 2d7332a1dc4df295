import numpy as np
import pytest

from walnut_edge.geometry.transform import Transform
from walnut_edge.synthetic.canopy import Canopy, look_at
from walnut_edge.synthetic.patches import PinholeCamera

MOUNT = {"translation_m": [0.03, -0.05, 0.02], "rotation_xyzw": [0.1, 0, 0.7, 0.707]}
SMALL = {"width_px": 160, "fps": 10}


def pose_of(body):
    return Transform.from_xyzw(body["translation_m"], body["rotation_xyzw"])


def test_only_the_demo_has_a_simulator(serve):
    api = serve()
    assert api.post("/v1/sim/reset", json={}).status_code == 404
    assert "/v1/sim" not in api.get("/openapi.json").text


def test_an_arm_goes_to_a_nut_sees_it_and_picks_it(serve, until):
    api = serve(source="demo", capture=SMALL, locate={"mount": MOUNT})
    assert "POST /v1/sim/reset" in api.get("/v1/sim/arm").json()["detail"]
    home = pose_of(api.post("/v1/sim/reset", json={"seed": 3, "leaf_cover": 0.5}).json()["poses"][0])
    camera = home @ pose_of(MOUNT)
    np.testing.assert_allclose(camera.apply(np.array([0, 0, 1])), (1, 0, 0), atol=1e-9)
    assert api.post("/v1/sim/grip", json={}).json()["picked"] is False

    nuts = api.get("/v1/sim/truth").json()["nuts"]
    nut = min(nuts, key=lambda each: each["position_m"][0])
    goal = Transform(camera.rotation, np.subtract(nut["position_m"], (0.5, 0, 0))) @ pose_of(MOUNT).inverse()
    body = {"translation_m": list(goal.translation_m), "rotation_xyzw": list(goal.rotation_xyzw)}
    api.post("/v1/sim/move", json=body | {"speed_m_s": 2}).raise_for_status()
    until(lambda: api.get("/v1/sim/arm").json()["arrives_in_s"] == 0)
    [seen] = [each for each in api.get("/v1/sim/truth").json()["nuts"] if each["id"] == nut["id"]]
    assert np.reshape(seen["box_px"], (2, 2)).mean(axis=0) == pytest.approx((80, 45), abs=1)

    gripper_m = pose_of(MOUNT).apply(np.array([0, 0.012, 0.5])).tolist()
    missed = api.post("/v1/sim/grip", json={"gripper_m": gripper_m}).json()
    assert missed == {"picked": False, "nut_id": nut["id"], "miss_m": pytest.approx(0.012)}
    assert api.post("/v1/sim/grip", json={"gripper_m": gripper_m, "tolerance_m": 0.015}).json()["picked"]
    assert len(api.get("/v1/sim/truth").json()["nuts"]) == len(nuts) - 1
    assert api.get("/v1/status").json()["live"] is False


def test_polls_of_the_arm_neither_skip_nor_repeat_a_pose(serve):
    api = serve(source="demo", capture=SMALL)
    arm, times_s = api.post("/v1/sim/reset", json={}).json(), []
    while len(times_s) < 5:
        arm = api.get("/v1/sim/arm", params={"since_s": arm["time_s"], "rate_hz": 20}).json()
        times_s += [pose["time_s"] for pose in arm["poses"]]
    np.testing.assert_allclose(np.diff(times_s), 0.05, atol=1e-6)


def test_bad_requests_are_named_and_every_reply_is_described(serve):
    api = serve(source="demo", capture=SMALL)
    api.post("/v1/sim/reset", json={})
    for path, body, cause in [
        ("reset", {"sway_m": 30}, "sway_m"),
        ("reset", {"sead": 1}, "sead"),
        ("move", {"rotation_xyzw": [0, 0, 0, 1]}, "translation_m"),
        ("move", {"translation_m": [0, 0, 0], "rotation_xyzw": [0, 0, 0, 0]}, "unit quaternion"),
        ("grip", {"tolerance_m": 10}, "tolerance_m"),
    ]:
        reply = api.post(f"/v1/sim/{path}", json=body)
        assert reply.status_code == 422 and cause in reply.json()["detail"]
    schemas = api.get("/openapi.json").json()["components"]["schemas"]
    assert all(field["description"] for field in schemas["SimNut"]["properties"].values())


def test_the_map_hears_nothing_from_the_simulator_but_to_forget_the_old_row(serve):
    api, inputs = serve(source="demo", capture=SMALL), []
    api.pipeline.analyser.mapper.journal = inputs.append
    api.post("/v1/sim/reset", json={})
    api.get("/v1/sim/arm")
    api.get("/v1/sim/truth")
    assert {type(each).__name__ for each in inputs} - {"FrameBoxes"} == {"Clear"}


def test_frames_show_the_row_once_it_is_reset(serve, until):
    api = serve(source="demo", capture=SMALL, locate={"mount": MOUNT})
    reset_s = api.post("/v1/sim/reset", json={"seed": 5}).json()["time_s"]
    info = until(lambda: (info := api.pipeline.snapshot.info) and info.frame.captured_s > reset_s and info)
    row = Canopy.row(seed=5).render(look_at((0, 0, 0), (1, 0, 0)), 0, PinholeCamera(160, 90, 700))
    assert np.abs(info.frame.image - row.astype(int)).mean() < 3
