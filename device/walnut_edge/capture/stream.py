"""A network camera: RTSP, or anything else that FFmpeg reads from a URL."""

import re
import time
from collections.abc import Generator

from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.rotation import rotate
from walnut_edge.capture.settings import CaptureSettings

# Hanging up takes another 0.5 s, and a key frame up to 2 s, so a silent camera is served again within 5 s.
SILENCE_S = 2.0
# A camera is given this long to open, unless it has shown that it needs much less.
SLOW_OPENING_S, QUICK_OPENING_S = 5.0, 1.0
# Cameras sign their own certificates, so there is nothing to verify them against.
HTTP_OPTIONS = {"tls_verify": "0", "analyzeduration": "200000"}
RTSP_OPTIONS = {
    "tls_verify": "0",
    "rtsp_transport": "tcp",
    "allowed_media_types": "video",
    "reorder_queue_size": "2",  # With no queue, FFmpeg does not notice that a packet is missing.
    # The session description names the codec, so there is nothing to probe for.
    "probesize": "32",
    "analyzeduration": "1",
}


class NetworkStream(FrameSource):
    kind = "stream"
    live = drops_frames = True
    # An encoder repeats a still scene exactly from one key frame to the next.
    frozen_after_s = 5.0

    def __init__(self, url: str, settings: CaptureSettings) -> None:
        self.name = without_secrets(url)
        self._url, self._settings = url, settings
        self._opens_quickly = False

    def frames(self) -> Generator[Frame, None, None]:
        from walnut_edge.capture.ffmpeg import LossLog, open_video
        from walnut_edge.capture.stream_reader import StreamReader

        is_rtsp = self._url.startswith("rtsp")
        options = RTSP_OPTIONS if is_rtsp else HTTP_OPTIONS
        silence_s = max(SILENCE_S, 2 / self._settings.camera_fps)
        opening_s = silence_s if self._opens_quickly else max(silence_s, SLOW_OPENING_S)
        failure = f"cannot open {self.name}: check the address, the path and the credentials"
        began_s = time.monotonic()
        with LossLog() as log, open_video(self._url, failure, options, (opening_s, silence_s)) as container:
            self._opens_quickly = time.monotonic() - began_s < QUICK_OPENING_S
            # FFmpeg invents the timestamps of an HTTP stream of JPEGs.
            for image, captured_s in StreamReader(self.name, container, log, timestamps=is_rtsp).images():
                yield Frame(rotate(image, self._settings.rotation_deg), captured_s)
        raise SourceError(f"{self.name} stopped sending frames")


def without_secrets(url: str) -> str:
    """Returns only the URL's scheme, host and port. Cameras also take passwords in the path and query."""
    # A password may hold "/" or "@" unescaped. Where that leaves the host in doubt, it is withheld too.
    match = re.fullmatch(r"(\w+://)(?:[^/?#]*@)?((?:[\w.-]+|\[[\w:]+\])(?::\d+)?)(?:[/?#][^@]*)?", url)
    return match[1] + match[2] if match else "the source URL"
