"""`POST /v1/detect`: reads an uploaded picture and detects the fruit in it."""

import asyncio
import io
import threading
import time
from collections.abc import AsyncGenerator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import BinaryIO

import numpy as np
from fastapi import Request
from numpy.typing import NDArray
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from walnut_edge.api.heap import trim_heap
from walnut_edge.api.limits import ByteBudget, while_connected
from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.api.schemas import UploadResult
from walnut_edge.api.settings import RequestLimits
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.results import encode
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import ImageError, ImageTooLargeError, decode_image
from walnut_edge.imaging.quality import QualityLimits
from walnut_edge.pipeline.photo import PhotoResult, analyse_photo

# Room beside the largest upload, so that a slow one does not hold up ordinary photographs.
SPARE_BYTES = 16 << 20
# Shared between a picture's tiles. At a threshold of 0, 80 megapixels would otherwise give a million boxes.
MAX_BOXES = 25_000
# A quicker upload cannot have used much memory, and is spared the time that a trim takes.
TRIM_AFTER_S = 0.1


class UploadHandler:
    """Bounds the memory of uploads: their bytes share one budget, and one picture is decoded at a time."""

    def __init__(self, detector: Detector, limits: RequestLimits, quality: QualityLimits) -> None:
        self._detector = detector
        self._limits = limits
        self._quality = quality
        self._max_bytes = limits.upload_mib << 20
        self._budget = ByteBudget(self._max_bytes + SPARE_BYTES)
        self._worker = ThreadPoolExecutor(1, "upload")

    async def detect(self, request: Request, threshold: float) -> bytes:
        """Waits for room, reads the upload, and returns the JSON of an `UploadResult`."""
        size = int(request.headers.get("content-length", self._max_bytes))
        self._check_size(size)
        async with self._budget.reserve(size):
            with await self._read_in_time(request) as file:
                cancelled = threading.Event()
                job = self._worker.submit(self._reply, file, threshold, cancelled)
                try:
                    async with while_connected(request):
                        reply = await asyncio.wrap_future(job)
                finally:
                    cancelled.set()
                    if not (job.cancel() or job.done()):
                        await asyncio.wrap_future(job)  # Its bytes count until the worker has let go.
        if isinstance(reply, Problem):
            raise reply
        return reply

    async def _read_in_time(self, request: Request) -> BinaryIO:
        timeout_s = self._limits.upload_timeout_s
        try:
            async with asyncio.timeout(timeout_s):
                return await self._read(request)
        except TimeoutError:
            raise Problem(RequestCode.UPLOAD_TOO_SLOW, f"the upload took over {timeout_s:g} s") from None
        except ClientDisconnect:
            raise Problem(RequestCode.BAD_REQUEST, "the upload was cut off") from None

    async def _read(self, request: Request) -> BinaryIO:
        """Returns the picture as a file in memory, from the body or from a form's one file."""
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return await self._read_form(request)
        body = io.BytesIO()
        try:
            async for chunk in self._chunks(request):
                body.write(chunk)
        except BaseException:
            body.close()  # The traceback would keep its bytes until the garbage collector ran.
            raise
        return body

    async def _read_form(self, request: Request) -> BinaryIO:
        parser = MultiPartParser(request.headers, self._chunks(request), max_files=1, max_fields=0)
        parser.spool_max_size = self._max_bytes  # Keeps uploads off the SD card.
        try:
            [upload] = (await parser.parse()).values()
        except (MultiPartException, ValueError) as error:
            raise Problem(RequestCode.BAD_REQUEST, "a form must hold one file and nothing else") from error
        assert isinstance(upload, UploadFile)
        return upload.file

    async def _chunks(self, request: Request) -> AsyncGenerator[bytes, None]:
        size = 0
        async for chunk in request.stream():
            self._check_size(size := size + len(chunk))
            yield chunk

    def _check_size(self, size: int) -> None:
        if size > self._max_bytes:
            raise Problem(
                RequestCode.TOO_LARGE, f"the upload is over the limit of {self._max_bytes >> 20} MiB"
            )

    def _reply(self, file: BinaryIO, threshold: float, cancelled: threading.Event) -> bytes | Problem:
        """Runs on the worker. A refusal is returned, because a traceback would keep the picture in memory."""
        began_s = time.monotonic()
        try:
            photo = self._analyse(self._decode(file), threshold, cancelled)
        except CancelledError:
            return Problem(RequestCode.BAD_REQUEST, "the client hung up")
        except ImageError as error:
            code = RequestCode.TOO_LARGE if isinstance(error, ImageTooLargeError) else RequestCode.BAD_IMAGE
            return Problem(code, f"the upload: {error}")
        finally:
            if time.monotonic() - began_s > TRIM_AFTER_S:
                trim_heap()
        reply: UploadResult = {
            **photo.json_fields(),
            "source": "upload",
            "live": False,
            "blind": photo.blind,
            "threshold": threshold,
        }
        return encode(reply)

    def _decode(self, file: BinaryIO) -> NDArray[np.uint8]:
        with file:
            file.seek(0)
            data = file.read()
        memory_mb = self._limits.upload_decode_mb - len(data) // 10**6  # Some decoders copy the file.
        return decode_image(data, round(self._limits.upload_megapixels * 1e6), memory_mb)

    def _analyse(self, image: NDArray[np.uint8], threshold: float, cancelled: threading.Event) -> PhotoResult:
        tiles = max(image.shape[0] * image.shape[1] // self._detector.info.input_px**2, 1)
        scanner = Scanner(
            self._detector,
            threshold,
            max_tile_boxes=max(MAX_BOXES // tiles, 1),
            cancelled=cancelled,
        )
        return analyse_photo(scanner, image, self._quality)
