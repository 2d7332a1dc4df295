"""Encodes standard message types, and decodes the two that a replay reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from walnut_edge.ros_messages.cdr import CdrReader, CdrWriter

NS_PER_S = 10**9
# The `datatype` of a `sensor_msgs/PointField`, by NumPy's name.
POINT_FIELD_TYPES = {"uint32": 6, "float32": 7}

PoseValues = Sequence[float]  # x, y and z in metres, and a quaternion's x, y, z and w


@dataclass(frozen=True)
class Header:
    stamp_ns: int
    frame_id: str

    def write(self, cdr: CdrWriter) -> CdrWriter:
        return cdr.numbers("i", *divmod(self.stamp_ns, NS_PER_S)).string(self.frame_id)


def string(text: str) -> bytes:
    """Encodes a `std_msgs/String`."""
    return CdrWriter().string(text).finish()


def read_string(message: bytes) -> str:
    return CdrReader(message).string()


def compressed_image(header: Header, image_format: str, data: bytes) -> bytes:
    """Encodes a `sensor_msgs/CompressedImage`."""
    return header.write(CdrWriter()).string(image_format).octets(data).finish()


def read_compressed_image(message: bytes) -> bytes:
    """Returns the picture file in a `sensor_msgs/CompressedImage`."""
    cdr = CdrReader(message)
    _seconds, _nanoseconds, _frame_id, _format = cdr.uint32(), cdr.uint32(), cdr.string(), cdr.string()
    return cdr.octets()


def camera_info(
    header: Header,
    size_px: tuple[int, int],
    camera_matrix: NDArray[np.float64],
    distortion_model: str,
    coefficients: Sequence[float],
) -> bytes:
    """Encodes the `sensor_msgs/CameraInfo` of one unrectified camera."""
    cdr = header.write(CdrWriter()).numbers("I", size_px[1], size_px[0])
    cdr.string(distortion_model).sequence(np.array(coefficients), "<f8")
    for matrix in (camera_matrix, np.eye(3), camera_matrix @ np.eye(3, 4)):
        cdr.numbers("d", *matrix.ravel().tolist())
    return cdr.numbers("I", *[0] * 6).numbers("?", False).finish()  # no binning, and no region of interest


def pose_stamped(header: Header, pose: PoseValues) -> bytes:
    """Encodes a `geometry_msgs/PoseStamped`."""
    return header.write(CdrWriter()).numbers("d", *pose).finish()


def pose_array(header: Header, poses: Sequence[PoseValues]) -> bytes:
    """Encodes a `geometry_msgs/PoseArray`."""
    return header.write(CdrWriter()).sequence(np.array(poses), "<f8").finish()


def transforms(*links: tuple[Header, str, PoseValues]) -> bytes:
    """Encodes a `tf2_msgs/TFMessage`. Each link is its parent's header, its child's name, and its pose."""
    cdr = CdrWriter().numbers("I", len(links))
    for header, child_frame_id, pose in links:
        header.write(cdr).string(child_frame_id).numbers("d", *pose)
    return cdr.finish()


def point_cloud(header: Header, points: NDArray[np.void]) -> bytes:
    """Encodes a structured array as a `sensor_msgs/PointCloud2`."""
    fields = points.dtype.fields
    assert fields
    cdr = header.write(CdrWriter()).numbers("I", 1, len(points), len(fields))
    for name, (dtype, offset, *_) in fields.items():
        cdr.string(name).numbers("I", offset).numbers("B", POINT_FIELD_TYPES[dtype.name]).numbers("I", 1)
    cdr.numbers("?", False).numbers("I", points.itemsize, points.nbytes)  # little-endian; the two steps
    return cdr.octets(points.tobytes()).numbers("?", True).finish()  # Every point is valid.
