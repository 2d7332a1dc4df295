"""Recipes: TOML files that list the stages of a training run."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from walnut_edge.common.settings import Table
from walnut_edge.common.toml_file import read_toml
from walnut_edge.common.validation import first_fault
from walnut_edge.detect.contract import Precision
from walnut_edge.errors import WalnutError
from walnut_training.nets.designs import NetworkName, Variant, design

RECIPES = Path(__file__).parent

PruneBy = Literal["lamp", "depgraph", "taylor", "l1"]
Share = Annotated[float, Field(ge=0, le=1)]


class Augmentation(Table):
    """Shares are of all crops."""

    mosaic: Share = 0.2
    mirror: Share = 0.5
    upside_down: Share = 0.1
    sideways: Share = 0  # rows and columns swapped
    padded: Share = 0  # padded on the right or at the bottom, as the detector pads a picture
    zoom: float = Field(default=0.25, ge=0, le=0.9)  # scaled by 1 - zoom to 1 + zoom
    shift: float = Field(default=0.4, ge=0, le=0.5)  # of the chosen fruit from the middle, in crop sides
    rotate_deg: float = Field(default=0, ge=0, le=180)
    perspective: float = Field(default=0, ge=0, le=0.3)  # the most that the scale changes from middle to edge
    mixup: Share = 0
    copy_paste: Share = 0
    rescale: Share = 0.2  # scaled so that fruit has any size in `fruit_px`
    fruit_px: tuple[PositiveFloat, PositiveFloat] = (8, 200)
    far: Share = 0  # made of up to 16 photographs, shrunk until their fruit is as small as `fruit_px` allows
    harsh: Share = 0.25  # hard sun, deep shade, blur or sharpening, noise, and red fruit turned green
    rendered: Share = 0.1  # cut from rendered walnut canopies instead of photographs

    @model_validator(mode="after")
    def _smallest_first(self) -> Self:
        if self.fruit_px[0] > self.fruit_px[1]:
            raise ValueError("fruit_px must give the smaller size first")
        return self


class SetSettings(Table):
    """How one of the data sets is used."""

    weight: PositiveFloat = 1.0  # Sets supply crops in proportion to their weights.
    box_scale: float = Field(default=1.0, ge=0.5, le=1.5)  # below 1 for labels that are wider than the fruit
    rescale: Share | None = None  # in place of `augment.rescale`
    fill_labels: bool = True  # whether a stage's teacher looks at this set


class FillLabels(Table):
    """A teacher that labels, once, the fruit that the labellers left out."""

    teacher: str = "teacher"  # an earlier stage, or weights
    backbone: str | None = None  # a folder that holds the teacher's backbone, in place of a download


class Distillation(Table):
    teacher: str  # an earlier stage, or weights
    kind: Literal["logit", "feature"] = "logit"
    weight: PositiveFloat = 1.0
    temperature: PositiveFloat = 1.0


class Rehearsal(Table):
    """Holds the network to its starting outputs on part of each batch, and freezes its batch norms."""

    crops: PositiveInt = 4  # of each batch
    weight: PositiveFloat = 2.5
    rendered: Share = 0.9  # of those crops. The rest are photographs, rescaled.


class Stage(Table):
    """Build or load a network, prune it if asked, fit it, and export it."""

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]*$")
    network: NetworkName | None = None  # start from random weights,
    start: str | None = None  # or from an earlier stage, or weights
    variant: Variant = Field(default_factory=dict)  # changes to `network`, or to that of `start`
    prune_to_gflops: PositiveFloat | None = None
    prune_to_ms: PositiveFloat | None = None  # on one thread of this host, at this stage's precision
    prune_by: PruneBy = "lamp"
    distil: Distillation | None = None
    fill_labels: FillLabels | None = None
    rehearsal: Rehearsal | None = None
    precision: Precision = "fp32"
    threshold: float | None = Field(default=None, gt=0, lt=1)  # the default is to choose it on `val`

    epochs: int = Field(ge=0)  # An epoch is one crop for each training photograph.
    batch: int = Field(default=16, ge=2)
    crop_px: int = Field(default=256, ge=64, multiple_of=32)
    optimiser: Literal["muon", "sgd", "adamw", "adamax"] = "muon"
    learning_rate: PositiveFloat = 0.004
    final_rate_share: Share = 0  # of the learning rate, at the last step
    momentum: float = Field(default=0.9, gt=0, lt=1)
    weight_decay: float = Field(default=0.05, ge=0)
    iou_alpha: float = Field(default=2.0, ge=1)  # 1 is plain CIoU
    assignment: Literal["soft", "sharp"] = "soft"
    blend_back: Share = 0  # of the starting weights, blended in at the end unless that undoes the training
    augment: Augmentation = Augmentation()
    seed: int = Field(default=0, ge=0, lt=2**31)
    checks: PositiveInt = 4  # how many times the stage is exported and scored, the last at its end

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if (self.network is None) == (self.start is None):
            raise ValueError(f"stage {self.name} needs either `network` or `start`")
        if self.prune_to_gflops and self.prune_to_ms:
            raise ValueError(f"stage {self.name} has two budgets to prune to")
        if self.blend_back and (self.network or self.variant or self.prune_to_gflops or self.prune_to_ms):
            raise ValueError(f"stage {self.name} can blend back only to a `start` whose network it keeps")
        if self.rehearsal and (self.network or self.rehearsal.crops >= self.batch):
            raise ValueError(f"stage {self.name} can rehearse only a `start`, and on part of its batch")
        if self.network:
            try:
                design(self.network, self.variant)
            except ValidationError as error:
                raise ValueError(f"variant of {self.network}: {first_fault(error)}") from None
        return self


class Recipe(Table):
    input_px: int = Field(default=640, ge=64, multiple_of=32)
    scenes: PositiveInt = 1600  # rendered once, for stages that use them
    sets: dict[str, SetSettings] = Field(default_factory=dict)  # by the name of the set's folder
    stages: tuple[Stage, ...] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _share_defaults(cls, table: Any) -> Any:
        """Keys under [defaults] apply to each stage that does not set them."""
        match table:
            case {"stages": list(stages), **rest} if isinstance(rest.get("defaults", {}), dict):
                defaults: Any = rest.pop("defaults", {})
                if unknown := defaults.keys() - Stage.model_fields.keys():
                    raise ValueError(f"unknown key 'defaults.{min(unknown)}'")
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


def shipped_recipes(folder: Path = RECIPES) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def find_recipe(name_or_path: str, folder: Path = RECIPES) -> Path:
    names = shipped_recipes(folder)
    path = folder / f"{name_or_path}.toml" if name_or_path in names else Path(name_or_path)
    if not path.is_file():
        raise WalnutError(f"{name_or_path}: neither a file nor a shipped recipe ({', '.join(names)})")
    return path


def read_recipe(name_or_path: str) -> Recipe:
    return read_toml(find_recipe(name_or_path), Recipe)
