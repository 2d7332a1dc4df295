from unittest.mock import Mock

import cv2
import pytest

from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.exposure import Exposure, NoExposureControlError
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.settings import CaptureSettings

TOKEN = "a-token-for-the-tests"
NO_EXPOSURE = {"exposure_us": None, "max_exposure_us": None, "exposure_control": False}


def change(api, **settings):
    reply = api.patch("/v1/settings", json=settings)
    assert reply.status_code == 200, reply.text
    return reply.json()


def test_a_new_threshold_acts_on_the_next_frame_and_each_result_names_its_own(serve, scene):
    api = serve(threshold=0.6)
    picture = scene((100, 100), (300, 100))
    picture[100:132, 300:332, 2] = 195  # scores about 0.78
    api.show(picture)
    assert change(api, threshold=0.9) == {"threshold": 0.9, **NO_EXPOSURE}
    old = api.result()
    assert (old["threshold"], len(old["detections"])) == (0.6, 2)
    api.show(picture)
    new = api.result()
    assert (new["threshold"], len(new["detections"])) == (0.9, 1)
    assert api.get("/v1/status").json()["threshold"] == 0.9
    upload = api.post("/v1/detect", content=cv2.imencode(".png", picture)[1].tobytes()).json()
    assert upload["threshold"] == 0.9
    assert min(nut["score"] for nut in upload["detections"]) >= 0.9
    assert change(api, threshold=None)["threshold"] == 0.5


def test_a_source_with_no_exposure_control_says_so_and_changes_nothing(serve):
    api = serve()
    saved = api.get("/v1/settings").json()
    assert saved == {"threshold": 0.5, **NO_EXPOSURE}
    reply = api.patch("/v1/settings", json={"threshold": 0.7, "exposure_us": 2000})
    assert (reply.status_code, reply.json()["code"]) == (409, "no-exposure-control")
    assert api.get("/v1/settings").json() == saved
    change(api, threshold=0.7)
    assert change(api, **saved) == saved


def test_a_bad_change_is_refused_by_its_cause(serve):
    api = serve()
    for body, status, cause in [
        (b'{"threshold": 50}', 422, "'threshold'"),
        (b'{"threshold": NaN}', 422, "'threshold'"),
        (b'{"threshold": 0.7, "exposure_us": true}', 422, "'exposure_us'"),
        (b'{"treshold": 0.7}', 422, "unknown key 'treshold'"),
        (b'{"exposure_us": 500, "max_exposure_us": 500}', 422, "not both"),
        (b"threshold=0.7", 422, "JSON"),
        (b" " * 2000, 413, "1024 bytes"),
    ]:
        reply = api.patch("/v1/settings", content=body)
        assert reply.status_code == status and cause in reply.json()["detail"], reply.text
    assert api.patch("/v1/settings?threshold=0.7", json={}).status_code == 422
    assert api.get("/v1/settings").json()["threshold"] == 0.5
    assert api.patch("/v1/settings", content='{"threshold": 0.7}\r\n'.encode("utf-8-sig")).status_code == 200


def test_a_change_needs_the_token_and_our_own_origin(serve):
    api, body = serve(token=TOKEN), {"threshold": 0.7}
    assert api.patch("/v1/settings", json=body).status_code == 401
    api.headers["authorization"] = f"Bearer {TOKEN}"
    assert api.patch("/v1/settings", json=body, headers={"origin": "http://other.test"}).status_code == 403
    assert api.get("/v1/settings").json()["threshold"] == 0.5


def test_a_pi_cameras_exposure_changes_without_reopening_and_survives_it(standin, serve, until):
    world = standin("picamera2").world
    api = serve(source="camera", capture={"max_exposure_us": 4000})
    assert api.result()["exposure_us"] == 4000
    for settings, in_force, exposed_us in [
        ({"exposure_us": 1500}, (1500, None), 1500),
        ({"exposure_us": None}, (None, None), world.needed_exposure_us),
        ({"max_exposure_us": 3000}, (None, 3000), 3000),
        ({"exposure_us": None}, (None, 3000), 3000),
        ({"exposure_us": 50_000}, (50_000, None), 50_000),
    ]:
        reply = change(api, **settings)
        assert (reply["exposure_us"], reply["max_exposure_us"]) == in_force
        until(lambda exposed_us=exposed_us: api.result()["exposure_us"] == exposed_us)
    assert world.calls == ["start"]
    world.cable_in = False
    api.problem("source-unavailable")
    world.cable_in = True
    assert api.result()["exposure_us"] == 50_000
    assert world.config["controls"]["FrameDurationLimits"][0] > 50_000


@pytest.fixture
def usb(monkeypatch, scene):
    """A USB camera whose controls are in `usb.controls`."""
    controls = {cv2.CAP_PROP_EXPOSURE: 156, cv2.CAP_PROP_AUTO_EXPOSURE: 3}

    def set_control(key, value):
        controls.update({key: value} if key in controls else {})
        return key in controls

    capture = Mock(read=lambda: (True, scene()), get=lambda key: controls.get(key, -1), set=set_control)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    source = choose_source("/dev/video0", CaptureSettings())
    source.controls, source.capture = controls, capture
    return source


def test_a_usb_cameras_exposure_is_fixed_again_on_reopening_and_freed_on_closing(usb):
    frames = usb.frames()
    next(frames)
    usb.set_exposure(Exposure(fixed_us=2000))
    for opened in (frames, usb.frames()):
        next(opened)
        assert usb.controls == {cv2.CAP_PROP_EXPOSURE: 20, cv2.CAP_PROP_AUTO_EXPOSURE: 1}
        opened.close()
        assert usb.controls[cv2.CAP_PROP_AUTO_EXPOSURE] == 3
    with pytest.raises(NoExposureControlError, match="no ceiling"):
        usb.set_exposure(Exposure(ceiling_us=2000))


def test_a_usb_camera_that_lacks_or_refuses_the_control_says_so(usb):
    usb.set_exposure(Exposure(fixed_us=2000))
    usb.capture.set = lambda *_: False
    with pytest.raises(SourceError, match="refuses an exposure of 2000 us"):
        next(usb.frames())
    usb.controls.clear()
    next(usb.frames())
    with pytest.raises(NoExposureControlError, match="no exposure control"):
        usb.set_exposure(Exposure(fixed_us=2000))
