"""The `[locate]` table of the config file."""

import math
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, ValidationInfo, field_validator, model_validator

from walnut_edge.common.settings import Table
from walnut_edge.geometry.transform import Transform

# No arm reaches this far, and any arm's reach in millimetres or centimetres is a larger number.
MAX_REACH_M = 20

Vector = tuple[float, float, float]
Offset = Annotated[float, Field(ge=-100, le=100)]


class Mount(Table):
    """The pose of the camera's optical frame on the arm's flange, as ROS's tf gives it.

    For a camera that is fixed to the robot, it is the pose in the robot's frame.
    """

    translation_m: tuple[Offset, Offset, Offset] = (0, 0, 0)
    rotation_xyzw: tuple[float, float, float, float]

    @model_validator(mode="after")
    def _is_a_rotation(self) -> Self:
        if abs(math.hypot(*self.rotation_xyzw) - 1) > 0.01:
            raise ValueError("rotation_xyzw must be a unit quaternion")
        return self

    @property
    def transform(self) -> Transform:
        return Transform.from_xyzw(self.translation_m, self.rotation_xyzw)


class Reach(Table):
    """The arm's workspace: the part of a box that is within `radius_m` of the origin.

    It is in the robot's frame, or in the camera's if there is no mount.
    """

    min_m: Vector = (-math.inf,) * 3
    max_m: Vector = (math.inf,) * 3
    radius_m: float = Field(default=math.inf, gt=0)

    @field_validator("min_m", "max_m", "radius_m")
    @classmethod
    def _is_in_metres(cls, value: Vector | float) -> Vector | float:
        if np.abs(value).max() > MAX_REACH_M:
            raise ValueError(f"must be in metres, and at most {MAX_REACH_M} from the origin")
        return value

    @model_validator(mode="after")
    def _has_volume(self) -> Self:
        if any(low >= high for low, high in zip(self.min_m, self.max_m, strict=True)):
            raise ValueError("min_m must be below max_m on every axis")
        return self

    def contains(self, points_m: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Returns which of (N, 3) points are inside. A point that is NaN is not."""
        boxed = ((points_m >= self.min_m) & (points_m <= self.max_m)).all(axis=1)
        return np.asarray(boxed & (np.linalg.norm(points_m, axis=1) <= self.radius_m))


class LocateSettings(Table):
    calibration: Path | None = None
    # The bounds admit a cherry or a pomelo, and catch a diameter given in metres, centimetres or inches.
    fruit_diameter_mm: float = Field(default=45, ge=10, le=300)
    fruit_diameter_sd_mm: float = Field(default=5, ge=0)
    track_expiry_s: float = Field(default=2.0, gt=0, le=60)
    mount: Mount | None = None
    reach: Reach | None = None
    # The noise of one posted pose, on each axis.
    pose_sd_mm: float = Field(default=1, ge=0, le=20)
    pose_sd_deg: float = Field(default=0.2, ge=0, le=2)
    max_targets: int = Field(default=4000, ge=10, le=50_000)

    @field_validator("fruit_diameter_sd_mm")
    @classmethod
    def _suits_the_diameter(cls, sd_mm: float, info: ValidationInfo) -> float:
        if sd_mm > info.data.get("fruit_diameter_mm", math.inf) / 2:
            raise ValueError("must be at most half of fruit_diameter_mm")
        return sd_mm
