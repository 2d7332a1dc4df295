"""What the map is made from. The same inputs in the same order always give the same map."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from walnut_edge.geometry.poses import Pose
from walnut_edge.geometry.ranging import Cones
from walnut_edge.geometry.transform import Floats

ReportedState = Literal["picked", "failed", "open"]
# Given the (N, 2) centres and (N,) sizes of fruit in pixels, it says which ones a frame's search covered.
Searched = Callable[[Floats, Floats], NDArray[np.bool_]]


@dataclass(frozen=True)
class PoseBatch:
    poses: tuple[Pose, ...]
    arrived_s: float


@dataclass(frozen=True, eq=False)
class FrameBoxes:
    """The fruit found in one usable frame."""

    time_s: float  # the middle of the exposure if `exposure_timed`, and otherwise the frame's arrival
    exposure_timed: bool
    size_px: tuple[int, int]
    cones: Cones  # of the boxes, best first
    scores: NDArray[np.float32]
    track_ids: NDArray[np.int64]
    searched: Searched | None = None  # None if the whole frame was searched at every size


@dataclass(frozen=True)
class Report:
    """A controller's word on one target."""

    time_s: float
    target_id: int
    state: ReportedState


@dataclass(frozen=True)
class Clear:
    """Forgets every target, and every frame from before `time_s`."""

    time_s: float


MapInput = PoseBatch | FrameBoxes | Report | Clear
