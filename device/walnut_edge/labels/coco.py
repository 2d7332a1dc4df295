"""COCO labels: a JSON file for each split, or one for everything."""

import json
from pathlib import Path, PurePath
from urllib.parse import unquote

from pydantic import BaseModel, FiniteFloat, ValidationError

from walnut_edge.common.validation import first_fault
from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import LabelBox, Labels, PixelFrame, read_lines, tag
from walnut_edge.labels.folder import DatasetFolder

# Beside `instances_*`, files with these names describe the same pictures for other tasks.
_OTHER_TASKS = ("captions_", "image_info_", "labels_", "panoptic_", "person_keypoints_", "stuff_")


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: int
    name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False
    attributes: dict[str, object] = {}  # CVAT's


class _File(BaseModel):
    info: object = None
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def label_files(folder: DatasetFolder) -> list[Path]:
    files = folder.files(".json")
    if any(path.name.startswith("instances_") for path in files):
        files = [path for path in files if not path.name.startswith(_OTHER_TASKS)]
    # Zeros are dropped so that a UTF-16 file is found, and refused as what it is.
    return [path for path in files if b'"file_name"' in path.read_bytes().replace(b"\0", b"")]


def read(folder: DatasetFolder) -> Labels:
    labels = Labels()
    for source in label_files(folder):
        file = _parse(source)
        names = {category.id: category.name for category in sorted(file.categories, key=lambda c: c.id)}
        labels.names += [name for name in names.values() if name not in labels.names]
        upright = "Label Studio" in str(file.info)  # It gives the stored size, but boxes as it showed them.
        frames: dict[str, tuple[Path, PixelFrame] | None] = {}
        for number, image in enumerate(file.images):
            place = f"{source}: images.{number}"
            if str(image.id) in frames:
                raise WalnutError(f"{place}: two images have the id {image.id}")
            frames[str(image.id)] = None
            if not (pictures := _pictures(folder, source, image.file_name)):
                labels.note(f"{place} ({image.file_name})", "this picture is missing")
            for picture in pictures:
                labels.begin(picture, source)
                frames[str(image.id)] = (
                    picture,
                    labels.frame(picture, image.width or 0, image.height or 0, place, upright),
                )
        for number, row in enumerate(file.annotations):
            place, (x, y, w, h) = f"{source}: annotations.{number}", row.bbox
            if str(row.image_id) not in frames:
                raise WalnutError(f"{place}: no image has the id {row.image_id}")
            if row.category_id not in names:
                raise WalnutError(f"{place}: no category has the id {row.category_id}")
            if row.iscrowd:
                labels.note(place, "left out a box round a crowd")
            elif found := frames[str(row.image_id)]:
                tags = tuple(text for name, value in row.attributes.items() for text in tag(name, value))
                corners = found[1].fractions((x, y, x + w, y + h), place)
                labels.add(found[0], LabelBox(names[row.category_id], corners, tags), place)
    return labels


def _parse(path: Path) -> _File:
    try:
        return _File.model_validate(json.loads("\n".join(read_lines(path))))
    except json.JSONDecodeError as error:
        raise WalnutError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    except ValidationError as error:
        raise WalnutError(f"{path}: {first_fault(error)}") from None


def _pictures(folder: DatasetFolder, source: Path, file_name: str) -> list[Path]:
    """Finds the picture of a `file_name`, which may be a bare name, another machine's path, or a URL."""
    for text in (file_name, unquote(file_name)):
        name = PurePath(text.replace("\\", "/"))
        if same := [path for path in folder.named(name.stem) if path.suffix == name.suffix]:
            return (
                [source.parent / name] if source.parent / name in same else folder.nearest(same, source, name)
            )
    return []
