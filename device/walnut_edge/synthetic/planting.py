"""Lays out the simulator's scenes as patches, in a frame with x forward, y left and z up."""

from dataclasses import replace

import numpy as np

from walnut_edge.synthetic.growth import Tree, grow, scatter
from walnut_edge.synthetic.parts import LEAFLET, NUT, STEM, Array, Parts
from walnut_edge.synthetic.patches import Patches
from walnut_edge.synthetic.sprites import GROUND, HUSK_COLOUR, LEAF_COLOUR, VARIANTS
from walnut_edge.synthetic.texture import vary

UNIT_M = 0.045  # `grow` measures in nut diameters.
THINNEST_STEM = 0.1  # in those units; a thinner one would be drawn as a ragged line
DIAMETERS_M = (0.035, 0.055)
CLUSTER_SIZES, CLUSTER_SHARES = (1, 2, 3), (0.55, 0.3, 0.15)
NUT_DEPTHS_M = (-0.06, 0.14)  # behind the outermost leaves
# A slab of foliage is made with x right, y down and z into it. These turn it to face -x, or to face up.
UPRIGHT = np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]])
LEVEL = np.array([[0.0, -1, 0], [-1, 0, 0], [0, 0, -1]])
TREE_SPACING_M, CROWN_RADIUS_M, CROWN_DROP_M = 4.0, 1.7, 0.8
GROUND_TILE_M = 1.0


def plant_row(
    rng: np.random.Generator, length_m: float, height_m: float, nuts_per_m2: float, leaf_cover: float
) -> Patches:
    """Returns a wall of foliage that faces -x. Its face is at x = 0, and its middle on the x axis."""
    size_m = complex(length_m, height_m)
    slab = Patches.join([_foliage(rng, size_m, leaf_cover), _nuts(rng, size_m, nuts_per_m2)])
    return slab.moved(UPRIGHT, np.array([0, length_m / 2, height_m / 2]))


def plant_crowns(
    rng: np.random.Generator, length_m: float, width_m: float, nuts_per_m2: float, leaf_cover: float
) -> Patches:
    """Returns domed crowns on a square grid, from the origin to (length, width). Their tops are at z = 0."""
    size_m = complex(width_m, length_m)
    slab = Patches.join([_foliage(rng, size_m, leaf_cover), _nuts(rng, size_m, nuts_per_m2)])
    slab = slab.moved(LEVEL, np.array([length_m, width_m, 0]))
    ground_m = slab.centre_m[:, :2]
    from_trunk = np.linalg.norm(ground_m % TREE_SPACING_M - TREE_SPACING_M / 2, axis=1) / CROWN_RADIUS_M
    # Nuts keep away from the rim, where there are too few leaves to bear them.
    keep = from_trunk < np.where(slab.kind == NUT, 0.9, 1)
    keep &= ((ground_m > 0) & (ground_m < (length_m, width_m))).all(axis=1)
    domed_m = slab.centre_m - np.outer(CROWN_DROP_M * from_trunk**2, (0, 0, 1))
    return replace(slab, centre_m=domed_m).select(keep)


def lay_ground(rng: np.random.Generator, low_m: Array, high_m: Array, brightness: float = 1.0) -> Patches:
    """Returns tiles of grass at z = 0 that cover the rectangle between two (x, y) corners."""
    x, y = np.mgrid[low_m[0] : high_m[0] : GROUND_TILE_M, low_m[1] : high_m[1] : GROUND_TILE_M].reshape(2, -1)
    count = len(x)
    centres_m = np.column_stack([x, y, np.zeros(count)]) + np.array([0.5, 0.5, 0]) * GROUND_TILE_M
    # Tiles overlap, each turned its own way, so that the pattern does not repeat.
    heading = 0.75 * GROUND_TILE_M * np.exp(2j * np.pi * rng.random(count))
    along_m, across_m = (np.column_stack([h.real, h.imag, np.zeros(count)]) for h in (heading, 1j * heading))
    tints = brightness * vary(rng, np.ones(3), count, 0.03)
    return _patches(rng, np.full(count, GROUND), centres_m, along_m, across_m, tints)


