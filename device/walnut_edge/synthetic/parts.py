"""The one primitive that leaflets, stems, nuts and stones are all made of."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Column = Any  # an array with one row per part, or one value for all of them

LEAFLET, STEM, NUT, STONE = range(4)


def leaflet_half_width(u: Array) -> Array:
    """Blunt at the base (u = -1) and drawn out at the tip."""
    bulge = np.maximum(1 - u * u, 0)
    half_width: Array = bulge + (np.sqrt(bulge) - bulge) * (0.3 - 0.6 * u)
    return half_width


@dataclass(frozen=True)
class Parts:
    """A table of curved patches. Lengths are in nut diameters; x is right, y down, z towards the camera.

    A patch has coordinates u (along) and v (across), both from -1 to 1.
    """

    kind: Column
    centre: Column  # complex: x + iy
    depth: Column  # below the top of the canopy
    length: Column
    width: Column
    yaw: Column
    colour: Column  # (N, 3) linear BGR reflectance
    pitch: Column = 0.0
    roll: Column = 0.0
    bend: Column = 0.0  # sideways offset of both ends, in half widths
    curve_u: Column = 0.0  # how far the normal leans at the ends: 1 on a sphere
    curve_v: Column = 0.0
    fold: Column = 0.0  # the crease along a midrib
    ripple: Column = 0.0
    veins: Column = 0.0
    speckle: Column = 0.0
    blight: Column = 0.0
    gloss: Column = 0.0
    rim: Column = 0.0  # the pale line along a leaflet's edge

    @classmethod
    def join(cls, groups: Sequence["Parts"]) -> "Parts":
        """Stack groups into full columns, sorted from far to near."""
        order = np.argsort(-np.concatenate([group.depth for group in groups]), kind="stable")

        def column(name: str) -> Array:
            values = [(getattr(group, name), len(group.depth)) for group in groups]
            return np.concatenate([v if np.ndim(v) else np.full(n, v) for v, n in values])[order]

        return cls(**{field.name: column(field.name) for field in fields(cls)})

    def select(self, keep: Array) -> "Parts":
        """The chosen rows of a joined table."""
        return Parts(**{field.name: getattr(self, field.name)[keep] for field in fields(self)})

    def axes(self) -> Array:
        """(N, 3, 3): unit vectors along, across and normal to each patch."""
        cos_yaw, cos_pitch, cos_roll = np.cos([self.yaw, self.pitch, self.roll])
        sin_yaw, sin_pitch, sin_roll = np.sin([self.yaw, self.pitch, self.roll])
        along = np.array([cos_yaw * cos_pitch, sin_yaw * cos_pitch, -sin_pitch])
        side = np.array([-sin_yaw, cos_yaw, np.zeros_like(cos_yaw)])
        up = np.array([cos_yaw * sin_pitch, sin_yaw * sin_pitch, cos_pitch])
        axes = np.array([along, side * cos_roll + up * sin_roll, up * cos_roll - side * sin_roll])
        return axes.transpose(2, 0, 1)

    def spans(self) -> tuple[Array, Array]:
        """The steps in the image plane (complex) that one unit of u and one of v make."""
        heading = np.exp(1j * self.yaw)
        across = 1j * np.cos(self.roll) + np.sin(self.pitch) * np.sin(self.roll)
        return heading * np.cos(self.pitch) * self.length / 2, heading * across * self.width / 2
