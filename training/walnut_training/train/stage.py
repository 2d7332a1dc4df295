"""Trains one stage: builds or loads its network, prunes it, fits it and saves its weights."""

import math
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from walnut_edge.common.files import sha256
from walnut_edge.detect.contract import Accuracy, ModelInfo, Precision
from walnut_edge.errors import WalnutError
from walnut_training.data.training_data import TrainingData
from walnut_training.export.onnx_file import export, with_scores
from walnut_training.nets.network import Network
from walnut_training.nets.weights import Model, load_for, load_weights, save_weights
from walnut_training.recipes.recipe import FillLabels, Stage
from walnut_training.scoring.evaluate import evaluate
from walnut_training.train import distributed
from walnut_training.train.ema import blended
from walnut_training.train.fit import Fit
from walnut_training.train.history import History
from walnut_training.train.prune_stage import pruned_for
from walnut_training.train.run_folder import StageFolder
from walnut_training.train.start import starting_model
from walnut_training.train.teacher_labels import missing_labels, torch_detector

FindWeights = Callable[[str], Path]  # from the name of an earlier stage, of shipped weights or of a file
# In points of mAP50. It is generous because training pictures always favour the unblended weights.
MAX_BLEND_LOSS = 5.0
BLEND_CHECK_PICTURES = 32


def train_stage(
    stage: Stage,
    data: TrainingData,
    folder: StageFolder,
    find_weights: FindWeights,
    report: Callable[[History], None],
) -> History:
    """Trains a stage and saves its weights. It calls `report` at each check along the way."""
    input_px, pool = data.recipe.input_px, data.pool
    labels = _teacher_labels(stage.fill_labels, data, find_weights) if stage.fill_labels else None
    pool = pool.with_teacher_labels(labels) if labels else pool
    torch.manual_seed(stage.seed)
    model = _starting_model(stage, data, find_weights)
    resumed = folder.checkpoint.exists()  # A checkpoint is pruned already.
    network = model.network if resumed else pruned_for(stage, model.network, pool, input_px)
    teacher = (
        load_for(find_weights(stage.distil.teacher), data.main.classes).network if stage.distil else None
    )
    if distributed.world_size() > 1:
        saved = folder.checkpoint.read_bytes() if resumed else None
        distributed.send(distributed.Job(stage, network, teacher, saved, labels, data.fingerprint))

    def score(current: Network) -> Accuracy:
        report(fit.history)
        accuracy = score_model(replace(model, network=current), data).accuracy
        assert accuracy
        return accuracy

    fit = Fit(network, teacher, stage, pool, folder.checkpoint)
    trained = fit.ema.network
    millions, gflops = trained.parameter_count() / 1e6, trained.gflops(input_px)
    print(f"{stage.name}: {millions:.2f} M parameters, {gflops:.2f} GFLOPs, {pool.device}", flush=True)
    fit.run(score)
    if stage.blend_back:
        trained = _blend_unless_harmful(replace(model, network=trained), network, stage.blend_back, data)
    save_weights(replace(model, network=trained), folder.weights)
    return fit.history


def score_model(
    model: Model,
    data: TrainingData,
    keep_as: Path | None = None,
    precision: Precision = "fp32",
    threshold: float | None = None,
) -> ModelInfo:
    """Exports a model and scores the file on `val`. The teacher has no file, and is scored in torch."""
    if model.spec.network == "teacher":
        detector = torch_detector(model, "teacher", data.device)
        return with_scores(detector.info, evaluate(detector, data.main.val), threshold)
    with tempfile.TemporaryDirectory() as scratch:
        return export(model, data.main, keep_as or Path(scratch, "unfinished.onnx"), precision, threshold)


def follow_leader(data: TrainingData) -> None:
    """Helps to fit each stage that the leader sends. Under torchrun, all ranks but 0 run this."""
    while job := distributed.receive():
        if job.data_fingerprint != data.fingerprint:
            raise WalnutError(f"process {distributed.rank()} has other training data than the first")
        pool = data.pool.with_teacher_labels(job.teacher_labels) if job.teacher_labels else data.pool
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint = Path(scratch, "checkpoint")
            if job.checkpoint:
                checkpoint.write_bytes(job.checkpoint)
            Fit(job.network, job.teacher, job.stage, pool, checkpoint).follow()


def _blend_unless_harmful(tuned: Model, start: Network, share: float, data: TrainingData) -> Network:
    """Mixes the starting weights back in, unless that undoes the training.

    It judges on training pictures, so that `val` has no part in choosing the model that it scores.
    """
    if [p.shape for p in start.parameters()] != [p.shape for p in tuned.network.parameters()]:
        return tuned.network  # An upgrade replaced the shipped weights before the stage was resumed.
    with_fruit = [example for example in data.main.train if len(example.boxes)]
    sample = with_fruit[:: math.ceil(len(with_fruit) / BLEND_CHECK_PICTURES)]
    on_sample = replace(data, main=replace(data.main, val=replace(data.main.val, examples=sample)))
    mixed = replace(tuned, network=blended(tuned.network, start, share))
    before, after = (score_model(model, on_sample).accuracy for model in (tuned, mixed))
    assert before and after
    return mixed.network if before.map50 - after.map50 <= MAX_BLEND_LOSS else tuned.network


def _starting_model(stage: Stage, data: TrainingData, find_weights: FindWeights) -> Model:
    """Returns the model before pruning. Its spec already lists the data that this stage trains on."""
    start = load_for(find_weights(stage.start), data.main.classes) if stage.start else None
    sources = start.spec.training_data.split("; ") if start else []
    sources += [f"{split.name}/train ({len(split.examples)} images)" for split in data.sets]
    sources += ["rendered walnut canopies"] if stage.augment.rendered or stage.rehearsal else []
    return starting_model(
        stage, start, data.main.classes, data.recipe.input_px, "; ".join(dict.fromkeys(sources))
    )


def _teacher_labels(settings: FillLabels, data: TrainingData, find_weights: FindWeights) -> list[Tensor]:
    weights = find_weights(settings.teacher)
    teacher = torch_detector(load_weights(weights, settings.backbone), settings.teacher, data.device)
    cache = data.folder / "teacher-labels" / sha256(weights)[:16]
    labels = [rows for each in data.pool.sets for rows in missing_labels(teacher, each, cache)]
    print(f"{settings.teacher} added {sum(map(len, labels))} labels", flush=True)
    return labels
