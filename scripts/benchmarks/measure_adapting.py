#!/usr/bin/env python3
"""Measures what `walnut adapt` gains, with pears standing in for a grower's new orchard.

One model is trained without pears and another with all of them. The first is then adapted on 30 pear tiles.
All three are scored on the pears of `val`. Run it again to resume.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import torch

from walnut_edge import Detector
from walnut_training.data.dataset import DataSource, read_dataset
from walnut_training.data.example import Example
from walnut_training.data.training_data import TrainingData
from walnut_training.recipes.recipe import Recipe
from walnut_training.scoring.evaluate import evaluate
from walnut_training.train.adapt import adapt, comparison
from walnut_training.train.run import Run
from walnut_training.train.run_folder import StageFolder

TILES = 30
CPU = torch.device("cpu")


def is_pear(example: Example) -> bool:
    return example.path.name.startswith("pear_")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="green-fruit")
    parser.add_argument("--out", type=Path, default=Path("runs", "pears"), metavar="DIR")
    parser.add_argument("--crops", type=int, default=40_000, help="that each of the first two is trained on")
    args = parser.parse_args()
    data = read_dataset(DataSource(args.data))
    pears = list(filter(is_pear, data.train))
    pear_val = replace(data.val, examples=list(filter(is_pear, data.val.examples)))

    for name, train in {"without": [e for e in data.train if not is_pear(e)], "with": data.train}.items():
        stage = {"name": name, "network": "plain", "prune_to_gflops": 1.0, "precision": "int8", "checks": 1}
        settings = {"epochs": round(args.crops / len(train)), "crop_px": 192, "assignment": "sharp"}
        augment = {"rescale": 0.15, "harsh": 0.2, "rendered": 0}
        recipe = Recipe.model_validate({"stages": [stage | settings | {"augment": augment}]})
        Run(recipe, TrainingData(recipe, replace(data, train=train), args.out, CPU), args.out).finish()
    best = 100 * evaluate(Detector(StageFolder(args.out, "with").model), pear_val).map50

    few = replace(data, train=pears[:: len(pears) // TILES][:TILES], val=pear_val)
    started = time.monotonic()
    outcome = adapt(str(StageFolder(args.out, "without").weights), few, args.out / "adapt", CPU)
    minutes, before, after = (time.monotonic() - started) / 60, outcome.before.map50, outcome.after.map50
    print(f"\n{comparison(outcome)}\nWith all {len(pears)} pear tiles, mAP50 is {best:.1f}.")
    print(f"Adapting closed {(after - before) / (best - before):.0%} of the gap.")
    print(f"It took {minutes:.1f} minutes on {torch.get_num_threads()} threads, unless it was resumed.")


if __name__ == "__main__":
    main()
