"""Grows a canopy: shoots, each with a whorl of compound leaves, a twig and perhaps a cluster of nuts."""

from dataclasses import dataclass

import numpy as np

from walnut_edge.synthetic.parts import LEAFLET, NUT, STEM, Array, Parts
from walnut_edge.synthetic.texture import log_uniform, reflectance, vary

GROUND_DEPTH = 16.0
LEAVES_PER_SHOOT = 5
MARGIN = 6.0  # shoots this far outside the picture still reach into it


@dataclass(frozen=True)
class Tree:
    """What one tree's parts have in common. Lengths are in nut diameters."""

    leaf_colour: Array
    husk_colour: Array
    leaflet_length: float
    leaflet_aspect: float
    leaf_cover: float  # leaflet area over ground area
    clearing: float  # share of the picture that the crown does not reach
    disorder: float  # spread of the leaflets' tilt, in radians
    sickness: float  # share of yellow and dead leaflets
    gloss: float
    clusters_per_area: float
    nut_depth: float  # mean depth of a bearing shoot
    nut_lift: float  # how far nuts stand out in front of their own shoot's leaves
    relief: float  # height of the crown's hills and hollows

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Tree":
        hue, saturation, value = rng.uniform(72, 128), rng.uniform(0.25, 0.68), rng.uniform(0.4, 0.58)
        # Husks run from the leaves' own green to lime, or to a pale, sun-bleached yellow.
        bleached = reflectance(rng.uniform(52, 95), rng.uniform(0.22, 0.66), rng.uniform(0.54, 0.76))
        leaf, likeness = reflectance(hue, saturation, value), rng.random() ** 1.3
        return cls(
            leaf_colour=leaf,
            husk_colour=bleached + likeness * (leaf * [1.0, 1.3, 1.55] - bleached),
            leaflet_length=rng.uniform(1.7, 3.8),
            leaflet_aspect=rng.uniform(0.29, 0.54),
            leaf_cover=rng.uniform(1.6, 3.2),
            clearing=rng.uniform(0.1, 0.7) if rng.random() < 0.35 else 0.0,
            disorder=rng.uniform(0.3, 0.75),
            sickness=log_uniform(rng, 0.002, 0.06),
            gloss=log_uniform(rng, 0.25, 2.2),
            clusters_per_area=log_uniform(rng, 0.005, 0.03) if rng.random() < 0.97 else 0.0,
            nut_depth=rng.uniform(1.0, 2.6),
            nut_lift=rng.uniform(0.2, 1.2),
            relief=rng.uniform(0, 3),
        )


def scatter(rng: np.random.Generator, size: complex, count: int, margin: float = 0.0) -> Array:
    """Returns uniformly random points in the picture. Points and sizes are complex: x + iy."""
    x, y = (rng.uniform(-margin, side + margin, count) for side in (size.real, size.imag))
    return x + 1j * y


def grow(rng: np.random.Generator, tree: Tree, size: complex, bearing: Array | None = None) -> list[Parts]:
    """Grows everything above the ground in a picture of `size`. `bearing` fixes where the clusters hang."""
    area = (size.real + 2 * MARGIN) * (size.imag + 2 * MARGIN)
    shoot_area = LEAVES_PER_SHOOT * 7 * 0.42 * tree.leaflet_length**2 * tree.leaflet_aspect
    if bearing is None:
        # A close-up is aimed at fruit, so it holds some however small its area is.
        expected = tree.clusters_per_area * size.real * size.imag
        bearing = scatter(rng, size, 1 + rng.poisson(expected + 0.8) if expected else 0)
    barren = scatter(rng, size, max(round(tree.leaf_cover * area / shoot_area) - len(bearing), 3), MARGIN)
    tips = np.concatenate([bearing, barren])
    bears = np.arange(len(tips)) < len(bearing)
    depth = np.where(bears, rng.gamma(2, tree.nut_depth / 2, len(tips)), rng.uniform(0.5, 8, len(tips)))

    waves = np.exp(2j * np.pi * rng.random(3)) * rng.uniform(0.05, 0.22, 3)
    relief = np.sin((tips[:, None] * waves).real + rng.uniform(0, 2 * np.pi, 3)).mean(axis=1)
    depth = np.minimum(depth + tree.relief * (relief - relief.min()), GROUND_DEPTH - 3)
    crown = relief <= np.quantile(relief, 1 - tree.clearing)
    tips, depth, bears = tips[crown], depth[crown], bears[crown]
    return [
        *_leaves(rng, tree, tips, depth),
        *_wood(rng, tips, depth, size),
        _nuts(rng, tree, tips[bears], depth[bears]),
    ]


