import time
from itertools import islice
from unittest.mock import Mock

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from walnut_edge.capture import pace
from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.capture.stream import without_secrets
from walnut_edge.capture.stream_clock import StreamClock
from walnut_edge.errors import WalnutError

FAST = CaptureSettings(fps=1000)


def flat(level):
    return np.full((48, 64, 3), level, np.uint8)


def levels(frames):
    return [round(frame.image.mean() / 20) for frame in frames]


@pytest.mark.parametrize(
    ("text", "kind", "live"),
    [
        ("camera", "camera", True),
        ("/dev/video2", "usb", True),
        ("RTSP://camera.example/main", "stream", True),
        ("demo", "demo", False),
    ],
)
def test_choosing_opens_nothing(text, kind, live):
    source = choose_source(text, FAST)
    assert (source.kind, source.live) == (kind, live)


@pytest.mark.parametrize("text", ["", "cmaera", "x" * 5000, "ftp://me:secret@host", "host/main?pwd=secret"])
def test_an_unknown_source_is_refused(text):
    with pytest.raises(WalnutError, match="is not camera, demo") as refusal:
        choose_source(text, FAST)
    assert "secret" not in str(refusal.value)


def test_a_video_gives_every_frame(tmp_path):
    path = str(tmp_path / "clip.avi")
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"MJPG"), 30, (64, 48))
    for n in range(10):
        writer.write(flat(20 * n))
    writer.release()
    assert levels(choose_source(path, FAST).frames()) == list(range(10))


def test_a_file_that_is_no_video_is_named(tmp_path):
    (tmp_path / "clip.mp4").write_text("hello")
    with pytest.raises(WalnutError, match=r"clip\.mp4 is not a video"):
        next(choose_source(str(tmp_path / "clip.mp4"), FAST).frames())


def test_a_folder_reports_a_bad_picture_and_goes_on(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), flat(20))
    (tmp_path / "b.png").write_text("hello")
    cv2.imwrite(str(tmp_path / "c.png"), flat(60))
    source = choose_source(str(tmp_path), FAST)
    frames = source.frames()
    assert levels(islice(frames, 1)) == [1]
    with pytest.raises(WalnutError, match=r"b\.png"):
        next(frames)
    assert levels(source.frames()) == [3]


def test_a_usb_camera_uses_its_drivers_clock_and_reports_unplugging(monkeypatch):
    taken_s = time.monotonic() - 0.5

    class Capture:
        def __init__(self, *_):
            self.reads = iter([(True, flat(20)), (False, None)])

        isOpened = set = release = lambda *_: True

        def read(self):
            return next(self.reads)

        def get(self, _):
            return taken_s * 1000

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    frames = choose_source("/dev/video0", FAST).frames()
    assert next(frames).captured_s == pytest.approx(taken_s, abs=1e-3)
    with pytest.raises(WalnutError, match="stopped sending"):
        next(frames)


@pytest.mark.parametrize(
    ("width_px", "first_set"), [(640, cv2.CAP_PROP_FRAME_WIDTH), (1280, cv2.CAP_PROP_FOURCC)]
)
def test_a_usb_camera_is_asked_for_mjpeg_before_a_large_size(monkeypatch, width_px, first_set):
    picture = flat(0)
    picture[0, 0] = 255
    capture = Mock(read=lambda: (True, picture), get=lambda _: 0)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    frame = next(choose_source("/dev/video0", CaptureSettings(width_px=width_px, rotation_deg=180)).frames())
    asked = dict(call.args for call in capture.set.call_args_list)
    assert next(iter(asked)) == first_set
    assert asked.get(cv2.CAP_PROP_FOURCC) == (int.from_bytes(b"MJPG", "little") if width_px > 640 else None)
    assert frame.image[-1, -1, 0] == 255


@pytest.mark.parametrize(("slow_from_px", "width_px"), [(4000, 1920), (1920, 1280), (1280, 640)])
def test_a_usb_camera_gives_its_largest_size_that_keeps_the_rate(monkeypatch, slow_from_px, width_px):
    asked = {}

    def get(name):
        return (5 if asked[cv2.CAP_PROP_FRAME_WIDTH] >= slow_from_px else 30) * (name == cv2.CAP_PROP_FPS)

    capture = Mock(read=lambda: (True, flat(0)), get=get, set=asked.__setitem__)
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    next(choose_source("/dev/video0", CaptureSettings()).frames())
    assert asked[cv2.CAP_PROP_FRAME_WIDTH] == width_px


def test_ticks_keep_time_and_never_burst(monkeypatch):
    class Clock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

        def sleep(self, duration_s):
            self.now_s += duration_s

    monkeypatch.setattr(pace, "time", Clock())
    times = []
    for tick, work_s in zip(pace.ticks(10), [0.03, 0.03, 1, 0, 0, 0], strict=False):
        times.append(tick)
        pace.time.sleep(work_s)
    assert times == pytest.approx([0, 0.1, 0.2, 1.2, 1.3, 1.4])


@given(
    st.text(max_size=8),
    st.text("@/:?#.a1 []", max_size=6),
    st.sampled_from(
        ["rtsp://admin:{}@camera:554/main", "rtsp://camera/user=admin_password={}", "http://camera?pwd={}"]
    ),
)
def test_no_password_survives(before, after, url):
    assert "SECRET" not in without_secrets(url.format(f"{before}SECRET{after}"))
    assert "SECRET" not in without_secrets(url.format(f"{after}SECRET{before}"))


def test_the_host_survives():
    assert without_secrets("rtsp://admin:p@ss@camera.example:554/main?x=1") == "rtsp://camera.example:554"


def test_a_backlog_shows_but_a_slow_clock_does_not():
    clock = StreamClock()
    assert max(clock.backlog_s(n / 30 * 0.999, 500 + n / 30) for n in range(3000)) < 1e-6
    assert clock.backlog_s(100 * 0.999, 500 + 100 + 0.8) == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("lag_s", "lasts_s", "reconnects"), [(1.5, 60, True), (1.5, 5, False), (0.1, 60, False)]
)
def test_a_backlog_that_lasts_is_not_taken_for_drift(lag_s, lasts_s, reconnects):
    clock = StreamClock()
    for stream_s in range(60):
        clock.backlog_s(stream_s - lag_s * (0 < stream_s <= lasts_s), 500 + stream_s)
    assert clock.stays_behind is reconnects
