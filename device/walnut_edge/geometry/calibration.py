"""Camera intrinsics and lens distortion, stored as a ROS camera_info YAML file."""

from pathlib import Path
from typing import Literal, Self

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from walnut_edge.capture.frame import Crop
from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.settings import LocateSettings

COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8,), "equidistant": (4,)}


class CalibrationError(WalnutError):
    """The calibration is unreadable, or was made for another view."""


class Matrix(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    rows: int
    cols: int
    data: tuple[float, ...]

    @classmethod
    def of(cls, array: NDArray[np.floating]) -> Self:
        return cls(rows=array.shape[0], cols=array.shape[1], data=tuple(array.ravel().tolist()))


class Calibration(BaseModel):
    """The contents of a camera_info file. Keys that other tools add to it are ignored."""

    model_config = ConfigDict(frozen=True)

    image_width: PositiveInt
    image_height: PositiveInt
    camera_matrix: Matrix
    distortion_model: Literal["plumb_bob", "rational_polynomial", "equidistant"] = "plumb_bob"
    distortion_coefficients: Matrix
    sensor_crop_px: Crop | None = None  # not a ROS key

    @model_validator(mode="after")
    def _check_intrinsics(self) -> Self:
        k = self.camera_matrix.data
        if len(k) != 9 or min(k[0], k[4]) <= 0:
            raise ValueError("camera_matrix needs 9 numbers, with positive focal lengths")
        if not (0 < k[2] < self.image_width and 0 < k[5] < self.image_height):
            raise ValueError("camera_matrix puts the optical centre outside the image")
        counts = COEFFICIENT_COUNTS[self.distortion_model]
        if len(self.distortion_coefficients.data) not in counts:
            raise ValueError(
                f"distortion_coefficients needs {counts[-1]} numbers for {self.distortion_model}"
            )
        return self

    @classmethod
    def pinhole(cls, width_px: int, height_px: int, focal_px: float) -> Self:
        """Makes the calibration of an ideal camera, with no distortion."""
        k = np.array([[focal_px, 0, (width_px - 1) / 2], [0, focal_px, (height_px - 1) / 2], [0, 0, 1]])
        return cls(
            image_width=width_px,
            image_height=height_px,
            camera_matrix=Matrix.of(k),
            distortion_coefficients=Matrix.of(np.zeros((1, 5))),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate(yaml.safe_load(path.read_bytes()))
        except OSError as error:
            raise CalibrationError(f"{path}: {error.strerror}") from error
        except yaml.YAMLError as error:
            raise CalibrationError(f"{path} is not YAML: {' '.join(str(error).split())}") from error
        except ValidationError as error:
            raise CalibrationError(
                f"{path} is not a usable camera_info file: {first_fault(error)}"
            ) from error

    def to_yaml(self) -> str:
        k = np.reshape(self.camera_matrix.data, (3, 3))
        # ROS's own reader requires camera_name and the last two matrices.
        document = {
            "camera_name": "walnut",
            **self.model_dump(mode="json", exclude_none=True),
            "rectification_matrix": Matrix.of(np.eye(3)).model_dump(mode="json"),
            "projection_matrix": Matrix.of(k @ np.eye(3, 4)).model_dump(mode="json"),
        }
        return yaml.safe_dump(document, sort_keys=False, default_flow_style=None)

    def scale_for(self, size_px: tuple[int, int], crop_px: Crop | None) -> float:
        """Returns the factor from a frame's pixels to the calibration's.

        Raises `CalibrationError` if the frame's size or sensor crop means that it shows another view.
        """
        if crop_px and self.sensor_crop_px and crop_px != self.sensor_crop_px:
            raise CalibrationError(
                f"the calibration is for the sensor crop {self.sensor_crop_px}, but the camera uses {crop_px}"
            )
        scale = self.image_width / size_px[0]
        # A frame of another size may show another crop, so it is accepted only if both crops are known.
        resized = crop_px and self.sensor_crop_px and abs(size_px[1] * scale - self.image_height) < 1
        if size_px != (self.image_width, self.image_height) and not resized:
            raise CalibrationError(
                f"the calibration is for {self.image_width}x{self.image_height} px, "
                f"but frames are {size_px[0]}x{size_px[1]} px"
            )
        return scale

    def undistort(self, points_px: NDArray[np.float64]) -> NDArray[np.float64]:
        """Converts (..., 2) box coordinates to normalised image coordinates, x/z and y/z."""
        if not points_px.size:
            return points_px
        # Box coordinates start at a pixel's corner, and a calibration's at its centre.
        points = points_px.reshape(-1, 1, 2) - 0.5
        k, d = np.array(self.camera_matrix.data).reshape(3, 3), np.array(self.distortion_coefficients.data)
        if self.distortion_model == "equidistant":
            ideal = cv2.fisheye.undistortPoints(points, k, d)
        else:
            ideal = cv2.undistortPoints(points, k, d)
        return np.asarray(ideal, np.float64).reshape(points_px.shape)


def load_calibration(
    settings: LocateSettings, size_px: tuple[int, int], source_focal_px: float | None
) -> Calibration | None:
    """Returns the configured calibration, or else a rendered source's own, or else None.

    Raises `CalibrationError` if the file is unusable, or if there is none and the settings need one.
    """
    if settings.calibration:
        return Calibration.read(settings.calibration)
    if source_focal_px:
        return Calibration.pinhole(*size_px, source_focal_px)
    if settings.mount or settings.reach:
        raise CalibrationError("locate.mount and locate.reach need locate.calibration")
    return None
