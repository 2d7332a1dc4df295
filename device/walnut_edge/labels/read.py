"""Reads a folder's labels in whichever format they are, and tells a person's from a model's."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

from walnut_edge.errors import WalnutError
from walnut_edge.labels import coco, labelme, voc, yolo
from walnut_edge.labels.boxes import Labels
from walnut_edge.labels.draft import Draft, boxes_digest
from walnut_edge.labels.draft_file import draft_paths, find_draft, read_draft
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.provenance import REQUESTED, UNCHECKED, Prelabel, read_records
from walnut_edge.labels.tags import add_tags

_READERS = {"yolo": yolo.read, "voc": voc.read, "coco": coco.read, "labelme": labelme.read}
_HOW_TO_CHECK = "correct them, or once you have checked them, delete their lines from"


@dataclass(frozen=True)
class FolderLabels:
    """A folder's pictures, each in exactly one of three groups."""

    checked: Labels  # A person labelled or checked the whole picture. Its `picture_tags` cover drafts too.
    drafts: dict[Path, Draft]  # A model labelled it, and a person may have checked regions or single boxes.
    unlabelled: list[Path]


def read_folder(folder: DatasetFolder, label_format: str | None = None) -> FolderLabels:
    """Reads whatever labels there are, which may be none. `checked.warn()` logs what was changed."""
    label_format = label_format or _detect_format(folder)
    labels = _READERS[label_format](folder) if label_format else Labels()
    prelabels = dict(_unchanged_prelabels(folder, labels))
    drafts = {picture: draft for picture in folder.pictures if (draft := _draft_of(folder, picture))}
    # A lone class is a walnut whatever it is called, so the drafts must not add a second one.
    if len(names := {box.name for boxes in labels.boxes.values() for box in boxes} or set(labels.names)) == 1:
        drafts = {picture: _with_class(draft, min(names)) for picture, draft in drafts.items()}
    for picture, draft in list(drafts.items()):
        if picture in labels.boxes and picture not in prelabels:
            if not draft.is_touched:  # A person's labels come before a model's.
                del drafts[picture]
                continue
            _check_not_labelled_since(picture, draft, labels)
        labels.boxes[picture] = draft.accepted_boxes()
    _add_fruitless(folder, labels)
    add_tags(folder, labels)
    drafts = {picture: draft for picture, draft in (prelabels | drafts).items() if not draft.is_checked}
    for picture in drafts:
        del labels.boxes[picture]
    labelled = labels.boxes.keys() | drafts.keys()
    return FolderLabels(labels, drafts, [picture for picture in folder.pictures if picture not in labelled])


def read_labels(folder: DatasetFolder, label_format: str | None = None) -> Labels:
    """Reads the pictures that a person labelled whole, and warns of whatever it left out or changed."""
    found = read_folder(folder, label_format)
    labels = found.checked
    if not (labels.boxes or found.drafts or label_format or _detect_format(folder)):
        raise WalnutError(
            f"{folder.root}: no labels for these pictures. Export them as YOLO (NAME.txt), "
            "Pascal VOC (NAME.xml), LabelMe (NAME.json) or COCO (JSON)"
        )
    requested = {picture for picture, _, _ in _recorded(folder, REQUESTED)}
    for picture in found.unlabelled:
        cause = "was passed over by --labels" if picture in requested else "has no labels"
        labels.note(picture, f"{cause}, and is left out")
    records = {picture: path for picture, _, path in _recorded(folder, UNCHECKED)}
    for picture in found.drafts:
        remedy = "check them with `walnut review`"
        if picture in records and not _draft_of(folder, picture):
            remedy = f"{_HOW_TO_CHECK} {records[picture].name if labels.boxes else records[picture]}"
        if not labels.boxes:
            raise WalnutError(f"{folder.root}: all the labels are a model's own: {remedy}")
        labels.note(picture, f"left out, as its labels are a model's own: {remedy}")
    labels.warn()
    return labels


def _detect_format(folder: DatasetFolder) -> str | None:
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
    return found[0] if found else None


def _draft_of(folder: DatasetFolder, picture: Path) -> Draft | None:
    return read_draft(picture) if folder.draft_files.intersection(draft_paths(picture)) else None


def _with_class(draft: Draft, name: str) -> Draft:
    """Renames the boxes that have the shipped models' class."""
    boxes = (replace(box, name=name) if box.name == "walnut" != name else box for box in draft.boxes)
    return replace(draft, boxes=tuple(boxes))


def _check_not_labelled_since(picture: Path, draft: Draft, labels: Labels) -> None:
    """Raises an error if a draft would hide labels that a person made or changed after it was begun."""
    if draft.replaces == boxes_digest(labels.boxes[picture]):
        return
    raise WalnutError(
        f"{picture} is labelled twice, in {find_draft(picture)} and since then in {labels.sources[picture]}: "
        "remove one"
    )


def _add_fruitless(folder: DatasetFolder, labels: Labels) -> None:
    """Gives an empty list of boxes to each picture whose lack of a label file means that it has no fruit."""
    requested = {picture for picture, _, _ in _recorded(folder, REQUESTED)}
    for picture in folder.pictures:
        if picture not in labels.boxes and picture not in requested and folder.implies_no_fruit(picture):
            labels.boxes[picture] = []
            labels.note(picture, "has no label file, and counts as showing no fruit")


def _unchanged_prelabels(folder: DatasetFolder, labels: Labels) -> Iterator[tuple[Path, Draft]]:
    """Yields each picture whose boxes are still `walnut detect`'s, and that nobody has marked as checked."""
    for picture, record, _ in _recorded(folder, UNCHECKED):
        boxes = labels.boxes.get(picture)
        if boxes is not None and picture not in labels.verified and record.is_unchanged(boxes):
            yield picture, record.as_draft(boxes)


def _recorded(folder: DatasetFolder, record_name: str) -> Iterator[tuple[Path, Prelabel, Path]]:
    """Yields each picture that a record of this name lists, with its line and the record's file."""
    for path in folder.files(".jsonl"):
        for record in read_records(path) if path.name == record_name else ():
            name = PurePath(record.picture)
            for picture in folder.likeliest(folder.named(name.stem), path.parent / name):
                yield picture, record, path
