"""What an orchard does to the daemon. With WALNUT_TIMED=1, on a quiet machine, the deadlines count too."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from datetime import datetime, timedelta

import pytest

from walnut_edge.api import daemon
from walnut_edge.capture import stream
from walnut_edge.cli import main
from walnut_edge.pipeline import analysis, pipeline
from walnut_edge.pipeline.fault_log import FaultLog, read_episodes
from walnut_edge.pipeline.faults import Fault, FaultCode

MAX_AGE_MS, RETRY_S = 500, pipeline.RETRY_S
FAILS_WITHIN_S, BACK_WITHIN_S = 2, 5
TIMED = bool(os.environ.get("WALNUT_TIMED"))


@pytest.fixture
def picamera2(standin):
    return standin("picamera2")


@pytest.fixture
def survives(serve, until, monkeypatch):
    """`survives(source, harm, mend)`: readiness fails, nothing old is served, and service comes back."""

    def is_ready(api):
        reply = api.get("/v1/detections")
        assert reply.status_code == 503 or reply.json()["age_ms"] <= MAX_AGE_MS
        return api.get("/health/ready").status_code == 200

    def run(source, harm, mend):
        if TIMED:
            monkeypatch.setattr(pipeline, "RETRY_S", RETRY_S)
        # On a whole sensor the toy model is slow enough to go stale on a busy machine.
        api = serve(source=source, max_age_ms=MAX_AGE_MS, capture={"width_px": 640})
        until(lambda: is_ready(api))
        harmed_s = time.monotonic()
        harm(api)
        try:
            until(lambda: not is_ready(api))
            failed_s = time.monotonic() - harmed_s
            time.sleep(3 if TIMED else 0)
            until(lambda: api.get("/v1/frame.jpg").status_code == 503)
            assert api.get("/health/live").status_code == 200
        finally:
            mended_s = time.monotonic()
            mend(api)
        # The frame must be one from after the mending.
        until(lambda: 1000 * (time.monotonic() - mended_s) > api.result()["age_ms"] and is_ready(api))
        back_s = time.monotonic() - mended_s
        if TIMED:
            print(f" failed in {failed_s:.2f} s, back in {back_s:.2f} s")
            assert failed_s < FAILS_WITHIN_S
            assert back_s < BACK_WITHIN_S

    return run


@pytest.fixture
def systemd(tmp_path_factory, monkeypatch):
    """The socket that the daemon notifies."""
    path = str(tmp_path_factory.mktemp("run") / "notify")
    monkeypatch.setenv("NOTIFY_SOCKET", path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(path)
        listener.settimeout(30)
        yield listener


@pytest.fixture
def exits(monkeypatch):
    """Each exit for a restart, which comes here after a second without progress."""
    statuses = []
    monkeypatch.setattr(daemon, "WEDGED_S", 1)
    monkeypatch.setattr(daemon, "_exit_now", lambda status, faults: statuses.append(status))
    return statuses


def drain(listener):
    listener.setblocking(False)
    with pytest.raises(BlockingIOError):
        while True:
            listener.recv(99)
    listener.settimeout(30)


def test_the_camera_hangs(picamera2, survives, tmp_path):
    picamera2.world.wedge_file = wedge = tmp_path / "wedge"
    survives("camera", lambda _: wedge.touch(), lambda _: wedge.unlink())


def test_the_camera_vanishes_and_returns(picamera2, survives):
    world = vars(picamera2.world)
    survives(
        "camera",
        lambda _: world.update(cable_in=False, present=False),
        lambda _: world.update(cable_in=True, present=True),
    )


def test_the_rtsp_server_dies_and_returns(standin, scene, survives):
    rtsp = standin("rtsp_camera")
    with rtsp.RtspCamera(rtsp.Jpeg(lambda n: scene((100, 100), seed=n))) as camera:
        survives(camera.url, lambda _: setattr(camera, "up", False), lambda _: setattr(camera, "up", True))


def test_a_silent_rtsp_camera_is_given_up_in_time_and_reopened_at_once(standin, scene, serve, monkeypatch):
    rtsp, waits_s = standin("rtsp_camera"), []
    clip = rtsp.Clip("h264", [scene((100, 100 + n)) for n in range(60)], key_every=60)
    with rtsp.RtspCamera(clip) as camera:
        api = serve(source=camera.url)
        api.result()
        monkeypatch.setattr(pipeline, "RETRY_S", RETRY_S)
        wait = api.pipeline._stopping.wait
        monkeypatch.setattr(api.pipeline._stopping, "wait", lambda s: waits_s.append(s) or wait(s))
        camera.first = 1  # The next key frame is then 2 s away.
        camera.fall_silent()
        mended_s = time.monotonic()
        assert "stopped sending" in api.problem("source-unavailable")["detail"]
        api.result()
        back_s = time.monotonic() - mended_s
    assert waits_s[0] <= 0
    assert stream.SILENCE_S + 0.5 + 2 < BACK_WITHIN_S  # with the hanging up and the key frame
    if TIMED:
        print(f" back in {back_s:.2f} s")
        assert back_s < BACK_WITHIN_S


def test_inference_hangs(picamera2, survives):
    resume = threading.Event()

    def hang(api):
        detector = api.pipeline.detector
        run = detector.candidates
        detector.candidates = lambda *args, **kwargs: resume.wait() and run(*args, **kwargs)

    survives("camera", hang, lambda _: resume.set())


@pytest.mark.parametrize("days", [-400, 400])
def test_the_clock_jumps(systemd, serve, scene, monkeypatch, days):
    api = serve()
    api.show(scene((100, 100)), age_s=10)
    assert [systemd.recv(99)[:5], systemd.recv(99)[:8]] == [b"READY", b"WATCHDOG"]

    class Jumped(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(days)

    monkeypatch.setattr(time, "time", lambda wall=time.time: wall() + days * 86_400)
    monkeypatch.setattr(analysis, "datetime", Jumped)
    assert api.get("/v1/detections?max_age_ms=9000").json()["code"] == "stale"
    api.show(scene((100, 100), seed=1))
    assert api.result()["age_ms"] > 0
    drain(systemd)
    assert systemd.recv(99) == b"WATCHDOG=1\nSTATUS=ready"


def test_an_absent_camera_is_ready_for_systemd_and_feeds_the_watchdog(picamera2, systemd, exits, serve):
    picamera2.world.present = False
    serve(source="camera")
    assert systemd.recv(99) == b"READY=1"
    assert [systemd.recv(99) for _ in range(3)][-1] == b"WATCHDOG=1\nSTATUS=source-unavailable"
    assert not exits


def test_a_wedged_call_starves_the_watchdog_and_is_logged(systemd, exits, serve, until):
    api = serve()
    until(lambda: exits)
    drain(systemd)
    until(lambda: len(exits) > 1)
    systemd.setblocking(False)
    with pytest.raises(BlockingIOError):
        systemd.recv(99)
    assert api.get("/v1/status").json()["faults"][0]["code"] == "wedged"


def test_a_camera_that_reopening_does_not_cure_gets_one_restart(picamera2, serve, until):
    def stuck(api):
        return api.pipeline.wedged(0.3) == pipeline.REOPENING

    api = serve(source="camera")
    api.result()
    picamera2.world.cable_in = False
    until(lambda: stuck(api))

    starts = picamera2.world.calls.count("start")
    restarted = serve(source="camera")
    until(lambda: picamera2.world.calls.count("start") > starts + 12)
    assert not stuck(restarted)

    picamera2.world.cable_in = True
    api.result()
    assert not stuck(api)


def test_a_fault_is_still_shown_after_sigkill_and_a_restart(launch, tmp_path, until):
    path = tmp_path / "faults.json"
    api = launch("--source", "/dev/v4l/by-id/unplugged", "--fault-log", path)
    until(path.exists)
    api.process.kill()
    api.process.wait()
    api = launch("--fault-log", path)
    assert "unplugged" in api.get("/v1/status").json()["faults"][-1]["detail"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("call", ["open", "fsync", "replace"])
def test_a_signal_at_any_step_of_a_write_damages_nothing(tmp_path, stop, call):
    path = tmp_path / "walnut.toml"
    path.write_text("old")
    program = f"""
