"""What shows through the gaps: soil, grass or sky, and the litter, gravel or lawn on the ground."""

import cv2
import numpy as np

from walnut_edge.synthetic.growth import GROUND_DEPTH, scatter
from walnut_edge.synthetic.parts import LEAFLET, STONE, Array, Parts
from walnut_edge.synthetic.texture import log_uniform, noise, reflectance, vary


def backdrop(rng: np.random.Generator, shape: tuple[int, int], nut_px: float, sky: bool) -> Array:
    """(H, W, 3) linear BGR. The sky is far above 1, so that it burns out."""
    half = (shape[0] // 2 + 1, shape[1] // 2 + 1)
    green = reflectance(rng.uniform(70, 115), rng.uniform(0.35, 0.65), rng.uniform(0.3, 0.5))
    if sky:
        bare = 6 * reflectance(212, rng.uniform(0, 0.4), 1)
    else:
        bare = reflectance(rng.uniform(5, 42), rng.uniform(0.02, 0.45), rng.uniform(0.28, 0.72))
    clods = noise(rng, half, nut_px * 0.4)
    patches = noise(rng, half, nut_px * rng.uniform(1, 5)) + 0.4 * clods
    overgrown = np.clip(2 * (patches + rng.uniform(-2.5, 1)), 0, 1)
    grain = np.exp(rng.uniform(0.1, 0.3) * (clods + noise(rng, half, nut_px * 0.08)) + 0.1 * patches)
    grain = grain**0.3 if sky else grain
    planes = [grain * (float(b) + overgrown * float(g - b)) for b, g in zip(bare, green, strict=True)]
    return np.asarray(cv2.resize(cv2.merge(planes), shape[::-1]))


def ground_cover(rng: np.random.Generator, size: complex, clearing: float) -> list[Parts]:
    """What lies on the ground. Gravel and lawn are only worth drawing where a clearing shows them."""
    groups = [litter(rng, size, clearing)]
    if clearing and rng.random() < 0.7:
        groups += [gravel(rng, size)] if rng.random() < 0.55 else lawn(rng, size)
    return groups


def gravel(rng: np.random.Generator, size: complex) -> Parts:
    """Grey and sandy stones, from a scattering to a full bed. Many are as large and round as a nut."""
    stone = log_uniform(rng, 0.45, 1.6)
    count = int(size.real * size.imag * log_uniform(rng, 0.03, 1.2) / stone**2)
    length = stone * rng.lognormal(0, 0.3, count)
    colour = reflectance(rng.uniform(20, 55), rng.uniform(0, 0.38), rng.uniform(0.45, 0.85))
    dome = rng.uniform(0, 0.9)
    return Parts(
        STONE,
        centre=scatter(rng, size, count),
        depth=GROUND_DEPTH - rng.uniform(0, 0.3, count),
        length=length,
        width=length * rng.uniform(0.5, 1, count),
        yaw=rng.uniform(0, 2 * np.pi, count),
        colour=vary(rng, colour, count, 0.1) * rng.lognormal(0, 0.25, (count, 1)),
        curve_u=dome,
        curve_v=dome,
        ripple=rng.uniform(0, 0.5),
        speckle=0.2,
    )


def lawn(rng: np.random.Generator, size: complex) -> list[Parts]:
    """Blades of grass, with white or yellow flower heads among them."""
    area = size.real * size.imag
    count, heads = int(area * rng.uniform(1, 4)), int(area * log_uniform(rng, 0.001, 0.05))
    green = reflectance(rng.uniform(55, 115), rng.uniform(0.35, 0.75), rng.uniform(0.4, 0.6))
    blades = Parts(
        LEAFLET,
        centre=scatter(rng, size, count),
        depth=GROUND_DEPTH - rng.uniform(0, 0.8, count),
        length=rng.uniform(0.8, 2.5, count),
        width=rng.uniform(0.08, 0.25, count),
        yaw=rng.normal(rng.uniform(0, np.pi), rng.uniform(0.3, 2), count),
        colour=vary(rng, green, count, 0.3),
        bend=rng.normal(0, 1.5, count),
        gloss=0.5,
    )
    petals = reflectance(50, rng.choice([0.05, 0.9]), 0.9)
    across = rng.uniform(0.35, 0.9, heads)
    flowers = Parts(
        STONE,
        centre=scatter(rng, size, heads),
        depth=np.full(heads, GROUND_DEPTH - 0.9),
        length=across,
        width=across * rng.uniform(0.7, 1, heads),
        yaw=rng.uniform(0, 2 * np.pi, heads),
        colour=vary(rng, petals, heads, 0.1),
        ripple=0.5,
    )
    return [blades, flowers]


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
