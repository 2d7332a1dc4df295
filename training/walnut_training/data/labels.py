"""Reads a data set in YOLO layout: `images/SPLIT`, `labels/SPLIT`, and class names in `data.yaml`."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import yaml
from numpy.typing import NDArray

from walnut_edge.errors import WalnutError
from walnut_edge.files import write_whole
from walnut_edge.images import find_images

log = logging.getLogger(__name__)

# Labelling tools round, and let a box overhang the edge a little. Pixel units overshoot by far more.
OVERHANG = 0.05


@dataclass(frozen=True)
class Example:
    path: Path
    boxes: NDArray[np.float32]  # (N, 4) x1, y1, x2, y2 as fractions of the image's sides
    class_ids: NDArray[np.int64]  # (N,)


def class_names(root: Path) -> tuple[str, ...]:
    """What results call each class. This is a walnut detector, so a lone class is always "walnut"."""
    path = root / "data.yaml"
    if not path.exists():
        return ("walnut",)
    try:
        names = yaml.safe_load(path.read_bytes())["names"]
        ordered = [names[index] for index in range(len(names))]
    except (yaml.YAMLError, LookupError, TypeError):
        ordered = []
    if not ordered or isinstance(names, str):
        raise WalnutError(f"{path}: expected YAML whose `names` lists the classes, numbered from 0")
    return tuple(map(str, ordered)) if len(ordered) > 1 else ("walnut",)


def read_split(root: Path, split: str) -> list[Example]:
    """An image with an empty label file, or none, shows no fruit."""
    images, labels = root / "images" / split, root / "labels" / split
    for folder in (images, labels):
        if not folder.is_dir():
            raise WalnutError(
                f"{folder}: no such folder; expected images/{split} and labels/{split} in {root}"
            )
    classes = len(class_names(root))
    examples, unlabelled = [], 0
    orphans = {path for path in labels.rglob("[!.]*.txt") if path.name != "classes.txt"}
    for path in find_images([images]):
        label = (labels / path.relative_to(images)).with_suffix(".txt")
        unlabelled += not label.exists()
        orphans.discard(label)
        rows = _read_rows(label, classes) if label.exists() else np.empty((0, 5), np.float32)
        examples.append(Example(path, rows[:, 1:], rows[:, 0].astype(np.int64)))
    if not any(len(example.boxes) for example in examples):
        raise WalnutError(f"{labels}: no boxes for any image in {images}")
    if unlabelled:
        log.warning("%s: %d images have no label file, and count as showing no fruit", images, unlabelled)
    if orphans:
        log.warning("%s: %d label files have no image, such as %s", labels, len(orphans), min(orphans).name)
    return examples


def write_labels(path: Path, boxes: NDArray[np.float32]) -> None:
    """Write fractional corner boxes, all of class 0."""
    rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    write_whole(path, "".join(f"0 {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for x, y, w, h in rows).encode())


def _read_rows(path: Path, classes: int) -> NDArray[np.float32]:
    """(N, 5) class and corners, without repeats."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise WalnutError(f"{path}: not UTF-8 text") from None
    rows = [_parse(line, f"{path}:{number}", classes) for number, line in enumerate(lines, 1) if line.strip()]
    return np.array(list(dict.fromkeys(row for row in rows if row)), np.float32).reshape(-1, 5)


def _parse(line: str, place: str, classes: int) -> tuple[float, ...] | None:
    try:
        class_id, x, y, w, h = map(float, line.split())
    except ValueError:
        raise WalnutError(
            f"{place}: expected five numbers (class x y width height), got {line[:60]!r}"
        ) from None
    if class_id not in range(classes):
        raise WalnutError(
            f"{place}: class {class_id:g} is unknown: list every class under `names` in data.yaml"
        )
    if not all(-OVERHANG <= value <= 1 + OVERHANG for value in (x, y, w, h)):
        raise WalnutError(f"{place}: coordinates must be fractions of the image from 0 to 1, not pixels")
    x1, y1, x2, y2 = (min(max(value, 0), 1) for value in (x - w / 2, y - h / 2, x + w / 2, y + h / 2))
    if x2 <= x1 or y2 <= y1:
        log.warning("%s: left out a box with no area", place)
        return None
    if max(w - (x2 - x1), h - (y2 - y1)) > 1e-4:
        log.warning("%s: clipped a box to the image", place)
    return class_id, x1, y1, x2, y2
