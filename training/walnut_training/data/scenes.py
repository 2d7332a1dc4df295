"""Rendered walnut canopies, kept as a data set in YOLO layout so that a resumed run need not render again."""

from pathlib import Path

import cv2
import numpy as np

from walnut_edge.common.files import write_whole
from walnut_edge.common.progress import with_progress
from walnut_edge.labels.prelabels import yolo_lines
from walnut_edge.synthetic import render_ground, render_scene
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.data.example import Example
from walnut_training.data.tiles import FINE_JPEG

# Photographs already show mid-sized fruit well, so most scenes are as a drone sees the canopy.
SMALL_PX, LARGE_PX = (6.5, 18), (18, 140)
MIN_VISIBLE_SMALL = 0.5
LARGE_EVERY, GROUND_EVERY = 3, 14  # One scene in so many has large nuts, and one shows bare ground.


def rendered_examples(root: Path, count: int, side_px: int) -> list[Example]:
    images, labels = root / "images" / "train", root / "labels" / "train"
    for folder in (images, labels):
        folder.mkdir(parents=True, exist_ok=True)
    for index in with_progress(range(count), "rendering", "scene"):
        label = labels / f"{index:06}.txt"
        if label.exists():
            continue
        rng = np.random.default_rng(index)
        nut_px = np.exp(rng.uniform(*np.log(LARGE_PX if index % LARGE_EVERY == 1 else SMALL_PX)))
        render = render_ground if (index + 1) % GROUND_EVERY == 0 else render_scene
        scene = render(rng, side_px, side_px, float(min(nut_px, side_px / 2)))
        (images / f"{index:06}.jpg").write_bytes(cv2.imencode(".jpg", scene.image, FINE_JPEG)[1].tobytes())
        # Nobody could pick out a tiny nut that is mostly hidden, and teaching it would only teach guessing.
        boxes = scene.boxes[scene.visible >= MIN_VISIBLE_SMALL] if nut_px < SMALL_PX[1] else scene.boxes
        # Write the label last: its presence marks the scene as complete.
        write_whole(label, yolo_lines(boxes / np.float32(side_px), [0] * len(boxes)))
    return read_split(DataSource(root), "all").examples[:count]
