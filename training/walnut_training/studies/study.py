"""Studies: recipes whose stages are the rows of one of the papers' comparisons."""

from pathlib import Path
from typing import Self

from pydantic import model_validator

from walnut_edge.common.settings import Table
from walnut_edge.common.toml_file import read_toml
from walnut_training.recipes.recipe import Recipe, Stage, find_recipe

STUDIES = Path(__file__).parent
SEED_STRIDE = 100


class PaperRow(Table):
    """A stage's name in the table, and the paper's figures where it prints them."""

    label: str
    map50: float | None = None
    millions: float | None = None
    gflops: float | None = None


class Study(Recipe):
    title: str
    rows: dict[str, PaperRow]  # by stage. Other stages only lead up to these.

    @model_validator(mode="after")
    def _rows_are_stages(self) -> Self:
        if unknown := self.rows.keys() - {stage.name for stage in self.stages}:
            raise ValueError(f"no stage is called {min(unknown)}")
        return self

    def recipe(self, seed: int, epochs: int | None = None, crop_px: int | None = None) -> Recipe:
        """Builds one seed's recipe.

        Stages at the same depth of `start` share a seed, so that rows differ less by luck.
        """
        budget = {key: value for key, value in {"epochs": epochs, "crop_px": crop_px}.items() if value}
        stages: dict[str, Stage] = {}
        for stage in self.stages:
            own = stages[stage.start].seed + 1 if stage.start in stages else SEED_STRIDE * seed
            stages[stage.name] = Stage.model_validate(
                stage.model_dump() | budget | {"seed": own, "checks": 1}
            )
        return Recipe(
            input_px=self.input_px, scenes=self.scenes, sets=self.sets, stages=tuple(stages.values())
        )


def read_study(name_or_path: str) -> Study:
    return read_toml(find_recipe(name_or_path, STUDIES), Study)
