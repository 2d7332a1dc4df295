"""Runs a recipe's stages in a folder, carrying on from whatever is already there."""

import fcntl
import json
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import torch

from walnut_edge.detect.contract import Accuracy
from walnut_edge.errors import WalnutError
from walnut_edge.files import write_whole
from walnut_edge.images import read_image
from walnut_training.data.dataset import Dataset, fingerprint
from walnut_training.data.pool import Pool, load_pool
from walnut_training.data.scenes import rendered_examples
from walnut_training.export import export
from walnut_training.fit import Fit
from walnut_training.history import History
from walnut_training.model import Model, Origin, build, find_weights, load_weights, save_weights
from walnut_training.nets.network import Network
from walnut_training.preflight import check_recipe
from walnut_training.prune import prune
from walnut_training.recipe import Recipe, Stage
from walnut_training.report import plot_curves, stage_table

SCENE_PX = 320


class Run:
    def __init__(self, recipe: Recipe, data: Dataset, folder: Path, device: torch.device) -> None:
        self._recipe, self._data, self._folder, self._device = recipe, data, folder, device
        self._histories: dict[str, History] = {}

    def finish(self) -> dict[str, History]:
        """Run every stage that has not finished."""
        check_recipe(self._recipe, self._data.classes)
        for example in self._data.val:
            read_image(example.path)  # A damaged one would otherwise be found at the first check.
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise WalnutError(f"{self._folder}: another `walnut train` is using this folder") from None
            for stage in self._recipe.stages:
                self._claim(stage)
                self._report(stage, self._finished(stage))
        return self._histories

    def _claim(self, stage: Stage) -> None:
        """A stage's folder is only ever continued with the settings and data that it was started with."""
        path = self._folder / stage.name / "settings.json"
        recipe = self._recipe.model_dump(exclude={"stages"})
        settings = (
            stage.model_dump(mode="json", exclude={"checks"})
            | recipe
            | {"data": fingerprint(self._data.train)}
        )
        if not any(path.with_name(name).exists() for name in ("checkpoint.safetensors", "history.json")):
            path.parent.mkdir(exist_ok=True)
            write_whole(path, json.dumps(settings, indent=2).encode())
        if changed := [key for key, value in json.loads(path.read_bytes()).items() if settings[key] != value]:
            raise WalnutError(
                f"{path.parent} was trained with other {', '.join(changed)}: choose another --out"
            )

    def _finished(self, stage: Stage) -> History:
        """Trains the stage unless that is done, and exports it unless that is done and `val` is unchanged."""
        weights = self._folder / stage.name / f"{stage.name}.safetensors"
        record, model_file = weights.with_name("history.json"), weights.with_suffix(".onnx")
        fine_tunes = stage.start not in self._histories
        trained = record.exists() and weights.exists()
        history = History.model_validate_json(record.read_bytes()) if trained else self._train(stage)
        if history.scored_on != fingerprint(self._data.val) or not model_file.exists():
            # Exported from the saved file, so that `walnut export` gives the same model again.
            history.exported = export(load_weights(weights), self._data, model_file, stage.precision)
            scratch = weights.with_name("unfinished.onnx")
            if stage.start and fine_tunes:
                history.start = export(load_weights(find_weights(stage.start)), self._data, scratch)
            scratch.unlink(missing_ok=True)
            history.scored_on = fingerprint(self._data.val)
            write_whole(record, history.model_dump_json().encode())
        return history

    def _train(self, stage: Stage) -> History:
        folder = self._folder / stage.name
        torch.manual_seed(stage.seed)
        start = load_weights(self._weights(stage.start)) if stage.start else None
        origin = self._origin(stage, start)
        network = start.network if start else build(origin.network, len(origin.classes))
        if stage.prune_to_gflops:
            network = prune(network, stage.prune_to_gflops, origin.input_px)
        model = Model(network, origin)
        teacher = load_weights(self._weights(stage.distil.teacher)).network if stage.distil else None
        millions, gflops = network.parameter_count() / 1e6, network.gflops(origin.input_px)
        print(f"{stage.name}: {millions:.2f} M parameters, {gflops:.2f} GFLOPs, {self._device}", flush=True)
        fit = Fit(network, teacher, stage, self._pool, folder / "checkpoint.safetensors")

        def score(so_far: Network) -> Accuracy | None:
            self._report(stage, fit.history)
            return export(replace(model, network=so_far), self._data, folder / "unfinished.onnx").accuracy

        fit.run(score)
        save_weights(replace(model, network=fit.average), folder / f"{stage.name}.safetensors")
        return fit.history

    def _origin(self, stage: Stage, start: Model | None) -> Origin:
        seen = start.origin.training_data.split("; ") if start else []
        seen.append(f"{self._data.name}/train ({len(self._data.train)} images)")
        seen += ["rendered walnut canopies"] if stage.augment.rendered else []
        network = start.origin.network if start else stage.network
        assert network
        return Origin(
            network=network,
            classes=self._data.classes,
            input_px=self._recipe.input_px,
            fruit_px=stage.augment.fruit_px,
            training_data="; ".join(dict.fromkeys(seen)),
        )

    def _weights(self, name: str) -> Path:
        """An earlier stage's, or else shipped weights or a file."""
        return self._folder / name / f"{name}.safetensors" if name in self._histories else find_weights(name)

    @cached_property
    def _pool(self) -> Pool:
        recipe, scenes = self._recipe, []
        if any(stage.augment.rendered for stage in recipe.stages):
            scenes = rendered_examples(self._folder / "scenes", recipe.scenes, min(SCENE_PX, recipe.input_px))
        return load_pool(self._data.train, scenes, recipe.input_px, self._device)

    def _report(self, stage: Stage, history: History) -> None:
        self._histories[stage.name] = history
        (self._folder / "stages.md").write_text(stage_table(self._histories))
        plot_curves(self._histories, self._folder / "curves.png")
