"""Rigid transforms, with ROS's conventions: metres, and quaternions in x, y, z, w order."""

import math
from dataclasses import dataclass, field

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Transform:
    """The pose of a child frame in its parent, which maps the child's points to the parent's.

    `flange_in_base @ camera_on_flange` is the camera in the base frame. The default is the identity.
    """

    rotation: Floats = field(default_factory=lambda: np.eye(3))  # its columns are the child's axes
    translation_m: Floats = field(default_factory=lambda: np.zeros(3))

    @classmethod
    def from_xyzw(cls, translation_m: ArrayLike, rotation_xyzw: ArrayLike) -> "Transform":
        """Makes a transform from a translation and a quaternion, which is normalised."""
        return cls(
            rotation_matrices(np.asarray(rotation_xyzw, np.float64)), np.array(translation_m, np.float64)
        )

    @classmethod
    def from_rotation_vector(cls, translation_m: ArrayLike, rotation_rad: ArrayLike) -> "Transform":
        """Makes a transform from a translation and a rotation's axis times its angle."""
        rotation = cv2.Rodrigues(np.array(rotation_rad, np.float64))[0]
        return cls(np.asarray(rotation, np.float64), np.array(translation_m, np.float64))

    @property
    def rotation_xyzw(self) -> Floats:
        """The unit quaternion, with w not negative."""
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = self.rotation.tolist()
        # Each row is a multiple of the quaternion, and the one with the largest diagonal is the most exact.
        multiples = np.array(
            [
                [1 + xx - yy - zz, xy + yx, xz + zx, zy - yz],
                [xy + yx, 1 - xx + yy - zz, yz + zy, xz - zx],
                [xz + zx, yz + zy, 1 - xx - yy + zz, yx - xy],
                [zy - yz, xz - zx, yx - xy, 1 + xx + yy + zz],
            ]
        )
        best = multiples[multiples.diagonal().argmax()]
        return np.asarray(best / math.copysign(math.hypot(*best), best[3]))

    @property
    def rotation_vector_rad(self) -> Floats:
        """The rotation's axis times its angle, which is at most pi."""
        quaternion = self.rotation_xyzw
        sine = math.hypot(*quaternion[:3])
        return quaternion[:3] * (2 * math.atan2(sine, quaternion[3]) / sine if sine else 0.0)

    def __matmul__(self, child: "Transform") -> "Transform":
        return Transform(self.rotation @ child.rotation, self.apply(child.translation_m))

    def inverse(self) -> "Transform":
        return Transform(self.rotation.T, -self.translation_m @ self.rotation)

    def apply(self, points_m: Floats) -> Floats:
        """Transforms (..., 3) points from the child's frame to the parent's."""
        return points_m @ self.rotation.T + self.translation_m

    def towards(self, other: "Transform", share: float) -> "Transform":
        """Returns the pose that is `share` of the way to `other`, in a straight line and a steady turn."""
        turn_rad = (self.inverse() @ other).rotation_vector_rad
        turned = self @ Transform.from_rotation_vector((0, 0, 0), share * turn_rad)
        return Transform(turned.rotation, (1 - share) * self.translation_m + share * other.translation_m)


def rotation_matrices(quaternions_xyzw: Floats) -> Floats:
    """Turns one quaternion, or (N, 4) of them, into matrices. They need not be of unit length."""
    x, y, z, w = quaternions_xyzw.T if quaternions_xyzw.ndim > 1 else quaternions_xyzw.tolist()  # for speed
    scale = 2 / (x * x + y * y + z * z + w * w)
    columns = [
        [1 - scale * (y * y + z * z), scale * (x * y + z * w), scale * (x * z - y * w)],
        [scale * (x * y - z * w), 1 - scale * (x * x + z * z), scale * (y * z + x * w)],
        [scale * (x * z + y * w), scale * (y * z - x * w), 1 - scale * (x * x + y * y)],
    ]
    return np.array(columns).T
