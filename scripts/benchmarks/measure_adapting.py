#!/usr/bin/env python3
"""Measures `walnut adapt`, one target at a time. DATA holds lantian/, walnut-drone/ and fruitless/.

drone      adapts on half of the drone crops with no labels, and scores on the others and on lantian
teacher    scores the teacher, and the labels that it makes with the small models, on those other crops
ground     adapts on lantian's train with no labels, and scores on its val and on the drone crops
labelled   the same with 30 labelled photographs, and how well a threshold from a few pictures holds
fruitless  checks that no model is made from pictures with no fruit
flight     times adapting on 200 photographs of 20 MP, on two cores
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from measure_walnuts import points_hit

from walnut_edge import Detections, Detector
from walnut_edge.detect.scale import Scanner
from walnut_edge.images import find_images, read_image
from walnut_training.adapt.threshold import raised
from walnut_training.data.dataset import DataSource, read_split
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.tally import THRESHOLDS, Tally, nearest_good_threshold

LABELLED_PHOTOGRAPHS = slice(60, 120, 2)
DRAWS = 1000
DRONE_NUT_PX = 10
FLIGHT_PHOTOGRAPHS, FLIGHT_SIZE_PX, PATCH_PX = 200, (5472, 3648), 608


def copied(pictures: Sequence[Path], folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for picture in pictures:
        shutil.copy(picture, folder)
    return folder


def adapt(pictures: Path, args: argparse.Namespace) -> Path | None:
    """Runs the command as a user would, prints what it cost, and returns the model if one was made."""
    run = args.out / "run"
    command = ["-m", "walnut_edge", "adapt", "--data", pictures, "--out", run, "--model", args.model]
    started = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, command), "--device", "cpu"])
    _, status, usage = os.wait4(process.pid, 0)
    minutes, cpu_minutes = (time.monotonic() - started) / 60, (usage.ru_utime + usage.ru_stime) / 60
    print(f"\n{minutes:.1f} min, {cpu_minutes:.1f} min of CPU, {usage.ru_maxrss * 1024 / 1e9:.2f} GB at most")
    return None if status else run / "adapted" / "adapted.onnx"


def old_model(args: argparse.Namespace) -> str | Path:
    return Path(args.model).with_suffix(".onnx") if Path(args.model).is_file() else str(args.model)


def all_drone_crops(args: argparse.Namespace) -> list[Path]:
    return find_images([args.data / "walnut-drone" / "images"])


def drone_crops(args: argparse.Namespace) -> tuple[list[Path], list[Path]]:
    """Returns the crops to adapt on, and those to score on."""
    crops = all_drone_crops(args)
    return crops[args.half :: 2], crops[1 - args.half :: 2]


def drone_score(crops: Sequence[Path], found: Sequence[Detections], threshold: float) -> tuple[float, str]:
    """Returns F1 against the marked points, and that with the count in words."""
    hits = boxes = nuts = 0
    for crop, candidates in zip(crops, found, strict=True):
        points = np.loadtxt(crop.parents[1] / "points" / f"{crop.stem}.txt", ndmin=2)
        kept = candidates.select(candidates.scores >= threshold)
        hits, boxes, nuts = hits + points_hit(kept, points), boxes + len(kept), nuts + len(points)
    f1 = 200 * hits / (boxes + nuts)
    return f1, f"F1 {f1:.1f} at {threshold:g}, {boxes} boxes for {nuts} nuts ({boxes / nuts - 1:+.0%})"


def before_and_after(model: Path | None, crops: Sequence[Path], args: argparse.Namespace) -> Tally:
    """Scores both models on these drone crops and on lantian's val. Returns the new one's tally on that."""
    if model is None:
        sys.exit("no model was made")
    val = read_split(DataSource(args.data / "lantian"), "val")
    for name, file in (("before", old_model(args)), ("after", model)):
        detector = Detector(file, threads=1)
        threshold, result = detector.info.threshold, evaluate(detector, val)
        found = [Scanner(detector).scan(read_image(crop)).found for crop in crops]
        score = result.accuracy(threshold)
        print(f"{name}, drone: {drone_score(crops, found, threshold)[1]}")
        print(
            f"{name}, lantian val: mAP50 {score.map50:.1f}, F1 {score.f1:.1f}, count {score.count_bias:+.0f}%"
        )
    return result.tally()


def drone(args: argparse.Namespace) -> None:
    seen, unseen = drone_crops(args)
    before_and_after(adapt(copied(seen, args.out / "pictures"), args), unseen, args)


def teacher(args: argparse.Namespace) -> None:
    import torch

    from walnut_training.adapt.consensus import consensus
    from walnut_training.adapt.votes import Voters
    from walnut_training.nets.weights import find_weights, load_weights
    from walnut_training.train.teacher_labels import torch_detector

    network = torch_detector(load_weights(find_weights("teacher")), "teacher", torch.device("cpu"))
    voters, crops = Voters(network, [Detector("gdad"), Detector("gdad-fast")]), drone_crops(args)[1]
    votes = [voters.vote(read_image(crop), DRONE_NUT_PX) for crop in crops]
    best_first = (rows[(-rows[:, 4]).argsort()] for rows in votes)
    alone = [Detections(rows[:, :4], rows[:, 4], np.zeros(len(rows), np.intp)) for rows in best_first]
    print("the teacher alone, at its best:", max(drone_score(crops, alone, t) for t in THRESHOLDS)[1])
    agreed = consensus(votes)
    print("its labels, with the small models:", drone_score(crops, agreed.found, agreed.threshold)[1])


def ground(args: argparse.Namespace) -> None:
    pictures = copied(find_images([args.data / "lantian" / "images" / "train"]), args.out / "pictures")
    before_and_after(adapt(pictures, args), all_drone_crops(args), args)


def labelled(args: argparse.Namespace) -> None:
    photographs = find_images([args.data / "lantian" / "images" / "train"])[LABELLED_PHOTOGRAPHS]
    labels = [args.data / "lantian" / "labels" / "train" / f"{path.stem}.txt" for path in photographs]
    model = adapt(copied(photographs + labels, args.out / "pictures"), args)
    tally, rng = before_and_after(model, all_drone_crops(args), args), np.random.default_rng(0)
    usual = raised(Detector(old_model(args), threads=1).info.threshold)
    for pictures in (2, 6, 20):
        losses = []
        for order in (rng.permutation(len(tally)) for _ in range(DRAWS)):
            few, f1 = tally.select(order[:pictures]), tally.select(order[pictures:]).f1()
            ours = THRESHOLDS.searchsorted(nearest_good_threshold(few, usual))
            losses.append(f1.max() - f1[[ours, few.f1().argmax()]])
        for rule, lost in zip(("our rule", "the peak of F1"), np.transpose(losses), strict=True):
            print(f"on {pictures} pictures, {rule} loses {lost.mean():.1f} of F1, at worst {lost.max():.1f}")


def fruitless(args: argparse.Namespace) -> None:
    for split in ("train", "val"):
        pictures = find_images([args.data / "fruitless" / "images" / split])
        within = argparse.Namespace(**vars(args) | {"out": args.out / split})
        print(f"fruitless {split}: model made: {adapt(copied(pictures, within.out / 'pictures'), within)}")


def flight(args: argparse.Namespace) -> None:
    """Each photograph is a different patchwork of the drone crops, so its nuts are tiny and everywhere."""
    crops = [image for path in all_drone_crops(args) if len(image := read_image(path)) > PATCH_PX]
    rng, folder = np.random.default_rng(0), copied([], args.out / "pictures")

    def patch() -> np.ndarray:
        crop = crops[rng.integers(len(crops))]
        y, x = (rng.integers(side - PATCH_PX) for side in crop.shape[:2])
        return cv2.flip(crop[y : y + PATCH_PX, x : x + PATCH_PX], int(rng.integers(-1, 2)))

    columns, rows = (side // PATCH_PX for side in FLIGHT_SIZE_PX)
    for number in range(FLIGHT_PHOTOGRAPHS):
        image = np.vstack([np.hstack([patch() for _ in range(columns)]) for _ in range(rows)])
        cv2.imwrite(str(folder / f"DJI_{number:04}.JPG"), image)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    adapt(folder, args)


TARGETS = {each.__name__: each for each in (drone, teacher, ground, labelled, fruitless, flight)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument(
        "--model", default="gdad-fast", help="a shipped name, or weights with their ONNX file"
    )
    parser.add_argument(
        "--half", type=int, choices=(0, 1), default=0, help="which drone crops are adapted on"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the pictures and the run here")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.out = args.out or Path(scratch)
        TARGETS[args.target](args)


if __name__ == "__main__":
    main()
