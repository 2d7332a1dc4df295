"""Keeps what a model is scored on apart from what it is trained on."""

import hashlib
import logging
import re
from collections import Counter, defaultdict

from walnut_edge.errors import WalnutError
from walnut_edge.labels.names import UPLOAD_PREFIX
from walnut_training.data.example import Example
from walnut_training.data.near_duplicates import near_duplicates

log = logging.getLogger(__name__)

HELD_OUT = 0.2
ENOUGH_PHOTOGRAPHS = 5
SERIES_SHARE = 1 / 3  # A name that more of the pictures share is a series, such as DJI, and not a photograph.
_ROBOFLOW_SUFFIX = re.compile(r"(_(jpe?g|png|webp|tiff?|bmp))?\.rf\..*", re.IGNORECASE)


def hold_out(examples: list[Example]) -> tuple[list[Example], list[Example]]:
    """Splits pictures into train and val. A photograph's tiles, copies and near-duplicates stay together."""
    names = _photographs([example.path.stem for example in examples])
    joined = {name: name for name in names}

    def leader(name: str) -> str:
        while joined[name] != name:
            joined[name] = joined[joined[name]]
            name = joined[name]
        return name

    for a, b in near_duplicates([example.path for example in examples]):
        first, second = sorted((leader(names[a]), leader(names[b])))
        joined[second] = first
    groups = defaultdict(list)
    for index, name in enumerate(names):
        groups[leader(name)].append(index)
    fruitful = {name for name, group in groups.items() if any(len(examples[n].boxes) for n in group)}
    if len(fruitful) < 2:
        raise WalnutError(
            f"{examples[0].path.parent}: all the fruit is in one photograph or its near-duplicates, so none "
            "can be held out: label more photographs, or score them with --split all"
        )

    # By hash, so that adding photographs moves few of the others. The largest group is always trained on.
    kept = max(sorted(fruitful), key=lambda name: len(groups[name]))
    held: set[int] = set()
    has_fruit = False
    for name in sorted(
        groups.keys() - {kept}, key=lambda name: hashlib.sha256(ascii(name).encode()).digest()
    ):
        if len(held) < HELD_OUT * len(examples) or (name in fruitful and not has_fruit):
            held.update(groups[name])
            has_fruit |= name in fruitful
    return [e for n, e in enumerate(examples) if n not in held], [examples[n] for n in sorted(held)]


def warn_of_leaks(train: list[Example], val: list[Example]) -> None:
    paths = [example.path for example in train + val]
    leaks = {paths[b]: paths[a] for a, b in near_duplicates(paths) if a < len(train) <= b}
    for leak, duplicate in list(leaks.items())[:1]:
        log.warning(
            "%d of %d val pictures nearly duplicate or overlap one in train, so scores will be too high: "
            "%s and %s, for one",
            *(len(leaks), len(val), leak, duplicate),
        )


def _photographs(stems: list[str]) -> list[str]:
    """Guesses from each picture's name which photograph it was cut from.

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
