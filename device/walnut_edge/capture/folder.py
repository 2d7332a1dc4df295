"""Pictures on disk: a folder played once in name order, or one picture shown for ever."""

from collections.abc import Generator
from pathlib import Path

from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.capture.pace import ticks
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.images import find_images, read_image

DEFAULT_FPS = 5.0


class ImageFolder(FrameSource):
    kind = "folder"
    live = drops_frames = False

    def __init__(self, path: Path, settings: CaptureSettings) -> None:
        self.name = path.resolve().name
        self._files = find_images([path])
        self._fps = settings.fps or DEFAULT_FPS
        self._next = 0

    def frames(self) -> Generator[Frame, None, None]:
        """Yields each picture once. An unreadable one raises, and the next call resumes after it."""
        clock = ticks(self._fps)
        while self._next < len(self._files):
            self._next += 1
            yield Frame(read_image(self._files[self._next - 1]), next(clock))
        self._next = 0


class StillImage(FrameSource):
    kind = "still"
    live = drops_frames = False

    def __init__(self, path: Path, settings: CaptureSettings) -> None:
        self.name = path.name
        self._image = read_image(path)
        self._fps = settings.fps or DEFAULT_FPS

    def frames(self) -> Generator[Frame, None, None]:
        for now_s in ticks(self._fps):
            yield Frame(self._image, now_s)
