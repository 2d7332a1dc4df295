"""H.264 and H.265 over RTSP, from a camera that loses and delays frames."""

import math
import time
from contextlib import ExitStack, closing

import cv2
import numpy as np
import pytest

from walnut_edge.capture import stream_reader
from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.settings import CaptureSettings

KEY_EVERY, FRAMES = 10, 60
ALL, MIDDLE, TAIL = slice(None), slice(8, 9), slice(-1, None)
INTACT_ERROR = 4  # in grey levels; the encoders' own loss is about 2
PERIOD_S = 1 / 30

pytestmark = pytest.mark.parametrize("codec", ["h264", "h265"])


def pan(width_px=192, height_px=128):
    """A pan over a grey texture, so that each picture can be told from the others."""
    cells = np.random.default_rng(0).integers(30, 225, (16, 50), np.uint8)
    texture = cv2.cvtColor(cv2.resize(cells, (400, 128), interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2BGR)
    return [texture[:height_px, 3 * n : 3 * n + width_px].copy() for n in range(FRAMES)]


PAN = pan()


def identify(image, pictures=PAN):
    """Returns which picture a frame shows, and fails if it is not a good copy of any."""
    errors = [
        cv2.norm(image, picture, cv2.NORM_L1) / image.size if picture.shape == image.shape else math.inf
        for picture in pictures
    ]
    assert min(errors) < INTACT_ERROR
    return int(np.argmin(errors))


@pytest.fixture
def connect(standin, codec, monkeypatch):
    """`connect(**faults)` gives a camera, and the frames that are read from it."""
    # A loaded machine must not make the reader hang up.
    monkeypatch.setattr(stream_reader, "MAX_BACKLOG_S", 60)

    def start(pictures=PAN, key_every=KEY_EVERY, in_sdp=True, **faults):
        rtsp = standin("rtsp_camera")
        camera = stack.enter_context(rtsp.RtspCamera(rtsp.Clip(codec, pictures, key_every, in_sdp), **faults))
        source = choose_source(camera.url, CaptureSettings(fps=0.1))
        frames = stack.enter_context(closing(source.frames()))
        stack.callback(setattr, camera, "up", False)  # Otherwise FFmpeg waits for an answer to its goodbye.
        return camera, frames

    with ExitStack() as stack:
        yield start


def read_until(last, frames, pictures=PAN):
    """Returns the frames by their numbers, up to the first from `last` on. Each must be intact."""
    found = {}
    for frame in frames:
        found[n := identify(frame.image, pictures)] = frame
        if n >= last:
            return found


@pytest.mark.parametrize(
    "lost",
    [{10: ALL}, {13: ALL}, {10: MIDDLE}, {10: TAIL}],
    ids=["key frame", "other frame", "middle of a key frame", "end of a key frame"],
)
def test_nothing_is_given_from_a_loss_until_the_next_key_frame(connect, monkeypatch, lost):
    monkeypatch.setattr(stream_reader, "MAX_SETTLING_S", 0)
    found = read_until(20, connect(lost=lost, backlog=18)[1])
    assert {5, 20} <= found.keys()
    assert not found.keys() & range(min(lost), 20)


def test_a_frame_lost_before_a_relay_numbered_the_packets_is_noticed(connect, monkeypatch):
    monkeypatch.setattr(stream_reader, "MAX_SETTLING_S", 0)
    found = read_until(20, connect(unsent={13}, backlog=18)[1])
    assert [n for n in found if n > 10] == [11, 12, 20]


def test_a_frame_that_a_hang_up_cut_short_is_not_given(connect):
    frames = connect(last=20, lost={20: slice(6, None)}, backlog=18)[1]
    with pytest.raises(SourceError, match="stopped sending"):
        read_until(20, frames)


def test_frames_behind_a_late_key_frame_show_their_age(connect, monkeypatch):
    monkeypatch.setattr(stream_reader, "MAX_SETTLING_S", 0)
    camera, frames = connect(late_s={10: 0.6})
    found = read_until(20, frames)
    offsets_s = [found[n].captured_s - camera.taken_s[n] for n in range(9, 20)]
    # Stamped on arrival, they would range from 0.6 s down to 0.3.
    assert max(offsets_s) - min(offsets_s) < 0.15


@pytest.mark.parametrize("in_sdp", [True, False], ids=["parameter sets in the SDP", "only in the stream"])
def test_joining_between_key_frames_starts_at_the_next_with_its_true_age(connect, in_sdp):
    camera, frames = connect(key_every=30, in_sdp=in_sdp, first=12)
    found = read_until(33, frames)
    assert min(found) >= 30
    assert all(abs(frame.captured_s - camera.taken_s[n]) < 0.25 for n, frame in found.items())


def test_an_opening_burst_of_old_frames_is_not_taken_for_new(connect):
    camera, frames = connect(key_every=FRAMES, backlog=40)
    frame = next(frames)
    assert (n := identify(frame.image)) >= 39 or camera.sent > FRAMES
    assert (
        min(
            abs(frame.captured_s - taken_s) for m, taken_s in camera.taken_s.copy().items() if m % FRAMES == n
        )
        < 0.25
    )


def test_the_time_that_a_frame_is_held_in_the_parser_counts_as_age(connect):
    frames = connect()[1]
    assert min(-next(frames).captured_s + time.monotonic() for _ in range(5)) > 0.99 * PERIOD_S


def test_each_frame_has_its_own_size(connect, monkeypatch):
    monkeypatch.setattr(stream_reader, "MAX_SETTLING_S", 0)
    pictures = PAN[:10] + pan(128, 96)[10:20]
    found = read_until(12, connect(pictures, backlog=12)[1], pictures)
    assert (found[9].image.shape, found[10].image.shape) == ((128, 192, 3), (96, 128, 3))


def test_a_camera_that_sends_no_key_frame_is_named(connect, monkeypatch):
    monkeypatch.setattr(stream_reader, "KEY_FRAME_WAIT_S", 0)
    monkeypatch.setattr(stream_reader, "MAX_SETTLING_S", 0)
    with pytest.raises(SourceError, match="no whole key frame"):
        next(connect(key_every=FRAMES, first=1)[1])
