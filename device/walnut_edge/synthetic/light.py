"""Sun and sky, and how much of each reaches a pixel."""

from dataclasses import dataclass

import cv2
import numpy as np

from walnut_edge.synthetic.growth import GROUND_DEPTH
from walnut_edge.synthetic.parts import Array, Parts
from walnut_edge.synthetic.raster import sunlit
from walnut_edge.synthetic.texture import log_uniform, noise


@dataclass(frozen=True)
class Light:
    sun: Array  # unit vector towards the sun
    sky: Array  # unit vector towards the brightest sky
    sun_strength: float  # the open sky's is 1; 0 when overcast
    gloom: float  # how fast the sky's light dies with depth
    backlight: float  # how much light comes through a leaflet
    sky_behind: bool
    warmth: float = 0.0  # 0 at noon; at 1 the sun is orange and the shade blue, as at dusk
    shadow_share: float = 0.0  # of the picture, shaded by crowns that are out of view

    @classmethod
    def random(cls, rng: np.random.Generator, from_above: bool) -> "Light":
        azimuth = rng.uniform(0, 2 * np.pi) if from_above else rng.normal(-np.pi / 2, 0.7)
        sunny, dusk = rng.random() < 0.72, rng.random() < 0.12
        off_axis = rng.uniform(0.9, 1.3) if dusk else rng.uniform(0.1, 1.05 if from_above else 1.2)
        return cls(
            sun=direction(azimuth, off_axis),
            sky=direction(azimuth, rng.uniform(0, 0.5) if from_above else rng.uniform(0.4, 1.0)),
            sun_strength=log_uniform(rng, 1.2, 6 if dusk else 20) if sunny else 0.0,
            gloom=rng.uniform(0.07, 0.28),
            backlight=rng.uniform(0, 0.25 if from_above else 0.8),
            sky_behind=not from_above and rng.random() < 0.6,
            warmth=rng.uniform(0.4, 1) if dusk else rng.uniform(0, 0.25),
            shadow_share=max(rng.uniform(-0.4, 0.5), 0),
        )

    @property
    def sun_tint(self) -> list[float]:
        """Linear BGR."""
        return [0.88 - 0.4 * self.warmth, 1.0, 1.06 + 0.4 * self.warmth]

    @property
    def sky_tint(self) -> list[float]:
        """Linear BGR."""
        return [1.08 + 0.4 * self.warmth, 1.0, 0.94 - 0.15 * self.warmth]


def direction(azimuth: float, off_axis: float) -> Array:
    """A unit vector `off_axis` radians away from the camera."""
    lean = np.sin(off_axis)
    return np.array([lean * np.cos(azimuth), lean * np.sin(azimuth), np.cos(off_axis)])


def depth_map(parts: Parts, front: Array) -> Array:
    """Returns each pixel's depth. Where no part is, `front` is -1, which picks the ground's."""
    depth: Array = np.append(parts.depth, GROUND_DEPTH).astype(np.float32)[front]
    return depth


def sun_reach(light: Light, parts: Parts, polygons: Array, front: Array, nut_px: float) -> Array:
    """(H, W): direct light, with the cast shadows' edges softened."""
    if not light.sun_strength:
        return np.zeros(front.shape, np.float32)
    shift_px = complex(*light.sun[:2]) / light.sun[2] * nut_px * 0.75
    size = int(nut_px * 0.04) * 2 + 3
    return cv2.blur(sunlit(parts, polygons, front, shift_px), (size, size)) * light.sun_strength


def crown_shadows(rng: np.random.Generator, light: Light, shape: tuple[int, int], nut_px: float) -> Array:
    """(H, W): 0 in the broad, ragged shadows of crowns that are out of view, and 1 elsewhere."""
    field = noise(rng, shape, nut_px * rng.uniform(6, 20)) + 0.3 * noise(rng, shape, 1.5 * nut_px)
    edge = float(np.quantile(field[::4, ::4], light.shadow_share))
    lit: Array = np.clip(6 * (field - edge), 0, 1)
    return lit


def sky_reach(light: Light, depth: Array, nut_px: float) -> Array:
    """(H, W): diffuse light, dimmed with depth and by nearer things around the pixel."""
    shade = light.gloom * np.clip(depth - 1, 0, 7)
    for radius, weight in (0.25, 0.22), (1.8, 0.14):
        size = int(radius * nut_px) * 2 + 1
        shade += weight * np.clip(depth - cv2.blur(depth, (size, size)), 0, 5)
    reach: Array = np.exp(-shade)
    return reach
