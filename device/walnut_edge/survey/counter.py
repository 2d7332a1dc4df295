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
from walnut_edge.detect.results import Detection, ImageSize, printable
from walnut_edge.detect.scale import Scanner
from walnut_edge.errors import WalnutError
from walnut_edge.images import MARKED_SUFFIX, marked_paths, read_image
from walnut_edge.imaging import draw
from walnut_edge.imaging.quality import Flaw
from walnut_edge.pipeline.photo import analyse_photo
from walnut_edge.survey.gps import GpsPosition, read_position

_MARKED_PX: Final = 2736  # Half a 20 MP photograph, which keeps 20 px nuts plain to see.
_PREVIEW_PX: Final = 684
_PREVIEW_QUALITY: Final = 70


class CountInputs(BaseModel):
    """Everything that a count depends on. A saved count is reused only if these are unchanged."""

    photograph_sha256: str
    model_sha256: str
    threshold: float
    pinned_scale: float | None
    version: str


class CountRecord(BaseModel):
    """The JSON file under boxes/ for one photograph."""

    path: str
    image: ImageSize
    detections: list[Detection]
    truncated: bool
    blind: Flaw | None
    scale: float
    position: GpsPosition | None
    origin: CountInputs


@dataclass(frozen=True)
class PhotoCount:
    """The summary of one photograph that is kept in memory. Its boxes and pictures stay on disk."""

    path: str
    count: int
    scale: float
    truncated: bool
    blind: Flaw | None
    position: GpsPosition | None
    marked: Path
    preview: Path
    reused: bool


@dataclass(frozen=True)
class PhotoFailure:
    """A photograph that could not be counted."""

    path: str
    cause: str


class PhotoCounter:
    """Counts photographs, and writes the boxes, marked picture and preview of each under `out`."""

    def __init__(self, scanner: Scanner, model: Path, photographs: Sequence[Path], out: Path) -> None:
        self._scanner = scanner
        self._out = out
        self._model_sha256 = sha256(model)
        self._version = metadata.version("walnut-edge")
        self._previews = marked_paths(photographs, out / "previews")
        self._marked = marked_paths(photographs, out / "marked")
        # Two paths may name the same file, which is counted once.
        self.photographs = list({marked: path for path, marked in self._marked.items()}.values())

    def count(self, path: Path) -> PhotoCount | PhotoFailure:
        """Counts one photograph, or reuses its saved count. Several threads may call this."""
        name, marked, preview = printable(path), self._marked[path], self._previews[path]
        stem = str(marked.relative_to(self._out / "marked")).removesuffix(MARKED_SUFFIX)
        boxes = self._out / "boxes" / f"{stem}.json"
        try:
            origin = self._inputs(path)
            record = _load_record(boxes, origin) if marked.is_file() and preview.is_file() else None
            reused = record is not None
            if record is None:
                # Delete the JSON first and write it last: its presence marks completion.
                for stale in (boxes, marked, preview):
                    stale.unlink(missing_ok=True)
                record = self._detect_and_draw(path, origin)
            if not reused or record.path != name:
                record.path = name
                boxes.parent.mkdir(parents=True, exist_ok=True)
                write_whole(boxes, record.model_dump_json().encode())
        except WalnutError as error:
            return PhotoFailure(name, printable(str(error).removeprefix(f"{path}: ")))
        except OSError as error:
            other = "" if error.filename in (None, str(path)) else f"{printable(error.filename)}: "
            return PhotoFailure(name, f"{other}{error.strerror}")
        count = len(record.detections)
        return PhotoCount(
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

    def _inputs(self, path: Path) -> CountInputs:
        if not stat.S_ISREG(path.stat().st_mode):
            raise WalnutError("not a regular file")
        return CountInputs(
            photograph_sha256=sha256(path),
            model_sha256=self._model_sha256,
            threshold=self._scanner.least_score,
            pinned_scale=self._scanner.scale,
            version=self._version,
        )

    def _detect_and_draw(self, path: Path, origin: CountInputs) -> CountRecord:
        bgr = read_image(path)
        photo = analyse_photo(self._scanner, bgr)
        large = draw.shrink(bgr, _MARKED_PX)
        for target, picture, quality in (
            (self._marked[path], large, 90),
            (self._previews[path], draw.shrink(large, _PREVIEW_PX), _PREVIEW_QUALITY),
        ):
            boxes = photo.found.boxes * (max(picture.shape[:2]) / max(bgr.shape[:2]))
            draw.save_jpeg(target, draw.outline(picture, boxes), quality)
        return CountRecord(
            path=printable(path),
            **photo.json_fields(),
            blind=photo.blind,
            scale=round(photo.scale, 6),
            position=read_position(path),
            origin=origin,
        )


def _load_record(path: Path, origin: CountInputs) -> CountRecord | None:
    """Returns the saved record if it is intact and was made from the same inputs."""
    with suppress(FileNotFoundError, ValidationError):
        record = CountRecord.model_validate_json(path.read_bytes())
        if record.origin == origin:
            return record
    return None
