"""A data set's two splits."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from walnut_training.data.labels import Example, class_names, read_split


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: list[Example]
    val: list[Example]


def fingerprint(examples: list[Example]) -> str:
    """Changes with the images' names or labels, but not with where the folder is."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(example.path.stem.encode() + example.boxes.tobytes() + example.class_ids.tobytes())
    return digest.hexdigest()[:16]


def read_dataset(root: Path) -> Dataset:
    return Dataset(root.resolve().name, class_names(root), read_split(root, "train"), read_split(root, "val"))
