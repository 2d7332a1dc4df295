import os
import signal
import sys
import time
from itertools import islice
from pathlib import Path

import cv2
import pytest

from walnut_edge.api.config import Config
from walnut_edge.capture import devices
from walnut_edge.capture.crop_tag import read_crop_tag
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.picamera import PiCamera
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.images import decode_image

SQUARE = {"x1": 100, "y1": 100, "x2": 132, "y2": 132}


@pytest.fixture
def picamera2(standin):
    return standin("picamera2")


SMALL = {"width_px": 640}  # The toy model is slow on a whole sensor.


def first_frame(**settings):
    return next(PiCamera(CaptureSettings(**settings)).frames())


def test_a_fresh_result_began_its_exposure_after_the_request(picamera2, serve):
    picamera2.world.delay_s = 0.1
    api = serve(source="camera", capture=SMALL)
    api.result()
    for x in (196, 292, 388):
        moved_s = time.monotonic()
        picamera2.world.red_square_at = lambda began_s, x=x, at=moved_s: (x if began_s > at else 4, 100)
        assert [nut["box"]["x1"] for nut in api.result(fresh=True)["detections"]] == [x]


def test_age_counts_from_the_sensors_timestamp(picamera2, serve):
    picamera2.world.delay_s = 5
    assert serve(source="camera", capture=SMALL).result()["age_ms"] >= 5000


def test_a_timestamp_from_the_future_is_never_served(picamera2, serve):
    api = serve(source="camera", capture=SMALL)
    api.result()
    picamera2.world.delay_s = -10
    assert "age is unknown" in api.problem("source-unavailable")["detail"]


def test_a_loose_cable_is_a_fault_and_the_camera_is_reopened(picamera2, serve):
    api = serve(source="camera", capture=SMALL)
    before = api.result()
    picamera2.world.cable_in = False
    assert "cable" in api.problem("source-unavailable")["detail"]
    picamera2.world.cable_in = True
    assert api.result()["seq"] > before["seq"]
    assert "close" in picamera2.world.calls
    assert "blocked close" not in picamera2.world.calls


def test_a_wedged_camera_goes_stale_and_sigterm_still_exits(launch, tmp_path):
    api = launch(STANDIN_WEDGE_FILE=str(tmp_path / "wedge"))
    assert api.result(max_age_ms=60_000)["live"] is True
    (tmp_path / "wedge").touch()
    time.sleep(0.6)
    api.problem("stale")
    assert api.get("/health/ready").status_code == api.get("/v1/frame.jpg").status_code == 503
    assert api.get("/health/live").status_code == 200
    api.process.send_signal(signal.SIGTERM)
    assert api.process.wait(30) == 0


def test_red_is_red_from_the_camera_a_file_and_an_upload(picamera2, serve, scene, tmp_path):
    path = tmp_path / "red.png"
    cv2.imwrite(str(path), scene((100, 100)))
    camera = serve(source="camera", capture=SMALL)
    uploaded = camera.post("/v1/detect", content=path.read_bytes()).json()
    for reply in (camera.result(), serve(source=str(path)).result(), uploaded):
        assert [nut["box"] for nut in reply["detections"]] == [SQUARE]


@pytest.mark.parametrize(
    ("sensor", "mode_px", "crop_px", "height_px"),
    [("IMX708", [2304, 1296], [0, 0, 4608, 2592], 360), ("IMX219", [1640, 1232], [0, 0, 3280, 2464], 480)],
)
def test_the_whole_sensor_is_used_and_its_crop_reported(
    picamera2, serve, sensor, mode_px, crop_px, height_px
):
    picamera2.world.modes = getattr(picamera2, sensor)
    api = serve(source="camera", capture=SMALL)
    assert api.result()["image"] == {"width": 640, "height": height_px}
    reported = api.get("/v1/status").json()["camera"]["sensor"]
    assert (reported["mode_px"], reported["crop_px"]) == (mode_px, crop_px)
    jpeg = api.get("/v1/frame.jpg").content
    assert read_crop_tag(jpeg) == tuple(crop_px)
    assert decode_image(jpeg).shape == (height_px, 640, 3)


def test_a_missing_camera_is_retried_until_it_appears(picamera2, serve):
    picamera2.world.present = False
    api = serve(source="camera", capture=SMALL)
    assert "not found" in api.problem("source-unavailable")["detail"]
    picamera2.world.present = True
    assert api.result()["source"] == "camera"


@pytest.mark.parametrize(
    ("error", "words"),
    [(RuntimeError("busy"), "another process.*busy"), (PermissionError("dma_heap"), "'video'.*dma_heap")],
)
def test_a_camera_that_will_not_open_says_why(picamera2, error, words):
    picamera2.world.open_error = error
    with pytest.raises(SourceError, match=words):
        first_frame()


def test_retrying_a_busy_camera_leaks_no_descriptors(picamera2):
    picamera2.world.open_error = RuntimeError("busy")
    before = len(list(Path("/proc/self/fd").iterdir()))
    for _ in range(50):
        with pytest.raises(SourceError):
            first_frame()
    assert len(list(Path("/proc/self/fd").iterdir())) <= before


