"""A video file, played at its own rate with no frame left out."""

from collections.abc import Generator
from pathlib import Path

import cv2

from walnut_edge.capture.frame import Frame, Source, SourceError
from walnut_edge.capture.opencv import opened, pictures
from walnut_edge.capture.pace import ticks
from walnut_edge.capture.settings import CaptureSettings


class VideoFile(Source):
    kind = "video"
    live = drops_frames = False

    def __init__(self, path: Path, settings: CaptureSettings) -> None:
        self.name = path.name
        self._path = path.absolute()
        self._fps = settings.fps

    def frames(self) -> Generator[Frame, None, None]:
        failure = f"{self.name} is not a video that can be read"
        with opened(str(self._path), cv2.CAP_FFMPEG, failure) as capture:
            clock = ticks(self._fps or max(capture.get(cv2.CAP_PROP_FPS), 0) or 30)
            image = None
            for image, now_s in zip(pictures(capture), clock, strict=False):
                yield Frame(image, now_s)
            if image is None:
                raise SourceError(failure)
