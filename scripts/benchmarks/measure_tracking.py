#!/usr/bin/env python3
"""Pans a window across labelled photographs, and scores the identities of the fruit detected. Prints JSON.

Each visit of a fruit to the window is scored alone: one that comes back may have its old id or a new one.
It also backs away from each photograph, and cuts from one to the next, and counts the ids that fruit inherit.
With no --model the detections are the labels, jittered, with one in ten missed and some invented.
--botsort also scores Ultralytics' BoT-SORT on the same detections; install it and motmetrics in a scratch
environment.
"""

import argparse
import json
import os
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import cv2
import motmetrics
import numpy as np
from box_matching import match
from numpy.typing import NDArray

from walnut_edge import Detector
from walnut_edge.geometry.calibration import Calibration
from walnut_edge.geometry.lens import Lens
from walnut_edge.geometry.ranging import locate
from walnut_edge.geometry.settings import LocateSettings
from walnut_edge.images import read_image
from walnut_edge.track.tracker import Tracker
from walnut_training.data.dataset import DataSource, read_split

Array = NDArray[np.float64]
Picture = NDArray[np.uint8]
Visit = tuple[int, int]  # a label, and a number that changes when it leaves the window
# From a frame, its boxes, their scores and the time, to an id for each box, or 0 for none.
TrackFrame = Callable[[Picture, Array, Array, float], list[int]]

WINDOW_PX = np.array([640, 360])
RATES_FPS = (10, 30)
TOP_SPEED = 1.5  # fruit diameters a frame
GAP_S = 0.7
# The retreat is at 0.5 m/s. A photograph is at its own scale from this distance.
RETREAT_M, OWN_SCALE_M = np.arange(0.15, 0.68, 0.5 / max(RATES_FPS)), 0.35


@dataclass(frozen=True)
class Shot:
    image: Picture
    boxes: Array
    scores: Array
    fruit: dict[int, Visit]  # for each box that shows a labelled fruit


def pan(room_px: Array, diameter_px: float, frames: int, rng: np.random.Generator) -> Iterator[Array]:
    """Yields the window's corner as it moves between random points, speeding up and slowing down."""
    at, goal = rng.random((2, 2)) * room_px
    for frame in range(frames):
        step_px = TOP_SPEED * diameter_px * min(1.0, 1.5 * abs(np.sin(frame / 15)))
        while np.linalg.norm(goal - at) <= step_px:
            goal = rng.random(2) * room_px
        at = at + (goal - at) * step_px / np.linalg.norm(goal - at)
        yield at.round()


def retreat(middle_px: Array) -> Iterator[tuple[Array, float]]:
    """Yields the window's corner and zoom as the camera backs away from a point."""
    for zoom in (OWN_SCALE_M / RETREAT_M).tolist():
        yield (middle_px - WINDOW_PX / zoom / 2).round(), zoom


def simulate(truth: Array, diameter_px: float, rng: np.random.Generator) -> tuple[Array, Array]:
    """Makes detections from labels: jitters them, drops one in ten, and invents a few."""
    found = truth[rng.random(len(truth)) > 0.1]
    found = found + rng.normal(0, 0.04, found.shape) * np.tile(found[:, 2:] - found[:, :2], 2)
    invented = rng.random((rng.poisson(1), 2)) * (WINDOW_PX - diameter_px)
    boxes = np.concatenate([found, np.hstack([invented, invented + diameter_px])])
    return boxes, np.full(len(boxes), 0.9)


def ours() -> TrackFrame:
    tracker = Tracker()
    return lambda image, boxes, _scores, time_s: list(tracker.update(boxes, image, time_s).ids.tolist())


