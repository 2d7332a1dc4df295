"""Runs a recipe's stages in a folder, carrying on from whatever is already there."""

import fcntl
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.detect.contract import Accuracy
from walnut_edge.detect.shipped import MODELS_DIR
from walnut_edge.errors import WalnutError
from walnut_training.data.dataset import fingerprint
from walnut_training.data.labels.folder import RUN_LOCK
from walnut_training.data.splits import warn_of_leaks
from walnut_training.data.training_data import TrainingData
from walnut_training.export.onnx_file import export
from walnut_training.nets.network import Network
from walnut_training.nets.weights import (
    Model,
    Origin,
    find_weights,
    fresh,
    load_for,
    load_weights,
    save_weights,
)
from walnut_training.recipes.recipe import Recipe, Stage
from walnut_training.train import distributed
from walnut_training.train.fit import Fit, blended
from walnut_training.train.history import History
from walnut_training.train.preflight import check_recipe
from walnut_training.train.prune_stage import pruned_for
from walnut_training.train.report import plot_curves, stage_table

CHECKPOINT, HISTORY = "checkpoint.safetensors", "history.json"


def stage_file(folder: Path, stage: str, suffix: str) -> Path:
    return folder / stage / f"{stage}{suffix}"


class Run:
    def __init__(self, recipe: Recipe, supply: TrainingData, folder: Path, score_start: bool = True) -> None:
        """With `score_start`, weights from outside the run are scored before they are fine-tuned."""
        self._recipe, self._supply, self._data, self._folder = recipe, supply, supply.data, folder
        self._score_start = score_start
        self._histories: dict[str, History] = {}

    def finish(self) -> dict[str, History]:
        """Run every stage that has not finished."""
        stages = self._recipe.stages
        check_recipe(
            self._recipe, self._data.classes, [stage.name for stage in stages if self._started(stage)]
        )
        trained = all((self._folder / stage.name / HISTORY).exists() for stage in stages)
        if not trained and not self._data.held_out:
            warn_of_leaks(self._data.train, self._data.val.examples)  # It finds damaged pictures too.
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / RUN_LOCK).open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise WalnutError(f"{self._folder}: another `walnut train` is using this folder") from None
            for stage in stages:
                self._claim(stage)
                self._report(stage, self._finished(stage))
        return self._histories

    def _started(self, stage: Stage) -> bool:
        return any((self._folder / stage.name / name).exists() for name in (CHECKPOINT, HISTORY))

    def _claim(self, stage: Stage) -> None:
        """A stage's folder is only ever continued with the settings and data that it was started with."""
        path = self._folder / stage.name / "settings.json"
        shared = self._recipe.model_dump(include={"input_px", "scenes"}) | {
            "data": fingerprint(self._data.train)
        }
        settings = stage.model_dump(mode="json", exclude={"checks", "precision"}) | shared
        # Shipped weights change with a release, which must not strand a run.
        names = (stage.start, stage.distil.teacher if stage.distil else None)
        files = [self._weights(name) for name in names if name]
        settings["weights"] = [sha256(file) for file in files if file.parent != MODELS_DIR]
        if not self._started(stage):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, json.dumps(settings, indent=2).encode())
        # Earlier releases did not record these two. Other settings that a file lacks had their defaults.
        saved = {key: settings[key] for key in ("blend_back", "weights")} | json.loads(path.read_bytes())
        own = {key: value for key, value in saved.items() if key in Stage.model_fields}
        saved |= Stage.model_validate(own).model_dump(mode="json")
        if changed := [key for key, value in settings.items() if saved[key] != value]:
            raise WalnutError(
                f"{path.parent} was trained with other {', '.join(changed)}: choose another --out"
            )

    def _finished(self, stage: Stage) -> History:
        """Trains the stage unless that is done, and exports it unless that is done and still holds."""
        weights = stage_file(self._folder, stage.name, ".safetensors")
        record, model_file = weights.with_name(HISTORY), weights.with_suffix(".onnx")
        trained = record.exists() and weights.exists()
        history = History.model_validate_json(record.read_bytes()) if trained else self._train(stage)
        scored_on = fingerprint(self._data.val.examples)
        current = history.exported and (history.scored_on, history.exported.precision) == (
            scored_on,
            stage.precision,
        )
        if not current or not model_file.exists():
            # Exported from the saved file, so that `walnut export` gives the same model again.
            history.exported = export(load_weights(weights), self._data, model_file, stage.precision)
            scratch = weights.with_name("unfinished.onnx")
            if self._score_start and stage.start and stage.start not in self._histories:
                history.start = export(self._model(stage.start), self._data, scratch)
            scratch.unlink(missing_ok=True)
            history.scored_on = scored_on
            write_whole(record, history.model_dump_json().encode())
        return history

    def _train(self, stage: Stage) -> History:
        folder, pool = self._folder / stage.name, self._supply.pool
        torch.manual_seed(stage.seed)
        model = self._start(stage)
        network, checkpoint = model.network, folder / CHECKPOINT
        if not checkpoint.exists():
            network = pruned_for(stage, network, pool, self._recipe.input_px)
        teacher = self._model(stage.distil.teacher).network if stage.distil else None
        if distributed.size() > 1:
            saved = checkpoint.read_bytes() if checkpoint.exists() else None
            distributed.send(distributed.Job(stage, network, teacher, saved, fingerprint(self._data.train)))
        fit = Fit(network, teacher, stage, pool, checkpoint)
        millions, gflops = fit.average.parameter_count() / 1e6, fit.average.gflops(self._recipe.input_px)
        print(f"{stage.name}: {millions:.2f} M parameters, {gflops:.2f} GFLOPs, {pool.device}", flush=True)

        def score(so_far: Network) -> Accuracy:
            self._report(stage, fit.history)
            info = export(replace(model, network=so_far), self._data, folder / "unfinished.onnx")
            assert info.accuracy
            return info.accuracy

        fit.run(score)
        best = fit.average
        if stage.blend_back:
            best = max(best, blended(best, network, stage.blend_back), key=lambda each: score(each).map50)
        save_weights(replace(model, network=best), stage_file(self._folder, stage.name, ".safetensors"))
        return fit.history

    def _start(self, stage: Stage) -> Model:
        """The network before pruning, and what will be true of it once the stage is over."""
        start = self._model(stage.start) if stage.start else None
        seen = start.origin.training_data.split("; ") if start else []
        seen.append(f"{self._data.name}/train ({len(self._data.train)} images)")
        seen += ["rendered walnut canopies"] if stage.augment.rendered else []
        origin = Origin.of(
            stage, self._data.classes, self._recipe.input_px, start, "; ".join(dict.fromkeys(seen))
        )
        return Model(start.network, origin) if start else fresh(origin)

    def _weights(self, name: str) -> Path:
        """An earlier stage's, or else shipped weights or a file."""
        if name in self._histories:
            return stage_file(self._folder, name, ".safetensors")
        return find_weights(name)

    def _model(self, name: str) -> Model:
        return load_for(self._weights(name), self._data.classes)

    def _report(self, stage: Stage, history: History) -> None:
        self._histories[stage.name] = history
        (self._folder / "stages.md").write_text(stage_table(self._histories))
        plot_curves(self._histories, self._folder / "curves.png")


def follow(supply: TrainingData) -> None:
    """What every process but the first does: help to fit each stage that it is sent."""
    while job := distributed.receive():
        if job.data != fingerprint(supply.data.train):
            raise WalnutError(f"process {distributed.rank()} has other training data than the first")
        with tempfile.TemporaryDirectory() as folder:
            checkpoint = Path(folder, CHECKPOINT)
            if job.checkpoint:
                checkpoint.write_bytes(job.checkpoint)
            Fit(job.network, job.teacher, job.stage, supply.pool, checkpoint).follow()
