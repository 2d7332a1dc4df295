"""Reads YOLO labels: a text file for each picture, with a line for each box."""

from pathlib import Path

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import OVERHANG, LabelBox, Labels, bounding_box
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.names import to_nfc
from walnut_edge.labels.text import read_lines

_NAME_LISTS = ("classes.txt", "obj.names", "_darknet.labels")  # LabelImg and Label Studio; CVAT; Roboflow


def label_files(folder: DatasetFolder) -> list[Path]:
    """Lists the text files, except class lists and notes that no picture is named after."""
    return [
        path
        for path in folder.files(".txt")
        if folder.named(path.stem)
        or not (path.name.lower() in _NAME_LISTS or path.name.upper().startswith(("README", "LICEN")))
    ]


def read(folder: DatasetFolder) -> Labels:
    labels, shared = Labels(), None
    if data_yaml := folder.data_yaml:
        labels.names, labels.keep_unused = list(data_yaml.names), True
        shared = data_yaml.path, data_yaml.names
    lists: dict[Path, tuple[Path, list[str]] | None] = {}
    for source, picture in folder.pair(label_files(folder), labels):
        if source.parent not in lists:
            lists[source.parent] = found = shared or _nearest_names(source, folder.root)
            labels.names += [name for name in (found[1] if found else ()) if name not in labels.names]
        for number, line in enumerate(read_lines(source), 1):
            if line.strip():
                place = f"{source}:{number}"
                labels.add(picture, _parse(line, place, lists[source.parent]), place)
    return labels


def _nearest_names(source: Path, root: Path) -> tuple[Path, list[str]] | None:
    """Finds the class list in a label file's folder or the nearest above, as its path and its names."""
    for parent in source.relative_to(root).parents:
        for name in _NAME_LISTS:
            if (path := root / parent / name).is_file():
                return path, [to_nfc(line.strip()) for line in read_lines(path) if line.strip()]
    return None


def _parse(line: str, place: str, names: tuple[Path, list[str]] | None) -> LabelBox:
    """Parses one line: a class, and then a centre and size or a polygon's points."""
    try:
        class_id, *values = map(float, line.split())
    except ValueError:
        values = []
    if len(values) < 4 or len(values) % 2:
        raise WalnutError(
            f"{place}: expected five numbers (class x y width height) or a polygon, got {line[:60]!r}"
        )
    if not (class_id >= 0 and class_id.is_integer()):
        raise WalnutError(f"{place}: the class must be a whole number from 0, not {class_id:g}")
    if names and class_id >= len(names[1]):
        raise WalnutError(f"{place}: class {class_id:g} is unknown: {names[0]} lists {len(names[1])}, from 0")
    if not all(-OVERHANG <= value <= 1 + OVERHANG for value in values):
        raise WalnutError(f"{place}: coordinates must be fractions of the image from 0 to 1, not pixels")
    if len(values) == 4:
        x, y, w, h = values
        corners = (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
    else:
        corners = bounding_box(zip(values[::2], values[1::2], strict=True))
    return LabelBox(names[1][int(class_id)] if names else f"{class_id:.0f}", corners)
