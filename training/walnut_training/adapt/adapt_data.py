"""What a model is adapted on, and what is held out to judge it: a person's labels, the teacher's, or both."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from walnut_edge.errors import WalnutError
from walnut_edge.labels.draft import Draft
from walnut_training.adapt import tile_examples
from walnut_training.adapt.sampling import evenly
from walnut_training.adapt.sources import Sources
from walnut_training.data.dataset import LONE_CLASS, Dataset, Split, dataset_of
from walnut_training.data.example import Example
from walnut_training.data.splits import TooFewToSplitError, hold_out, photograph_names

CHECKED_WEIGHT = 3  # A fruit that a person labelled counts as this many of the teacher's.
MIN_CHECKED_SHARE, MAX_CHECKED_SHARE = 0.05, 0.8  # of the crops, where there are both kinds of label
MAX_COUNTED = 24  # training pictures of each kind
ENOUGH_CHECKED_FRUIT = 100


@dataclass(frozen=True)
class AdaptData:
    name: str
    classes: tuple[str, ...]
    checked_train: list[Example]  # labelled or checked by a person
    checked_val: list[Example]
    teacher_train: list[Example] = field(default_factory=list)  # with soft labels
    teacher_val: list[Example] = field(default_factory=list)
    # Whole pictures with plain labels of either kind, on which a threshold's count is matched.
    counted_train: list[Example] = field(default_factory=list)
    counted_val: list[Example] = field(default_factory=list)
    checked_share: float = 1.0  # of the crops
    held_out: bool = True  # Whether the held-out pictures were chosen here, and not by the user.

    @property
    def sets(self) -> list[tuple[Split, float]]:
        """The training sets that have any picture, each with its share of the crops."""
        checked = Split(self.name, self.classes, self.checked_train)
        by_teacher = Split(f"{self.name}, model-labelled", self.classes, self.teacher_train)
        both = (checked, self.checked_share), (by_teacher, 1 - self.checked_share)
        return [(split, share) for split, share in both if split.examples]

    @property
    def main(self) -> Dataset:
        first, val = self.sets[0][0], self.val(self.checked_val + self.teacher_val)
        return Dataset(first.name, self.classes, first.examples, val, self.held_out)

    @property
    def has_enough_checked_val(self) -> bool:
        """Whether a person's held-out labels can judge a model alone, or have to."""
        return not self.counted_val or fruit_in(self.checked_val) >= ENOUGH_CHECKED_FRUIT

    def photographs_of(self, examples: Sequence[Example]) -> list[str]:
        """Names the photograph that each of these held-out pictures was cut from."""
        everything = self.checked_train + self.teacher_train + self.checked_val + self.teacher_val
        paths = list(dict.fromkeys(example.path for example in everything))
        names = dict(zip(paths, photograph_names([path.stem for path in paths]), strict=True))
        return [names[example.path] for example in examples]

    def val(self, examples: list[Example]) -> Split:
        return Split(f"{self.name}/val", self.classes, examples)


def adapt_data(parts: Sequence[Sources], start_threshold: float, run: Path) -> AdaptData:
    """Gathers the user's folder, which comes first, and the teacher's tiles, and splits them."""
    own = parts[0]
    if not any(part.tiles for part in parts):
        if not any(len(example.boxes) for examples in own.labelled.values() for example in examples):
            raise WalnutError(
                f"{own.folder.root}: these pictures show no fruit, or too little, so no model was made. "
                "If they do show some, label it with `walnut review`"
            )
        data = dataset_of(own.folder, own.classes, dict(own.labelled))
        return AdaptData(data.name, data.classes, data.train, data.val.examples, held_out=data.held_out)

    labelled: list[Example] = []
    checked_val: list[Example] = []
    train: dict[Path, Draft] = {}
    val: dict[Path, Draft] = {}
    for part in parts:
        sides = part.labelled.get("train", []), part.labelled.get("val", [])
        sides = sides if sides[1] else _split(sides[0], part.folder.root)
        labelled, checked_val = labelled + sides[0], checked_val + sides[1]
        examples = [tile_examples.fruit_example(*tile) for tile in part.tiles.items()]
        for drafts, side in zip((train, val), _split(examples, part.folder.root), strict=True):
            drafts |= {example.path: part.tiles[example.path] for example in side}
    # Only the training side calibrates the teacher, so that the held-out checks have no part in the model.
    factor = tile_examples.calibration(train.values())
    train, val = (
        {p: replace(d, threshold=d.threshold * factor) for p, d in side.items()} for side in (train, val)
    )

    counted_val = checked_val + [tile_examples.fruit_example(*tile) for tile in val.items()]
    checked_val += [
        tile_examples.checked_example(path, draft) for path, draft in val.items() if draft.checked
    ]
    teacher_val = [tile_examples.fruit_example(path, d) for path, d in val.items() if not d.is_checked]
    teacher_train = [tile_examples.training_example(*tile, start_threshold) for tile in train.items()]
    checked_train = labelled + [
        cut_out
        for example in teacher_train
        for cut_out in tile_examples.checked_cut_outs(example, train[example.path], run / "tiles")
    ]
    plain = [tile_examples.fruit_example(*tile) for tile in train.items()]
    if not fruit_in(labelled + plain) or not fruit_in(counted_val):
        raise WalnutError(
            f"{own.folder.root}: the fruit is in too few different pictures to hold any out and judge a "
            "model, so none was made: add pictures of other branches or trees"
        )
    checked = [tile_examples.checked_example(*tile) for tile in train.items()]
    weight = CHECKED_WEIGHT * fruit_in(labelled + checked)
    share = min(max(weight / max(weight + fruit_in(plain), 1), MIN_CHECKED_SHARE), MAX_CHECKED_SHARE)
    return AdaptData(
        own.folder.name,
        LONE_CLASS,
        checked_train,
        checked_val,
        teacher_train,
        teacher_val,
        [each for kind in (labelled, plain) for each in evenly(_with_fruit(kind), MAX_COUNTED)],
        counted_val,
        round(share, 3) if checked_train else 0.0,
        held_out="val" not in own.labelled,
    )


def fruit_in(examples: Sequence[Example]) -> int:
    return sum(len(example.boxes) for example in examples)


def checks_digest(parts: Sequence[Sources]) -> str:
    """Returns a hash of all that a person has done to the teacher's tiles, or "" if that is nothing."""
    drafts: list[tuple[str, Draft]] = sorted(
        ((path.name, draft) for part in parts for path, draft in part.tiles.items() if draft.is_touched),
        key=lambda tile: tile[0],
    )
    # A labelling tool turns a draft into an ordinary label file.
    edited = [e.boxes.tolist() for part in parts[1:] for examples in part.labelled.values() for e in examples]
    return hashlib.sha256(ascii((drafts, edited)).encode()).hexdigest()[:16] if drafts or edited else ""


def _with_fruit(examples: Sequence[Example]) -> list[Example]:
    return [example for example in examples if len(example.boxes)]


def _split(examples: list[Example], root: Path) -> tuple[list[Example], list[Example]]:
    """Holds some out if they are enough. If not, the other kind of label may be."""
    try:
        return hold_out(examples, root, at_least=False) if examples else ([], [])
    except TooFewToSplitError:
        return examples, []
