"""A run's data sets, and the pool of pictures that its stages draw on."""

import fcntl
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from walnut_edge.labels.folder import POOL_LOCK, RUN_LOCK
from walnut_training.data.dataset import Dataset, Split, fingerprint
from walnut_training.data.pool import PhotographSet, Pool
from walnut_training.data.scenes import rendered_examples
from walnut_training.data.tiles import tiled
from walnut_training.recipes.recipe import Recipe, SetSettings

SCENE_PX = 256


@dataclass(frozen=True)
class TrainingData:
    recipe: Recipe
    main: Dataset  # Its `val` scores the models.
    folder: Path  # Tiles and rendered scenes are kept here.
    device: torch.device
    memory_gb: float | None = None
    extra: tuple[Split, ...] = ()  # sets that are only trained on

    @property
    def sets(self) -> list[Split]:
        """The training pictures of each set, under its folder's name."""
        return [Split(self.main.name, self.main.classes, self.main.train), *self.extra]

    @property
    def fingerprint(self) -> str:
        return fingerprint([example for split in self.sets for example in split.examples])

    def settings_of(self, split: Split) -> SetSettings:
        return self.recipe.sets.get(split.name, SetSettings())

    @cached_property
    def pool(self) -> Pool:
        recipe, scenes = self.recipe, []
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / RUN_LOCK).touch()
        with (self.folder / POOL_LOCK).open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # One process of a host makes them, and the others find them.
            fruit_px, tiles = recipe.stages[0].augment.fruit_px, self.folder / "tiles"
            sets = [
                PhotographSet(
                    tiled(split.examples, recipe.input_px, fruit_px, tiles), self.settings_of(split)
                )
                for split in self.sets
            ]
            if any(stage.augment.rendered or stage.rehearsal for stage in recipe.stages):
                side_px = min(SCENE_PX, recipe.input_px)
                scenes = rendered_examples(self.folder / "scenes", recipe.scenes, side_px)
        pool = Pool(sets, scenes, recipe.input_px, self.device, self.memory_gb)
        if pool.resident < len(pool):
            print(
                f"{pool.resident} of {len(pool)} pictures fit in memory; the rest are read from disk",
                flush=True,
            )
        return pool
