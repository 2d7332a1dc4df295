"""A network camera: RTSP, or anything else that FFmpeg reads from a URL."""

import math
import os
import re
import time
from collections.abc import Generator

import cv2

from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.opencv import open_capture, read_frames

TIMEOUT_MS = 5000
MAX_BACKLOG_S = 2.0
# Reconnect when a backlog lasts, because in time it would be mistaken for clock drift.
LASTING_BACKLOG_S, LASTING_FOR_S = 0.2, 10.0
CLOCK_DRIFT = 0.001
# Over UDP a lost packet smears the picture without an error. A short probe leaves no backlog at the start.
FFMPEG_OPTIONS = "rtsp_transport;tcp|analyzeduration;200000"


class NetworkStream(FrameSource):
    kind = "stream"
    live = drops_frames = True
    # An encoder repeats a still scene exactly from one key frame to the next.
    frozen_after_s = 5.0

    def __init__(self, url: str) -> None:
        self.name = without_secrets(url)
        self._url = url

    def frames(self) -> Generator[Frame, None, None]:
        os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", FFMPEG_OPTIONS)
        params = (
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, TIMEOUT_MS),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, TIMEOUT_MS),
            *(cv2.CAP_PROP_N_THREADS, 1),  # Each further decoder thread holds a frame back.
        )
        failure = f"cannot open {self.name}: check the address, the path and the credentials"
        # FFmpeg invents the timestamps of an HTTP stream of JPEGs.
        clock = StreamClock() if self._url.startswith("rtsp") else None
        with open_capture(self._url, cv2.CAP_FFMPEG, failure, params) as capture:
            for image in read_frames(capture):
                now_s = time.monotonic()
                backlog_s = clock.backlog_s(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, now_s) if clock else 0
                if backlog_s > MAX_BACKLOG_S or (clock and clock.stays_behind):
                    raise SourceError(f"{self.name} fell {backlog_s:.1f} s behind: lower its size or rate")
                yield Frame(image, now_s - backlog_s)
        raise SourceError(f"{self.name} stopped sending frames")


class StreamClock:
    """Estimates how long each frame waited in buffers, relative to the frame with the least delay."""

    def __init__(self) -> None:
        self._min_delay_s = math.inf
        self._last_s = self._caught_up_s = 0.0

    @property
    def stays_behind(self) -> bool:
        return self._last_s - self._caught_up_s > LASTING_FOR_S

    def backlog_s(self, stream_s: float, now_s: float) -> float:
        """Returns the wait of a frame that has the stream's timestamp `stream_s` and arrived at `now_s`."""
        delay_s = now_s - stream_s
        self._min_delay_s = min(delay_s, self._min_delay_s + CLOCK_DRIFT * (now_s - self._last_s))
        self._last_s = now_s
        if (backlog_s := delay_s - self._min_delay_s) < LASTING_BACKLOG_S:
            self._caught_up_s = now_s
        return backlog_s


def without_secrets(url: str) -> str:
    """Returns only the URL's scheme, host and port. Cameras also take passwords in the path and query."""
    # A password may hold "/" or "@" unescaped. Where that leaves the host in doubt, it is withheld too.
    match = re.fullmatch(r"(\w+://)(?:[^/?#]*@)?((?:[\w.-]+|\[[\w:]+\])(?::\d+)?)(?:[/?#][^@]*)?", url)
    return match[1] + match[2] if match else "the source URL"
