"""Random fields and colours."""

import colorsys

import cv2
import numpy as np

from walnut_edge.synthetic.parts import Array

GAMMA = 2.2


def noise(rng: np.random.Generator, shape: tuple[int, int], cell_px: float) -> Array:
    """A smooth float32 field of roughly unit variance, with features of about `cell_px`."""
    height, width = shape
    cell_px = min(max(cell_px, 1.0), max(shape))
    coarse = rng.standard_normal((int(height / cell_px) + 2, int(width / cell_px) + 2), dtype=np.float32)
    field: Array = cv2.resize(coarse, None, fx=cell_px, fy=cell_px, interpolation=cv2.INTER_CUBIC)
    return field[:height, :width]


def reflectance(hue_deg: float, saturation: float, value: float) -> Array:
    """Linear BGR for a colour given as it looks on a screen."""
    return np.array([level**GAMMA for level in colorsys.hsv_to_rgb(hue_deg / 360, saturation, value)[::-1]])


def vary(rng: np.random.Generator, colour: Array, count: int, spread: float) -> Array:
    """(count, 3) variations of a colour: mostly in brightness, less between yellowish and bluish."""
    brightness, warmth, pallor = rng.normal(0, spread, (3, count, 1))
    varied: Array = colour * np.exp(brightness + warmth * [-0.5, 0.1, 0.5] + pallor * [0.6, 0, 0.2])
    return varied


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
