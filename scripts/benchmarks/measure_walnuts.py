#!/usr/bin/env python3
"""Measures a model on real walnuts, from the gripper to the drone, as `walnut detect` and the daemon run it.

DATA holds lantian/, walnut-drone/, fruitless/ and green-fruit/. The model card describes each figure.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from walnut_edge import Detections, Detector
from walnut_edge.common.text_table import table
from walnut_edge.detect.overlap import areas, ious
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import find_images, read_image
from walnut_edge.synthetic import render_scene
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.scoring.evaluate import evaluate

POINT_RADIUS_PX = 7
FRAME_PX = 640
Image = NDArray[np.uint8]
Boxes = NDArray[np.float32]
Figures = Iterator[tuple[str, str]]


def labelled_photographs(data: Path) -> Iterator[tuple[Image, Boxes]]:
    for example in read_split(DataSource(data / "lantian"), "val").examples:
        image = read_image(example.path)
        yield image, (example.boxes * np.tile(image.shape[1::-1], 2)).astype(np.float32)


def resized(image: Image, scale: float) -> Image:
    way = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=way), np.uint8)


def best_ious(truth: Boxes, found: Detections) -> NDArray[np.float32]:
    return np.asarray(ious(truth[:, None], found.boxes).max(axis=1, initial=0))


def map50(detector: Detector, data: Path) -> Figures:
    for name in ("lantian", "green-fruit"):
        score = evaluate(detector, read_split(DataSource(data / name), "val")).accuracy(
            detector.info.threshold
        )
        yield f"{name} val: mAP50, mAP50-95, F1", f"{score.map50:.1f}, {score.map50_95:.1f}, {score.f1:.1f}"


def points_hit(found: Detections, points: NDArray[np.float64]) -> int:
    """Each box, best first, takes the nearest free point within the radius."""
    free = np.ones(len(points), bool)
    for box in found.boxes:
        distances = np.where(free, np.linalg.norm(points - (box[:2] + box[2:]) / 2, axis=1), np.inf)
        if distances.min(initial=np.inf) <= POINT_RADIUS_PX:
            free[distances.argmin()] = False
    return int((~free).sum())


def drone(detector: Detector, data: Path) -> Figures:
    hits = boxes = nuts = 0
    for path in find_images([data / "walnut-drone" / "images"]):
        points = np.loadtxt(data / "walnut-drone" / "points" / f"{path.stem}.txt", ndmin=2)
        found = Scanner(detector).scan(read_image(path)).found
        hits, boxes, nuts = hits + points_hit(found, points), boxes + len(found), nuts + len(points)
    shares = hits / max(boxes, 1), hits / nuts, 2 * hits / (boxes + nuts)
    yield "walnut-drone: P, R, F1", ", ".join(f"{100 * share:.1f}" for share in shares)


def fruitless(detector: Detector, data: Path) -> Figures:
    paths = find_images([data / "fruitless" / "images" / "val"])
    counts = [len(Scanner(detector).scan(read_image(path)).found) for path in paths]
    yield "fruitless val: false nuts a photograph, mean and most", f"{np.mean(counts):.2f}, {max(counts)}"


def frame_around(image: Image, nut: Boxes, nut_px: float) -> tuple[Image, Boxes]:
    """A live frame in whose middle the nut is `nut_px` long, and its box there. Any margin is grey."""
    scale = nut_px / float((nut[2:] - nut[:2]).max())
    if scale < 1:
        image, nut, scale = resized(image, scale), nut * scale, 1
    shift = FRAME_PX / 2 - scale * (nut[:2] + nut[2:]) / 2
    matrix = np.column_stack([scale * np.eye(2), shift])
    frame = cv2.warpAffine(image, matrix, (FRAME_PX, FRAME_PX), flags=cv2.INTER_CUBIC, borderValue=(114,) * 3)
    return np.asarray(frame, np.uint8), (scale * nut + np.tile(shift, 2)).astype(np.float32)


def recall_by_size(detector: Detector, data: Path) -> Figures:
    sizes_px, hits = (12, 60, 150, 250, 450), []
    for image, boxes in labelled_photographs(data):
        for nut_px in sizes_px:
            frame, nut = frame_around(image, boxes[areas(boxes).argmax()], nut_px)
            both = detector.detect(frame), Scanner(detector).scan(frame).found
            hits.append([best_ious(nut[None], found)[0] > 0.5 for found in both])
    recalls = np.reshape(hits, (-1, len(sizes_px), 2)).mean(axis=0).T
    for path, shares in zip(("live", "detect"), recalls, strict=True):
        name = f"recall at {', '.join(map(str, sizes_px))} px, {path}"
        yield name, ", ".join(f"{100 * share:.0f}" for share in shares)


def box_size(detector: Detector, data: Path) -> Figures:
    """Against the labels of large, round nuts, and against the exact outlines of rendered ones."""

    def median_excess(pictures: Iterator[tuple[Image, Boxes]]) -> str:
        ratios = []
        for image, boxes in pictures:
            if len(found := Scanner(detector).scan(image).found):
                overlaps = ious(boxes[:, None], found.boxes)
                ratio = np.sqrt(areas(found.boxes[overlaps.argmax(axis=1)]) / areas(boxes))
                ratios += ratio[overlaps.max(axis=1) > 0.5].tolist()
        return f"{np.median(ratios) - 1:+.1%}"

    def clear(boxes: Boxes) -> Boxes:
        sides = boxes[:, 2:] - boxes[:, :2]
        return np.asarray(boxes[(sides.min(axis=1) > 70) & (sides.max(axis=1) < 1.2 * sides.min(axis=1))])

    real = ((image, clear(boxes)) for image, boxes in labelled_photographs(data))
    scenes = (render_scene(np.random.default_rng(10**6 + seed), 640, 480, 60) for seed in range(20))
    rendered = ((scene.image, scene.boxes[scene.visible > 0.95]) for scene in scenes)
    yield "box against husk: real, rendered", f"{median_excess(real)}, {median_excess(rendered)}"


def resizing(detector: Detector, data: Path) -> Figures:
    def change(images: list[Image], before: Callable[[Image], float], after: Callable[[Image], float]) -> str:
        old, new = (
            sum(len(Scanner(detector).scan(resized(image, scale(image))).found) for image in images)
            for scale in (before, after)
        )
        return f"{new / max(old, 1) - 1:+.1%}"

    ground = [image for image, _ in labelled_photographs(data)]
    aerial = [read_image(path) for path in find_images([data / "walnut-drone" / "images"])]
    for name, images in ("lantian val", ground), ("walnut-drone", aerial):
        changes = change(images, lambda _: 1, lambda _: 0.7), change(images, lambda _: 1, lambda _: 1.5)
        yield f"{name}: count at 0.7 and 1.5 times the size", ", ".join(changes)
    step = change(ground, lambda image: 640 / max(image.shape), lambda image: 641 / max(image.shape))
    yield "lantian val: count from 640 to 641 px", step


def touching(detector: Detector, data: Path) -> Figures:
    """Pairs of labelled nuts of like size whose boxes meet, but hide little of each other."""
    pairs = split = 0
    for image, boxes in labelled_photographs(data):
        overlaps, sizes = ious(boxes[:, None], boxes), areas(boxes)
        alike = (sizes[:, None] < 1.5 * sizes) & (sizes < 1.5 * sizes[:, None])
        a, b = np.triu((overlaps > 0) & (overlaps < 0.25) & alike).nonzero()
        if len(a):
            boxed = best_ious(boxes, Scanner(detector).scan(image).found) > 0.5
            pairs, split = pairs + len(a), split + int((boxed[a] & boxed[b]).sum())
    yield "touching pairs with a box on each nut", f"{split} of {pairs}"


MEASURES = {
    each.__name__: each for each in (map50, drone, fruitless, recall_by_size, box_size, resizing, touching)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="gdad")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    args = parser.parse_args()
    detector = Detector(args.model, threads=1)
    figures = [row for name in args.only for row in MEASURES[name](detector, args.data)]
    print(table([(detector.info.name, f"threshold {detector.info.threshold}"), *figures]), end="")


if __name__ == "__main__":
    main()
