from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from walnut_edge import Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.survey.camera_tags import read_tags
from walnut_edge.survey.counter import PhotoCounter
from walnut_edge.survey.gps import GpsPosition
from walnut_edge.survey.key_frames import KeyFrames
from walnut_edge.survey.run import count_all

THERE_AND_BACK = [*range(0, 640, 16), *[640] * 10, *range(640, 300, -16)]


def row(seed=0, nuts=8):
    """A green row with red squares for `toy_model`."""
    bgr = np.zeros((240, 1280, 3), np.uint8)
    cells = np.random.default_rng(seed).integers(20, 240, (30, 160), np.uint8)
    bgr[..., 1] = cv2.resize(cells, (1280, 240), interpolation=cv2.INTER_CUBIC)
    for number in range(nuts):
        bgr[44 + 56 * (number % 3) :, 68 + 152 * number :][:32, :32] = (0, 0, 255)
    return bgr


def pan(bgr, lefts=THERE_AND_BACK):
    return [bgr[:, left : left + 640] for left in lefts]


def save(path, frames, codec="libx264", times_ms=None, rotation_deg=0, **metadata):
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        quiet = {"x265-params": "log-level=none"} if codec == "libx265" else {}
        stream = container.add_stream(codec, 20, {"preset": "ultrafast", "crf": "18"} | quiet)
        frames = [np.ascontiguousarray(np.rot90(bgr, -rotation_deg // 90)) for bgr in frames]
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.time_base = stream.codec_context.time_base = Fraction(1, 1000)
        stream.set_display_rotation(rotation_deg)
        for bgr, time_ms in zip(frames, times_ms or range(0, 10**6, 50), strict=False):
            frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.fixture
def count(toy_model, tmp_path):
    def run(*paths):
        counter = PhotoCounter(Scanner(Detector(toy_model, 1), workers=2), toy_model, paths, tmp_path / "out")
        return count_all(counter, 1)

    return run


def test_a_video_that_stops_and_turns_back_counts_once_and_resumes(count, tmp_path):
    path = save(tmp_path / "row.mp4", pan(row()), location="+47.3769+008.5417/")
    first, again = (count(path)[1] for _ in range(2))
    [video] = first.videos
    assert (video.count, video.left_out, video.warning, video.reused) == (8, 0, None, False)
    assert video.position == GpsPosition(47.3769, 8.5417) and video.marked.is_file()
    assert again.videos[0].reused and again.groups == first.groups


def test_a_phones_video_is_upright_and_keeps_its_own_times(tmp_path):
    times_ms = np.cumsum([0, *[20, 80, 35] * 8]).tolist()
    frames = pan(row(), range(0, 400, 16))
    key_frames = KeyFrames(save(tmp_path / "a.mov", frames, "libx265", times_ms, rotation_deg=-90))
    found = list(key_frames)
    assert 3 <= len(found) < 10 and key_frames.warning is None
    assert (found[0][0], found[-1][0]) == (0, times_ms[-1] / 1000)
    for time_s, bgr in found:
        assert cv2.absdiff(bgr, frames[times_ms.index(round(1000 * time_s))]).mean() < 8


def test_a_camera_that_stands_and_shakes_adds_no_key_frames(tmp_path):
    assert len(list(KeyFrames(save(tmp_path / "a.mp4", pan(row(), [0, 6, 12, 6] * 15))))) <= 2


def test_a_cut_in_a_video_is_named_and_its_parts_are_not_added(count, tmp_path):
    census = count(save(tmp_path / "a.mp4", pan(row(), range(0, 641, 32)) + pan(row(1, 3), [0] * 9)))[1]
    [video] = census.videos
    assert (video.count, census.total().at_most) == (8, 11) and "jumps or blurs at 1.1 s" in video.warning


def test_a_video_and_a_photograph_of_one_row_share_their_nuts(count, tmp_path):
    cv2.imwrite(str(photograph := tmp_path / "a.png"), row()[:, 640:])
    census = count(save(tmp_path / "a.mp4", pan(row(), range(0, 321, 16))), photograph)[1]
    assert (census.total().at_least, census.videos[0].count, census.unrelated) == (8, 6, ())


def test_a_video_that_is_cut_short_says_so(count, tmp_path):
    path = save(tmp_path / "a.mkv", pan(row()))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "ended early" in count(path)[1].videos[0].warning


def test_counts_saved_without_views_are_reused_and_related(count, tmp_path):
    paths = [tmp_path / "a.png", tmp_path / "b.png"]
    for path, bgr in zip(paths, pan(row(), (0, 320)), strict=True):
        cv2.imwrite(str(path), bgr)
    first = count(*paths)[1]
    Path(tmp_path / "out/views/a.png.npz").unlink()
    Path(tmp_path / "out/views/b.png.npz").write_bytes(b"junk")
    rows, again = count(*paths)
    assert [each.reused for each in rows] == [True, True]
    assert again.total() == first.total() and first.total().at_most == 6


@pytest.mark.parametrize(
    ("xmp", "height_m", "pitch_deg"),
    [
        ('drone-dji:RelativeAltitude="+39.80" drone-dji:GimbalPitchDegree="-89.90"', 39.8, -89.9),
        ("<drone-dji:RelativeAltitude>12</drone-dji:RelativeAltitude>", 12, None),
        ('drone-dji:RelativeAltitude="-2.0" drone-dji:GimbalPitchDegree="nan"', None, None),
    ],
)
def test_a_drones_tags_are_read_if_they_make_sense(tmp_path, xmp, height_m, pitch_deg):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=xmp.encode())
    tags = read_tags(tmp_path / "a.jpg")
    assert (tags.height_m, tags.pitch_deg) == (height_m, pitch_deg)
