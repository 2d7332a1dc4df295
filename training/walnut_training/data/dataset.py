"""Reads a folder of labelled pictures, in any of the formats, as a data set with classes and splits."""

import hashlib
import logging
import os
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import Corners, LabelBox, Labels
from walnut_edge.labels.draft import centres_in
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.read import read_folder, read_labels
from walnut_edge.labels.splits import split_named
from walnut_training.data.example import Example
from walnut_training.data.splits import hold_out

log = logging.getLogger(__name__)

LONE_CLASS = ("walnut",)  # This is a walnut detector, whatever the labels call their one class.


@dataclass(frozen=True)
class DataSource:
    """A folder of labelled pictures, and how to read it."""

    root: Path
    format: str | None = None  # The default is whichever is there.
    merge_classes: bool = False

    @property
    def name(self) -> str:
        return printable(self.root.resolve().name)


@dataclass(frozen=True)
class Split:
    name: str  # such as orchard/val
    classes: tuple[str, ...]
    examples: list[Example]


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: tuple[str, ...]
    train: list[Example]
    val: Split
    held_out: bool = False  # Whether `hold_out` chose `val`, and so has looked for near-duplicates already.


def read_dataset(source: DataSource) -> Dataset:
    """Reads the `train` and `val` splits. If there is no `val`, part of `train` is held out."""
    return dataset_of(source, *_read(source, "val"))


def dataset_of(source: DataSource, classes: tuple[str, ...], splits: dict[str, list[Example]]) -> Dataset:
    """Makes a data set of what `split_examples` returned."""
    name, held_out = source.name, _hold_out_if_no_val(source, splits)
    train, val = (_with_boxes(source, splits, split) for split in ("train", "val"))
    if len(classes) > 1:
        counts = np.bincount(np.concatenate([example.class_ids for example in train]), minlength=len(classes))
        listed = ", ".join(f"{name} ({count} boxes)" for name, count in zip(classes, counts, strict=True))
        log.warning("the classes are %s; --merge-classes would make them all walnut", listed)
    return Dataset(name, classes, train, Split(f"{name}/val", classes, val), held_out)


def read_extra_set(source: DataSource, classes: tuple[str, ...]) -> Split:
    """Reads the `train` split of a set that is mixed in with the main one. It may show no fruit at all."""
    own_classes, splits = _read(source, "train")
    if "train" not in splits:
        raise WalnutError(f"{source.root}: no labelled pictures in a split called train")
    if own_classes != classes and any(len(example.boxes) for example in splits["train"]):
        raise WalnutError(
            f"{source.root} has the classes {', '.join(own_classes)}, but the first set has "
            f"{', '.join(classes)}: pass --merge-classes"
        )
    return Split(source.name, classes, splits["train"])


def read_split(source: DataSource, split: str) -> Split:
    """Reads one split to score on. `all` is every labelled picture, whatever its split.

    A picture that a person has only partly checked is included, with the regions that were checked.
    """
    split = split_named(split) or split
    classes, splits = _read(source, split, partly_checked=True)
    if split in ("train", "val"):
        _hold_out_if_no_val(source, splits)
    return Split(f"{source.name}/{split}", classes, _with_boxes(source, splits, split))


def fingerprint(examples: list[Example]) -> str:
    """Returns a hash of the pictures' names and labels. It does not depend on where their folder is."""
    digest = hashlib.sha256()
    for example in examples:
        digest.update(os.fsencode(example.path.stem) + example.boxes.tobytes() + example.class_ids.tobytes())
    return digest.hexdigest()[:16]


def open_folder(source: DataSource, wanted: str) -> DatasetFolder:
    return DatasetFolder(source.root, wanted, yolo=source.format in (None, "yolo"))


