"""Encodes a frame as a JPEG or a preview, only when a client asks, and at most once."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from walnut_edge.api.limits import ConcurrencyLimit
from walnut_edge.api.problems import Problem
from walnut_edge.api.schemas import Preview, image_size, tracked_detections
from walnut_edge.capture.crop_tag import add_crop_tag
from walnut_edge.imaging.draw import encode_jpeg
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult

HISTOGRAM_BINS = 32


class PreviewEncoder:
    def __init__(self, classes: tuple[str, ...], live: bool, limit: int) -> None:
        self._live = live
        self._classes = classes
        self._limit = ConcurrencyLimit(limit, "pictures")
        self._worker = ThreadPoolExecutor(1, "jpeg")
        self._encoded = 0, b""  # The last seq and its JPEG. Only the worker thread uses this.

    async def jpeg(self, info: FrameInfo) -> bytes:
        with self._limit.acquire():
            return await asyncio.get_running_loop().run_in_executor(self._worker, self._encode, info)

    async def preview(self, info: FrameInfo, outcome: FrameResult | Fault) -> Preview:
        jpeg = await self.jpeg(info)
        grey = cv2.cvtColor(cv2.resize(info.frame.image, (160, 120)), cv2.COLOR_BGR2GRAY)
        return {
            "seq": info.seq,
            "live": self._live,
            "age_ms": round(info.age_ms(), 1),
            "jpeg_base64": base64.b64encode(jpeg).decode(),
            "image": image_size(info),
            "fitness": info.quality,
            "histogram": np.bincount(grey.ravel() // (256 // HISTOGRAM_BINS), None, HISTOGRAM_BINS).tolist(),
            "detections": tracked_detections(info, outcome, self._classes)
            if isinstance(outcome, FrameResult)
            else None,
            "problem": Problem.from_fault(outcome).details() if isinstance(outcome, Fault) else None,
        }

    def _encode(self, info: FrameInfo) -> bytes:
        if self._encoded[0] != info.seq:
            self._encoded = info.seq, add_crop_tag(encode_jpeg(info.frame.image), info.frame.crop_px)
        return self._encoded[1]
