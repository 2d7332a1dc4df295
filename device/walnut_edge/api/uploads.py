"""`POST /v1/detect`: reads an uploaded picture and detects the fruit in it."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from walnut_edge.api.limits import ConcurrencyLimit
from walnut_edge.api.problems import Problem, RequestCode
from walnut_edge.api.schemas import UploadResult
from walnut_edge.api.settings import RequestLimits
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.results import encode
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import ImageError, ImageTooLargeError, decode_image
from walnut_edge.imaging.quality import QualityLimits
from walnut_edge.pipeline.photo import analyse_photo


class UploadHandler:
    def __init__(
        self, detector: Detector, limits: RequestLimits, threshold: float | None, quality: QualityLimits
    ) -> None:
        self._detector = detector
        self._limits = limits
        self._threshold = threshold
        self._quality = quality
        self._max_bytes = limits.upload_mib << 20
        self._concurrency = ConcurrencyLimit(limits.uploads, "uploads")
        # One picture is decoded at a time, which bounds memory and leaves cores for the live loop.
        self._worker = ThreadPoolExecutor(1, "upload")

    async def detect(self, request: Request, threshold: float | None) -> bytes:
        """Reads the upload within the limits of size and time, and returns the JSON of an `UploadResult`."""
        self._check_size(int(request.headers.get("content-length", 0)))
        timeout_s = self._limits.upload_timeout_s
        with self._concurrency.acquire():
            try:
                async with asyncio.timeout(timeout_s):
                    data = await self._read(request)
            except TimeoutError:
                raise Problem(RequestCode.UPLOAD_TOO_SLOW, f"the upload took over {timeout_s:g} s") from None
            except ClientDisconnect:
                raise Problem(RequestCode.BAD_REQUEST, "the upload was cut off") from None
            return await asyncio.get_running_loop().run_in_executor(
                self._worker, self._analyse, data, threshold
            )

    async def _read(self, request: Request) -> bytes:
        """Returns the picture's bytes, from the body or from a form's one file."""
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return b"".join([chunk async for chunk in self._chunks(request)])
        parser = MultiPartParser(request.headers, self._chunks(request), max_files=1, max_fields=0)
        parser.spool_max_size = self._max_bytes  # Keeps uploads off the SD card.
        try:
            [upload] = (await parser.parse()).values()
        except (MultiPartException, ValueError) as error:
            raise Problem(RequestCode.BAD_REQUEST, "a form must hold one file and nothing else") from error
        assert isinstance(upload, UploadFile)
        with upload.file as file:
            return file.read()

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

    def _analyse(self, data: bytes, threshold: float | None) -> bytes:
        try:
            image = decode_image(data, round(self._limits.upload_megapixels * 1e6))
        except ImageError as error:
            code = RequestCode.TOO_LARGE if isinstance(error, ImageTooLargeError) else RequestCode.BAD_IMAGE
            raise Problem(code, f"the upload: {error}") from error
        scanner = Scanner(self._detector, self._threshold if threshold is None else threshold)
        photo = analyse_photo(scanner, image, self._quality)
        reply: UploadResult = {**photo.json_fields(), "source": "upload", "live": False, "blind": photo.blind}
        return encode(reply)
