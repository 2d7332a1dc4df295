"""Reads COCO labels: a JSON file for each split, or one for everything."""

from pathlib import Path, PurePath
from urllib.parse import unquote

from pydantic import BaseModel, FiniteFloat

from walnut_edge.errors import WalnutError
from walnut_edge.labels.boxes import LabelBox, Labels, PixelFrame, rotated, tags_from
from walnut_edge.labels.folder import DatasetFolder
from walnut_edge.labels.names import to_nfc
from walnut_edge.labels.text import has_json_key, read_json

# Beside `instances_*`, files with these names describe the same pictures for other tasks.
_OTHER_TASKS = ("captions_", "image_info_", "labels_", "panoptic_", "person_keypoints_", "stuff_")


class _Image(BaseModel):
    id: int | str
    file_name: str
    width: FiniteFloat | None = None
    height: FiniteFloat | None = None


class _Category(BaseModel, coerce_numbers_to_str=True, str_strip_whitespace=True):
    id: int
    name: str


class _Attributes(BaseModel, extra="allow"):
    """What CVAT adds to a box. The other keys are the user's own."""

    rotation: FiniteFloat | None = None  # in degrees


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    bbox: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
    iscrowd: bool = False
    attributes: _Attributes = _Attributes()


class _File(BaseModel):
    info: object = None
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation]


def label_files(folder: DatasetFolder) -> list[Path]:
    files = folder.files(".json")
    if any(path.name.startswith("instances_") for path in files):
        files = [path for path in files if not path.name.startswith(_OTHER_TASKS)]
    return [path for path in files if has_json_key(path, "file_name")]


def read(folder: DatasetFolder) -> Labels:
    labels = Labels()
    for source in label_files(folder):
        file = read_json(source, _File)
        names = {each.id: to_nfc(each.name) for each in sorted(file.categories, key=lambda each: each.id)}
        labels.names += [name for name in names.values() if name not in labels.names]
        frames = _read_images(file, source, folder, labels)
        for number, row in enumerate(file.annotations):
            place, (x, y, w, h) = f"{source}: annotations.{number}", row.bbox
            if str(row.image_id) not in frames:
                raise WalnutError(f"{place}: no image has the id {row.image_id}")
            if row.category_id not in names:
                raise WalnutError(f"{place}: no category has the id {row.category_id}")
            if row.iscrowd:
                labels.note(place, "left out a box round a crowd")
            elif found := frames[str(row.image_id)]:
                picture, frame = found
                corners = frame.fractions(rotated((x, y, x + w, y + h), row.attributes.rotation or 0), place)
                tags = tags_from(row.attributes.model_extra or {})
                labels.add(picture, LabelBox(names[row.category_id], corners, tags), place)
    return labels


def _read_images(
    file: _File, source: Path, folder: DatasetFolder, labels: Labels
) -> dict[str, tuple[Path, PixelFrame] | None]:
    """Maps each image's id to its picture and frame, or to None if the picture is missing."""
    upright = "Label Studio" in str(file.info)  # It gives the stored size, but boxes as it showed them.
    frames: dict[str, tuple[Path, PixelFrame] | None] = {}
    for number, image in enumerate(file.images):
        place = f"{source}: images.{number}"
        if str(image.id) in frames:
            raise WalnutError(f"{place}: two images have the id {image.id}")
        if picture := _find_picture(folder, source, image.file_name):
            labels.begin(picture, source)
            frame = labels.frame(picture, image.width or 0, image.height or 0, place, upright)
            frames[str(image.id)] = picture, frame
        else:
            labels.note(f"{place} ({image.file_name})", "this picture is missing")
            frames[str(image.id)] = None
    return frames


def _find_picture(folder: DatasetFolder, source: Path, file_name: str) -> Path | None:
    """Finds the picture of a `file_name`, which may be a bare name, another machine's path, or a URL."""
    for text in (file_name, unquote(file_name)):
        name = PurePath(text.replace("\\", "/"))
        if same := [path for path in folder.named(name.stem) if path.suffix.lower() == name.suffix.lower()]:
            return (
                source.parent / name if source.parent / name in same else folder.nearest(same, source, name)
            )
    return None
