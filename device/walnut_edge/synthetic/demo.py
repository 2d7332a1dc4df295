"""A camera circling over one rendered canopy, with the nuts' true positions."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge.synthetic.camera import Camera
from walnut_edge.synthetic.growth import Tree, grow
from walnut_edge.synthetic.light import Light, direction
from walnut_edge.synthetic.parts import LEAFLET, Parts
from walnut_edge.synthetic.raster import MIN_VISIBLE
from walnut_edge.synthetic.scene import render
from walnut_edge.synthetic.texture import reflectance

NUT_PX = 42.0
TRAVEL_PX = (360, 180)
PERIOD_S = 20.0
CLUSTER_SPACING = 4.5  # in nut diameters: close enough that several are always in view


@dataclass(frozen=True)
class View:
    image: NDArray[np.uint8]  # (H, W, 3) BGR
    boxes: NDArray[np.float32]  # (N, 4) x1, y1, x2, y2, clipped to the view
    ids: NDArray[np.int64]  # (N,) a nut keeps its id for ever
    visible: NDArray[np.float32]  # (N,) share of each nut that shows; estimated at the view's edge


class DemoCanopy:
    """The same seed gives the same tree, and the same time the same view."""

    def __init__(self, width_px: int = 640, height_px: int = 360, seed: int = 0) -> None:
        if min(width_px, height_px) < 1:
            raise ValueError(f"cannot render a view of {width_px}x{height_px} px")
        self.width_px, self.height_px = width_px, height_px
        rng = np.random.default_rng(seed)
        shape = (height_px + TRAVEL_PX[1] + 1, width_px + TRAVEL_PX[0] + 1)
        size = complex(shape[1], shape[0]) / NUT_PX
        tree = Tree(
            leaf_colour=reflectance(100, 0.55, 0.47),
            husk_colour=reflectance(80, 0.52, 0.62),
            leaflet_length=2.9,
            leaflet_aspect=0.42,
            leaf_cover=4.0,
            clearing=0.0,
            disorder=0.42,
            sickness=0.01,
            gloss=0.6,
            clusters_per_area=CLUSTER_SPACING**-2,
            nut_depth=0.8,
            nut_lift=2.6,
            relief=0.0,
        )
        x, y = np.meshgrid(*(np.arange(2, side, CLUSTER_SPACING) for side in (size.real, size.imag)))
        bearing = (x + rng.uniform(-1.2, 1.2, x.shape) + 1j * (y + rng.uniform(-1.2, 1.2, y.shape))).ravel()
        parts = Parts.join(grow(rng, tree, size, bearing))
        # The demo's tree is healthy: a model may take a yellow leaflet for a nut.
        parts.colour[(parts.kind == LEAFLET) & (parts.colour[:, 2] > 0.8 * parts.colour[:, 1])] = (
            tree.leaf_colour
        )
        light = Light(direction(-2.1, 0.7), direction(-1.6, 0.5), 0.9, 0.12, 0.3, sky_behind=False)
        self._scene = render(rng, parts, light, Camera(), shape, NUT_PX, oversample=1.0, defocus_px=0)

    def view(self, time_s: float) -> View:
        """The view at `time_s`, on an ellipse that closes every `PERIOD_S`."""
        angle = 2 * np.pi * (time_s % PERIOD_S) / PERIOD_S
        left, top = np.multiply(TRAVEL_PX, [1 + np.sin(angle), 1 - np.cos(angle)]) / 2
        centre = (float(left + (self.width_px - 1) / 2), float(top + (self.height_px - 1) / 2))
        image = cv2.getRectSubPix(self._scene.image, (self.width_px, self.height_px), centre)

        whole = self._scene.boxes - np.array([left, top, left, top])
        boxes = np.clip(whole, 0, [self.width_px, self.height_px] * 2)
        inside = ((boxes[:, 2:] - boxes[:, :2]) / (whole[:, 2:] - whole[:, :2])).prod(axis=1)
        visible = (self._scene.visible * inside).astype(np.float32)
        ids = np.flatnonzero(visible >= MIN_VISIBLE)
        return View(np.asarray(image, np.uint8), boxes[ids].astype(np.float32), ids, visible[ids])
