"""Detection in a picture that a client sends."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

from fastapi import Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect

from walnut_edge.api.config import Config
from walnut_edge.api.problems import Code, Fault, Problem, Quota
from walnut_edge.api.schemas import UploadResult
from walnut_edge.detect.detector import Detector
from walnut_edge.detect.results import encode, result
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import ImageError, ImageTooLargeError, decode_image
from walnut_edge.imaging.photo_quality import still_flaw


class Uploads:
    def __init__(self, detector: Detector, config: Config) -> None:
        self._detector = detector
        self._config = config
        self._max_bytes = config.limits.upload_mib << 20
        self._quota = Quota(config.limits.uploads, "uploads")
        # One picture is decoded at a time, which bounds memory and leaves cores for the live loop.
        self._worker = ThreadPoolExecutor(1, "upload")

    async def detect(self, request: Request, threshold: float | None) -> bytes:
        self._check_size(int(request.headers.get("content-length", 0)))
        timeout_s = self._config.limits.upload_timeout_s
        with self._quota.one():
            try:
                async with asyncio.timeout(timeout_s):
                    data = await self._read(request)
            except TimeoutError:
                raise Problem(Fault(Code.UPLOAD_TOO_SLOW, f"the upload took over {timeout_s:g} s")) from None
            except ClientDisconnect:
                raise Problem(Fault(Code.BAD_REQUEST, "the upload was cut off")) from None
            return await asyncio.get_running_loop().run_in_executor(self._worker, self._run, data, threshold)

    async def _read(self, request: Request) -> bytes:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return b"".join([chunk async for chunk in self._chunks(request)])
        parser = MultiPartParser(request.headers, self._chunks(request), max_files=1, max_fields=0)
        parser.spool_max_size = self._max_bytes  # Keeps uploads off the SD card.
        try:
            [upload] = (await parser.parse()).values()
        except (MultiPartException, ValueError) as error:
            raise Problem(Fault(Code.BAD_REQUEST, "a form must hold one file and nothing else")) from error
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
                Fault(Code.TOO_LARGE, f"the upload is over the limit of {self._max_bytes >> 20} MiB")
            )

    def _run(self, data: bytes, threshold: float | None) -> bytes:
        config = self._config
        try:
            image = decode_image(data, round(config.limits.upload_megapixels * 1e6))
        except ImageError as error:
            code = Code.TOO_LARGE if isinstance(error, ImageTooLargeError) else Code.BAD_IMAGE
            raise Problem(Fault(code, f"the upload: {error}")) from error
        found = (
            Scanner(self._detector, config.threshold if threshold is None else threshold).scan(image).found
        )
        reply: UploadResult = {
            **result(found, image.shape, self._detector.info.classes),
            "source": "upload",
            "live": False,
            "blind": still_flaw(image, found.boxes, config.fitness),
        }
        return encode(reply)
