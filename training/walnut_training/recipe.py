"""Recipes: TOML files that list the stages of a training run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from walnut_edge.errors import WalnutError
from walnut_edge.toml_file import read_toml

RECIPES = Path(__file__).with_name("recipes")

NetworkName = Literal["yolov5s", "gda", "plain"]
Share = Annotated[float, Field(ge=0, le=1)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Augmentation(_Section):
    """Shares are of all crops."""

    mosaic: Share = 0.2
    upside_down: Share = 0.1
    rescale: Share = 0.2  # scaled so that fruit has any size in `fruit_px`; the rest stay near their own size
    fruit_px: tuple[PositiveFloat, PositiveFloat] = (8, 200)
    harsh: Share = 0.25  # hard sun, deep shade, blur, noise, resampling, and blush turned green
    rendered: Share = 0.1  # cut from rendered walnut canopies instead of photographs

    @model_validator(mode="after")
    def _smallest_first(self) -> Self:
        if self.fruit_px[0] > self.fruit_px[1]:
            raise ValueError("fruit_px must give the smaller size first")
        return self


class Distillation(_Section):
    teacher: str  # an earlier stage, or weights
    weight: PositiveFloat = 1.0
    temperature: PositiveFloat = 1.0


class Stage(_Section):
    """Build or load a network, prune it if asked, fit it, and export it."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    network: NetworkName | None = None  # start from random weights,
    start: str | None = None  # or from an earlier stage, or weights
    prune_to_gflops: PositiveFloat | None = None
    distil: Distillation | None = None
    precision: Literal["fp32", "int8"] = "fp32"

    epochs: int = Field(ge=0)  # An epoch is one crop for each training photograph.
    batch: int = Field(16, ge=2)
    crop_px: int = Field(256, ge=64, multiple_of=32)
    optimiser: Literal["muon", "sgd"] = "muon"
    learning_rate: PositiveFloat = 0.004
    momentum: float = Field(0.9, gt=0, lt=1)
    weight_decay: float = Field(0.05, ge=0)
    iou_alpha: float = Field(2.0, ge=1)  # 1 is plain CIoU
    assignment: Literal["soft", "sharp"] = "soft"
    augment: Augmentation = Augmentation()
    seed: int = Field(0, ge=0, lt=2**31)
    checks: PositiveInt = 4  # how many times the stage is exported and scored, the last at its end

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.network is None) == (self.start is None):
            raise ValueError(f"stage {self.name} needs either `network` or `start`")
        return self


class Recipe(_Section):
    input_px: int = Field(640, ge=64, multiple_of=32)
    scenes: PositiveInt = 1600  # rendered once, for stages that use them
    stages: tuple[Stage, ...] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _share_defaults(cls, table: Any) -> Any:
        """Keys under [defaults] apply to each stage that does not set them."""
        match table:
            case {"stages": list(stages), **rest} if isinstance(rest.get("defaults", {}), dict):
                defaults: Any = rest.pop("defaults", {})
                # Each stage has its own seed, or a later one would replay an earlier one's batches.
                return rest | {"stages": [_overlay({"seed": n} | defaults, s) for n, s in enumerate(stages)]}
        return table

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if len({stage.name for stage in self.stages}) < len(self.stages):
            raise ValueError("two stages have the same name")
        return self


def _overlay(default: Any, own: Any) -> Any:
    if isinstance(default, dict) and isinstance(own, dict):
        return default | {key: _overlay(default.get(key), value) for key, value in own.items()}
    return own


def shipped_recipes() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def read_recipe(name_or_path: str) -> Recipe:
    path = RECIPES / f"{name_or_path}.toml" if name_or_path in shipped_recipes() else Path(name_or_path)
    if not path.is_file():
        raise WalnutError(
            f"{name_or_path}: neither a file nor a shipped recipe ({', '.join(shipped_recipes())})"
        )
    return read_toml(path, Recipe)
