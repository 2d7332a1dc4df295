"""Runs a recipe's stages in a folder, resuming from whatever is already there."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.shipped import MODELS_DIR
from walnut_training.data.dataset import fingerprint
from walnut_training.data.splits import warn_of_leaks
from walnut_training.data.training_data import TrainingData
from walnut_training.nets.weights import Model, find_weights, load_for, load_weights, read_spec
from walnut_training.recipes.recipe import Recipe, Stage
from walnut_training.train.history import History
from walnut_training.train.preflight import check_recipe
from walnut_training.train.report import mix_summary, write_report
from walnut_training.train.run_folder import StageFolder, locked
from walnut_training.train.stage import score_model, train_stage


class Run:
    def __init__(
        self,
        recipe: Recipe,
        data: TrainingData,
        folder: Path,
        export: Callable[[Model, Path], ModelInfo] | None = None,
    ) -> None:
        """`export` writes each stage's model file, in place of the usual export and scoring."""
        self._recipe, self._data, self._folder, self._export = recipe, data, folder, export
        self._histories: dict[str, History] = {}

    def finish(self) -> dict[str, History]:
        """Trains and exports every unfinished stage, and returns each stage's history."""
        main = self._data.main
        folders = {stage.name: StageFolder(self._folder, stage.name) for stage in self._recipe.stages}
        check_recipe(self._recipe, main.classes, [name for name in folders if folders[name].started])
        if not all(folder.history.exists() for folder in folders.values()):
            if self._data.extra:
                print(mix_summary(self._data), flush=True)
            if not main.held_out or self._data.extra:
                trained_on = [example for split in self._data.sets for example in split.examples]
                warn_of_leaks(trained_on, main.val.examples)  # It finds damaged pictures too.
        with locked(self._folder):
            for stage in self._recipe.stages:
                folder, report = folders[stage.name], partial(self._report, stage.name)
                folder.check_resumable(self._settings(stage))
                history = folder.finished_history()
                history = history or train_stage(stage, self._data, folder, self._find_weights, report)
                self._export_if_outdated(stage, folder, history)
                report(history)
        return self._histories

    def _settings(self, stage: Stage) -> dict[str, Any]:
        """Returns everything that decides a stage's weights, which must not change on resuming."""
        names = [stage.start, *(part.teacher for part in (stage.distil, stage.fill_labels) if part)]
        files = [self._find_weights(name) for name in names if name]
        return {
            **stage.model_dump(mode="json", exclude={"checks", "precision", "threshold"}),
            **self._recipe.model_dump(include={"input_px", "scenes", "sets"}),
            "data": self._data.fingerprint,
            # Shipped weights are left out, so that a run can resume after an upgrade replaces them.
            "weights": [sha256(file) for file in files if file.parent != MODELS_DIR],
        }

    def _export_if_outdated(self, stage: Stage, folder: StageFolder, history: History) -> None:
        val_fingerprint, last = fingerprint(self._data.main.val.examples), history.exported
        has_file = folder.model.exists() or read_spec(folder.weights).network == "teacher"
        same_settings = (
            last and last.precision == stage.precision and stage.threshold in (None, last.threshold)
        )
        if has_file and same_settings and history.scored_on == val_fingerprint:
            return
        # Loaded from its file, so that `walnut export` gives the same model again.
        model = load_weights(folder.weights)
        if self._export:
            history.exported = self._export(model, folder.model)
        else:
            history.exported = score_model(model, self._data, folder.model, stage.precision, stage.threshold)
        if not self._export and stage.start and stage.start not in self._histories:
            history.start = score_model(load_for(stage.start, self._data.main.classes), self._data)
        history.scored_on = val_fingerprint
        write_whole(folder.history, history.model_dump_json().encode())

    def _find_weights(self, name: str) -> Path:
        """Finds an earlier stage's weights, or else shipped weights or a file."""
        return StageFolder(self._folder, name).weights if name in self._histories else find_weights(name)

    def _report(self, name: str, history: History) -> None:
        self._histories[name] = history
        write_report(self._histories, self._folder)
