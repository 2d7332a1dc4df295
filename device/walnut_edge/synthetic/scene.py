"""Renders one labelled picture of a canopy."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.synthetic.camera import Camera, defocus
from walnut_edge.synthetic.ground import backdrop, ground_cover
from walnut_edge.synthetic.growth import GROUND_DEPTH, Tree, grow
from walnut_edge.synthetic.light import Light, crown_shadows, depth_map, direction, sky_reach, sun_reach
from walnut_edge.synthetic.parts import STONE, Array, Parts
from walnut_edge.synthetic.raster import in_frame, nut_boxes, outlines, paint
from walnut_edge.synthetic.shading import shade
from walnut_edge.synthetic.texture import log_uniform, reflectance

DRONE_NUT_PX = 30  # pictures of smaller nuts are taken from above
HARD_SUN_SHARE = 0.45  # of those, because drones are mostly flown on clear days
DARKEST_NUT = 28  # A nut darker than this grey level is lost in the shade, and gets no box.


@dataclass(frozen=True)
class Scene:
    image: NDArray[np.uint8]  # (H, W, 3) BGR
    boxes: NDArray[np.float32]  # (N, 4) x1, y1, x2, y2 of what shows of each nut that is at least 25% visible
    visible: NDArray[np.float32]  # (N,) share of each nut that shows


def render_scene(rng: np.random.Generator, width_px: int, height_px: int, nut_px: float) -> Scene:
    """A random tree in random light through a random camera, with nuts about `nut_px` across."""
    size = _size_in_nuts(width_px, height_px, nut_px)
    light = Light.random(rng, from_above=nut_px < DRONE_NUT_PX or rng.random() < 0.25)
    tree, camera = Tree.random(rng), Camera.random(rng, nut_px)
    if nut_px < DRONE_NUT_PX and rng.random() < HARD_SUN_SHARE:
        tree, light, camera = _in_hard_sun(rng, tree, light, camera, nut_px)
    groups = grow(rng, tree, size)
    if not light.sky_behind:
        groups += ground_cover(rng, size, tree.clearing)
    return _render_labelled(rng, groups, light, camera, (height_px, width_px), nut_px)


def render_ground(rng: np.random.Generator, width_px: int, height_px: int, nut_px: float) -> Scene:
    """Gravel or lawn with no tree and no nut, from the distance at which a nut would be `nut_px` across."""
    size = _size_in_nuts(width_px, height_px, nut_px)
    # The stone keeps the table of parts from being empty in a very small picture.
    stone = Parts(STONE, np.array([-9j]), np.array([GROUND_DEPTH]), 1.0, 1.0, 0.0, np.ones((1, 3)))
    groups = [stone, *ground_cover(rng, size, clearing=0.1)]
    light, camera = Light.random(rng, from_above=True), Camera.random(rng, nut_px)
    return _render_labelled(rng, groups, light, camera, (height_px, width_px), nut_px)


def _in_hard_sun(
    rng: np.random.Generator, tree: Tree, light: Light, camera: Camera, nut_px: float
) -> tuple[Tree, Light, Camera]:
    """Changes a scene to high sun on a small sensor: black gaps, flat highlights and smoothed detail.

    These go together, so drawing each at random would seldom give such a picture.
    """
    leaf = reflectance(rng.uniform(70, 112), rng.uniform(0.3, 0.55), rng.uniform(0.48, 0.6))
    yellower = np.array([rng.uniform(0.6, 1.2), 1, rng.uniform(1.05, 1.4)])
    tree = replace(
        tree,
        leaf_colour=leaf,
        husk_colour=leaf * yellower * rng.uniform(1.1, 1.6),
        leaflet_length=rng.uniform(1.6, 3.0),
        gloss=log_uniform(rng, 0.15, 0.9),
        sickness=tree.sickness / 3,
    )
    light = replace(
        light,
        sun=direction(rng.uniform(0, 2 * np.pi), rng.uniform(0.1, 0.65)),
        sun_strength=log_uniform(rng, 6, 25),
        gloom=rng.uniform(0.15, 0.35),
        warmth=rng.uniform(0, 0.2),
    )
    blur_px = rng.uniform(0.4, min(0.12 * nut_px, 1.4) + 0.2)
    camera = replace(
        camera,
        mean_level=log_uniform(rng, 0.15, 0.4),
        highlight_metering=rng.uniform(0.4, 1),
        white_level=rng.uniform(0.3, 0.8),
        shadow_lift=camera.shadow_lift / 3,
        haze=camera.haze / 3,
        blur_px=(blur_px, blur_px),
        noise=camera.noise / 2,
        denoising=rng.uniform(0, 45),
    )
    return tree, light, camera


def _size_in_nuts(width_px: int, height_px: int, nut_px: float) -> complex:
    if min(width_px, height_px) < 1 or not nut_px >= 2:
        raise ValueError(f"cannot render {width_px}x{height_px} px with nuts of {nut_px} px")
    return complex(width_px, height_px) / nut_px


def _render_labelled(
    rng: np.random.Generator,
    groups: list[Parts],
    light: Light,
    camera: Camera,
    shape: tuple[int, int],
    nut_px: float,
) -> Scene:
    """Renders the parts, and keeps the boxes of the nuts that can be made out."""
    scene = render(
        rng,
        Parts.join(groups),
        light,
        camera,
        shape,
        nut_px,
        oversample=1.5 if nut_px < DRONE_NUT_PX else 1.25,
        defocus_px=0 if nut_px < DRONE_NUT_PX else nut_px * rng.uniform(0, 0.07),
    )
    patches = (scene.image[y1 : y2 + 1, x1 : x2 + 1, 1] for x1, y1, x2, y2 in scene.boxes.astype(int))
    lit = np.array([np.quantile(patch, 0.8) > DARKEST_NUT for patch in patches], bool)
    return Scene(scene.image, scene.boxes[lit], scene.visible[lit])


def render(
    rng: np.random.Generator,
    parts: Parts,
    light: Light,
    camera: Camera,
    shape: tuple[int, int],
    nut_px: float,
    oversample: float,
    defocus_px: float,
) -> Scene:
    """Renders the parts. It draws them `oversample` times too large and shrinks, to smooth the edges."""
    large = (round(shape[0] * oversample), round(shape[1] * oversample))
    nut_px *= oversample
    polygons = outlines(parts, nut_px)
    near = in_frame(polygons, large, margin_px=1.5 * nut_px)  # near enough to cast a shadow into the picture
    near[0] = True  # keeps the table from being empty
    parts, polygons = parts.select(near), polygons[near]
    front = paint(polygons, large, np.arange(len(polygons)))

    def shrink(plane: Array) -> Array:
        return cv2.resize(cv2.GaussianBlur(plane, (3, 3), 0.33 * oversample), shape[::-1])

    radiance = shrink(_radiance(rng, parts, polygons, front, light, nut_px))
    if defocus_px >= 1:
        radiance = defocus(radiance, shrink(depth_map(parts, front)), defocus_px)
    boxes, visible = nut_boxes(parts, polygons, front)
    boxes = boxes.astype(np.float64) * (shape[::-1] * 2) / (large[::-1] * 2)
    return Scene(camera.photograph(rng, radiance), boxes.astype(np.float32), visible)


def _radiance(
    rng: np.random.Generator, parts: Parts, polygons: Array, front: Array, light: Light, nut_px: float
) -> Array:
    sun = sun_reach(light, parts, polygons, front, nut_px)
    sky = sky_reach(light, depth_map(parts, front), nut_px)
    if light.sun_strength and light.shadow_share:
        sun *= crown_shadows(rng, light, front.shape, nut_px)
    behind = backdrop(rng, front.shape, nut_px, light.sky_behind)
    if not light.sky_behind:
        behind *= cv2.merge([0.7 * sun + sky] * 3)
    foliage = shade(rng, parts, front, light, sun, sky, nut_px)
    return cv2.copyTo(behind, (front < 0).view(np.uint8), foliage)