def split_examples(
    source: DataSource, folder: DatasetFolder, labels: Labels, whole: bool = False
) -> tuple[tuple[str, ...], dict[str, list[Example]]]:
    """Returns the class names, and the examples of each split. With `whole`, the one split is `all`."""
    names = _class_names(labels)
    merged = source.merge_classes and len(names) > 1
    ids = {name: 0 if merged else index for index, name in enumerate(names)}
    splits: dict[str, list[Example]] = defaultdict(list)
    for picture in sorted(labels.boxes):
        tags = labels.picture_tags.get(picture, ())
        example = _example(picture, labels.boxes[picture], ids, merged, tags)
        splits["all" if whole else folder.split(picture, labels)].append(example)
    return LONE_CLASS if merged or len(names) < 2 else names, splits


def _read(
    source: DataSource, wanted: str, partly_checked: bool = False
) -> tuple[tuple[str, ...], dict[str, list[Example]]]:
    """Returns the class names, and the examples of each split. Splits other than `wanted` may be missing."""
    folder = open_folder(source, wanted)
    found = _with_checked_regions(folder, source.format) if partly_checked and folder.draft_files else None
    labels, regions = found or (read_labels(folder, source.format), {})
    classes, splits = split_examples(source, folder, labels, whole=wanted == "all")
    return classes, {
        name: [replace(example, regions=regions.get(example.path, ())) for example in examples]
        for name, examples in splits.items()
    }


def _with_checked_regions(
    folder: DatasetFolder, label_format: str | None
) -> tuple[Labels, dict[Path, tuple[Corners, ...]]] | None:
    """Reads the labels with those of partly checked pictures, or returns None if there are no such."""
    found = read_folder(folder, label_format)
    labels, regions = found.checked, {path: d.checked for path, d in found.drafts.items() if d.checked}
    for picture in (*found.unlabelled, *found.drafts):
        if picture in regions:
            accepted = found.drafts[picture].accepted_boxes()
            inside = centres_in(np.reshape([box.corners for box in accepted], (-1, 4)), regions[picture])
            labels.boxes[picture] = list(compress(accepted, inside))
            labels.note(picture, "is scored only where it has been checked")
        else:
            labels.note(picture, "has no labels that a person checked, and is left out")
    if not regions:
        return None
    labels.warn()
    return labels, regions


def _hold_out_if_no_val(source: DataSource, splits: dict[str, list[Example]]) -> bool:
    """Holds some of `train` out if there is no `val`, and says whether it did."""
    if "val" in splits or "train" not in splits:
        return False
    splits["train"], splits["val"] = hold_out(_with_boxes(source, splits, "train"), source.root)
    held, kept = len(splits["val"]), len(splits["train"])
    log.warning("%s has no val split, so %d of its %d pictures are held out", source.root, held, held + kept)
    return True


def _class_names(labels: Labels) -> tuple[str, ...]:
    """Returns the classes: in the label files' order, and then any that they do not list, sorted."""
    used = {box.name for boxes in labels.boxes.values() for box in boxes}
    listed = [name for name in labels.names if labels.keep_unused or name in used]
    unlisted = sorted(used - set(listed), key=lambda name: (len(name) if name.isdigit() else 0, name))
    return tuple(dict.fromkeys(listed + unlisted))


def _example(
    path: Path, boxes: list[LabelBox], ids: dict[str, int], merged: bool, tags: tuple[str, ...]
) -> Example:
    """Builds an example, without repeated boxes. A merged box keeps its old class as a tag."""
    boxes = list({(ids[box.name], box.corners): box for box in boxes}.values())
    return Example(
        path,
        np.array([box.corners for box in boxes], np.float32).reshape(-1, 4),
        np.array([ids[box.name] for box in boxes], np.int64),
        tags,
        tuple((*box.tags, f"label={box.name}") if merged else box.tags for box in boxes),
    )


def _with_boxes(source: DataSource, splits: dict[str, list[Example]], split: str) -> list[Example]:
    """Returns a split's examples, or raises an error if it has no box at all."""
    if split not in splits:
        raise WalnutError(f"{source.root}: no labelled pictures in a split called {split}")
    if not any(len(example.boxes) for example in splits[split]):
        raise WalnutError(f"{source.root}: no boxes for any picture in {split}")
    return splits[split]
