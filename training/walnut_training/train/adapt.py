"""Fine-tunes a model on a grower's own photographs, and says whether that helped."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from walnut_edge import Detector
from walnut_edge.common.text_table import table
from walnut_edge.detect.contract import Accuracy, Precision
from walnut_edge.detect.shipped import is_shipped
from walnut_edge.errors import WalnutError, complain
from walnut_training.data.dataset import LONE_CLASS, Dataset, Split
from walnut_training.data.tiles import tile_count
from walnut_training.data.training_data import TrainingData
from walnut_training.export.onnx_file import Int8Error, export
from walnut_training.nets.weights import find_weights, load_weights, read_spec
from walnut_training.recipes.recipe import Augmentation, Recipe, Stage
from walnut_training.scoring.evaluate import evaluate
from walnut_training.scoring.significance import SIGNIFICANCE, p_value
from walnut_training.scoring.tally import Tally, cross_validated_thresholds
from walnut_training.train.run import Run
from walnut_training.train.run_folder import StageFolder

NAME = "adapted"
BATCH = 16
# Few pictures are soon learnt by heart, and very many would take a CPU all day.
CROPS_PER_PICTURE, MIN_STEPS, MAX_STEPS = 100, 600, 4000
# On few pictures, mixing some of the old weights back in keeps the model from forgetting.
FEW_PICTURES, BLEND_BACK = 500, 0.35


@dataclass(frozen=True)
class HeldOutScore:
    threshold: float  # the model file's
    accuracy: Accuracy
    tally: Tally


@dataclass(frozen=True)
class AdaptResult:
    model: Path
    precision: Precision
    before: HeldOutScore
    after: HeldOutScore

    @property
    def f1_gain(self) -> float:
        return self.after.accuracy.f1 - self.before.accuracy.f1


def adapt(
    start: str,
    data: Dataset,
    folder: Path,
    device: torch.device,
    memory_gb: float | None = None,
    steps: int | None = None,
    precision: Precision | None = None,
) -> AdaptResult:
    """Runs a recipe of one stage, sized to the data, and scores the old and the new model."""
    weights = find_weights(start)
    if read_spec(weights).network == "teacher":
        raise WalnutError(f"{start} is a teacher, which cannot be exported: adapt a model such as gdad")
    model = load_weights(weights)
    spec = model.spec
    pictures = tile_count(data.train, spec.input_px, spec.fruit_px)
    steps = steps or min(max(pictures * CROPS_PER_PICTURE // BATCH, MIN_STEPS), MAX_STEPS)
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
        Run(recipe, TrainingData(recipe, data, folder, device, memory_gb), folder).finish()

    try:
        run(stage)
    except Int8Error:
        if precision:
            raise
        complain("int8 costs the new model too much accuracy, so it is exported in fp32, which is slower")
        run(stage.model_copy(update={"precision": "fp32"}))

    new = StageFolder(folder, NAME).model
    adapted = Detector(new, threads=1)
    if is_shipped(start):
        before = _score(Detector(start, threads=1), data.val, threshold_from=None)
    else:
        one_class = _as_one_class(data.val)
        export(model, replace(data, val=one_class), folder / "before.onnx")
        before = _score(Detector(folder / "before.onnx", threads=1), data.val, threshold_from=one_class)
    return AdaptResult(
        new, adapted.info.precision, before, _score(adapted, data.val, threshold_from=data.val)
    )


def comparison(outcome: AdaptResult) -> str:
    """Formats the two models' scores as a table, followed by the verdict."""
    rows: list[tuple[str, ...]] = [("", "threshold", "P", "R", "F1", "mAP50", "mAP50-95", "count error")]
    for name, side in (("before", outcome.before), ("after", outcome.after)):
        score = side.accuracy
        figures = (score.precision, score.recall, score.f1, score.map50, score.map50_95, score.count_error)
        rows.append((name, f"{side.threshold:g}", *(f"{figure:.1f}" for figure in figures)))
    return (
        f"On the {score.images} held-out pictures of {score.data}, with {side.tally.fruit.sum()} fruit:\n"
        f"{table(rows)}\n{verdict(outcome)}"
    )


def verdict(outcome: AdaptResult) -> str:
    """Says whether the new model is better or worse, or that the held-out pictures cannot tell."""
    gain = outcome.f1_gain
    if p_value(outcome.before.tally, outcome.after.tally) >= SIGNIFICANCE:
        return (
            f"F1 changed by {gain:+.1f} points, but the held-out pictures are too few to tell that from "
            "chance.\nTo find out, label more photographs, and score both models on them with `walnut eval`."
        )
    return f"The new model is {'better' if gain > 0 else 'worse'}: F1 changed by {gain:+.1f} points."


def _score(detector: Detector, held_out: Split, threshold_from: Split | None) -> HeldOutScore:
    """Scores a model with all classes as one, since the old model may not know the data's.

    `threshold_from` is given if these same pictures chose the model's threshold. Each is then scored at the
    threshold that the others would have chosen.
    """
    result, threshold = evaluate(detector, _as_one_class(held_out)), detector.info.threshold
    thresholds = np.full(len(held_out.examples), threshold)
    if threshold_from:
        chooser = evaluate(detector, threshold_from) if len(threshold_from.classes) > 1 else result
        thresholds = cross_validated_thresholds(chooser.tally())
    return HeldOutScore(threshold, result.accuracy(thresholds), result.tally_at(thresholds))


def _as_one_class(split: Split) -> Split:
    examples = [replace(example, class_ids=np.zeros_like(example.class_ids)) for example in split.examples]
    return Split(split.name, LONE_CLASS, examples)
