"""The node's jobs against a real daemon, with no ROS."""

import json
import math
import time

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from walnut_edge.client import Client
from walnut_edge.geometry.transform import Transform
from walnut_edge.ros2 import health, poses, results
from walnut_edge.ros2.clock import RosClock
from walnut_edge.ros2.health import Level
from walnut_edge.ros_messages.standard import Header, read_string

ROS_AHEAD_S = 1_700_000_000
CLOCK = RosClock(lambda: time.monotonic_ns() + ROS_AHEAD_S * 10**9)
STILL = (0.1, 0.2, 0.3, 0, 0, 0, 1)


def relay_for(api, max_age_ms=60_000, **client_options):
    published = []
    client = Client(str(api.base_url), **client_options)
    relay = results.DetectionRelay(client, CLOCK, lambda *sent: published.append(sent), "camera", max_age_ms)
    relay.client = client
    return relay, published


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(results, "WAIT_S", 0.01)
    monkeypatch.setattr(health, "LASTS_S", 600)


def test_a_result_is_published_once_and_stamped_with_its_capture_in_ros_time(serve, scene):
    api = serve()
    relay, published = relay_for(api)
    api.show(scene((100, 100)), age_s=20)
    relay.relay()
    relay.relay()
    [(topic, message)] = published  # With no calibration there is no cloud of points.
    result = json.loads(read_string(message))
    stamp = result["header"]["stamp"]
    stamp_s = stamp["sec"] + stamp["nanosec"] / 1e9 - ROS_AHEAD_S
    assert stamp_s == pytest.approx(result["captured_monotonic_s"], abs=1)
    assert (topic, len(result["detections"]), relay.health.level) == ("walnut/detections", 1, Level.OK)


def test_a_blind_or_stale_frame_publishes_nothing_and_says_why(serve, scene):
    api = serve()
    relay, published = relay_for(api, max_age_ms=30_000)
    for picture, age_s, code in [(scene() * 0, 0, "too-dark"), (scene((100, 100)), 40, "stale")]:
        api.show(picture, age_s)
        relay.relay()
        assert (published, relay.health.level, relay.health.code) == ([], Level.ERROR, code)


def test_a_result_that_grows_old_on_its_way_is_not_published(serve, scene, monkeypatch):
    api = serve()
    relay, published = relay_for(api, max_age_ms=30_000)
    api.show(scene((100, 100)), age_s=40)
    delayed = api.result() | {"age_ms": 5.0}
    monkeypatch.setattr(relay.client, "detections", lambda **_: delayed)
    relay.relay()
    assert (published, relay.health.code) == ([], "stale")


def test_the_demo_is_published_only_on_request_and_with_a_warning(serve):
    api = serve(source="demo", capture={"fps": 1, "width_px": 320})
    api.result()
    for allowed, level in [(False, Level.ERROR), (True, Level.WARN)]:
        relay, published = relay_for(api, allow_not_live=allowed)
        relay.relay()
        assert (bool(published), relay.health.level, relay.health.code) == (allowed, level, "not-live")


def test_a_pose_reaches_the_daemon_on_its_clock_and_a_bad_one_spoils_no_other(serve, monkeypatch):
    monkeypatch.setattr(poses, "MAX_AGE_S", 9)
    api = serve()
    forwarder = poses.PoseForwarder(Client(str(api.base_url)), CLOCK, None)
    assert forwarder.health.code == "no-poses"
    posed_s, now_ns = time.monotonic() - 3, CLOCK.now_ns()
    forwarder.receive(Header(now_ns - 3 * 10**9, "arm"), STILL)
    for header, pose, code in [
        (Header(now_ns, "odom"), STILL, "wrong-frame"),
        (Header(now_ns + 60 * 10**9, "arm"), STILL, "wrong-time"),
        (Header(812 * 10**9, "arm"), STILL, "wrong-time"),
        (Header(now_ns, "arm"), (math.nan, *STILL[1:]), "bad-pose"),
        (Header(now_ns, "arm"), (0,) * 7, "bad-pose"),
    ]:
        forwarder.receive(header, pose)
        assert (forwarder.health.level, forwarder.health.code) == (Level.ERROR, code)
    forwarder.send()
    newest = api.get("/v1/poses").json()["newest"]
    assert newest["time_s"] == pytest.approx(posed_s, abs=1)
    assert (newest["translation_m"], forwarder.base_frame) == ([0.1, 0.2, 0.3], "arm")


def test_an_ok_that_is_not_renewed_goes_stale():
    old = health.Health(Level.OK, "ok", "ok", checked_s=time.monotonic() - 601)
    assert old.or_expired(results.NO_ANSWER).level == Level.STALE


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(-9, 9)] * 3).filter(any))
@example((0, 0, 1))
@example((0, 0, -1))
def test_a_targets_pose_points_into_it_from_its_clearest_side(side):
    direction = (np.array(side) / np.linalg.norm(side)).round(4)
    target = {
        "position_m": {"x": 1, "y": 2, "z": 3},
        "clearest_direction": dict(zip("xyz", direction, strict=True)),
    }
    pose = results.approach_pose(target)
    assert pose[:3] == (1, 2, 3) and math.hypot(*pose[3:]) == pytest.approx(1)
    assert Transform.from_xyzw(pose[:3], pose[3:]).rotation[:, 2] == pytest.approx(-direction, abs=1e-3)