def botsort() -> TrackFrame:
    os.environ["YOLO_OFFLINE"] = "true"
    library = import_module("ultralytics.utils")
    settings = library.YAML.load(library.ROOT / "cfg/trackers/botsort.yaml")
    # Every detection counts as a sure one, as it does for ours. The rest is its own defaults.
    settings |= {"track_high_thresh": 0, "track_low_thresh": 0, "new_track_thresh": 0}
    tracker = import_module("ultralytics.trackers").BOTSORT(SimpleNamespace(**settings))
    results = import_module("ultralytics.engine.results")

    def track_frame(image: Picture, boxes: Array, scores: Array, _: float) -> list[int]:
        rows = np.column_stack([boxes, scores, np.zeros(len(boxes))]).astype(np.float32)
        ids = {
            int(row[-1]): int(row[4]) for row in tracker.update(results.Boxes(rows, image.shape[:2]), image)
        }
        return [ids.get(index, 0) for index in range(len(boxes))]

    return track_frame


def score_identities(pairs: list[tuple[Visit, int]]) -> Counter[str]:
    """Counts IDF1's true positives, and id switches, from (visit, track id) pairs in order of time."""
    accumulator = motmetrics.MOTAccumulator(auto_id=True)
    # motmetrics needs numbers for ids.
    objects: dict[Visit, int] = {}
    hypotheses: dict[tuple[int, int], int] = {}
    visits_of: defaultdict[tuple[int, int], list[Visit]] = defaultdict(list)
    for visit, track_id in pairs:
        fruit = objects.setdefault(visit, len(objects))
        if not track_id:
            accumulator.update([fruit], [], [])
            continue
        # A track that follows one fruit through several visits is a new hypothesis in each of them.
        visits = visits_of[track_id, visit[0]]
        if visit not in visits:
            visits.append(visit)
        hypothesis = hypotheses.setdefault((track_id, len(visits)), len(hypotheses))
        accumulator.update([fruit], [hypothesis], [[0.0]])
    names = {
        "num_objects": "detected",
        "num_predictions": "identified",
        "num_switches": "switches",
        "idtp": "right",
    }
    figures = motmetrics.metrics.create().compute(accumulator, metrics=list(names), return_dataframe=False)
    return Counter({name: int(figures[metric]) for metric, name in names.items()})


def film(
    photo: Picture, labels: Array, path: Iterable[tuple[Array, float]], detector: Detector | None
) -> Iterator[Shot]:
    """Yields a shot for each of the window's corners and zooms in `path`."""
    rng = np.random.default_rng(0)
    absences = np.zeros(len(labels), int)
    for corner, zoom in path:
        (left, top), (right, bottom) = corner.astype(int), (corner + WINDOW_PX / zoom).astype(int)
        image = photo[top:bottom, left:right]
        if zoom != 1:
            image = np.asarray(cv2.resize(image, WINDOW_PX.tolist()), np.uint8)
        clipped = np.clip((labels - np.tile(corner, 2)) * zoom, 0, np.tile(WINDOW_PX, 2))
        shown = (clipped[:, 2:] - clipped[:, :2]).min(axis=1) > 4
        absences += ~shown
        visits = [(label, int(absences[label])) for label in np.flatnonzero(shown).tolist()]
        if detector:
            found = detector.detect(image)
            boxes, scores = found.boxes.astype(np.float64), found.scores.astype(np.float64)
        else:
            boxes, scores = simulate(clipped[shown], zoom * median_size_px(labels), rng)
        yield Shot(
            image, boxes, scores, {box: visits[row] for box, row in match(boxes, clipped[shown]).items()}
        )


def median_size_px(labels: Array) -> float:
    return float(np.median((labels[:, 2:] - labels[:, :2]).max(axis=1)))


def follow(
    track_frame: TrackFrame, shots: list[Shot], fps: float, start_s: float = 0
) -> list[tuple[Visit, int]]:
    """Tracks the shots, and returns the visit and the track id of each labelled detection."""
    pairs = []
    for number, shot in enumerate(shots):
        ids = track_frame(shot.image, shot.boxes, shot.scores, start_s + number / fps)
        pairs += [(visit, ids[index]) for index, visit in shot.fruit.items()]
    return pairs