def test_a_closed_device_is_not_reported_as_no_camera(picamera2, tmp_path, monkeypatch):
    (tmp_path / "media0").touch()
    monkeypatch.setattr(devices, "DEV", tmp_path)
    monkeypatch.setattr(os, "access", lambda *_: False)
    picamera2.world.present = False
    with pytest.raises(SourceError, match=r"'video'.*media0"):
        first_frame()


def test_exposure_is_short_by_default_and_focus_is_fixed_within_the_lenss_range(picamera2):
    picamera2.world.controls["LensPosition"] = (0.0, 10.0, 1.0)
    first_frame(focus_m=0.5)
    controls = picamera2.world.config["controls"]
    assert (controls["AeExposureMode"], controls["AfMode"], controls["LensPosition"]) == (1, 0, 2)
    with pytest.raises(SourceError, match=r"no nearer than 0\.10 m"):
        first_frame(focus_m=0.05)


def test_an_import_error_is_reported_as_itself(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "picamera2", raising=False)
    with pytest.raises(SourceError, match=r"ValueError: numpy\.dtype size changed"):
        first_frame()


def test_settings_reach_the_camera(picamera2):
    first_frame(fps=20, exposure_us=2000)
    assert picamera2.world.config["controls"] == {
        "FrameDurationLimits": (50_000,) * 2,
        "ExposureTime": 2000,
        "NoiseReductionMode": 0,
    }
    with pytest.raises(SourceError, match="fixed lens"):
        first_frame(focus_m=0.5)


def test_temporal_denoise_is_off_so_that_a_fresh_frame_holds_nothing_older(picamera2):
    first_frame()
    assert picamera2.world.config["controls"]["NoiseReductionMode"] == 0


def test_exposure_stays_under_its_ceiling_in_shade_and_shortens_in_sun(picamera2):
    frames = PiCamera(CaptureSettings(max_exposure_us=4000)).frames()
    for needed_us, expected_us in ((20_000, 4000), (200, 200), (9000, 4000)):
        picamera2.world.needed_exposure_us = needed_us
        exposures_us = [frame.sensor.exposure_us for frame in islice(frames, 6)]
        assert max(exposures_us) <= 4000
        assert exposures_us[-2:] == [expected_us] * 2


def test_a_ceiling_that_the_camera_ignores_is_a_fault(picamera2, monkeypatch):
    monkeypatch.setattr(picamera2.Picamera2, "set_controls", lambda *_: None)
    monkeypatch.setattr("walnut_edge.capture.picamera.CONTROL_FRAMES", 3)
    with pytest.raises(SourceError, match="still exposes for 20000 us"):
        first_frame(max_exposure_us=4000)


def test_a_fixed_exposure_and_a_ceiling_exclude_each_other():
    with pytest.raises(ValueError, match="not both"):
        CaptureSettings(exposure_us=2000, max_exposure_us=4000)


def test_an_exposure_longer_than_a_frame_slows_the_camera_and_says_so(picamera2, caplog):
    first_frame(exposure_us=48_000)
    assert picamera2.world.config["controls"]["FrameDurationLimits"] == (50_000, 50_000)
    assert "slows to 20 fps" in caplog.text


@pytest.mark.parametrize("settings", [{"fps": 2}, {"fps": 0.1}, {"exposure_us": 1_000_000}])
def test_a_slow_camera_outlasts_its_start_up_frames(picamera2, settings):
    assert first_frame(**settings).image.shape == (1296, 2304, 3)


def test_a_low_rate_comes_from_leaving_frames_out(picamera2):
    first, second = islice(PiCamera(CaptureSettings(fps=2)).frames(), 2)
    assert second.captured_s - first.captured_s >= 0.45
    assert picamera2.world.config["controls"]["FrameDurationLimits"] == (100_000, 100_000)


def test_a_camera_may_be_upside_down(picamera2):
    assert (first_frame(rotation_deg=180, **SMALL).image[228:260, 508:540] == (0, 0, 255)).all()


def test_an_old_picamera2_is_named(picamera2, monkeypatch):
    monkeypatch.delattr(picamera2.Picamera2, "cancel_all_and_flush")
    with pytest.raises(SourceError, match=r"older than 0\.3\.20"):
        first_frame()


@pytest.mark.parametrize(("sensor", "shape"), [("IMX708", (1296, 2304, 3)), ("IMX219", (1232, 1640, 3))])
@pytest.mark.parametrize("fps", [None, 10, 100])
def test_by_default_frames_are_of_the_largest_whole_view_at_camera_rate(picamera2, sensor, shape, fps):
    picamera2.world.modes = getattr(picamera2, sensor)
    assert first_frame(fps=fps).image.shape == shape


def test_a_config_that_gives_only_a_height_is_still_640_px_wide(picamera2):
    assert first_frame(height_px=480).image.shape == (480, 640, 3)


def test_a_calibrated_camera_keeps_the_size_of_its_calibration(picamera2, tmp_path):
    path = tmp_path / "camera.yaml"
    path.write_text(Calibration.pinhole(640, 360, 500).to_yaml())
    for capture, shape in ({}, (360, 640, 3)), ({"width_px": 1280}, (720, 1280, 3)):
        config = Config.model_validate({"capture": capture, "locate": {"calibration": path}})
        assert next(PiCamera(config.capture_settings()).frames()).image.shape == shape
