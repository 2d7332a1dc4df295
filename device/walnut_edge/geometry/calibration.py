"""Camera intrinsics and lens distortion, stored as a ROS camera_info YAML file."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import yaml
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from walnut_edge.capture.frame import Crop
from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError
from walnut_edge.geometry.settings import LocateSettings

DistortionModel = Literal["plumb_bob", "rational_polynomial", "equidistant"]

COEFFICIENT_COUNTS = {"plumb_bob": (4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}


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

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    image_width: PositiveInt
    image_height: PositiveInt
    camera_matrix: Matrix
    distortion_model: DistortionModel
    distortion_coefficients: Matrix
    # These two are not ROS keys.
    sensor_crop_px: Crop | None = None
    covered_area_px: tuple[tuple[float, float], ...] | None = None  # the corners of where the boards were

    @model_validator(mode="before")
    @classmethod
    def _read_lens_model(cls, document: object) -> object:
        if not isinstance(document, dict):
            return document
        return document | {"distortion_model": _name_lens_model(document)}

    @model_validator(mode="after")
    def _check_intrinsics(self) -> Self:
        k = self.camera_matrix.data
        if len(k) != 9 or min(k[0], k[4]) <= 0:
            raise ValueError("camera_matrix needs 9 numbers, with positive focal lengths")
        if not (0 < k[2] < self.image_width and 0 < k[5] < self.image_height):
            raise ValueError("camera_matrix puts the optical centre outside the image")
        if (k[3], *k[6:]) != (0, 0, 0, 1):
            raise ValueError("camera_matrix must have the form [fx, skew, cx, 0, fy, cy, 0, 0, 1]")
        area = self.covered_area_px
        if area is not None and (len(area) < 3 or np.linalg.matrix_rank(np.subtract(area, area[0])) < 2):
            raise ValueError("covered_area_px needs three or more points that are not in line")
        counts = COEFFICIENT_COUNTS[self.distortion_model]
        if len(self.distortion_coefficients.data) not in counts:
            needed = " or ".join(map(str, counts))
            raise ValueError(f"distortion_coefficients needs {needed} numbers for {self.distortion_model}")
        return self

    @classmethod
    def pinhole(cls, width_px: int, height_px: int, focal_px: float) -> Self:
        """Makes the calibration of an ideal camera, with no distortion."""
        k = np.array([[focal_px, 0, (width_px - 1) / 2], [0, focal_px, (height_px - 1) / 2], [0, 0, 1]])
        return cls(
            image_width=width_px,
            image_height=height_px,
            camera_matrix=Matrix.of(k),
            distortion_model="plumb_bob",
            distortion_coefficients=Matrix.of(np.zeros((1, 5))),
        )

    @classmethod
    def read(cls, path: Path) -> Self:
        """Reads a YAML file that `walnut calibrate`, ROS or OpenCV wrote."""
        try:
            # OpenCV's first line is not a valid YAML directive, so it is made a comment.
            text = path.read_bytes().replace(b"%YAML:", b"#YAML:", 1)
            return cls.model_validate(yaml.load(text, _YamlLoader))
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

    def check_view(self, size_px: tuple[int, int], crop_px: Crop | None) -> None:
        """Raises `CalibrationError` if a frame's size or sensor crop means that it shows another view."""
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


class _YamlLoader(yaml.SafeLoader):
    """Also reads the tagged matrices that OpenCV's `FileStorage` writes."""


def _construct_opencv_matrix(loader: _YamlLoader, _tag: str, node: yaml.MappingNode) -> dict[Hashable, Any]:
    fields = loader.construct_mapping(node, deep=True)
    # OpenCV 5 writes a vector with `sizes` in place of `rows` and `cols`.
    data = fields.get("data")
    return {"rows": 1, "cols": len(data) if isinstance(data, list) else 0} | fields


_YamlLoader.add_multi_constructor("tag:yaml.org,2002:opencv-", _construct_opencv_matrix)


def _name_lens_model(document: dict[str, Any]) -> str:
    """Returns the lens model that a file states, in any tool's words, or that its coefficients imply."""
    stated = {}
    if "distortion_model" in document:
        stated["distortion_model"] = str(document["distortion_model"])
    # ROS Melodic writes `camera_model`. Other tools put "pinhole" there whatever the distortion is.
    if (name := str(document.get("camera_model", "pinhole"))) != "pinhole":
        stated["camera_model"] = name
    # OpenCV's calibration sample writes `fisheye_model`, as 0 or 1.
    if document.get("fisheye_model"):
        stated["fisheye_model"] = "fisheye"
    models = {"equidistant" if name == "fisheye" else name for name in stated.values()}
    if unknown := models - COEFFICIENT_COUNTS.keys():
        raise ValueError(f"the lens model '{min(unknown)}' is not one of {', '.join(COEFFICIENT_COUNTS)}")
    if len(models) > 1:
        raise ValueError(f"{' and '.join(stated)} name different lens models")
    if models:
        return models.pop()
    matrix = document.get("distortion_coefficients")
    data = matrix.get("data") if isinstance(matrix, dict) else None
    count = len(data) if isinstance(data, list) else 0
    if count == 4 and "fisheye_model" not in document:
        raise ValueError(
            "4 coefficients may be for a plain lens or a fisheye: "
            "add 'distortion_model: plumb_bob' or 'distortion_model: equidistant'"
        )
    return "rational_polynomial" if count > 5 else "plumb_bob"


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
