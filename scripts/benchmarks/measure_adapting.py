#!/usr/bin/env python3
"""Measures whether what `walnut adapt` reports on 30 photographs holds on new ones.

It adapts a model on 30 photographs of the Lantian set's `train`, and scores both models on its `val`. Then
it chooses thresholds on a few photographs of `val`, many times over, and scores each on the others.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import torch

from walnut_edge import Detector
from walnut_training.data.dataset import DataSource, read_dataset
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.tally import THRESHOLDS, Tally, choose_threshold
from walnut_training.train.adapt import adapt, comparison

PHOTOGRAPHS = slice(60, 120, 2)
DRAWS = 1000


def f1_losses(tally: Tally, pictures: int) -> tuple[list[float], list[float]]:
    """Returns the F1 that each draw loses on the other pictures: with our threshold, and with its peak's."""
    rng, ours, peaks = np.random.default_rng(0), [], []
    for _ in range(DRAWS):
        order = rng.permutation(len(tally))
        few, f1 = tally.select(order[:pictures]), tally.select(order[pictures:]).f1()
        ours.append(f1.max() - f1[THRESHOLDS.searchsorted(choose_threshold(few))])
        peaks.append(f1.max() - f1[few.f1().argmax()])
    return ours, peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the Lantian set, in the standard YOLO layout")
    parser.add_argument(
        "weights", type=Path, help="never trained on that set, with their ONNX file beside them"
    )
    parser.add_argument("--out", type=Path, default=Path("runs", "thirty"), metavar="DIR")
    args = parser.parse_args()
    data, orchard = read_dataset(DataSource(args.data)), args.out / "orchard"
    orchard.mkdir(parents=True, exist_ok=True)
    for example in data.train[PHOTOGRAPHS]:
        shutil.copy(example.path, orchard)
        shutil.copy(args.data / "labels" / "train" / f"{example.path.stem}.txt", orchard)
    outcome = adapt(
        str(args.weights), read_dataset(DataSource(orchard)), args.out / "run", torch.device("cpu")
    )
    print(f"\n{comparison(outcome)}\n")

    for name, model in (("before", args.weights.with_suffix(".onnx")), ("after", outcome.model)):
        detector = Detector(model, threads=1)
        result, threshold = evaluate(detector, data.val), detector.info.threshold
        score, boxes = result.accuracy(threshold), result.tally_at(threshold).boxes.sum()
        print(
            f"{name}, on val at {threshold:g}: F1 {score.f1:.1f}, mAP50 {score.map50:.1f}, "
            f"{boxes} boxes for {len(result.truth)} fruit"
        )
    for pictures in (2, 6, 20):
        for rule, losses in zip(("ours", "the peak"), f1_losses(result.tally(), pictures), strict=True):
            print(
                f"{pictures} pictures, {rule}: loses {np.mean(losses):.1f} of F1, at worst {max(losses):.1f}"
            )


if __name__ == "__main__":
    main()
