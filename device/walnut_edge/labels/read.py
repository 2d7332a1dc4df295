"""Reads a folder's labels in whichever format they are, and keeps only those that a person gave."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.labels import coco, labelme, voc, yolo
from walnut_edge.labels.boxes import Labels
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.provenance import REQUESTED, UNCHECKED, Prelabel, read_records
from walnut_edge.labels.tags import add_tags

_READERS = {"yolo": yolo.read, "voc": voc.read, "coco": coco.read, "labelme": labelme.read}
_HOW_TO_CHECK = "correct them, or once you have checked them, delete their lines from"


def read_labels(folder: DatasetFolder, label_format: str | None = None) -> Labels:
    """Reads the labels and tags, and warns of whatever it left out or changed."""
    labels = _READERS[label_format or _detect_format(folder)](folder)
    _add_fruitless(folder, labels)
    add_tags(folder, labels)
    _drop_unchecked(folder, labels)
    labels.warn()
    return labels


def _detect_format(folder: DatasetFolder) -> str:
    files = {
        "yolo": [path for path in folder.files(".txt") if folder.named(path.stem)],
        "voc": [path for path in folder.files(".xml") if folder.named(path.stem)],
        "coco": coco.label_files(folder),
        "labelme": labelme.label_files(folder),
    }
    found = [name for name in files if files[name]]
    if folder.standard and (not found or "yolo" in found):
        return "yolo"
    if len(found) > 1:
        raise WalnutError(f"{folder.root} has {' and '.join(found)} labels: choose one with --format")
    if not found:
        raise WalnutError(
            f"{folder.root}: no labels for these pictures. Export them as YOLO (NAME.txt), "
            "Pascal VOC (NAME.xml), LabelMe (NAME.json) or COCO (JSON)"
        )
    return found[0]


def _add_fruitless(folder: DatasetFolder, labels: Labels) -> None:
    """Gives an empty list of boxes to each picture whose lack of a label file means that it has no fruit."""
    requested = {picture for picture, _, _ in _recorded(folder, REQUESTED)}
    for picture in folder.pictures:
        if picture in labels.boxes:
            continue
        if picture in requested:
            labels.note(picture, "was passed over by --labels, and is left out")
        elif folder.implies_no_fruit(picture):
            labels.boxes[picture] = []
            labels.note(picture, "has no label file, and counts as showing no fruit")
        else:
            labels.note(picture, "has no labels, and is left out")


def _drop_unchecked(folder: DatasetFolder, labels: Labels) -> None:
    """Leaves out each picture whose boxes are still the model's, and that nobody has marked as checked."""
    for picture, record, path in _recorded(folder, UNCHECKED):
        boxes = labels.boxes.get(picture)
        if boxes is None or picture in labels.verified or not record.is_unchanged(boxes):
            continue
        del labels.boxes[picture]
        labels.note(picture, f"left out, as its labels are a model's own: {_HOW_TO_CHECK} {path.name}")
        if not labels.boxes:
            raise WalnutError(f"{folder.root}: all the labels are a model's own: {_HOW_TO_CHECK} {path}")


def _recorded(folder: DatasetFolder, record_name: str) -> Iterator[tuple[Path, Prelabel, Path]]:
    """Yields each picture that a record of this name lists, with its line and the record's file."""
    for path in folder.files(".jsonl"):
        for record in read_records(path) if path.name == record_name else ():
            name = PurePath(record.picture)
            for picture in folder.likeliest(folder.named(name.stem), path.parent / name):
                yield picture, record, path
