"""Rendered walnut canopies, kept as a data set in YOLO layout so that a resumed run need not render again."""

from pathlib import Path

import cv2
import numpy as np
from tqdm import trange

from walnut_edge.common.files import write_whole
from walnut_edge.labels.prelabels import yolo_lines
from walnut_edge.synthetic import render_ground, render_scene
from walnut_training.data.dataset import Source, read_split
from walnut_training.data.example import Example
from walnut_training.data.tiles import FINE_JPEG

# Photographs already show mid-sized fruit well, so most scenes are as a drone sees the canopy.
SMALL_PX, LARGE_PX = (6.5, 18), (18, 140)
LARGE_EVERY, GROUND_EVERY = 3, 14  # One scene in so many has large nuts, and one shows bare ground.


def rendered_examples(root: Path, count: int, side_px: int) -> list[Example]:
    images, labels = root / "images" / "train", root / "labels" / "train"
    for folder in (images, labels):
        folder.mkdir(parents=True, exist_ok=True)
    for index in trange(count, desc="rendering", unit="scene", leave=False, disable=None):
        label = labels / f"{index:06}.txt"
        if label.exists():
            continue
        rng = np.random.default_rng(index)
        nut_px = np.exp(rng.uniform(*np.log(LARGE_PX if index % LARGE_EVERY == 1 else SMALL_PX)))
        render = render_ground if (index + 1) % GROUND_EVERY == 0 else render_scene
        scene = render(rng, side_px, side_px, float(min(nut_px, side_px / 2)))
        (images / f"{index:06}.jpg").write_bytes(cv2.imencode(".jpg", scene.image, FINE_JPEG)[1].tobytes())
        # The label appears last and whole, so a scene that has one is complete.
        write_whole(label, yolo_lines(scene.boxes / np.float32(side_px), [0] * len(scene.boxes)))
    return read_split(Source(root), "all").examples[:count]
