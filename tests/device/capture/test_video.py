import av
import numpy as np
import pytest

from walnut_edge.capture.choose import choose_source
from walnut_edge.capture.settings import CaptureSettings

FAST = CaptureSettings(fps=1000)


def write_video(path, pictures, rotation_deg=0, spoil=None):
    """Writes H.264 with a key frame every ten. The packet numbered `spoil` loses its second half."""
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, {"x264-params": "keyint=10:scenecut=0:bframes=0:qp=10"})
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.set_display_rotation(rotation_deg)
        frames = [av.VideoFrame.from_ndarray(picture, "bgr24") for picture in pictures]
        for n, packet in enumerate(packet for frame in [*frames, None] for packet in stream.encode(frame)):
            if n == spoil:
                packet.update(bytes(packet)[: packet.size // 2].ljust(packet.size, b"\xff"))
            container.mux(packet)
    return choose_source(str(path), FAST)


@pytest.mark.parametrize("rotation_deg", [0, 90, 180, -90])
def test_a_phones_video_is_upright(tmp_path, rotation_deg):
    stored = np.zeros((48, 64, 3), np.uint8)
    stored[:16, :32] = (0, 0, 255)
    [frame] = write_video(tmp_path / "phone.mp4", [stored], rotation_deg).frames()
    upright = np.rot90(stored, rotation_deg // 90)
    assert frame.image.shape == upright.shape
    assert np.abs(frame.image.astype(int) - upright).mean() < 3


def test_damaged_frames_are_left_out_and_the_ending_says_so(tmp_path):
    noise = np.random.default_rng(0).integers(0, 100, (30, 48, 64, 1), np.uint8).repeat(3, axis=3)
    source = write_video(tmp_path / "clip.mp4", list(noise), spoil=13)
    errors = np.array(
        [np.abs(noise - frame.image.astype(int)).mean(axis=(1, 2, 3)) for frame in source.frames()]
    )
    assert errors.min(axis=1).max() < 3
    assert list(errors.argmin(axis=1)) == [*range(13), *range(20, 30)]
    assert "is damaged: only its 23 intact frames" in source.ending
