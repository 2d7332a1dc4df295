import threading

import pytest

from walnut_edge.geometry.calibration import Calibration

PASSWORD = "hunter2-secret"


@pytest.fixture
def camera(standin, scene):
    rtsp = standin("rtsp_camera")
    with rtsp.RtspCamera(rtsp.Jpeg(lambda n: scene((100, 100), seed=n)), f"admin:{PASSWORD}") as camera:
        yield camera


def test_a_dead_stream_is_a_fault_and_is_reconnected(camera, serve):
    api = serve(source=camera.url)
    result = api.result()
    assert (result["source"], result["live"], len(result["detections"])) == ("stream", True, 1)
    assert api.get("/v1/detections?fresh=true").json()["code"] == "cannot-promise-fresh"
    camera.up = False
    api.problem("source-unavailable")
    camera.up = True
    assert len(api.result(after_seq=result["seq"])["detections"]) == 1


def test_frames_are_dropped_while_inference_is_slow(camera, serve, scene, until):
    api = serve(source=camera.url)
    api.result()
    detector, held, resume = api.pipeline.detector, threading.Event(), threading.Event()
    detect = detector.detect
    detector.detect = lambda *args, **kwargs: (held.set(), resume.wait(), detect(*args, **kwargs))[2]
    held.wait()
    seq, record = api.result()["seq"], api.pipeline.stats
    until(lambda: record.rates().dropped_frames > 10)
    camera.video.picture = lambda n: scene((292, 100), seed=n)
    sent = camera.sent
    until(lambda: camera.sent > sent + 20)
    resume.set()
    # One frame was in the detector. The very next is already from after the move.
    assert api.result(after_seq=seq + 1)["detections"][0]["box"]["x1"] == 292


def test_a_stream_that_repeats_one_picture_is_frozen(camera, serve, scene):
    camera.video.picture = lambda n: scene((100, 100))
    serve(source=camera.url, fitness={"frozen_after_s": 0.1}).problem("frozen")


def test_a_calibrated_camera_that_changes_its_crop_gets_no_positions(camera, serve, scene, tmp_path):
    (tmp_path / "lens.yaml").write_text(Calibration.pinhole(640, 360, 500).to_yaml())
    api = serve(source=camera.url, locate={"calibration": tmp_path / "lens.yaml"})
    assert api.result()["image"] == {"width": 640, "height": 360}
    camera.video.picture = lambda n: scene((100, 100), seed=n)[:240, :320]
    assert "320x240" in api.problem("wrong-calibration")["detail"]


def test_the_password_is_in_no_reply_or_log(camera, launch):
    right, camera.authorization = camera.authorization, b"refuse everyone"
    api = launch("--source", camera.url, OPENCV_LOG_LEVEL="DEBUG", OPENCV_FFMPEG_LOGLEVEL="56")
    texts = [str(api.problem("source-unavailable")), api.get("/health/ready").text]
    camera.authorization = right
    texts += [str(api.result(max_age_ms=60_000)), api.get("/v1/status").text]
    api.process.terminate()
    api.process.wait(30)
    texts.append(api.log.read_text())
    assert "rtsp://127.0.0.1" in texts[-1]
    assert not [text for text in texts if PASSWORD in text or right.decode() in text]
