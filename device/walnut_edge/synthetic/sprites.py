"""The simulator's textures: leaflets, stems, nuts and ground, shaded once and packed into one atlas."""

from functools import cache

import cv2
import numpy as np

from walnut_edge.synthetic.light import Light, direction
from walnut_edge.synthetic.parts import LEAFLET, NUT, STEM, STONE, Array, Parts
from walnut_edge.synthetic.shading import shade
from walnut_edge.synthetic.texture import GAMMA, noise, reflectance, vary

GROUND = STONE  # the fourth kind of sprite
LEAF_COLOUR, HUSK_COLOUR = reflectance(102, 0.55, 0.47), reflectance(80, 0.52, 0.62)
# The atlas has one row of sprites for each kind, in the order leaflet, stem, nut, ground.
ATLAS_WIDTH_PX = 1536
CELL_WIDTHS_PX, CELL_HEIGHTS_PX = np.array([192, 192, 256, 256]), np.array([96, 32, 256, 256])
VARIANTS = ATLAS_WIDTH_PX // CELL_WIDTHS_PX
FILL = 0.85  # A sprite spans this share of its cell. The rest keeps its neighbours from bleeding in.
MIP_LEVELS = 5
EXPOSURE = 1.25


@cache
def atlas() -> Array:
    """Returns the BGRA atlas. Each mip level is half the size of the last, and lies to its right."""
    rng = np.random.default_rng(0)
    radiance = np.vstack([*(_shaded_row(rng, kind) for kind in (LEAFLET, STEM, NUT)), _ground_row(rng)])
    level = cv2.convertScaleAbs(np.tanh(EXPOSURE * radiance) ** (1 / GAMMA), alpha=255)
    level = cv2.cvtColor(level, cv2.COLOR_BGR2BGRA)
    packed = np.zeros((len(level), 2 * ATLAS_WIDTH_PX, 4), np.uint8)
    for mip in range(MIP_LEVELS):
        left = int(_mip_left_px(mip))
        packed[: level.shape[0], left : left + level.shape[1]] = level
        level = cv2.resize(level, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return packed


def sprite_transforms(kinds: Array, variants: Array, lengths_px: Array) -> Array:
    """Returns (N, 3, 3) maps from a patch's (u, v, 1) to the atlas, at the mip level that suits its size."""
    widths, heights = CELL_WIDTHS_PX[kinds], CELL_HEIGHTS_PX[kinds]
    mip = np.clip(np.log2(FILL * widths / lengths_px).round(), 0, MIP_LEVELS - 1)
    scale = 0.5**mip
    transforms = np.zeros((len(kinds), 3, 3))
    transforms[:, 0, 0], transforms[:, 1, 1] = FILL * widths * scale / 2, FILL * heights * scale / 2
    transforms[:, 0, 2] = _mip_left_px(mip) + (variants + 0.5) * widths * scale - 0.5
    transforms[:, 1, 2] = (CELL_HEIGHTS_PX.cumsum()[kinds] - heights / 2) * scale - 0.5
    transforms[:, 2, 2] = 1
    return transforms


def _mip_left_px(mip: Array | int) -> Array:
    return np.asarray(2 * ATLAS_WIDTH_PX * (1 - 0.5**mip))


def _shaded_row(rng: np.random.Generator, kind: int) -> Array:
    """Returns the linear light of one kind's sprites, each shaded to the edges of its cell."""
    count, width_px, height_px = int(VARIANTS[kind]), int(CELL_WIDTHS_PX[kind]), int(CELL_HEIGHTS_PX[kind])
    nut_px = FILL * width_px / (1 if kind == NUT else 2.9)
    if kind == LEAFLET:
        surface = {
            "colour": vary(rng, LEAF_COLOUR, count, 0.06),
            "curve_u": rng.normal(0.2, 0.1, count),
            "curve_v": rng.normal(0.05, 0.15, count),
            "fold": rng.normal(-0.25, 0.1, count),
            "ripple": rng.uniform(0.05, 0.2, count),
            "veins": rng.uniform(0.35, 0.7, count),
            "speckle": 0.06,
            "gloss": rng.uniform(0.2, 0.7, count),
            "rim": 0.12,
        }
    elif kind == NUT:
        surface = {
            "colour": vary(rng, HUSK_COLOUR, count, 0.05),
            "curve_u": 0.92,
            "curve_v": 0.92,
            "ripple": 0.025,
            "speckle": rng.uniform(0.15, 0.3, count),
            "gloss": rng.uniform(0.15, 0.5, count),
        }
    else:
        colour = vary(rng, reflectance(55, 0.35, 0.45), count, 0.1)
        surface = {"colour": colour, "curve_v": 0.9, "ripple": 0.2, "speckle": 0.3, "gloss": 0.2}
    centres = ((np.arange(count) + 0.5) * width_px + 0.5j * height_px - 0.5 - 0.5j) / nut_px
    length, width = FILL * width_px / nut_px, FILL * height_px / nut_px
    parts = Parts.join([Parts(kind, centres, np.zeros(count), length, width, 0.0, **surface)])
    front = np.tile(np.arange(ATLAS_WIDTH_PX) // width_px, (height_px, 1))
    light = Light(direction(-np.pi / 2, 0.7), direction(-np.pi / 2, 0.5), 0.9, 0.0, 0.1, sky_behind=False)
    everywhere = np.ones(front.shape, np.float32)
    return shade(rng, parts, front, light, light.sun_strength * everywhere, everywhere, nut_px)


def _ground_row(rng: np.random.Generator) -> Array:
    """Returns the linear light of patchy grass and soil."""
    shape = (int(CELL_HEIGHTS_PX[GROUND]), ATLAS_WIDTH_PX)
    grass, soil = reflectance(95, 0.45, 0.5), reflectance(38, 0.35, 0.55)
    bare = np.clip(0.3 + 0.3 * noise(rng, shape, 30) + 0.3 * noise(rng, shape, 7), 0, 1)[..., None]
    tone = np.exp(0.3 * noise(rng, shape, 2) + 0.2 * noise(rng, shape, 5))[..., None]
    return np.asarray((grass + bare * (soil - grass)) * tone, np.float32)
