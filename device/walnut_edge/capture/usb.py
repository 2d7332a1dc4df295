"""A USB camera, through Video4Linux."""

import time
from collections.abc import Generator

import cv2

from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.opencv import open_capture, read_frames
from walnut_edge.capture.settings import CaptureSettings

# A driver's timestamp that is further back than this is on some other clock.
PLAUSIBLE_AGE_S = 60.0


class UsbCamera(FrameSource):
    kind = "usb"
    live = drops_frames = True
    frozen_after_s = 1.0

    def __init__(self, device: str, settings: CaptureSettings) -> None:
        self.name = device
        self._settings = settings

    def frames(self) -> Generator[Frame, None, None]:
        failure = f"cannot open {self.name}: is it plugged in, unused, and readable by this user?"
        with open_capture(self.name, cv2.CAP_V4L2, failure) as capture:
            width_px, height_px = self._settings.size_px()
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, width_px)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height_px)
            capture.set(cv2.CAP_PROP_FPS, self._settings.camera_fps)
            for image in read_frames(capture):
                now_s, driver_s = time.monotonic(), capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield Frame(
                    image, driver_s if driver_s and 0 <= now_s - driver_s < PLAUSIBLE_AGE_S else now_s
                )
        raise SourceError(f"{self.name} stopped sending frames")
