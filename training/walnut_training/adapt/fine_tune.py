"""Trains the model, as an ordinary run of one stage that is sized to the data."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from walnut_edge.detect.contract import ModelInfo, Precision
from walnut_edge.detect.pyramid import ENLARGE_TO, ENLARGEMENTS
from walnut_edge.errors import complain
from walnut_edge.images import read_header
from walnut_training.adapt.adapt_data import AdaptData
from walnut_training.adapt.comparison import as_one_class
from walnut_training.adapt.sampling import evenly
from walnut_training.adapt.start_model import StartModel
from walnut_training.data.example import Example
from walnut_training.data.tiles import tile_count
from walnut_training.data.training_data import TrainingData
from walnut_training.nets.weights import Model
from walnut_training.recipes.recipe import Augmentation, Recipe, Rehearsal, SetSettings, Stage
from walnut_training.scoring.evaluate import evaluate
from walnut_training.train.run import Run
from walnut_training.train.run_folder import StageFolder

NAME = "adapted"
BATCH = 16
# Few pictures are soon learnt by heart, and very many would take a CPU all day.
CROPS_PER_PICTURE, MAX_STEPS = 100, 4000
# The least steps, and the learning rate. Thorough training forgets more, and repays that only where a
# person has corrected the teacher.
GENTLE, THOROUGH = (600, 0.0005), (1200, 0.0015)
THOROUGH_FROM_SHARE = 0.3  # of the crops, that a person has labelled
MAX_SCENES = 600
# Rehearsal would keep a blind model blind. Such a one only has some of its old weights blended back in.
BLIND_MAP50, SIGHT_TEST_PICTURES, BLEND_BACK = 10, 8, 0.35
# Large fruit is trained on at every size, as a scan will see it. Tiny fruit would only be blurred.
RESCALED_SIZES_PX, RESCALED_SHARES = (14, 60), (0.05, 0.5)


@dataclass(frozen=True)
class TrainSettings:
    device: torch.device
    memory_gb: float | None = None
    steps: int | None = None
    precision: Precision | None = None  # The default is int8, unless that costs too much accuracy.


def fine_tune(
    start: StartModel,
    data: AdaptData,
    settings: TrainSettings,
    run: Path,
    export: Callable[[Model, Path], ModelInfo],
) -> None:
    """Trains and exports whatever of the run is unfinished."""
    examples = data.checked_train + data.teacher_train
    sizes_px = {example.path: size_px for example in examples if (size_px := _fruit_px(example))}
    usual_px = float(np.median(list(sizes_px.values())))
    recipe = _recipe(start, data, settings, run, usual_px)

    def enlarged(example: Example) -> Example:
        """Has tiny fruit trained on between its own size and the size to which a scan enlarges it."""
        scale = 0.9 * ENLARGE_TO * start.spec.fruit_px[0] / sizes_px.get(example.path, usual_px)
        return replace(example, min_scale=min(scale, max(ENLARGEMENTS)))

    first, *others = (replace(split, examples=list(map(enlarged, split.examples))) for split, _ in data.sets)
    main = replace(data.main, train=first.examples)
    training = TrainingData(recipe, main, run, settings.device, settings.memory_gb, tuple(others))
    Run(recipe, training, run, export).finish()


def recorded_settings(run: Path) -> dict[str, Any] | None:
    """Returns the settings with which the run's training began, if it has."""
    folder = StageFolder(run, NAME)
    return json.loads((folder.path / "settings.json").read_bytes()) if folder.started else None


def _recipe(
    start: StartModel, data: AdaptData, settings: TrainSettings, run: Path, fruit_px: float
) -> Recipe:
    recorded, finished = recorded_settings(run), StageFolder(run, NAME).finished_history()
    pictures = tile_count(data.checked_train + data.teacher_train, start.spec.input_px, start.spec.fruit_px)
    is_corrected = data.teacher_train and data.checked_share >= THOROUGH_FROM_SHARE
    min_steps, learning_rate = THOROUGH if is_corrected else GENTLE
    steps = settings.steps or min(max(pictures * CROPS_PER_PICTURE // BATCH, min_steps), MAX_STEPS)
    epochs = math.ceil(steps / math.ceil(pictures / BATCH))
    usual_precision = finished.exported.precision if finished and finished.exported else "int8"
    asked: dict[str, Any] = {
        "start": start.name,
        "epochs": recorded["epochs"] if recorded and not settings.steps else epochs,
        "precision": settings.precision or usual_precision,
        "checks": 1,
    }
    if recorded:
        return _recorded_recipe(recorded, asked)

    stage = Stage(name=NAME, learning_rate=learning_rate, **asked, **_stage_settings(start, fruit_px))
    if _is_blind(start, data):
        complain("the model finds almost none of this fruit, so it must learn afresh, and may forget")
        stage = stage.model_copy(update={"rehearsal": None, "blend_back": BLEND_BACK})
    shares = {split.name: SetSettings(weight=share) for split, share in data.sets}
    return Recipe(input_px=start.spec.input_px, scenes=min(steps, MAX_SCENES), sets=shares, stages=(stage,))


def _is_blind(start: StartModel, data: AdaptData) -> bool:
    with_fruit = [example for example in data.counted_train or data.checked_train if len(example.boxes)]
    sample = as_one_class(data.val(evenly(with_fruit, SIGHT_TEST_PICTURES)))
    return 100 * evaluate(start.detector, sample).map50 < BLIND_MAP50


def _stage_settings(start: StartModel, fruit_px: float) -> dict[str, Any]:
    rescale = np.interp(math.log(fruit_px), np.log(RESCALED_SIZES_PX), RESCALED_SHARES)
    return {
        "batch": BATCH,
        "crop_px": min(192, start.spec.input_px),
        "weight_decay": 0.03,
        "assignment": "sharp",
        "rehearsal": Rehearsal(),
        "augment": Augmentation(
            mosaic=0.05,
            upside_down=0.3,
            sideways=0.3,
            padded=0.1,
            zoom=0.35,
            rescale=round(float(rescale), 2),
            fruit_px=start.spec.fruit_px,
            harsh=0.15,
            rendered=0,
        ),
    }


def _recorded_recipe(recorded: dict[str, Any], asked: dict[str, Any]) -> Recipe:
    """Rebuilds the recipe with which a run began, in any release. The run refuses what `asked` changes."""
    stage = {key: value for key, value in recorded.items() if key in Stage.model_fields}
    return Recipe(
        **{key: recorded[key] for key in ("input_px", "scenes", "sets") if key in recorded},
        stages=(Stage.model_validate(stage | asked),),
    )


def _fruit_px(example: Example) -> float | None:
    """Returns the median size of a picture's fruit, leaving out masked boxes and look-alikes."""
    boxes = example.boxes if example.confidences is None else example.boxes[example.confidences > 0.01]
    if not len(boxes):
        return None
    return float(np.median(((boxes[:, 2:] - boxes[:, :2]) * read_header(example.path)[:2]).max(axis=1)))
