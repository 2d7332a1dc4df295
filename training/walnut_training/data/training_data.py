"""From a data set and a recipe to the pool that the recipe's stages draw on."""

import fcntl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from walnut_training.data.dataset import Dataset
from walnut_training.data.labels.folder import RUN_LOCK
from walnut_training.data.pool import Pool
from walnut_training.data.scenes import rendered_examples
from walnut_training.data.tiles import tiled
from walnut_training.recipes.recipe import Recipe

SCENE_PX = 320


@dataclass(frozen=True)
class TrainingData:
    recipe: Recipe
    data: Dataset
    folder: Path  # Tiles and rendered scenes are kept here.
    device: torch.device
    memory_gb: float | None = None

    @cached_property
    def pool(self) -> Pool:
        recipe, scenes = self.recipe, []
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / RUN_LOCK).touch()
        with (self.folder / "supply.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # One process of a host makes them, and the others find them.
            fruit_px = recipe.stages[0].augment.fruit_px
            photographs = tiled(self.data.train, recipe.input_px, fruit_px, self.folder / "tiles")
            if any(stage.augment.rendered for stage in recipe.stages):
                scenes = rendered_examples(
                    self.folder / "scenes", recipe.scenes, min(SCENE_PX, recipe.input_px)
                )
        pool = Pool(photographs, scenes, recipe.input_px, self.device, self.memory_gb)
        if pool.resident < len(pool):
            print(
                f"{pool.resident} of {len(pool)} pictures fit in memory; the rest are read from disk",
                flush=True,
            )
        return pool
