"""A rendered walnut canopy, for trying the product without a camera."""

from collections.abc import Callable, Generator

import numpy as np
from numpy.typing import NDArray

from walnut_edge.capture.frame import Frame, FrameSource
from walnut_edge.capture.pace import ticks
from walnut_edge.capture.settings import CaptureSettings
from walnut_edge.synthetic import DemoCanopy


class DemoSource(FrameSource):
    kind = "demo"
    name = "rendered canopy"
    live = False
    drops_frames = times_exposure = True
    focal_px = 700.0  # puts the canopy's 42 px nuts, if they are 45 mm across, 0.75 m away

    def __init__(self, settings: CaptureSettings) -> None:
        self.size_px, self._fps = settings.size_px(), settings.camera_fps
        # The simulator sets this to its picture at a given time. Until then, the view circles by itself.
        self.steered_view: Callable[[float], NDArray[np.uint8]] | None = None

    def frames(self) -> Generator[Frame, None, None]:
        canopy = DemoCanopy(*self.size_px)
        began_s = None
        for now_s in ticks(self._fps):
            began_s = began_s or now_s
            image = self.steered_view(now_s) if self.steered_view else canopy.view(now_s - began_s).image
            yield Frame(image, now_s, exposure_began_s=now_s)
