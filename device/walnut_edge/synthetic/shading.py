"""Colours each pixel once, from the part in front of it, so that hidden leaves cost nothing."""

import cv2
import numpy as np

from walnut_edge.synthetic.light import Light
from walnut_edge.synthetic.parts import LEAFLET, NUT, Array, Parts, leaflet_half_width
from walnut_edge.synthetic.texture import noise

STRIP_PIXELS = 16_384  # a strip's temporaries stay in the cache
DETAIL_NUT_PX = 36  # below this, side veins and lenticels are finer than a pixel
NOISE_PX = 192

# Linear BGR.
GLARE_TINT = (1.05, 1.0, 0.92)
THROUGH_LEAF = (0.3, 1.25, 1.2)
PALE = (0.17, 0.36, 0.33)
BROWN = (0.02, 0.045, 0.085)


def shade(
    rng: np.random.Generator, parts: Parts, front: Array, light: Light, sun: Array, sky: Array, nut_px: float
) -> Array:
    """(H, W, 3) linear BGR, given the maps of direct and diffuse light. Undefined where no part is."""
    height, width = front.shape
    table = _part_table(rng, parts, light, nut_px)
    mottle = np.ascontiguousarray(noise(rng, (NOISE_PX, NOISE_PX), 4))
    image = np.empty((height, width, 3), np.float32)
    x, y = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)[:, None]
    step = max(STRIP_PIXELS // width, 1)
    for top in range(0, height, step):
        rows = slice(top, top + step)
        at = _Lookup(table, np.maximum(front[rows], 0).astype(np.intp))
        dx, dy = x - at["x"], y[rows] - at["y"]
        u = at["u_x"] * dx + at["u_y"] * dy
        v = np.clip(at["v_x"] * dx + at["v_y"] * dy - at["bend"] * u * u, -1, 1)
        normal, pale, brown, tone = _surface(at, u, v, mottle, nut_px)
        image[rows] = _reflect(at, light, normal, pale, brown, sun[rows] * tone, sky[rows] * tone)
    return image


class _Lookup:
    """Spreads a per-part column over the pixels of a strip."""

    def __init__(self, table: dict[str, Array], front: Array) -> None:
        self._table, self._front = table, front

    def __getitem__(self, name: str) -> Array:
        values: Array = self._table[name].take(self._front, mode="wrap")
        return values

    def dot(self, name: str, normal: list[Array]) -> Array:
        total: Array = self[f"{name}0"] * normal[0] + self[f"{name}1"] * normal[1]
        total += self[f"{name}2"] * normal[2]
        return total


def _part_table(rng: np.random.Generator, parts: Parts, light: Light, nut_px: float) -> dict[str, Array]:
    along, across = parts.spans()
    area = (along.conj() * across).imag * nut_px
    count, leaflet = len(area), parts.kind == LEAFLET
    names = ("bend", "curve_u", "curve_v", "fold", "ripple", "veins", "speckle", "blight", "gloss", "rim")
    table = {name: getattr(parts, name) for name in names} | {
        "x": parts.centre.real * nut_px,
        "y": parts.centre.imag * nut_px,
        "u_x": across.imag / area,
        "u_y": -across.real / area,
        "v_x": -along.imag / area,
        "v_y": along.real / area,
        "length": parts.length,
        "seed": rng.uniform(0, NOISE_PX, count),
        "through": leaflet * light.backlight * rng.random(count) ** 3,
        "stigma_u": np.where(parts.kind == NUT, rng.uniform(0.1, 1.4, count), 1e3),
    }
    # Directions go into each part's own axes once, which saves rotating every pixel's normal.
    halfway, axes = light.sun + np.array([0, 0, 1]), parts.axes()
    vectors = {
        "colour": parts.colour,
        "sun": axes @ light.sun,
        "sky": axes @ light.sky,
        "glare": axes @ (halfway / np.linalg.norm(halfway)),
    }
    table |= {f"{name}{i}": vector[:, i] for name, vector in vectors.items() for i in range(3)}
    return {name: column.astype(np.float32) for name, column in table.items()}


def _surface(
    at: _Lookup, u: Array, v: Array, mottle: Array, nut_px: float
) -> tuple[list[Array], Array, Array, Array]:
    """The normal, the shares of pale and of brown marking, and a brightness factor."""
    seed, ripple, off_rib = at["seed"], at["ripple"], np.abs(v)
    lengthwise = u * at["length"]

    def pattern(frequency: float) -> Array:
        x, y = lengthwise * frequency + seed, v * frequency + seed * 7
        return cv2.remap(mottle, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)

    blotch = pattern(min(nut_px / 6, 3.5))
    lean_u = at["curve_u"] * u + ripple * blotch * (0.3 + off_rib)
    lean_v = at["curve_v"] * v + at["fold"] * np.clip(v * (nut_px / 3), -1, 1)
    veins = at["veins"]
    rib_width = 0.03 + 1.5 / nut_px
    pale = veins * np.maximum(1 - off_rib / rib_width, 0) * min(0.07 / rib_width, 1.3)
    pale += at["rim"] * np.clip(1 - (leaflet_half_width(u) - off_rib) / (2 * rib_width), 0, 1)
    brown = np.clip(at["blight"] * (blotch + 2 + u) - 0.8, 0, 1)
    tone = 1 + 0.05 * blotch
    if nut_px >= DETAIL_NUT_PX:
        phase = (u - 0.22 * off_rib * (1 + 0.5 * off_rib)) * 32 + seed + 2 * np.sign(v)
        lean_u += 0.6 * ripple * np.sin(phase)
        pale += veins * np.maximum(np.cos(phase) - 0.88, 0) * 3
        grain, speckle = pattern(min(nut_px * 0.7, 100)), at["speckle"]
        pale += speckle * np.clip(grain - 0.7, 0, 1) * 2
        tone += 0.3 * speckle * grain
        brown += np.clip(1.2 + 0.4 * grain - 250 * ((u - at["stigma_u"]) ** 2 + v * v), 0, 0.9)
    upright = np.sqrt(np.maximum(1 - lean_u * lean_u - lean_v * lean_v, 0.02))
    return [lean_u, lean_v, upright], np.minimum(pale, 1), np.minimum(brown, 1), tone


def _reflect(
    at: _Lookup, light: Light, normal: list[Array], pale: Array, brown: Array, sun: Array, sky: Array
) -> Array:
    to_sky = np.clip(at.dot("sky", normal), 0, 1)
    direct = sun * np.maximum(at.dot("sun", normal), 0)
    diffuse = sky * (0.25 + 0.75 * to_sky)
    through = at["through"] * (1 + 0.5 * sun)
    lobe = np.exp(22 * (np.minimum(at.dot("glare", normal), 1) - 1))
    glare = at["gloss"] * (0.3 * sun * lobe + 0.085 * sky * np.exp(7 * (to_sky - 1)))
    planes = []
    for i in range(3):
        colour = at[f"colour{i}"]
        colour += pale * (PALE[i] - colour)
        colour += brown * (BROWN[i] - colour)
        received = light.sun_tint[i] * direct + light.sky_tint[i] * diffuse + THROUGH_LEAF[i] * through
        planes.append(colour * received + GLARE_TINT[i] * glare)
    return np.asarray(cv2.merge(planes))
