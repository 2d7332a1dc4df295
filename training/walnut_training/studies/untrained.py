"""A recipe's networks with random weights, to size and time without training them."""

from pathlib import Path

import torch

from walnut_training.data.batches import BatchSettings, make_batch
from walnut_training.data.dataset import Dataset
from walnut_training.data.pool import PhotographSet, Pool
from walnut_training.export.onnx_file import export_unscored
from walnut_training.nets.network import Network
from walnut_training.nets.weights import Model, load_for
from walnut_training.recipes.recipe import Recipe, Stage
from walnut_training.train.prune_stage import pruned_for
from walnut_training.train.start import starting_model


def untrained_files(recipe: Recipe, data: Dataset, folder: Path) -> dict[str, Path]:
    """Exports each stage's model, and returns the files. Stages with the same network share a file."""
    pool = Pool(
        [PhotographSet(data.train[:: max(len(data.train) // 16, 1)])],
        [],
        recipe.input_px,
        torch.device("cpu"),
    )
    models: dict[str, Model] = {}
    files: dict[str, Path] = {}
    made: dict[str, str] = {}
    for stage in recipe.stages:
        small = stage.model_copy(update={"crop_px": 64, "batch": 8})
        shape = stage.model_dump_json(
            include={"network", "variant", "start", "prune_to_gflops", "prune_to_ms", "prune_by", "precision"}
        )
        if (first := made.setdefault(shape, stage.name)) != stage.name:
            models[stage.name], files[stage.name] = models[first], files[first]
            continue
        torch.manual_seed(stage.seed)
        start = models.get(stage.start) or load_for(stage.start, data.classes) if stage.start else None
        model = starting_model(stage, start, data.classes, recipe.input_px)
        if stage.network or stage.variant:
            _calibrate_batch_norms(model.network, small, pool)
        if (network := pruned_for(small, model.network, pool, recipe.input_px)) is not model.network:
            _calibrate_batch_norms(network, small, pool)
            model = Model(network, model.spec)
        models[stage.name], files[stage.name] = model, folder / f"{stage.name}.onnx"
        export_unscored(model, data, files[stage.name], stage.precision)
    return files


@torch.no_grad()
def _calibrate_batch_norms(network: Network, stage: Stage, pool: Pool) -> None:
    """Fit the batch norms to one batch. Random activations would fade to denormal numbers, which are slow."""
    torch.optim.swa_utils.update_bn([make_batch(pool, BatchSettings.of(stage), 0)[0]], network)
    network.eval()
