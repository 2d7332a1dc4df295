"""Encodes frames for a recording, in the processor's spare time and within a memory budget."""

import os
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import cv2
import numpy as np
import simplejpeg
from numpy.typing import NDArray

from walnut_edge.detect.contract import PAD_VALUE
from walnut_edge.recording.settings import Pictures

MAX_HELD_BYTES = 48_000_000
JPEG_QUALITY = 90
NICENESS = 10
BEST_FIRST: tuple[Pictures, ...] = ("exact", "jpeg", "none")


@dataclass(frozen=True)
class Picture:
    kind: Pictures
    format: str  # as `sensor_msgs/CompressedImage` names it
    data: bytes


class PictureEncoder:
    """Keeps frames exactly until it falls behind, and as JPEG from then on. With no room, it skips one."""

    def __init__(self, best: Pictures) -> None:
        self.best = best
        self._held_bytes = 0
        self._lock = threading.Lock()
        # Only this thread is given a low priority, since it hardly ever holds Python's interpreter lock.
        self._worker = ThreadPoolExecutor(1, "record-pictures", _lower_priority)

    def submit(self, image: NDArray[np.uint8]) -> "Future[Picture | None] | None":
        """Starts on a frame without waiting. Its memory counts until `release`."""
        with self._lock:
            behind = self._held_bytes > image.nbytes and self._held_bytes > MAX_HELD_BYTES / 2
            full = self._held_bytes > 0 and self._held_bytes + image.nbytes > MAX_HELD_BYTES
            if behind or full:
                self.limit_to("jpeg")
            if full or self.best == "none":
                return None
            self._held_bytes += image.nbytes
            return self._worker.submit(self._encode, image)

    def release(self, image_bytes: int) -> None:
        with self._lock:
            self._held_bytes -= image_bytes

    def limit_to(self, kind: Pictures) -> None:
        self.best = max(self.best, kind, key=BEST_FIRST.index)

    def close(self) -> None:
        with self._lock:
            self.limit_to("none")
            self._worker.shutdown(wait=False)

    def _encode(self, image: NDArray[np.uint8]) -> Picture | None:
        if (kind := self.best) == "exact":
            return Picture(kind, "bgr8; png compressed bgr8", cv2.imencode(".png", image)[1].tobytes())
        if kind == "jpeg":
            jpeg = simplejpeg.encode_jpeg(np.ascontiguousarray(image), JPEG_QUALITY, "BGR", "420")
            return Picture(kind, "bgr8; jpeg compressed bgr8", jpeg)
        return None


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere a thread has no priority of its own.
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)


def blank_image(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Returns a grey stand-in for a picture, which takes no memory."""
    return np.broadcast_to(np.uint8(PAD_VALUE), shape)