def score_retreat(pairs: list[tuple[Visit, int]]) -> Counter[str]:
    """Counts the detections whose id was last another fruit's, and those whose fruit last had another id."""
    counts, label_of, id_of = Counter[str](), dict[int, int](), dict[int, int]()
    for (label, _), track_id in pairs:
        counts["detected"] += 1
        if track_id:
            counts["inherited"] += label_of.get(track_id, label) != label
            counts["switches"] += id_of.get(label, track_id) != track_id
            label_of[track_id], id_of[label] = label, track_id
    return counts


def score_other_trees(make_tracker: Callable[[], TrackFrame], pans: list[list[Shot]]) -> Counter[str]:
    """Cuts from each photograph to the next after a gap, and counts the detections that get an old id."""
    counts = Counter[str]()
    for first, second in pairwise(pans):
        for start in range(0, len(first), 10):
            track_frame = make_tracker()
            old_ids = {track_id for _, track_id in follow(track_frame, first[start : start + 3], 30)} - {0}
            after = follow(track_frame, second[start : start + 3], 30, 2 / 30 + GAP_S)
            counts["detected"] += len(after)
            counts["inherited"] += sum(track_id in old_ids for _, track_id in after)
    return counts


def cost_ms(fruit: int = 50) -> float:
    """Measures the median time to track and locate a moving frame of fruit."""
    rng, tracker = np.random.default_rng(0), Tracker()
    lens, settings, scores = Lens(Calibration.pinhole(1280, 720, 1000)), LocateSettings(), np.ones(fruit)
    corners = rng.random((fruit, 2)) * (1100, 640)
    image, times_ms = np.zeros((720, 1280, 3), np.uint8), []
    for frame in range(300):
        boxes = np.hstack([corners, corners + 40]) + 40 * np.sin(frame / 3) + rng.normal(0, 1, (fruit, 4))
        start_s = time.perf_counter()
        tracker.update(boxes, image, frame / 30)
        locate(boxes, scores, (1280, 720), lens, settings)
        times_ms.append(1000 * (time.perf_counter() - start_s))
    return round(median(times_ms), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a labelled data set with large photographs in 'frames'")
    parser.add_argument("--model")
    parser.add_argument("--frames", type=int, default=300, help="for each photograph")
    parser.add_argument("--botsort", action="store_true")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    figures: dict[str, object] = {"track_and_locate_50_fruit_ms": cost_ms()}
    detector = Detector(args.model) if args.model else None
    trackers = {"ours": ours, "botsort": botsort} if args.botsort else {"ours": ours}
    pans, retreats = [], []
    for example in read_split(DataSource(args.data), "frames").examples:
        photo = read_image(example.path)
        size_px = np.array(photo.shape[1::-1])
        labels = example.boxes.astype(np.float64) * np.tile(size_px, 2)
        corners = pan(size_px - WINDOW_PX, median_size_px(labels), args.frames, np.random.default_rng(0))
        pans.append(list(film(photo, labels, ((corner, 1.0) for corner in corners), detector)))
        retreats.append(list(film(photo, labels, retreat(size_px / 2), detector)))
    for name, make_tracker in trackers.items():
        for fps in RATES_FPS:
            total = sum(
                (score_identities(follow(make_tracker(), shots, fps)) for shots in pans), Counter[str]()
            )
            idf1 = 2 * total["right"] / max(total["detected"] + total["identified"], 1)
            figures[f"{name}_at_{fps}_fps"] = {"idf1": round(idf1, 3), "switches": total["switches"], **total}
            total = Counter[str]()
            for shots in retreats:
                total.update(score_retreat(follow(make_tracker(), shots[:: max(RATES_FPS) // fps], fps)))
            figures[f"{name}_retreat_at_{fps}_fps"] = total
        figures[f"{name}_another_tree"] = score_other_trees(make_tracker, pans)
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
