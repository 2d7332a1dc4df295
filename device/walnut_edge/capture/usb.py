"""A USB camera, through Video4Linux."""

import logging
import time
from collections.abc import Generator
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.exposure import Exposure, NoExposureControlError
from walnut_edge.capture.frame import Frame, FrameSource, SourceError
from walnut_edge.capture.rotation import rotate
from walnut_edge.capture.settings import CaptureSettings

log = logging.getLogger(__name__)

# A driver's timestamp that is further back than this is on some other clock.
PLAUSIBLE_AGE_S = 60.0
# Uncompressed frames any larger than this do not fit through USB 2 at 30 fps.
MAX_UNCOMPRESSED_PIXELS = 640 * 480
# By default the camera gives its nearest size to the first of these at which it keeps nearly its rate.
# The processor decodes every frame, so larger sizes must be asked for.
USUAL_SIZES_PX = ((1920, 1080), (1280, 720), (640, 360))
USUAL_FPS, MIN_RATE_SHARE = 30, 0.8
# Video4Linux's exposure modes, and its unit of exposure time.
MANUAL_EXPOSURE, AUTOMATIC_EXPOSURE = 1, 3
EXPOSURE_STEP_US = 100


class UsbCamera(FrameSource):
    kind = "usb"
    live = drops_frames = True
    frozen_after_s = 1.0

    def __init__(self, device: str, settings: CaptureSettings) -> None:
        self.name = device
        self._settings = settings
        self.exposure = Exposure(settings.exposure_us)

    def set_exposure(self, exposure: Exposure) -> None:
        if exposure.ceiling_us and self.exposure is not None:
            raise NoExposureControlError(
                "a USB camera has no ceiling on its exposure: fix it with exposure_us"
            )
        super().set_exposure(exposure)

    def frames(self) -> Generator[Frame, None, None]:
        # OpenCV would print a warning at each retry. Version 4.11 has this function at the top level.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)
        capture = cv2.VideoCapture(self.name, cv2.CAP_V4L2)
        fixed_us = None
        try:
            if not capture.isOpened():
                raise SourceError(
                    f"cannot open {self.name}: is it plugged in, unused, and readable by this user?"
                )
            self._configure(capture)
            while True:
                if self.exposure and (wanted_us := self.exposure.fixed_us) != fixed_us:
                    fixed_us = wanted_us
                    self._expose(capture, fixed_us)
                if not (read := capture.read())[0]:
                    break
                now_s, driver_s = time.monotonic(), capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                yield Frame(
                    rotate(cast(NDArray[np.uint8], read[1]), self._settings.rotation_deg),
                    driver_s if driver_s and 0 <= now_s - driver_s < PLAUSIBLE_AGE_S else now_s,
                )
        finally:
            if fixed_us:  # The camera would keep it for the next program.
                capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, AUTOMATIC_EXPOSURE)
            capture.release()
        raise SourceError(f"{self.name} stopped sending frames")

    def _configure(self, capture: cv2.VideoCapture) -> None:
        """Sets the format, size and rate, in that order, because each limits the choice of the next."""
        settings = self._settings
        for width_px, height_px in USUAL_SIZES_PX if settings.uses_own_size else [settings.size_px()]:
            if width_px * height_px > MAX_UNCOMPRESSED_PIXELS:
                # OpenCV falls back on a format that the camera has.
                capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"MJPG"))
            capture.set(cv2.CAP_PROP_FRAME_WIDTH, width_px)
            capture.set(cv2.CAP_PROP_FRAME_HEIGHT, height_px)
            capture.set(cv2.CAP_PROP_FPS, settings.camera_fps)
            if not 0 < capture.get(cv2.CAP_PROP_FPS) < MIN_RATE_SHARE * min(settings.camera_fps, USUAL_FPS):
                break
        # OpenCV reads -1 from a control that the camera lacks.
        if capture.get(cv2.CAP_PROP_EXPOSURE) >= 0:
            self.exposure = self.exposure or Exposure(self._settings.exposure_us)
        elif self.exposure:
            if self.exposure.fixed_us:
                log.warning("%s has no exposure control, so exposure_us has no effect", self.name)
            self.exposure = None

    def _expose(self, capture: cv2.VideoCapture, fixed_us: int | None) -> None:
        """Fixes the exposure, or with None makes it automatic."""
        if fixed_us is None:
            capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, AUTOMATIC_EXPOSURE)
            return
        capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, MANUAL_EXPOSURE)
        if not capture.set(cv2.CAP_PROP_EXPOSURE, max(1, round(fixed_us / EXPOSURE_STEP_US))):
            raise SourceError(f"{self.name} refuses an exposure of {fixed_us} us: change exposure_us")
