"""A video file, played at its own rate with no frame left out."""

from collections.abc import Generator
from pathlib import Path

import cv2

from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.opencv import open_capture, read_frames
from walnut_edge.capture.pace import ticks
from walnut_edge.capture.settings import CaptureSettings

# Some containers declare only a duration, which includes a sound track that may outlast the video.
SLACK_S = 0.25


class VideoFile(FrameSource):
    kind = "video"
    live = drops_frames = False

    def __init__(self, path: Path, settings: CaptureSettings) -> None:
        self.name = path.name
        self._path = path.absolute()
        self._fps = settings.fps

    def frames(self) -> Generator[Frame, None, None]:
        failure = f"{self.name} is not a video that can be read"
        with open_capture(str(self._path), cv2.CAP_FFMPEG, failure) as capture:
            own_fps = max(capture.get(cv2.CAP_PROP_FPS), 0) or 30
            declared = round(capture.get(cv2.CAP_PROP_FRAME_COUNT))
            played, reached_s = 0, 0.0
            for image, now_s in zip(read_frames(capture), ticks(self._fps or own_fps), strict=False):
                played, reached_s = played + 1, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield Frame(image, now_s)
            if not played:
                raise SourceError(failure)
            # At a variable rate, a whole video can have fewer frames than its duration implies.
            if declared / own_fps - max(played / own_fps, reached_s + 1 / own_fps) > SLACK_S:
                self.ending = f"ended early, after {played} of {declared} frames: it may be cut or damaged"
