"""Reads LabelMe labels: a JSON file for each picture."""

import math
from pathlib import Path

from pydantic import BaseModel, Field, FiniteFloat

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import Corners, LabelBox, Labels, bounding_box, tags_from
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.text import has_json_key, read_json

# The box round each of these shapes is the box round its points. A mask's points are its two corners.
_OUTLINES = ("rectangle", "oriented_rectangle", "rotation", "polygon", "mask")


class _Shape(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    label: str
    points: list[tuple[FiniteFloat, FiniteFloat]] = Field(min_length=1)
    shape_type: str | None = None  # Early versions drew only polygons.
    group_id: int | str | None = None
    flags: dict[str, object] | None = None


class _File(BaseModel):
    shapes: list[_Shape]
    flags: dict[str, object] | None = None
    width_px: FiniteFloat | None = Field(None, alias="imageWidth")
    height_px: FiniteFloat | None = Field(None, alias="imageHeight")


def label_files(folder: DatasetFolder) -> list[Path]:
    return [path for path in folder.files(".json") if has_json_key(path, "shapes")]


def read(folder: DatasetFolder) -> Labels:
    labels = Labels()
    for source, picture in folder.pair(label_files(folder), labels):
        file = read_json(source, _File)
        frame = labels.frame(picture, file.width_px or 0, file.height_px or 0, str(source))
        labels.picture_tags[picture] = tags_from(file.flags or {})
        for parts in _objects(file.shapes):
            place = f"{source}: shapes.{min(parts)}"
            boxes = [_corners(shape, f"{source}: shapes.{number}") for number, shape in parts.items()]
            corners = bounding_box(corner for box in boxes for corner in (box[:2], box[2:]))
            tags = tuple({tag: None for shape in parts.values() for tag in tags_from(shape.flags or {})})
            labels.add(
                picture, LabelBox(parts[min(parts)].label, frame.fractions(corners, place), tags), place
            )
    return labels


def _objects(shapes: list[_Shape]) -> list[dict[int, _Shape]]:
    """Groups numbered shapes by object. The parts of a nut that a leaf divides share a label and a group."""
    objects: dict[object, dict[int, _Shape]] = {}
    for number, shape in enumerate(shapes):
        key = number if shape.group_id is None else (shape.label, shape.group_id)
        objects.setdefault(key, {})[number] = shape
    return list(objects.values())


def _corners(shape: _Shape, place: str) -> Corners:
    kind = shape.shape_type or "polygon"
    if kind in _OUTLINES:
        return bounding_box(shape.points)
    if kind == "circle" and len(shape.points) == 2:  # its centre, and a point on its edge
        (x, y), radius = shape.points[0], math.dist(*shape.points)
        return x - radius, y - radius, x + radius, y + radius
    # Leaving the shape out would teach a model that the nut under it is background.
    raise WalnutError(f"{place}: this {kind} gives no box: draw a rectangle, a circle or a polygon")
