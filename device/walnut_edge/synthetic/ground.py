"""What shows through the gaps: soil, grass or sky, and what lies on the ground."""

import cv2
import numpy as np

from walnut_edge.synthetic.growth import GROUND_DEPTH, scatter
from walnut_edge.synthetic.parts import LEAFLET, Array, Parts
from walnut_edge.synthetic.texture import noise, reflectance, vary


def backdrop(rng: np.random.Generator, shape: tuple[int, int], nut_px: float, sky: bool) -> Array:
    """(H, W, 3) linear BGR. The sky is far above 1, so that it burns out."""
    half = (shape[0] // 2 + 1, shape[1] // 2 + 1)
    green = reflectance(rng.uniform(70, 115), rng.uniform(0.35, 0.65), rng.uniform(0.3, 0.5))
    if sky:
        bare = 6 * reflectance(212, rng.uniform(0, 0.4), 1)
    else:
        bare = reflectance(rng.uniform(5, 42), rng.uniform(0.12, 0.45), rng.uniform(0.28, 0.68))
    clods = noise(rng, half, nut_px * 0.4)
    patches = noise(rng, half, nut_px * rng.uniform(1, 5)) + 0.4 * clods
    overgrown = np.clip(2 * (patches + rng.uniform(-2.5, 1)), 0, 1)
    grain = np.exp(rng.uniform(0.1, 0.3) * (clods + noise(rng, half, nut_px * 0.08)) + 0.1 * patches)
    grain = grain**0.3 if sky else grain
    planes = [grain * (float(b) + overgrown * float(g - b)) for b, g in zip(bare, green, strict=True)]
    return np.asarray(cv2.resize(cv2.merge(planes), shape[::-1]))


def litter(rng: np.random.Generator, size: complex, clearing: float) -> Parts:
    """Drifts of fallen leaflets and weeds, thicker where a clearing lets them be seen."""
    count = int(size.real * size.imag * rng.uniform(0, 0.05 + clearing))
    drifts = scatter(rng, size, count // 25 + 1)
    length = rng.uniform(0.6, 2.0, count)
    hue = rng.uniform(20, 45) if rng.random() < 0.7 else rng.uniform(60, 110)
    return Parts(
        LEAFLET,
        centre=rng.choice(drifts, count) + rng.normal(0, 2.5, count) + 1j * rng.normal(0, 2.5, count),
        depth=GROUND_DEPTH - rng.uniform(0, 0.6, count),
        length=length,
        width=length * rng.uniform(0.15, 0.55, count),
        yaw=rng.uniform(0, 2 * np.pi, count),
        colour=vary(rng, reflectance(hue, 0.4, rng.uniform(0.35, 0.6)), count, 0.35),
        bend=rng.normal(0, 0.6, count),
        curve_v=rng.normal(0, 0.6, count),
        ripple=0.4,
        blight=0.3,
    )
