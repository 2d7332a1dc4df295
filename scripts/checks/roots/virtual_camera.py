"""Runs our Pi camera source on the real picamera2, in the root that check_picamera2.sh prepares.

libcamera's virtual camera gives only NV12, and has no sensor modes, exposure, focus or frame clock. So this
shows the opening, timeout, cancelling, closing and reopening, and not the picture.
"""

import logging
import mmap
import os
import sys
import time
from contextlib import nullcontext
from importlib import import_module, metadata
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from walnut_edge.capture import picamera
from walnut_edge.capture.frame import SourceError
from walnut_edge.capture.settings import CaptureSettings

SIZE_PX = (640, 480)
MODE = {"format": "NV12", "size": SIZE_PX, "bit_depth": 8, "fps": 30, "crop_limits": (0, 0, *SIZE_PX)}
DESCRIPTION = Path("/usr/share/libcamera/pipeline/virtual/virtual.yaml")
CAMERA = """
bars:
  model: bars
  test_pattern: bars
  supported_formats: [{width: 640, height: 480, frame_rates: [30, 30]}]
"""


class MemoryAllocator:
    """Takes the place of /dev/dma_heap."""

    def __init__(self) -> None:
        self._buffers: dict[Any, list[Any]] = {}
        self._memory: dict[Any, mmap.mmap] = {}
        self._descriptors: list[int] = []

    def allocate(self, streams: Any, _use_case: object) -> None:
        for stream in streams:
            self._buffers[stream.stream] = [self._buffer(stream) for _ in range(stream.buffer_count)]

    def _buffer(self, stream: Any) -> Any:
        frame_buffer = import_module("libcamera").FrameBuffer
        self._descriptors.append(descriptor := os.memfd_create("nv12"))
        os.ftruncate(descriptor, stream.frame_size)
        luma, chroma, luma_bytes = frame_buffer.Plane(), frame_buffer.Plane(), stream.frame_size * 2 // 3
        luma.fd, luma.offset, luma.length = descriptor, 0, luma_bytes
        chroma.fd, chroma.offset, chroma.length = descriptor, luma_bytes, luma_bytes // 2
        buffer = frame_buffer([luma, chroma])
        self._memory[buffer] = mmap.mmap(descriptor, stream.frame_size)
        return buffer

    def buffers(self, stream: Any) -> list[Any]:
        return self._buffers[stream]

    def sync(self, _allocator: object, buffer: Any, _write: bool) -> Any:
        return nullcontext(self._memory[buffer])

    def acquire(self, _buffers: object) -> None: ...

    def release(self, _buffers: object) -> None: ...

    def __del__(self) -> None:
        for descriptor in self._descriptors:
            os.close(descriptor)


def adapt(cable: dict[str, bool]) -> Any:
    """Fills in what the virtual camera lacks, and returns picamera2's own module."""
    for unused in (
        "kms",
        "av",
        "simplejpeg",
        "pidng.camdefs",
        "pidng.core",
        "libarchive",
        "OpenEXR",
        "Imath",
    ):
        sys.modules[unused] = MagicMock()
    core: Any = import_module("picamera2.picamera2")
    core.DmaAllocator = MemoryAllocator
    core.Picamera2._get_raw_modes = lambda _: [MODE]
    core.Picamera2.sensor_modes = [MODE]
    update = core.Picamera2._update_camera_config

    def update_with_sensor(camera: Any, config: dict[str, Any], granted: Any) -> None:
        update(camera, config, granted)
        config["sensor"] = {"output_size": SIZE_PX}

    core.Picamera2._update_camera_config = update_with_sensor

    def status(_: object) -> Any:
        time.sleep(1 / 30)
        states = core.libcamera.FrameMetadata.Status
        return states.Success if cable["in"] else states.Error  # picamera2 passes over a failed frame.

    core.libcamera.FrameMetadata.status = property(status)
    read = core.CompletedRequest.get_metadata
    core.CompletedRequest.get_metadata = lambda request: {"ExposureTime": 1000} | read(request)
    core.CompletedRequest.make_array = core.CompletedRequest.make_buffer
    return core


def expect_fault(frames: Any, words: str) -> None:
    try:
        for _ in range(20):
            next(frames)
    except SourceError as error:
        assert words in str(error), error
    else:
        sys.exit(f"no fault that says '{words}'")


def descriptors() -> int:
    return len(list(Path("/proc/self/fd").iterdir()))


def main() -> None:
    os.environ["LIBCAMERA_LOG_LEVELS"] = "FATAL"
    logging.disable()
    DESCRIPTION.parent.mkdir(parents=True, exist_ok=True)
    DESCRIPTION.write_text(CAMERA)
    cable = {"in": True}
    core = adapt(cable)
    source = picamera.PiCamera(CaptureSettings())
    print("picamera2", metadata.version("picamera2"))

    expect_fault(picamera.PiCamera(CaptureSettings(camera_index=9)).frames(), "not found")
    expect_fault(picamera.PiCamera(CaptureSettings(focus_m=1)).frames(), "fixed lens")
    expect_fault(source.frames(), "gives NV12 pixels")
    print("ok: an absent camera, a fixed lens and a format that was not granted are each named")

    picamera.BGR_FORMAT = "NV12"
    for _ in range(3):
        frames = source.frames()
        times_s = [next(frames).captured_s for _ in range(20)]  # more than it has buffers
        assert times_s == sorted(set(times_s))
        assert 0 <= time.monotonic() - times_s[-1] < 5
        cable["in"] = False
        expect_fault(frames, "sent no frame")
        cable["in"] = True
    print("ok: frames have the monotonic clock's times; a stall times out, closes and reopens, three times")

    holder, before = core.Picamera2(), descriptors()
    for _ in range(30):
        expect_fault(source.frames(), "another process")
    assert descriptors() <= before + 1, descriptors() - before
    holder.close()
    print("ok: a busy camera is named, and retrying it leaks no descriptors")

    core.DmaAllocator = MagicMock(side_effect=PermissionError("/dev/dma_heap"))
    expect_fault(source.frames(), "group 'video'")
    core.DmaAllocator = MemoryAllocator
    next(source.frames())
    print("ok: a closed dma_heap is named, and the camera is let go")


if __name__ == "__main__":
    main()
