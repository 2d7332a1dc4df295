"""Counts one photograph at a time into a folder, and reuses the counts that are already there."""

import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Final

from pydantic import BaseModel, ValidationError

from walnut_edge.common.files import sha256, write_whole
from walnut_edge.detect.results import Detection, ImageSize, printable, result
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError
from walnut_edge.images import MARKED_SUFFIX, marked_paths, read_image
from walnut_edge.imaging import draw
from walnut_edge.imaging.photo_quality import still_flaw
from walnut_edge.imaging.quality import Flaw
from walnut_edge.survey.position import Position, read_position

_MARKED_PX: Final = 2736  # Half a 20 MP photograph, which keeps 20 px nuts plain to see.
_PREVIEW_PX: Final = 684
_PREVIEW_QUALITY: Final = 70


class Origin(BaseModel):
    """All that a count depends on."""

    photograph_sha256: str
    model_sha256: str
    threshold: float
    pinned_scale: float | None
    version: str


class Record(BaseModel):
    """A file under boxes/."""

    path: str
    image: ImageSize
    detections: list[Detection]
    truncated: bool
    blind: Flaw | None
    scale: float
    position: Position | None
    origin: Origin


@dataclass(frozen=True)
class Counted:
    """What stays in memory of a photograph. Its boxes and pictures are on disk."""

    path: str
    count: int
    scale: float
    truncated: bool
    blind: Flaw | None
    position: Position | None
    marked: Path
    preview: Path
    reused: bool


@dataclass(frozen=True)
class Failed:
    path: str
    cause: str


class Counter:
    def __init__(self, scanner: Scanner, photographs: Sequence[Path], out: Path) -> None:
        self._scanner = scanner
        self._out = out
        self._model_sha256 = sha256(scanner.detector.path)
        self._version = metadata.version("walnut-edge")
        self._previews = marked_paths(photographs, out / "previews")
        self._marked = marked_paths(photographs, out / "marked")
        # One file may have been named in two ways.
        self.photographs = list({marked: path for path, marked in self._marked.items()}.values())

    def count(self, path: Path) -> Counted | Failed:
        name, marked, preview = printable(path), self._marked[path], self._previews[path]
        stem = str(marked.relative_to(self._out / "marked")).removesuffix(MARKED_SUFFIX)
        boxes = self._out / "boxes" / f"{stem}.json"
        try:
            origin = self._origin(path)
            record = _saved(boxes, origin) if marked.is_file() and preview.is_file() else None
            reused = record is not None
            if record is None:
                # The record is the first to go and the last to come, so it vouches for the pictures.
                for stale in (boxes, marked, preview):
                    stale.unlink(missing_ok=True)
                record = self._measure(path, origin)
            if not reused or record.path != name:
                record.path = name
                boxes.parent.mkdir(parents=True, exist_ok=True)
                write_whole(boxes, record.model_dump_json().encode())
        except WalnutError as error:
            return Failed(name, printable(str(error).removeprefix(f"{path}: ")))
        except OSError as error:
            other = "" if error.filename in (None, str(path)) else f"{printable(error.filename)}: "
            return Failed(name, f"{other}{error.strerror}")
        count = len(record.detections)
        return Counted(
            name,
            count,
            record.scale,
            record.truncated,
            record.blind,
            record.position,
            marked,
            preview,
            reused,
        )

    def _origin(self, path: Path) -> Origin:
        if not stat.S_ISREG(path.stat().st_mode):
            raise WalnutError("not a regular file")
        return Origin(
            photograph_sha256=sha256(path),
            model_sha256=self._model_sha256,
            threshold=self._scanner.least_score,
            pinned_scale=self._scanner.scale,
            version=self._version,
        )

    def _measure(self, path: Path, origin: Origin) -> Record:
        bgr = read_image(path)
        scan = self._scanner.scan(bgr)
        large = draw.shrink(bgr, _MARKED_PX)
        for target, picture, quality in (
            (self._marked[path], large, 90),
            (self._previews[path], draw.shrink(large, _PREVIEW_PX), _PREVIEW_QUALITY),
        ):
            boxes = scan.found.boxes * (max(picture.shape[:2]) / max(bgr.shape[:2]))
            draw.save_jpeg(target, draw.outline(picture, boxes), quality)
        return Record(
            path=printable(path),
            **result(scan.found, bgr.shape, self._scanner.detector.info.classes),
            blind=still_flaw(bgr, scan.found.boxes),
            scale=round(scan.scale, 6),
            position=read_position(path),
            origin=origin,
        )


def _saved(path: Path, origin: Origin) -> Record | None:
    with suppress(FileNotFoundError, ValidationError):
        record = Record.model_validate_json(path.read_bytes())
        if record.origin == origin:
            return record
    return None
