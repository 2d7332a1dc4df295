#!/usr/bin/env python3
"""Scores models on rendered canopies with nuts of 7 to 11 px, none of which any recipe trains on.

They come from the renderer that the models learnt from, so real walnuts are likely to be harder.
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

from walnut_edge import Detector
from walnut_edge.detect.shipped import shipped_models
from walnut_edge.synthetic import render_scene
from walnut_training.data.dataset import LONE_CLASS, Split
from walnut_training.data.example import Example
from walnut_training.scoring.evaluate import evaluate

FIRST_SEED = 10**6  # Training scenes are seeded from 0.
SCENES, SIDE_PX = 40, 640


def rendered(folder: Path) -> Split:
    examples = []
    for number in range(SCENES):
        rng, path = np.random.default_rng(FIRST_SEED + number), folder / f"{number}.png"
        scene = render_scene(rng, SIDE_PX, SIDE_PX, 7 + 4 * number / SCENES)
        cv2.imwrite(str(path), scene.image)
        examples.append(
            Example(path, scene.boxes / np.float32(SIDE_PX), np.zeros(len(scene.boxes), np.int64))
        )
    return Split("rendered", LONE_CLASS, examples)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=shipped_models(), metavar="NAME|FILE")
    models = parser.parse_args().models
    with tempfile.TemporaryDirectory() as scratch:
        split = rendered(Path(scratch))
        print(f"{SCENES} scenes, {sum(len(example.boxes) for example in split.examples)} nuts")
        for detector in map(Detector, models):
            score = evaluate(detector, split).accuracy(detector.info.threshold)
            figures = (
                f"P {score.precision:.1f}  R {score.recall:.1f}  F1 {score.f1:.1f}  AP50 {score.map50:.1f}"
            )
            print(f"{detector.info.name}: {figures}")
