"""Writes detections as label files that labelling tools import, for a person to correct."""

import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from walnut_edge.common.files import write_whole
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.detect.detections import Detections
from walnut_edge.detect.results import printable
from walnut_edge.errors import WalnutError
from walnut_edge.images import relative_paths
from walnut_edge.labels.provenance import REQUESTED, UNCHECKED, Prelabel, append_records, read_records

_SUFFIXES: Final = {"yolo": ".txt", "voc": ".xml"}  # of the formats with a file for each picture
_SHARED_FILES: Final = {"coco": "annotations/instances_default.json", "label-studio": "tasks.json"}


@dataclass(frozen=True)
class _Picture:
    name: str  # its path below the folder that was given
    width_px: int
    height_px: int
    found: Detections

    @property
    def fractions(self) -> NDArray[np.float64]:
        return self.found.boxes / np.array((self.width_px, self.height_px) * 2, np.float64)


class Prelabels:
    """Writes labels in one format. It never replaces a file, which may hold someone's corrections."""

    def __init__(
        self, pictures: Sequence[Path], given: Sequence[Path], out: Path, kind: str, info: ModelInfo
    ) -> None:
        """Names are relative to the folders `given`, so that adding pictures does not change them."""
        self._out, self._kind, self._info = out, kind, info
        self._names = relative_paths(pictures, filter(Path.is_dir, given))
        self._kept: dict[Path, _Picture] = {}
        self._record_lock = threading.Lock()  # `add` is called from several threads.
        class_list = "".join(f"{name}\n" for name in info.classes).encode()
        owners: dict[Path, Path] = {}
        for picture in pictures:
            target = self._target(picture)
            if kind in _SUFFIXES and (first := owners.setdefault(target, picture)).name != picture.name:
                raise WalnutError(f"{first} and {picture} would share {target}: rename one")
            if kind in _SHARED_FILES and os.path.lexists(target):
                raise WalnutError(f"{target} exists, and may hold corrections: choose another --labels")
        # LabelImg looks for the classes beside each label file.
        class_lists = {target.with_name("classes.txt") for target in owners} if kind == "yolo" else set()
        for path in class_lists:
            if path in owners or (path.exists() and path.read_bytes().split() != class_list.split()):
                raise WalnutError(f"{path} is in use for something else: choose another --labels")
        self.already_labelled = {picture for picture in pictures if os.path.lexists(self._target(picture))}
        for path in class_lists:
            if not path.exists():
                _write(path, class_list)
        self._record_requested([picture for picture in pictures if picture not in self.already_labelled])

    def add(self, path: Path, shape: Sequence[int], found: Detections) -> None:
        """Writes one picture's labels, or keeps them for `finish` if the format has one shared file."""
        if path in self.already_labelled:
            return
        picture = _Picture(printable(self._names[path].as_posix()), shape[1], shape[0], found)
        self._record_unchecked(path, picture)  # First, so that no label file is ever without its line.
        if self._kind == "yolo":
            _write(self._target(path), yolo_lines(picture.fractions, found.class_ids.tolist()))
        elif self._kind == "voc":
            _write(self._target(path), _voc(picture, self._info.classes))
        else:
            self._kept[self._names[path]] = picture

    def finish(self) -> None:
        """Writes the shared file, for the formats that have one."""
        if pictures := [self._kept[name] for name in sorted(self._kept)]:
            content = (_coco if self._kind == "coco" else _label_studio)(pictures, self._info)
            _write(self._out / _SHARED_FILES[self._kind], to_json(content))

    def _record_requested(self, pictures: Sequence[Path]) -> None:
        """Lists the pictures, so that one which ends up with no label file is not taken to have no fruit."""
        names = defaultdict(list)
        for picture in pictures:
            names[self._target(picture).with_name(REQUESTED)].append(self._recorded_name(picture))
        for path, wanted in names.items():
            listed = {record.picture for record in read_records(path)} if path.exists() else set()
            append_records(path, (Prelabel(picture=name) for name in wanted if name not in listed))

    def _record_unchecked(self, path: Path, picture: _Picture) -> None:
        record = Prelabel(
            picture=self._recorded_name(path),
            model=self._info.name,
            size_px=(picture.width_px, picture.height_px),
            boxes_px=picture.found.boxes.astype(np.float64).round(2).tolist(),
            scores=picture.found.scores.astype(np.float64).round(4).tolist(),
            threshold=float(picture.found.scores.min(initial=self._info.threshold).round(4)),
        )
        with self._record_lock:
            append_records(self._target(path).with_name(UNCHECKED), [record])

    def _recorded_name(self, picture: Path) -> str:
        return self._names[picture].as_posix() if self._kind in _SHARED_FILES else picture.name

    def _target(self, picture: Path) -> Path:
        """Returns the file that holds the picture's labels."""
        if self._kind in _SHARED_FILES:
            return self._out / _SHARED_FILES[self._kind]
        return self._out / self._names[picture].with_suffix(_SUFFIXES[self._kind])