import os, pathlib, sys
from walnut_edge.common.files import write_whole
real = os.{call}
os.{call} = lambda *args: (real(*args), os.kill(os.getpid(), {stop:d}))
write_whole(pathlib.Path(sys.argv[1]), b"new")
"""
    assert subprocess.run([sys.executable, "-c", program, path]).returncode == -stop
    assert path.read_text() == ("new" if call == "replace" else "old")


def test_a_full_disk_keeps_the_old_log_and_the_new_fault(tmp_path, monkeypatch, caplog, until):
    def full(_):
        raise OSError(28, "No space left on device")

    path = tmp_path / "faults.json"
    faults = FaultLog(path)
    faults.note(Fault(FaultCode.FROZEN, "before"))
    until(path.exists)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        faults.note(Fault(FaultCode.STALE, "during"))
        until(lambda: "No space left" in caplog.text and list(tmp_path.iterdir()) == [path])
        assert [episode.detail for episode in read_episodes(path)] == ["before"]
    faults.close(30)
    assert [episode.detail for episode in read_episodes(path)] == ["during", "before"]


@pytest.mark.parametrize("option", ["--model", "--config"])
def test_a_corrupt_file_is_logged_once_however_often_the_start_is_retried(tmp_path, option, until):
    path, corrupt = tmp_path / "faults.json", tmp_path / "corrupt"
    corrupt.write_bytes(b"\x08\xff[[[")
    for _ in range(3):
        assert main(["serve", "--port", "0", option, str(corrupt), "--fault-log", str(path)]) == 1
        until(path.exists)
    [episode] = read_episodes(path)
    assert (episode.code, str(corrupt) in episode.detail) == (FaultCode.CANNOT_START, True)
    assert corrupt.read_bytes() == b"\x08\xff[[["


def test_gravel_is_served_whole(serve, scene):
    api = serve(threshold=1e-9)
    for seed in range(3):
        api.show(scene(seed=seed))
    served = api.result()["detections"]
    found = api.pipeline.detector.detect(scene(seed=2), threshold=1e-9)
    assert len({nut["track_id"] for nut in served}) == len(found) > 400
