"""A frame, and the interface of every source of frames."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.exposure import Exposure, NoExposureControlError
from walnut_edge.errors import WalnutError

SourceKind = Literal["camera", "usb", "stream", "video", "folder", "still", "demo", "replay"]
Crop = tuple[int, int, int, int]  # x, y, width and height, in full-resolution sensor pixels


class SourceError(WalnutError):
    """The source gives no frames now. Opening it again may help."""


class CameraStalledError(SourceError):
    """The camera is connected but sends nothing. If reopening does not cure it, a new process may."""


@dataclass(frozen=True)
class Sensor:
    """What a Pi camera reports with a frame."""

    model: str
    mode_px: tuple[int, int]
    crop_px: Crop | None
    exposure_us: int
    gain: float | None
    focus_dioptres: float | None


@dataclass(frozen=True)
class Frame:
    """A BGR picture that is never modified. Times are those of `time.monotonic`."""

    image: NDArray[np.uint8]
    captured_s: float
    exposure_began_s: float | None = None
    sensor: Sensor | None = None
    period_s: float | None = None  # the source's time between frames, if it may drop some

    @property
    def crop_px(self) -> Crop | None:
        return self.sensor.crop_px if self.sensor else None

    def backdated(self, by_s: float) -> "Frame":
        """Returns the same picture as if it had been taken `by_s` earlier."""
        began_s = self.exposure_began_s and self.exposure_began_s - by_s
        return replace(self, captured_s=self.captured_s - by_s, exposure_began_s=began_s)


class FrameSource(ABC):
    """A camera, stream or recording. The constructor opens no camera or connection; `frames` does."""

    kind: SourceKind
    name: str  # holds no password, so it is safe to show
    live: bool  # shows the real world as it is now
    drops_frames: bool  # a slow reader misses frames, and does not hold the source back
    times_exposure = False  # every frame has `exposure_began_s`
    frozen_after_s: float | None = None  # identical pictures for longer than this are a fault
    focal_px: float | None = None  # for a rendered view, which needs no calibration
    ending = "has been played to its end"  # completes the `source-ended` message, after the name
    exposure: Exposure | None = None  # what was last asked for, or None if there is no exposure control

    @abstractmethod
    def frames(self) -> Generator[Frame, None, None]:
        """Opens the source, yields frames at the source's own pace, and closes it. Only a recording ends."""

    def set_exposure(self, exposure: Exposure) -> None:
        """Asks for another exposure, from any thread. It acts in a few frames, and after a reopening."""
        if self.exposure is None:
            raise NoExposureControlError(f"this {self.kind} source has no exposure control")
        self.exposure = exposure
