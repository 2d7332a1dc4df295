"""What the sources that read through `cv2.VideoCapture` share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.frame import SourceError


@contextmanager
def open_capture(
    target: str, backend: int, failure: str, params: Sequence[int] = ()
) -> Iterator[cv2.VideoCapture]:
    """Opens a capture with its logging off. Raises `SourceError(failure)` if it does not open."""
    # FFmpeg and OpenCV write URLs, with their passwords, straight to stderr.
    os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
    getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # OpenCV 4.11 has it at the top level.
    capture = cv2.VideoCapture(target, backend, list(params))
    try:
        if not capture.isOpened():
            raise SourceError(failure)
        yield capture
    finally:
        capture.release()


def read_frames(capture: cv2.VideoCapture) -> Iterator[NDArray[np.uint8]]:
    """Yields images until a read fails."""
    while True:
        ok, image = capture.read()
        if not ok:
            return
        yield cast(NDArray[np.uint8], image)
