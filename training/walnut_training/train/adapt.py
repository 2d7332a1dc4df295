"""Fine-tuning on a grower's own photographs: a recipe of one stage, sized to the data."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from walnut_edge import Detector
from walnut_edge.common.text_table import table
from walnut_edge.detect.contract import Accuracy, Precision
from walnut_edge.detect.shipped import is_shipped
from walnut_edge.errors import complain
from walnut_training.data.dataset import LONE_CLASS, Dataset, Split
from walnut_training.data.tiles import tile_count
from walnut_training.data.training_data import TrainingData
from walnut_training.export.onnx_file import Int8Error, export
from walnut_training.nets.weights import find_weights, load_weights
from walnut_training.recipes.recipe import Augmentation, Recipe, Stage
from walnut_training.scoring.evaluate import evaluate
from walnut_training.train.run import Run
from walnut_training.train.run_folder import StageFolder

NAME = "adapted"
BATCH = 16
# Few pictures are soon learnt by heart, and very many would take a CPU all day.
CROPS_A_PICTURE, LEAST_STEPS, MOST_STEPS = 100, 600, 4000
FEW_PICTURES, BLEND_BACK = 500, 0.35


@dataclass(frozen=True)
class AdaptResult:
    model: Path
    precision: Precision
    thresholds: tuple[float, float]
    before: Accuracy
    after: Accuracy


def adapt(
    start: str,
    data: Dataset,
    folder: Path,
    device: torch.device,
    memory_gb: float | None = None,
    steps: int | None = None,
    precision: Precision | None = None,
) -> AdaptResult:
    weights = find_weights(start)
    model = load_weights(weights)
    spec = model.spec
    pictures = tile_count(data.train, spec.input_px, spec.fruit_px)
    steps = steps or min(max(pictures * CROPS_A_PICTURE // BATCH, LEAST_STEPS), MOST_STEPS)
    stage = Stage(
        name=NAME,
        start=start if is_shipped(start) else str(weights.resolve()),
        precision=precision or ("int8" if spec.network == "plain" else "fp32"),
        epochs=math.ceil(steps / math.ceil(pictures / BATCH)),
        batch=BATCH,
        crop_px=min(192, spec.input_px),
        learning_rate=0.0005,
        assignment="sharp",
        blend_back=BLEND_BACK if pictures < FEW_PICTURES else 0,
        augment=Augmentation(rescale=0.15, fruit_px=spec.fruit_px, harsh=0.15, rendered=0),
        checks=1,
    )

    def run(stage: Stage) -> None:
        recipe = Recipe(input_px=spec.input_px, stages=(stage,))
        Run(recipe, TrainingData(recipe, data, folder, device, memory_gb), folder, score_start=False).finish()

    try:
        run(stage)
    except Int8Error:
        if precision:
            raise
        complain("int8 costs the new model too much accuracy, so it is exported in fp32, which is slower")
        run(stage.model_copy(update={"precision": "fp32"}))

    # The old model may know nothing of the data's classes, so both are asked only to find the fruit.
    held_out, adapted = _as_one_class(data.val), StageFolder(folder, NAME).model
    old = Path(start) if is_shipped(start) else folder / "before.onnx"
    if not is_shipped(start):
        export(model, replace(data, val=held_out), old)
    first, second = Detector(str(old), threads=1), Detector(adapted, threads=1)
    before, after = (evaluate(each, held_out).accuracy(each.info.threshold) for each in (first, second))
    return AdaptResult(
        adapted, second.info.precision, (first.info.threshold, second.info.threshold), before, after
    )


def comparison(outcome: AdaptResult) -> str:
    rows: list[tuple[str, ...]] = [("", "threshold", "P", "R", "F1", "mAP50", "mAP50-95", "count error")]
    for name, threshold, score in zip(
        ("before", "after"), outcome.thresholds, (outcome.before, outcome.after), strict=True
    ):
        figures = (score.precision, score.recall, score.f1, score.map50, score.map50_95, score.count_error)
        rows.append((name, f"{threshold:g}", *(f"{figure:.1f}" for figure in figures)))
    return (
        f"On the {outcome.after.images} held-out pictures of {outcome.after.data}, "
        f"which also helped to choose the new model and its threshold:\n{table(rows)}"
    )


def _as_one_class(split: Split) -> Split:
    examples = [replace(example, class_ids=np.zeros_like(example.class_ids)) for example in split.examples]
    return Split(split.name, LONE_CLASS, examples)
