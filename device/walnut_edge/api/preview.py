"""Encodes a frame as a JPEG or a preview, only when a client asks, and at most once."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from walnut_edge.api.problems import Problem
from walnut_edge.api.schemas import Preview, image_size, search_body, tracked_detections
from walnut_edge.capture.crop_tag import add_crop_tag
from walnut_edge.detect.results import Box
from walnut_edge.imaging.draw import encode_jpeg, shrink
from walnut_edge.pipeline.faults import Fault
from walnut_edge.pipeline.snapshot import FrameInfo, FrameResult

HISTOGRAM_BINS = 32
# A shrunken or zoomed picture is only looked at, so it can be coarser than a frame saved for labelling.
VIEWING_QUALITY = 75


@dataclass(frozen=True)
class View:
    """Which part of a frame to send, and how large. The default is all of it, at full size."""

    max_side_px: int | None = None
    zoom: float = 1
    centre: tuple[float, float] = (0.5, 0.5)  # as shares of the width and height

    def window(self, info: FrameInfo) -> Box:
        """Returns the part in the frame's pixels, moved as far as it takes to lie inside the frame."""
        size_px = np.array(info.frame.image.shape[1::-1])
        sides_px = np.ceil(size_px / self.zoom)
        corner_px = (size_px * self.centre - sides_px / 2).round().clip(0, size_px - sides_px)
        x1, y1, x2, y2 = map(int, (*corner_px, *(corner_px + sides_px)))
        return {"x1": x1, "y1": y1, "x2": x2, "y2": y2}


class PreviewEncoder:
    def __init__(self, classes: tuple[str, ...], live: bool) -> None:
        self._live = live
        self._classes = classes
        self._worker = ThreadPoolExecutor(1, "jpeg")
        self._encoded = (0, View()), b""  # The last seq and view, and their JPEG. Only the worker uses this.

    async def jpeg(self, info: FrameInfo, view: View) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(self._worker, self._encode_once, info, view)

    async def preview(self, info: FrameInfo, outcome: FrameResult | Fault, view: View) -> Preview:
        jpeg = await self.jpeg(info, view)
        grey = cv2.cvtColor(cv2.resize(info.frame.image, (160, 120)), cv2.COLOR_BGR2GRAY)
        return {
            "seq": info.seq,
            "live": self._live,
            "age_ms": round(info.frame_age_ms(), 1),
            "jpeg_base64": base64.b64encode(jpeg).decode(),
            "window": view.window(info),
            "image": image_size(info),
            "fitness": info.quality,
            "histogram": np.bincount(grey.ravel() // (256 // HISTOGRAM_BINS), None, HISTOGRAM_BINS).tolist(),
            "search": search_body(outcome) if isinstance(outcome, FrameResult) else None,
            "detections": tracked_detections(info, outcome, self._classes)
            if isinstance(outcome, FrameResult)
            else None,
            "problem": Problem.from_fault(outcome).details() if isinstance(outcome, Fault) else None,
        }

    def _encode_once(self, info: FrameInfo, view: View) -> bytes:
        if self._encoded[0] != (info.seq, view):
            self._encoded = (info.seq, view), _encode(info, view)
        return self._encoded[1]


def _encode(info: FrameInfo, view: View) -> bytes:
    if view == View():
        return add_crop_tag(encode_jpeg(info.frame.image), info.frame.crop_px)
    window = view.window(info)
    part = info.frame.image[int(window["y1"]) : int(window["y2"]), int(window["x1"]) : int(window["x2"])]
    return encode_jpeg(shrink(part, view.max_side_px) if view.max_side_px else part, VIEWING_QUALITY)
