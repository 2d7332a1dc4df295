"""Keeps what a model is scored on apart from what it is trained on."""

import hashlib
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from walnut_edge.errors import WalnutError
from walnut_edge.labels.names import UPLOAD_PREFIX
from walnut_training.data.example import Example
from walnut_training.data.near_duplicates import near_duplicates
from walnut_training.data.split_record import Side, SplitRecord

log = logging.getLogger(__name__)

HELD_OUT_SHARE = 0.2
ENOUGH_PHOTOGRAPHS = 5  # Names that give fewer groups than this are taken apart further.
SERIES_SHARE = 1 / 3  # A name that more of the pictures share is a series, such as DJI, and not a photograph.
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|webp|tiff?|bmp))?\.rf\..*", re.IGNORECASE)


class TooFewToSplitError(WalnutError):
    """The fruit is in too few different photographs for both sides to have some."""


def hold_out(
    examples: list[Example], root: Path, at_least: bool = True
) -> tuple[list[Example], list[Example]]:
    """Splits the pictures of the folder `root` into train and val.

    A photograph's tiles, copies and near-duplicates stay together. Each picture's side is recorded, and
    never changes: a model that was trained on a picture must not be scored on it later. It holds out
    `at_least` a fifth, or else as near to a fifth as whole photographs allow.
    """
    paths = [example.path for example in examples]
    duplicates = list(near_duplicates(paths))
    groups = _groups(paths, duplicates)
    with_fruit = {name for name, group in groups.items() if any(len(examples[n].boxes) for n in group)}
    if len(with_fruit) < 2:
        raise TooFewToSplitError(
            f"{examples[0].path.parent}: all the fruit is in one photograph or its near-duplicates, so none "
            "can be held out: label more photographs, or score them with --split all"
        )
    record = SplitRecord(root, paths)
    sides = _choose_sides(groups, with_fruit, record.sides(), at_least)
    train, val = ([e for n, e in enumerate(examples) if sides[n] == side] for side in ("train", "val"))
    if not all(any(len(example.boxes) for example in side) for side in (train, val)):
        raise TooFewToSplitError(
            f"{record.path} leaves train or val with no fruit: label more photographs, or delete that file "
            "to split them afresh"
        )
    record.save([sides[n] for n in range(len(examples))])
    # Only a new picture that resembles old ones on both sides can bring this about.
    across = [(a, b) if sides[a] == "train" else (b, a) for a, b in duplicates if sides[a] != sides[b]]
    _log_leaks(((paths[a], paths[b]) for a, b in across), len(val))
    return train, val


def warn_of_leaks(train: list[Example], val: list[Example]) -> None:
    """Warns if any `val` picture nearly duplicates one in `train`."""
    paths = [example.path for example in train + val]
    _log_leaks(((paths[a], paths[b]) for a, b in near_duplicates(paths) if a < len(train) <= b), len(val))


def _log_leaks(train_and_val: Iterable[tuple[Path, Path]], val_count: int) -> None:
    if leaks := {in_val: in_train for in_train, in_val in train_and_val}:
        log.warning(
            "%d of %d val pictures nearly duplicate or overlap one in train, so scores will be too high: "
            "%s and %s, for one",
            *(len(leaks), val_count, *next(iter(leaks.items()))),
        )


def _groups(paths: Sequence[Path], duplicates: Iterable[tuple[int, int]]) -> dict[str, list[int]]:
    """Groups the indices of pictures that must stay on one side, by union-find over their photographs."""
    names = photograph_names([path.stem for path in paths])
    parents = {name: name for name in names}

    def find(name: str) -> str:
        while parents[name] != name:
            parents[name] = parents[parents[name]]
            name = parents[name]
        return name

    for a, b in duplicates:
        first, second = sorted((find(names[a]), find(names[b])))
        parents[second] = first
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[find(name)].append(index)
    return groups


def _choose_sides(
    groups: dict[str, list[int]], with_fruit: set[str], known: dict[int, Side], at_least: bool
) -> dict[int, Side]:
    """Gives every picture a side. Those in `known` keep theirs, and draw the rest of their group along."""
    sides, new = dict(known), []
    for name, group in groups.items():
        if taken := {known[n] for n in group if n in known}:
            sides |= {n: "train" if "train" in taken else "val" for n in group if n not in known}
        else:
            new.append(name)

    def has_fruit(side: Side) -> bool:
        return any(sides.get(n) == side for name in with_fruit for n in groups[name])

    if not has_fruit("train") and (choices := sorted(with_fruit.intersection(new))):
        largest = max(choices, key=lambda name: len(groups[name]))
        sides |= dict.fromkeys(groups[largest], "train")
        new.remove(largest)
    wanted = HELD_OUT_SHARE * sum(map(len, groups.values())) - list(sides.values()).count("val")
    val_has_fruit = has_fruit("val")
    # The order of their hashes is as good as random, and is the same on every machine.
    for name in sorted(new, key=lambda name: hashlib.sha256(ascii(name).encode()).digest()):
        is_held = wanted > (0 if at_least else len(groups[name]) / 2) or (
            name in with_fruit and not val_has_fruit
        )
        sides |= dict.fromkeys(groups[name], "val" if is_held else "train")
        if is_held:
            wanted -= len(groups[name])
            val_has_fruit |= name in with_fruit
    return sides


def photograph_names(stems: list[str]) -> list[str]:
    """Guesses from each picture's name which photograph it was cut from.

    Up to four trailing numbers are taken for a tile's position, and fewer if that leaves too few groups.
    Grouping too many together is safe, as long as several groups are left.
    """
    stems = [_ROBOFLOW_SUFFIX.sub("", UPLOAD_PREFIX.sub("", stem)) for stem in stems]
    names = [""] * len(stems)
    for fields in (4, 2, 1, 0):
        sizes = Counter(names)
        most = SERIES_SHARE * len(stems) if len(sizes) >= ENOUGH_PHOTOGRAPHS else 0
        numbers = re.compile(rf"([-_](tile|[xyrc])?\d+){{0,{fields}}}$")
        names = [
            numbers.sub("", stem) if sizes[name] > most else name
            for name, stem in zip(names, stems, strict=True)
        ]
    return names