def yolo_lines(fractions: NDArray[np.floating], class_ids: Iterable[int]) -> bytes:
    """Formats a YOLO label file, from corner boxes given as fractions of the picture's sides."""
    rows = np.hstack([(fractions[:, :2] + fractions[:, 2:]) / 2, fractions[:, 2:] - fractions[:, :2]])
    lines = zip(class_ids, rows, strict=True)
    return "".join(f"{n} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for n, (x, y, w, h) in lines).encode()


def _write(path: Path, data: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, data)
    except OSError as error:
        raise WalnutError(f"{printable(path)}: cannot write: {error.strerror}") from error


def _voc(picture: _Picture, classes: Sequence[str]) -> bytes:
    def element(parent: ElementTree.Element, tag: str, **children: object) -> ElementTree.Element:
        child = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(child, key).text = str(value)
        return child

    root = element(ElementTree.Element(""), "annotation", filename=Path(picture.name).name)
    element(root, "size", width=picture.width_px, height=picture.height_px, depth=3)
    boxes = picture.found.boxes.round().astype(int).tolist()
    for (x1, y1, x2, y2), class_id in zip(boxes, picture.found.class_ids, strict=True):
        thing = element(root, "object", name=classes[class_id], pose="Unspecified", truncated=0, difficult=0)
        element(thing, "bndbox", xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode").encode() + b"\n"


def _coco(pictures: Sequence[_Picture], info: ModelInfo) -> dict[str, Any]:
    images, annotations = [], []
    for number, picture in enumerate(pictures, 1):
        size = {"width": picture.width_px, "height": picture.height_px}
        images.append({"id": number, "file_name": picture.name, **size})
        for (x1, y1, x2, y2), class_id in zip(
            picture.found.boxes.tolist(), picture.found.class_ids.tolist(), strict=True
        ):
            annotations.append(
                {
                    "image_id": number,
                    "category_id": class_id + 1,
                    "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 2),
                    "segmentation": [],
                    "iscrowd": 0,
                }
            )
    return {
        "info": {"description": f"Model-labelled by {info.name}"},
        "licenses": [],
        "categories": [
            {"id": n, "name": name, "supercategory": ""} for n, name in enumerate(info.classes, 1)
        ],
        "images": images,
        "annotations": [{"id": number, **row} for number, row in enumerate(annotations, 1)],
    }


def _label_studio(pictures: Sequence[_Picture], info: ModelInfo) -> list[dict[str, Any]]:
    """Builds Label Studio tasks with predictions, for its bounding-box template and local file storage."""

    def regions(picture: _Picture) -> list[dict[str, Any]]:
        found = picture.found
        rows = zip((100 * picture.fractions).tolist(), found.class_ids, found.scores.tolist(), strict=True)
        return [
            {
                "id": f"box{number}",
                "type": "rectanglelabels",
                "from_name": "label",
                "to_name": "image",
                "original_width": picture.width_px,
                "original_height": picture.height_px,
                "score": score,
                "value": {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
                | {"rectanglelabels": [info.classes[class_id]]},
            }
            for number, ((x1, y1, x2, y2), class_id, score) in enumerate(rows)
        ]

    return [
        {
            "data": {"image": f"/data/local-files/?d={quote(picture.name)}"},
            "predictions": [{"model_version": info.name, "result": regions(picture)}],
        }
        for picture in pictures
    ]
