"""The newest frame as a JPEG, encoded only when someone asks."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from walnut_edge.api.problems import Fault, Quota
from walnut_edge.api.schemas import Preview, image_size, targets
from walnut_edge.capture.crop_tag import with_crop
from walnut_edge.imaging.draw import encode_jpeg
from walnut_edge.pipeline.snapshot import Findings, Look

HISTOGRAM_BINS = 32


class Pictures:
    def __init__(self, classes: tuple[str, ...], live: bool, limit: int) -> None:
        self._live = live
        self._classes = classes
        self._quota = Quota(limit, "pictures")
        self._worker = ThreadPoolExecutor(1, "jpeg")
        self._encoded = 0, b""  # a seq and its JPEG; only the worker touches it

    async def jpeg(self, look: Look) -> bytes:
        with self._quota.one():
            return await asyncio.get_running_loop().run_in_executor(self._worker, self._encode, look)

    async def preview(self, look: Look, outcome: Findings | Fault) -> Preview:
        jpeg = await self.jpeg(look)
        grey = cv2.cvtColor(cv2.resize(look.frame.image, (160, 120)), cv2.COLOR_BGR2GRAY)
        return {
            "seq": look.seq,
            "live": self._live,
            "age_ms": round(look.age_ms(), 1),
            "jpeg_base64": base64.b64encode(jpeg).decode(),
            "image": image_size(look),
            "fitness": look.fitness,
            "histogram": np.bincount(grey.ravel() // (256 // HISTOGRAM_BINS), None, HISTOGRAM_BINS).tolist(),
            "detections": targets(look, outcome, self._classes) if isinstance(outcome, Findings) else None,
            "problem": outcome.details() if isinstance(outcome, Fault) else None,
        }

    def _encode(self, look: Look) -> bytes:
        if self._encoded[0] != look.seq:
            self._encoded = look.seq, with_crop(encode_jpeg(look.frame.image), look.frame.crop_px)
        return self._encoded[1]