def _foliage(rng: np.random.Generator, size_m: complex, leaf_cover: float) -> Patches:
    tree = Tree(
        leaf_colour=LEAF_COLOUR,
        husk_colour=HUSK_COLOUR,
        leaflet_length=2.9,
        leaflet_aspect=0.42,
        leaf_cover=leaf_cover,
        clearing=0.0,
        disorder=0.42,
        sickness=1e-9,
        gloss=0.0,
        clusters_per_area=0.0,
        nut_depth=1.0,
        nut_lift=0.0,
        relief=0.0,
    )
    parts = Parts.join(grow(rng, tree, size_m / UNIT_M, bearing=np.empty(0, complex)))
    parts = parts.select(parts.width > THINNEST_STEM)
    centres_m = UNIT_M * np.column_stack([parts.centre.real, parts.centre.imag, parts.depth])
    axes = parts.axes() * (1, 1, -1)  # Their z points out of the foliage.
    along_m, across_m = (
        axes[:, i] * side[:, None] * UNIT_M / 2 for i, side in enumerate((parts.length, parts.width))
    )
    own_colour = np.where((parts.kind == LEAFLET)[:, None], (parts.colour / LEAF_COLOUR) ** 0.35, 1)
    tints = own_colour * _shade(centres_m) * (0.65 + 0.4 * np.abs(axes[:, 2] @ (0, -0.5, -0.87)))[:, None]
    return _patches(rng, parts.kind, centres_m, along_m, across_m, tints)


def _nuts(rng: np.random.Generator, size_m: complex, nuts_per_m2: float) -> Patches:
    """Returns nuts, singly and in clusters whose husks nearly touch, and the stalk of each cluster."""
    wanted = round(nuts_per_m2 * size_m.real * size_m.imag / np.dot(CLUSTER_SIZES, CLUSTER_SHARES))
    tips = scatter(rng, size_m, wanted)
    tips_m = np.column_stack([tips.real, tips.imag, rng.uniform(*NUT_DEPTHS_M, wanted)])
    tips_m = tips_m[_apart(tips, 2.4 * DIAMETERS_M[1])]
    sizes = rng.choice(CLUSTER_SIZES, len(tips_m), p=CLUSTER_SHARES)
    cluster, slot = np.nonzero(np.arange(max(CLUSTER_SIZES)) < sizes[:, None])
    count = len(cluster)
    diameters_m = rng.uniform(*DIAMETERS_M, count)
    # At this share of their diameters from the stalk, the husks of a cluster just clear each other.
    spread = np.array([0, 0, 0.52, 0.6])[sizes[cluster]]
    angle = rng.uniform(0, 2 * np.pi, len(sizes))[cluster] + 2 * np.pi * slot / sizes[cluster]
    tilt = rng.normal(0, 0.45, len(sizes))[cluster]
    outward = np.column_stack([np.cos(angle) * np.cos(tilt), np.sin(angle), np.cos(angle) * np.sin(tilt)])
    centres_m = tips_m[cluster] + outward * (spread * diameters_m)[:, None]
    away_from_sun_m = np.outer(diameters_m / 2, (0.28, 0.96, 0))
    tints = vary(rng, np.ones(3), count, 0.05) * _shade(centres_m)
    nuts = _patches(rng, np.full(count, NUT), centres_m, away_from_sun_m, away_from_sun_m, tints)

    reach_m = rng.normal((0, -0.04, 0.03), 0.012, tips_m.shape)
    middles_m, girth_m = tips_m + reach_m + (0, 0, 0.01), np.tile((0.003, 0, 0), (len(tips_m), 1))
    stalks = _patches(rng, np.full(len(tips_m), STEM), middles_m, reach_m, girth_m, _shade(middles_m))
    return Patches.join([nuts, stalks])


def _apart(points: Array, gap: float) -> Array:
    """Returns which complex points to keep, so that none is within `gap` of another."""
    kept: dict[complex, list[complex]] = {}
    around = [complex(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1)]
    keep = np.zeros(len(points), bool)
    for index, point in enumerate((points / gap).tolist()):
        cell = complex(point.real // 1, point.imag // 1)
        if all(abs(point - other) >= 1 for step in around for other in kept.get(cell + step, ())):
            kept.setdefault(cell, []).append(point)
            keep[index] = True
    return keep


def _shade(centres_m: Array) -> Array:
    """Returns (N, 3) tints that darken with depth in a slab."""
    return np.outer(np.exp(-1.5 * np.maximum(centres_m[:, 2], 0)), np.ones(3))


def _patches(
    rng: np.random.Generator, kinds: Array, centres_m: Array, along_m: Array, across_m: Array, tints: Array
) -> Patches:
    variants = rng.integers(VARIANTS[kinds])
    return Patches(kinds, variants, centres_m, along_m, across_m, tints, np.full(len(kinds), -1))