def _leaves(rng: np.random.Generator, tree: Tree, tips: Array, tip_depth: Array) -> list[Parts]:
    shoot = np.repeat(np.arange(len(tips)), LEAVES_PER_SHOOT)
    count = len(shoot)
    yaw = np.arange(count) * 2.4 + rng.normal(0, 0.4, count)  # leaves spiral by the golden angle
    vigour = tree.leaflet_length * rng.uniform(0.8, 1.15, len(tips))[shoot] * rng.uniform(0.8, 1.15, count)
    reach = vigour * rng.uniform(1.7, 3.0, count)
    sweep = rng.normal(0, 0.07, count) * reach
    heading = np.exp(1j * yaw)
    middle = tips[shoot] + heading * (reach / 2 - 1j * sweep)
    depth = tip_depth[shoot] + rng.normal(0.3, 0.8, count)
    colour = vary(rng, tree.leaf_colour, len(tips), 0.2)[shoot] * vary(rng, np.ones(3), count, 0.12)
    thickness = rng.uniform(0.02, 0.065, count)
    rachis_depth = np.maximum(depth + 0.2, tip_depth[shoot])  # behind the nuts that hang from the same tip
    rachises = Parts(
        STEM, middle, rachis_depth, reach, thickness, yaw, colour * [1.3, 1.3, 1.8],
        bend=2 * sweep / thickness, curve_v=0.6, gloss=0.3,
    )  # fmt: skip

    # Leaflet 0 is the terminal one; the rest are opposite pairs that shrink towards the stalk.
    pairs = rng.integers(2, 5, count)
    leaf, slot = np.nonzero((np.arange(9) <= 2 * pairs[:, None]) & (rng.random((count, 9)) < 0.95))
    count = len(leaf)
    side = np.where(slot == 0, 0, slot % 2 * 2 - 1)
    back = np.maximum((slot + 1) // 2 - 0.8, 0) / pairs[leaf]
    u = 1 - 1.7 * back
    base = middle[leaf] + heading[leaf] * (u * reach[leaf] / 2 + 1j * sweep[leaf] * u**2)
    yaw = yaw[leaf] + side * rng.uniform(0.8, 1.35, len(pairs))[leaf] + rng.normal(0, 0.22, count)
    length = vigour[leaf] * (1.1 - 0.55 * back) * rng.uniform(0.85, 1.15, count)
    lean = rng.normal(0, 0.6 * tree.disorder, len(pairs))[leaf]
    pitch = np.clip(rng.normal(0.25, tree.disorder, count) + side * lean, -1.15, 1.15)
    colour = colour[leaf] * vary(rng, np.ones(3), count, 0.08)
    width = length * tree.leaflet_aspect * rng.uniform(0.85, 1.2, count)
    # A leaflet that curls away from the camera looks as short and domed as a nut.
    curled = rng.random(count) < 0.07
    length = np.where(curled, width * rng.uniform(1.2, 1.7, count) / np.cos(pitch), length)
    health = rng.random(count) / tree.sickness
    for sick, tint in (health < 1, reflectance(56, 0.6, 0.66)), (health < 0.45, reflectance(32, 0.55, 0.52)):
        colour[sick] = vary(rng, tint, int(sick.sum()), 0.35)
    leaflets = Parts(
        LEAFLET,
        centre=base + np.exp(1j * yaw) * np.cos(pitch) * length / 2,
        depth=depth[leaf] + 0.15 + 0.5 * np.sin(pitch) + rng.normal(0, 0.15, count),
        length=length,
        width=width,
        yaw=yaw,
        colour=colour,
        pitch=pitch,
        roll=np.clip(rng.normal(0, tree.disorder, count), -1.3, 1.3),
        bend=rng.normal(0, 0.35, count),
        curve_u=rng.normal(0.3, 0.25, count) + 0.25 * curled,
        curve_v=rng.normal(0.1, 0.35, count),
        fold=rng.normal(-0.25, 0.2, count),
        ripple=rng.uniform(0, 0.22, count),
        veins=rng.uniform(0.1, 0.7) * rng.uniform(0.5, 1.3, count),
        speckle=0.04,
        blight=np.where(health < 2.5, rng.uniform(0.2, 0.8, count), 0),
        gloss=tree.gloss * rng.uniform(0.4, 1.4, count),
        rim=rng.uniform(0.1, 0.7) * rng.random(count),
    )
    return [rachises, leaflets]


def _wood(rng: np.random.Generator, tips: Array, tip_depth: Array, size: complex) -> list[Parts]:
    bark = reflectance(rng.uniform(20, 55), rng.uniform(0.02, 0.3), rng.uniform(0.3, 0.58))

    def limbs(ends: Array, depth: Array, length: Array, width: Array) -> Parts:
        count = len(ends)
        yaw, sweep = rng.uniform(0, 2 * np.pi, count), rng.normal(0, 0.06, count) * length
        centre = ends + np.exp(1j * yaw) * (length / 2 - 1j * sweep)
        return Parts(
            STEM, centre, depth, length, width, yaw, vary(rng, bark, count, 0.2),
            bend=2 * sweep / width, curve_v=0.9, ripple=0.2, speckle=0.3, blight=0.35, gloss=0.2,
        )  # fmt: skip

    twigs, boughs = len(tips), rng.poisson(0.3 + size.real * size.imag / 500)
    return [
        limbs(tips, tip_depth + 1.4, rng.uniform(3, 8, twigs), rng.uniform(0.14, 0.32, twigs)),
        limbs(scatter(rng, size, boughs), *rng.uniform([6, 12, 0.4], [12, 35, 1.3], (boughs, 3)).T),
    ]


def _nuts(rng: np.random.Generator, tree: Tree, tips: Array, tip_depth: Array) -> Parts:
    sizes = rng.choice([1, 2, 3, 4], len(tips), p=[0.4, 0.38, 0.19, 0.03])
    cluster, slot = np.nonzero(np.arange(4) < sizes[:, None])
    count = len(cluster)
    diameter = rng.uniform(0.86, 1.1, len(tips))[cluster] * rng.uniform(0.93, 1.07, count)
    yaw = rng.uniform(0, 2 * np.pi, len(tips))[cluster] + 2 * np.pi * slot / sizes[cluster]
    # Husks touch around their stalk; seen at an angle they overlap.
    radius = np.array([0, 0.1, 0.52, 0.6, 0.72])[sizes] * rng.uniform(0.72, 1.08, len(tips))
    ovoid = rng.uniform(1.0, 1.07, count)
    colour = vary(rng, tree.husk_colour, len(tips), 0.16)
    # Husks at the top of the crown tan in the sun; those inside it stay green.
    tan = max(rng.uniform(-1.2, 1), 0) * np.clip(1.2 - tip_depth / 4, 0, 1)
    colour += tan[:, None] * (reflectance(50, 0.3, 0.72) - colour)
    return Parts(
        NUT,
        centre=tips[cluster] + np.exp(1j * yaw) * radius[cluster] * diameter,
        depth=tip_depth[cluster] - tree.nut_lift * rng.uniform(0.3, 1, count),
        length=diameter * ovoid,
        width=diameter / ovoid,
        yaw=yaw + rng.normal(0, 0.5, count),
        colour=colour[cluster] * vary(rng, np.ones(3), count, 0.06),
        curve_u=0.92,
        curve_v=0.92,
        ripple=0.025,
        speckle=rng.uniform(0.08, 0.3),
        blight=np.where(rng.random(count) < 0.15, rng.uniform(0.1, 0.4, count), 0),
        gloss=rng.uniform(0.05, 0.55),
    )
