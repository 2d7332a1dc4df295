"""Sun and sky, and how much of each reaches a pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

from walnut_edge.synthetic.growth import GROUND_DEPTH
from walnut_edge.synthetic.parts import Array, Parts
from walnut_edge.synthetic.raster import sunlit
from walnut_edge.synthetic.texture import log_uniform


@dataclass(frozen=True)
class Light:
    sun: Array  # unit vector towards the sun
    sky: Array  # unit vector towards the brightest sky
    sun_strength: float  # the open sky's is 1; 0 when overcast
    gloom: float  # how fast the sky's light dies with depth
    backlight: float  # how much light comes through a leaflet
    sky_behind: bool

    @classmethod
    def random(cls, rng: np.random.Generator, from_above: bool) -> "Light":
        azimuth = rng.uniform(0, 2 * np.pi) if from_above else rng.normal(-np.pi / 2, 0.7)
        return cls(
            sun=direction(azimuth, rng.uniform(0.2, 1.05 if from_above else 1.2)),
            sky=direction(azimuth, rng.uniform(0, 0.5) if from_above else rng.uniform(0.4, 1.0)),
            sun_strength=log_uniform(rng, 1.2, 9) if rng.random() < 0.65 else 0.0,
            gloom=rng.uniform(0.07, 0.2),
            backlight=rng.uniform(0, 0.25 if from_above else 0.8),
            sky_behind=not from_above and rng.random() < 0.6,
        )


def direction(azimuth: float, off_axis: float) -> Array:
    """A unit vector `off_axis` radians away from the camera."""
    lean = np.sin(off_axis)
    return np.array([lean * np.cos(azimuth), lean * np.sin(azimuth), np.cos(off_axis)])


def depth_map(parts: Parts, front: Array) -> Array:
    depth: Array = np.append(parts.depth, GROUND_DEPTH).astype(np.float32)[front]
    return depth


def sun_reach(light: Light, parts: Parts, polygons: Array, front: Array, nut_px: float) -> Array:
    """(H, W): direct light, with the cast shadows' edges softened."""
    if not light.sun_strength:
        return np.zeros(front.shape, np.float32)
    shift_px = complex(*light.sun[:2]) / light.sun[2] * nut_px * 0.75
    size = int(nut_px * 0.04) * 2 + 3
    return cv2.blur(sunlit(parts, polygons, front, shift_px), (size, size)) * light.sun_strength


def sky_reach(light: Light, depth: Array, nut_px: float) -> Array:
    """(H, W): diffuse light, dimmed with depth and by nearer things around the pixel."""
    shade = light.gloom * np.clip(depth - 1, 0, 7)
    for radius, weight in (0.25, 0.22), (1.8, 0.14):
        size = int(radius * nut_px) * 2 + 1
        shade += weight * np.clip(depth - cv2.blur(depth, (size, size)), 0, 5)
    reach: Array = np.exp(-shade)
    return reach
