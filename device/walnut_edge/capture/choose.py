"""Turns what the user typed into a source."""

import os.path
import re
from pathlib import Path

from walnut_edge.capture.demo import DemoSource
from walnut_edge.capture.folder import ImageFolder, StillImage
from walnut_edge.capture.frame import FrameSource, SourceError
from walnut_edge.capture.picamera import PiCamera
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.capture.stream import NetworkStream
from walnut_edge.capture.usb import UsbCamera
from walnut_edge.capture.video import VideoFile
from walnut_edge.images import ORIGINAL_SUFFIXES, SUFFIXES

USB_PREFIXES = ("/dev/video", "/dev/v4l/")
STREAM_SCHEMES = ("rtsp", "rtsps", "http", "https")


def is_replay(text: str) -> bool:
    """Returns whether `text` names an MCAP recording, which needs a pipeline of its own."""
    return text.lower().endswith(".mcap") and os.path.isfile(text)  # noqa: PTH113 (Path fails on long names)


def choose_source(text: str, settings: CaptureSettings) -> FrameSource:
    """Returns the source that `text` names. A path must exist, but a camera may be plugged in later."""
    if text == "camera":
        return PiCamera(settings)
    if text == "demo":
        return DemoSource(settings)
    if text.startswith(USB_PREFIXES):
        return UsbCamera(text, settings)
    scheme, separator, rest = text.partition("://")
    if separator and scheme.lower() in STREAM_SCHEMES:
        return NetworkStream(f"{scheme.lower()}://{rest}", settings)
    if not os.path.exists(text):  # noqa: PTH110 (Path takes "" for the current folder)
        # A mistyped URL is not echoed, since it may hold a password.
        shown = "the source" if re.search("[@=:]", text) else f"the source '{text}'"
        raise SourceError(f"{shown} is not camera, demo, /dev/videoN, an rtsp:// or http:// URL, or a file")
    path = Path(text)
    if path.is_dir():
        return ImageFolder(path, settings)
    if is_replay(text):
        raise SourceError(f"{path.name} is a recording, which only `walnut serve --source` can replay")
    is_picture = path.suffix.lower() in SUFFIXES | ORIGINAL_SUFFIXES
    return StillImage(path, settings) if is_picture else VideoFile(path, settings)
