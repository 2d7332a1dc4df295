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
def opened(target: str, backend: int, failure: str, params: Sequence[int] = ()) -> Iterator[cv2.VideoCapture]:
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


def pictures(capture: cv2.VideoCapture) -> Iterator[NDArray[np.uint8]]:
    """Until the first read that fails."""
    while True:
        ok, image = capture.read()
        if not ok:
            return
        yield cast(NDArray[np.uint8], image)
